"""The rule that says which revisions leave (docs/rule.md): arrays in, a verdict per revision out."""

from archive_pipeline.timeline.analysis import Analysis, analyse
from archive_pipeline.timeline.audit import needed
from archive_pipeline.timeline.policy import Policy
from archive_pipeline.timeline.revisions import Revisions, State, to_microseconds
from archive_pipeline.timeline.tangles import tangled
from archive_pipeline.timeline.verdict import Verdict

__all__ = [
    "Analysis",
    "Policy",
    "Revisions",
    "State",
    "Verdict",
    "analyse",
    "needed",
    "tangled",
    "to_microseconds",
]
