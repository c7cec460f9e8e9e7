"""What each job is for, and whether it can be undone: in its tags, in its description, and in a directory.

Dagster's page Jobs shows only names, and filters only by them. So the asset `archive_jobs` lists the
purposes, each with a link to that page that names its jobs. Runs and Automation filter by the tag.
"""

from collections.abc import Sequence
from enum import StrEnum
from urllib.parse import quote

import dagster as dg

from archive_pipeline.defs.names import GROUP, OURS_TAG, PURPOSE_TAG, UNDO_TAG
from archive_pipeline.execution.operation import AnyOperation, Effect
from archive_pipeline.journal.executions import Mode
from archive_pipeline.settings.system import Key


class Purpose(StrEnum):
    ARCHIVE = "archive"
    ERASE = "erase"
    RESTORE = "restore"
    UPKEEP = "upkeep"
    INSPECT = "inspect"
    CONTROL = "control"
    SETUP = "setup"

    @classmethod
    def of(cls, declared: type[AnyOperation]) -> "Purpose":
        if declared.effect is Effect.ERASES:
            return cls.ERASE
        if declared.effect in (Effect.READS, Effect.INSPECTS):
            return cls.INSPECT
        return cls.RESTORE if declared.name == Mode.RESTORE else cls.UPKEEP

    @property
    def job_tags(self) -> dict[str, str]:
        # These are a job's `tags`, because a run that is launched from the UI doesn't get its `run_tags`.
        # A deployment's automatic retry must plan anew: the failed run's execution is closed in the journal.
        tags = {OURS_TAG: "true", PURPOSE_TAG: self.value, "dagster/retry_strategy": "ALL_STEPS"}
        # The Launchpad shows a job's tags, and not its description.
        return tags | {UNDO_TAG: "never"} if self is Purpose.ERASE else tags

    def describe(self, description: str | None) -> str:
        """Returns the description of a job or a schedule. It begins with the warning, if there is one."""
        return " ".join(filter(None, [_WARNINGS.get(self), description]))


# The definitions are not reloaded when backend.properties changes, so these hold whatever that file says.
_WARNINGS = {
    Purpose.ERASE: "CAN'T BE UNDONE.",
    Purpose.ARCHIVE: f"Can't be undone while {Key.TRUNCATE.short_name} is on.",
}
_MEANINGS = {
    Purpose.ARCHIVE: "Move obsolete revisions to the archive.",
    Purpose.ERASE: "Erase archived revisions.",
    Purpose.RESTORE: "Bring revisions back.",
    Purpose.UPKEEP: "Freeze, compact or rebalance.",
    Purpose.INSPECT: "Look, and change no revision.",
    Purpose.CONTROL: "Pause all work, or protect etalons.",
    Purpose.SETUP: "Edit the settings and the operations.",
}


def directory_of(jobs: Sequence[dg.JobDefinition]) -> dg.AssetSpec:
    """Returns the asset whose description lists the purposes. It raises if a job has no purpose."""
    names: dict[Purpose, list[str]] = {purpose: [] for purpose in Purpose}
    for job in jobs:
        names[Purpose(job.tags[PURPOSE_TAG])].append(job.name)
    lines = ["The jobs by purpose. Click a purpose to see only its jobs.", ""]
    for purpose, of_purpose in names.items():
        selection = quote(" or ".join(f'name:"{name}"' for name in of_purpose))
        # The link is relative, since the webserver may have a path prefix.
        line = f"- **[{purpose}](../jobs?selection={selection})**: {_MEANINGS[purpose]}"
        # Dagster folds a long description, so only the jobs with a warning are named in it.
        if purpose in _WARNINGS:
            line += f" **{_WARNINGS[purpose]}** {', '.join(f'`{name}`' for name in of_purpose)}"
        lines.append(line)
    return dg.AssetSpec("archive_jobs", group_name=GROUP, description="\n".join(lines))
