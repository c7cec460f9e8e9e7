"""The rule that says which revisions leave (docs/rule.md): arrays in, a verdict per revision out."""

from archive_pipeline.timeline.analysis import Analysis, Rule, analyse, needed, needed_as_of, picked
from archive_pipeline.timeline.revisions import Revisions, State, Verdict, to_microseconds
from archive_pipeline.timeline.tangles import tangled

__all__ = [
    "Analysis",
    "Revisions",
    "Rule",
    "State",
    "Verdict",
    "analyse",
    "needed",
    "needed_as_of",
    "picked",
    "tangled",
    "to_microseconds",
]
