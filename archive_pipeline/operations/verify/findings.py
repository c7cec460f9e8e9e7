"""The faults that a verification can find, with their remedies, and its counts."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from archive_pipeline.advice import Advice
from archive_pipeline.kinds import Kind
from archive_pipeline.reports.report import DAMAGED_REMEDY, why_revisions_are_needed
from archive_pipeline.tiers.leftover_files import UNDELETED_REMEDY, unknown_file_remedy

EXAMPLES = 10

_RECOUNT = "If that was done on purpose, correct `revisions` in the archive's table archived_count."


class Fault(StrEnum):
    NEEDED = "needed"
    IN_BOTH_PLACES = "in_both_places"
    DAMAGED = "damaged"
    MISSING = "missing"
    SURPLUS = "surplus"
    DROPPED = "dropped_partitions"
    BAD_FILE = "bad_files"
    UNKNOWN_FILE = "unknown_files"
    UNDELETED_FILE = "undeleted_files"
    IN_BOTH_TIERS = "in_both_tiers"


def _explanations() -> dict[Fault, tuple[str, str]]:
    return {
        Fault.NEEDED: (
            "archived revisions are needed: if they were live, a read would give another answer",
            f"{why_revisions_are_needed()} A revision of an enrichment origin may also have been archived "
            "by a release before 0.3.0, or before its origin became an enrichment. Restoring its etalon "
            "then mends the timeline, and needs no repair.",
        ),
        Fault.IN_BOTH_PLACES: (
            "archived revisions are live too, as after an interrupted operation",
            "Nothing is lost. Run that operation again, or restore them: each keeps one copy, or names any "
            "that differ.",
        ),
        Fault.DAMAGED: ("archived revisions do not match their checksums", DAMAGED_REMEDY),
        Fault.MISSING: (
            "revisions are missing from the archive",
            f"Someone else deleted them: get them from a backup of the archive. {_RECOUNT}",
        ),
        Fault.SURPLUS: (
            "revisions are in the archive that no operation counted",
            f"Someone else inserted them. {_RECOUNT}",
        ),
        Fault.DROPPED: (
            "partitions of the archive are renamed, detached, dropped or emptied",
            "Until those that had revisions are back or given up, the commands that need them are refused.",
        ),
        Fault.BAD_FILE: (
            "files of the cold tier are missing or altered",
            "Put them back from a backup of the cold tier. If there is none, move any altered ones out of "
            f"the tier, and {Advice.ADOPT_RECOVERY}",
        ),
        Fault.UNKNOWN_FILE: (
            "files of the cold tier are not in the archive's list, and may have erased revisions",
            unknown_file_remedy(),
        ),
        Fault.UNDELETED_FILE: (
            "old files of the cold tier were left by a purge or an expire, and may have erased revisions",
            UNDELETED_REMEDY,
        ),
        Fault.IN_BOTH_TIERS: (
            "revisions are both in PostgreSQL and frozen, or are frozen twice",
            "Nothing is lost. A freeze or a restore keeps one copy of each, or names any that differ.",
        ),
    }


@dataclass
class Findings:
    # The archived revisions that were examined, and those of them whose origins are wiped.
    revisions: Counter[Kind] = field(default_factory=Counter)
    wiped: Counter[Kind] = field(default_factory=Counter)
    # How many of the examined revisions are in the cold tier.
    frozen: Counter[Kind] = field(default_factory=Counter)
    # How many have no checksum, and how many a running operation has in both places.
    unchecked: int = 0
    in_transit: int = 0
    faults: Counter[Fault] = field(default_factory=Counter)
    examples: dict[Fault, list[str]] = field(default_factory=dict)

    def add(self, fault: Fault, count: int, examples: Iterable[str]) -> None:
        if count:
            self.faults[fault] += count
            self.examples[fault] = [*self.examples.get(fault, ()), *examples][:EXAMPLES]

    @property
    def headline(self) -> str:
        """The verdict. It lists each kind of fault with its examples and its remedy."""
        if not self.faults:
            exceptions = (
                " The notes say what could not be checked." if self.unchecked or self.in_transit else ""
            )
            return (
                f"Verified {self.revisions.total():,} archived revisions: "
                f"none is needed by a read, damaged, missing, or in both places.{exceptions}"
            )
        lines = []
        for fault, count in self.faults.items():
            finding, remedy = _explanations()[fault]
            lines += [f"{count:,} {finding}:", *(f"  {each}" for each in self.examples[fault]), remedy]
        return "\n".join(lines)
