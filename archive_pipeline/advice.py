"""What to do next, in the words of the terminal and in those of Dagster's UI.

A message is always made with the terminal's words. One message can reach both sides, as when the command
line records its run in Dagster, or through the journal. So `defs` rewords it at the moment of showing it.
"""

import re
from enum import StrEnum
from functools import cache
from typing import Self

_ADOPT = "an administrator must adopt {} on the host (see docs/history.md, section adopt)"
# A reason is the only free text in our messages, and it runs to the end of its line.
_REASON = r" Reason: .*"


class Advice(StrEnum):
    """Its value is the terminal's wording. `format` puts a name or a number in each `{}`."""

    in_ui: str

    def __new__(cls, in_terminal: str, in_ui: str) -> Self:
        advice = str.__new__(cls, in_terminal)
        advice._value_, advice.in_ui = in_terminal, in_ui
        return advice

    ADOPT_RESHARDED = (
        "If the store was resharded, run `archive-pipeline adopt`.",
        f"If the store was resharded, {_ADOPT.format('it')}.",
    )
    ADOPT_MOVED = (
        "If the store has moved, run `archive-pipeline adopt`.",
        f"If the store has moved, {_ADOPT.format('it')}.",
    )
    ADOPT_ARCHIVE = "accept this one with `archive-pipeline adopt --yes`.", f"{_ADOPT.format('this one')}."
    TAKE_OVER_TIER = "run `archive-pipeline adopt --yes --take-over`.", f"{_ADOPT.format('the tier')}."
    ADOPT_CHANGE = (
        "See the change with `archive-pipeline adopt`, and accept it with --yes.",
        f"To accept it, {_ADOPT.format('the change')}.",
    )
    ADOPT_STANDBYS = (
        "accept the new count with `archive-pipeline adopt --yes`.",
        f"{_ADOPT.format('the new count')}.",
    )
    ADOPT_TYPE = "Run `archive-pipeline adopt`.", f"To continue, {_ADOPT.format('the new type')}."
    ADOPT_RENAMED = (
        "If a column was renamed, run `archive-pipeline adopt --rename OLD=NEW --yes`, and restore again.",
        f"If a column was renamed, {_ADOPT.format('its new name')}. Then restore again.",
    )
    KEEP_COLUMN = (
        "Or keep the archive's column as it is, with --rename {}={}_old.",
        "Or keep the archive's column {} as it is, under the name {}_old. For that, "
        f"{_ADOPT.format('the change')}.",
    )
    CHECK = "`archive-pipeline check` lists every problem.", "The job check_installation lists every problem."
    ALLOW_STANDBY_CONFLICTS = (
        "To accept that, add --allow-standby-conflicts, or allow_standby_conflicts: true in operations.yaml.",
        "To accept that, set `allow_standby_conflicts: true`.",
    )
    LOCKS_REWRITE = "--allow-locks rewrites it whole", "`allow_locks: true` rewrites it whole"
    LOCKS_OR_UPDATE = (
        "Update the server, or use --allow-locks.",
        "Update the server, or set `allow_locks: true`.",
    )
    LOCKS_UPDATE_NO_ROW = "--allow-locks, which updates no row.", "`allow_locks: true`, which updates no row."
    COMPACT = (
        "Only `archive-pipeline compact` returns it to the disk.",
        "Only the job compact_store returns it to the disk.",
    )
    FORECAST = (
        "`archive-pipeline forecast` gives the real figure",
        "the job forecast_archive gives the real figure",
    )
    NO_CLASSIFICATIONS = (
        "To exclude them, add --no-archive-classifications.",
        "To exclude them, set `archive_classifications: false`.",
    )
    KEEP_NO_DAYS = "run with --keep-days 0, or with fewer days.", "set `keep_days: 0`, or fewer days."
    DRY_RUN_COUNTS = "A run with --dry-run counts all.", "A run with `dry_run: true` counts all."
    HOLD_LIST = "See `archive-pipeline hold list`.", "The job hold_list shows the holds."
    HOLD_RESTORED = "unless --hold keeps them live.", "unless `hold: true` keeps them live."
    HISTORY = "`archive-pipeline history {}` shows which.", "The job show_history, for {}, shows which."
    PAUSE_SHOWN = "`archive-pipeline status` shows that.", "the job check_installation shows that."
    UNTIL_RESUMED = "until `archive-pipeline resume`.", "until someone launches the job resume."
    PURGE_ERASES = "`archive-pipeline purge` erases them.", "The job purge_archive erases them."
    PURGE_LISTS = (
        "`archive-pipeline purge` lists them, and says how to erase them.",
        "The job purge_archive lists them, and says how to erase them.",
    )
    CONFIRM_MASS_WIPE = (
        "add --confirm-mass-wipe, or name what to erase with --etalon.",
        "set `confirm_mass_wipe: true`, or name what to erase in `etalons`.",
    )
    REBALANCE_AGAIN = (
        "Unless one is running, repeat it with --yes.",
        "Unless one is running, launch the job rebalance_archive again.",
    )
    REBALANCE_FILLS = (
        "`archive-pipeline rebalance` gives it a share of the shards.",
        "The job rebalance_archive gives it a share of the shards.",
    )
    REPAIR = (
        "bring them back with `archive-pipeline restore --etalon ID --repair`.",
        "bring them back with the job restore_revisions, with `etalons` and `repair: true`.",
    )
    RESTORE_ALL_ALONE = (
        "--all restores everything, so it accepts no other selector.",
        "`all: true` restores everything, so it accepts no other selector.",
    )
    RESTORE_WHAT = (
        "Say what to restore: --etalon, --external-id, --operation-id, --operation, --backfill, "
        "--registries, --classifiers, --shards or --all.",
        "Say what to restore: `etalons`, `external_id`, `operation_id`, `operation`, `backfill`, "
        "`registries`, `classifiers`, `shards` or `all: true`.",
    )
    NAME_PROPERTIES = (
        "Name the platform's backend.properties with --properties FILE or ARCHIVE_PIPELINE_PROPERTIES.",
        "An administrator must name the platform's backend.properties in ARCHIVE_PIPELINE_PROPERTIES on the "
        "host (see docs/dagster.md, section Setting up).",
    )
    SEE_VERIFY = "See `archive-pipeline verify`.", "The job verify_archive shows the details."
    RUN_VERIFY = "Run `archive-pipeline verify`.", "Launch the job verify_archive."
    VERIFY_SHARD = (
        "Give it more time, as with `archive-pipeline verify --shards {}`.",
        "Give it more time, as with the job verify_archive and `shards: {}`.",
    )


def for_ui(message: str) -> str:
    """The message with each `Advice` in the UI's words. A flag or a command in other text stays."""

    def reworded(found: re.Match[str]) -> str:
        if found.lastgroup is None:
            return found[0]
        advice = Advice[found.lastgroup]
        words = re.findall(_pattern_of(advice), found[0])[0]
        return advice.in_ui.format(*(words if isinstance(words, tuple) else [words]))

    return _any_advice().sub(reworded, message)


@cache
def _any_advice() -> re.Pattern[str]:
    return re.compile("|".join([_REASON, *(f"(?P<{each.name}>{_pattern_of(each)})" for each in Advice)]))


def _pattern_of(advice: Advice) -> str:
    return r"(.+?)".join(map(re.escape, advice.split("{}")))
