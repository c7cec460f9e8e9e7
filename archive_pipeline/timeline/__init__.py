"""The rule that says which revisions may leave the live store (docs/rule.md).

The package is pure: it takes `Revisions`, which are NumPy arrays, and returns a `Verdict` for each. Give it
all the revisions of an etalon, read in one snapshot. Any subset of those that may leave can then leave
safely. No Python loop runs per etalon.
"""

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
