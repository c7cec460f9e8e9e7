"""The sentences that tell a user what to do next, worded for the terminal and for Dagster's UI.

A message that both sides can show names a command or a flag only through `Advice`. `Advice.NAME` is a plain
string, worded for the side that this process serves at that moment. So read it when the message is
made, and never in a module's constant. `defs/test_advice.py` checks both rules.

A finished message is never reworded. In the journal, and in the Dagster run that the command line records, it
keeps the words of the side that made it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_ADOPT = "an administrator must adopt {} on the host (see docs/backup.md)"

# An item for each open `advising_the_ui`. It is not a context variable, because a step's threads make
# messages too, and not a flag, because the ticks of several sensors overlap.
_ui_listeners: list[None] = []


@contextmanager
def advising_the_ui() -> Iterator[None]:
    """Makes `Advice` name jobs and config keys, on every thread, until the block ends."""
    _ui_listeners.append(None)
    try:
        yield
    finally:
        _ui_listeners.pop()


@dataclass(frozen=True)
class Wording:
    """The two forms of one advice. Reading it as a class attribute gives the form that applies now."""

    in_terminal: str
    in_ui: str

    def __get__(self, *_: object) -> str:
        return self.in_ui if _ui_listeners else self.in_terminal


class Advice:
    """The sentences. Fill in each `{}` with `str.format`."""

    ADOPT_RESHARDED = Wording(
        "If the store was resharded, run `archive-pipeline adopt`.",
        f"If the store was resharded, {_ADOPT.format('it')}.",
    )
    ADOPT_MOVED = Wording(
        "If the store has moved, run `archive-pipeline adopt`.",
        f"If the store has moved, {_ADOPT.format('it')}.",
    )
    ADOPT_ARCHIVE = Wording(
        "see what differs with `archive-pipeline adopt`, and accept this one with "
        "`archive-pipeline adopt --yes`.",
        f"{_ADOPT.format('this one')}.",
    )
    ADOPT_RECOVERY = Wording(
        "run `archive-pipeline adopt`, which shows what it can recover.",
        "an administrator must run adopt on the host (see docs/backup.md).",
    )
    TAKE_OVER_TIER = Wording(
        "run `archive-pipeline adopt --yes --take-over`.", f"{_ADOPT.format('the tier')}."
    )
    ADOPT_CHANGE = Wording(
        "See the change with `archive-pipeline adopt`, and accept it with --yes.",
        f"To accept it, {_ADOPT.format('the change')}.",
    )
    ADOPT_STANDBYS = Wording(
        "accept the new count with `archive-pipeline adopt --yes`.", f"{_ADOPT.format('the new count')}."
    )
    ADOPT_TYPE = Wording("Run `archive-pipeline adopt`.", f"To continue, {_ADOPT.format('the new type')}.")
    ADOPT_RENAMED = Wording(
        "If a column was renamed, run `archive-pipeline adopt --rename OLD=NEW --yes`, and restore again.",
        f"If a column was renamed, {_ADOPT.format('its new name')}. Then restore again.",
    )
    KEEP_COLUMN = Wording(
        "Or keep the archive's column as it is, with --rename {}={}_old.",
        "Or keep the archive's column {} as it is, under the name {}_old. For that, "
        f"{_ADOPT.format('the change')}.",
    )
    CHECK = Wording(
        "`archive-pipeline check` lists every problem.", "The job check_installation lists every problem."
    )
    ALLOW_STANDBY_CONFLICTS = Wording(
        "To accept that, add --allow-standby-conflicts, or allow_standby_conflicts: true in operations.yaml.",
        "To accept that, set `allow_standby_conflicts: true`.",
    )
    LOCKS_REWRITE = Wording("--allow-locks rewrites it whole", "`allow_locks: true` rewrites it whole")
    LOCKS_OR_UPDATE = Wording(
        "Update the server, or use --allow-locks.", "Update the server, or set `allow_locks: true`."
    )
    LOCKS_UPDATE_NO_ROW = Wording(
        "--allow-locks, which updates no row.", "`allow_locks: true`, which updates no row."
    )
    COMPACT = Wording(
        "To return it to the disk, `archive-pipeline compact` must connect as the tables' owner: see "
        "docs/compact.md.",
        "To return it to the disk, the job compact_store must connect as the tables' owner: see "
        "docs/compact.md.",
    )
    FORECAST = Wording(
        "`archive-pipeline forecast` gives the real figure",
        "the job forecast_archive gives the real figure",
    )
    NO_CLASSIFICATIONS = Wording(
        "To exclude them, add --no-archive-classifications.",
        "To exclude them, set `archive_classifications: false`.",
    )
    KEEP_NO_DAYS = Wording(
        "run with --keep-days 0, or with fewer days.", "set `keep_days: 0`, or fewer days."
    )
    DRY_RUN_COUNTS = Wording("A run with --dry-run counts all.", "A run with `dry_run: true` counts all.")
    DRY_RUN_WITH = Wording(
        "`archive-pipeline run --dry-run {flags}`", "the job archive_revisions with the config {config}"
    )
    ETALONS_IN_JSON = Wording(
        "With --json their etalons are listed.", "The metadata entry json lists their etalons."
    )
    HOLD_LIST = Wording("See `archive-pipeline hold list`.", "The job hold_list shows the holds.")
    HOLD_RESTORED = Wording("unless --hold keeps them live.", "unless `hold: true` keeps them live.")
    HISTORY = Wording(
        "`archive-pipeline history {}` shows which.", "The job show_history, for {}, shows which."
    )
    PAUSE_SHOWN = Wording("`archive-pipeline status` shows that.", "the job check_installation shows that.")
    UNTIL_RESUMED = Wording("until `archive-pipeline resume`.", "until someone launches the job resume.")
    PURGE_ERASES = Wording("`archive-pipeline purge` erases them.", "The job purge_archive erases them.")
    PURGE_LISTS = Wording(
        "`archive-pipeline purge` lists them, and says how to erase them.",
        "The job purge_archive lists them, and says how to erase them.",
    )
    CONFIRM_MASS_WIPE = Wording(
        "add --confirm-mass-wipe, or name what to erase with --etalon.",
        "set `confirm_mass_wipe: true`, or name what to erase in `etalons`.",
    )
    REBALANCE_AGAIN = Wording(
        "Unless one is running, repeat it with --yes.",
        "Unless one is running, launch the job rebalance_archive again.",
    )
    REBALANCE_FILLS = Wording(
        "`archive-pipeline rebalance` gives it a share of the shards.",
        "The job rebalance_archive gives it a share of the shards.",
    )
    REPAIR = Wording(
        "bring them back with `archive-pipeline restore --etalon ID --repair`.",
        "bring them back with the job restore_revisions, with `etalons` and `repair: true`.",
    )
    RESTORE_ALL_ALONE = Wording(
        "--all restores everything, so it accepts no other selector.",
        "`all: true` restores everything, so it accepts no other selector.",
    )
    RESTORE_WHAT = Wording(
        "Say what to restore: --etalon, --external-id, --operation-id, --operation, --backfill, "
        "--registries, --classifiers, --shards or --all.",
        "Say what to restore: `etalons`, `external_id`, `operation_id`, `operation`, `backfill`, "
        "`registries`, `classifiers`, `shards` or `all: true`.",
    )
    NAME_ETALONS = Wording(
        "Say which: give an ETALON_ID or --external-id.",
        "Say which: set etalons or external_id in the config.",
    )
    NAME_PROPERTIES = Wording(
        "Name the platform's backend.properties with --properties FILE or ARCHIVE_PIPELINE_PROPERTIES.",
        "An administrator must name the platform's backend.properties in ARCHIVE_PIPELINE_PROPERTIES on the "
        "host (see docs/dagster.md, section Setting up).",
    )
    SEE_VERIFY = Wording("See `archive-pipeline verify`.", "The job verify_archive shows the details.")
    RUN_VERIFY = Wording("Run `archive-pipeline verify`.", "Launch the job verify_archive.")
    VERIFY_SHARD = Wording(
        "Give it more time, as with `archive-pipeline verify --shards {}`.",
        "Give it more time, as with the job verify_archive and `shards: {}`.",
    )
