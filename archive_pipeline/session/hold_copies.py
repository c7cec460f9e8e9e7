"""Keeps a copy of each hold in the archive, so that a hold survives either side's recovery from a backup.

A hold is in force while either side has it. Batches read only the live table, so a command that writes first
copies to each side what that side lacks. Until then the session counts the archive's holds in memory, so
that a listing or a dry run shows what the real command would do.

Copying and removing both lock the archive's side and then the live side, and keep each lock until that side
commits. So no copy is made of a hold that is half removed. The order of the commits favours the live table,
which protects at once: a copy commits there first, and a removal commits there last.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from uuid import UUID

from archive_pipeline.archive.archive import Archive
from archive_pipeline.errors import Refusal, refuse_any
from archive_pipeline.journal.executions import HOLD_COPY_TABLE
from archive_pipeline.postgres.catalog import Table
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.postgres.ids import Ids, IdSet, as_uuids
from archive_pipeline.postgres.locks import lock_class
from archive_pipeline.postgres.publications import fail_on_any, own_table_problems
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.settings.system import Settings
from archive_pipeline.store import hold_access
from archive_pipeline.store import holds as hold_table
from archive_pipeline.store.hold_rows import Digests, Hold, HoldRows
from archive_pipeline.store.store import Store

# Both sides are locked while this many holds are copied.
_HOLDS_AT_ONCE = 1000
_MOST_NAMED = 3


@dataclass
class HoldGaps:
    """The holds that each side lacks, wholly or in part."""

    # The holds that the live table lacks, as it should have them.
    in_live: dict[UUID, Hold] = field(default_factory=dict)
    in_archive: list[UUID] = field(default_factory=list)
    # Why the archive could not be read, if it could not.
    failure: str | None = None

    @property
    def live_notes(self) -> list[str]:
        if self.failure:
            return [
                "Only the holds on live node 0 are counted, as their copies in the archive can't be read: "
                + self.failure
            ]
        note = (
            f"Live node 0 is missing all or part of {_named(list(self.in_live))}, as after a recovery from a "
            "backup. The archive's copy still applies, and the next command that writes first copies it back."
        )
        return [note] if self.in_live else []

    @property
    def notes(self) -> list[str]:
        note = (
            f"The archive has no up-to-date copy of {_named(self.in_archive)}. The next command that writes "
            "makes it. Until then, a recovery of live node 0 from a backup could lose what was not copied."
        )
        return self.live_notes + ([note] if self.in_archive else [])


class HoldCopies:
    """Compares, copies and removes holds on both sides. With no archive, only `remove` does anything."""

    def __init__(
        self, settings: Settings, store: Store, archive: Archive, notice: Callable[[str], None]
    ) -> None:
        self._has_archive = bool(settings.archive_nodes)
        self._store, self._archive, self._notice = store, archive, notice
        self._table = Table(archive.data.name, HOLD_COPY_TABLE)
        self._lock = threading.Lock()
        self._known_gaps: HoldGaps | None = None if self._has_archive else HoldGaps()
        self._has_reported = False
        self._may_write = False

    def find_gaps(self) -> HoldGaps:
        """Compares the two sides now. It writes nothing, and raises if either side can't be read."""
        if not self._has_archive:
            return HoldGaps()
        gaps = self._gaps_among(self._differing(self._archived_digests()))
        # We keep the result for `known_gaps`, unless the archive and its holds are another store's.
        with self._lock:
            if self._known_gaps is None and not self._archive.data.ownership_problems():
                self._known_gaps = gaps
        return gaps

    def known_gaps(self) -> HoldGaps:
        """Returns the session's first comparison. If the archive can't be read, the result says so."""
        with self._lock:
            if self._known_gaps is None:
                try:
                    refuse_any(self._archive.data.ownership_problems())
                    archived = self._archived_digests()
                except (Refusal, DatabaseFailure) as error:
                    self._known_gaps = HoldGaps(failure=str(error).partition("\n")[0])
                else:
                    self._known_gaps = self._gaps_among(self._differing(archived))
            return self._known_gaps

    def missing_from_live(self) -> Mapping[UUID, Hold]:
        """Returns the holds that only the archive has, which apply too. The first call tells the user."""
        gaps = self.known_gaps()
        if not self._has_reported:
            self._has_reported = True
            for note in gaps.live_notes:
                self._notice(note)
        return gaps.in_live

    def rely_on_the_live_table(self) -> None:
        """Stops counting the archive's copies, since opening the execution has filled the gaps."""
        self._known_gaps = HoldGaps()

    def fill_gaps(self) -> None:
        """Copies to each side what it lacks, and tells the user. It writes, so all checks must come first."""
        if not self._has_archive:
            return
        self._may_write = True
        # A standby that lags could hide the only copy of a hold.
        self._store.home.needs_primary = self._archive.journal.database.needs_primary = True
        for piece in _pieces(self._differing(self._archived_digests())):
            filled = self._copy(piece)
            if filled.in_live:
                self._notice(
                    f"Copied {_named(list(filled.in_live))} from the archive to live node 0, as after a "
                    "recovery from a backup. Deleting a hold with SQL does not end it."
                )
            if filled.in_archive:
                self._notice(f"Copied {_named(filled.in_archive)} from live node 0 to the archive.")

    def copy_changed(self, etalon_ids: Sequence[UUID]) -> None:
        """Copies holds that this session has added or widened, unless it may not write to the archive."""
        if self._may_write:
            for start in range(0, len(etalon_ids), _HOLDS_AT_ONCE):
                self._copy(etalon_ids[start : start + _HOLDS_AT_ONCE])

    def remove(self, etalon_ids: Sequence[UUID]) -> None:
        """Removes the holds from both sides. After a crash between the two, the live table still has them."""
        if not self._has_archive:
            with self._store.home.writing() as home:
                hold_table.remove(home, etalon_ids)
                home.commit()
            return
        with self._both_sides_locked() as (home, copies):
            hold_table.remove(home, etalon_ids)
            copies.delete(etalon_ids)
            copies.transaction.commit()
            home.commit()

    def _copy(self, etalon_ids: Sequence[UUID]) -> HoldGaps:
        """Copies these holds to the side that lacks them, and returns what it copied.

        The holds are read again under the locks, so one that was removed meanwhile stays removed.
        """
        with self._both_sides_locked(receives_rows=True) as (home, copies):
            for_live, for_archive = _lacking(
                hold_table.stored_holds(home, etalon_ids), copies.read(etalon_ids)
            )
            if for_archive:
                copies.overwrite(for_archive)
            if for_live:
                if hold_table.create_table(home):
                    hold_access.grant_to_archiving_users(home)
                hold_table.overwrite(home, for_live)
            home.commit()
            copies.transaction.commit()
        return HoldGaps({hold.etalon_id: hold for hold in for_live}, [hold.etalon_id for hold in for_archive])

    @contextmanager
    def _both_sides_locked(self, *, receives_rows: bool = False) -> Iterator[tuple[Transaction, HoldRows]]:
        with self._archive.journal.home.writing() as archive:
            # The live table's lock has another name, since both tables may be in one database.
            archive.execute("SELECT pg_advisory_xact_lock($1::int, 0)", lock_class("copies of holds"))
            fail_on_any(own_table_problems(archive, [self._table]))
            with self._store.home.writing(receives_rows=receives_rows) as home:
                hold_table.lock(home)
                yield home, HoldRows(archive, self._table)

    def _archived_digests(self) -> Digests:
        with self._archive.journal.home.reading() as archive:
            return HoldRows(archive, self._table).digests()

    def _differing(self, archived: Digests) -> Ids:
        """Returns the ids of the holds whose rows differ between the sides."""
        with self._store.home.reading() as home:
            live = hold_table.digests(home)
        return IdSet(
            live.etalon_ids[~IdSet(archived.of_rows).has(live.of_rows)],
            archived.etalon_ids[~IdSet(live.of_rows).has(archived.of_rows)],
        ).ids

    def _gaps_among(self, etalon_ids: Ids) -> HoldGaps:
        gaps = HoldGaps()
        for piece in _pieces(etalon_ids):
            with self._store.home.reading() as home:
                live = hold_table.stored_holds(home, piece)
            with self._archive.journal.home.reading() as archive:
                for_live, for_archive = _lacking(live, HoldRows(archive, self._table).read(piece))
            gaps.in_live |= {hold.etalon_id: hold for hold in for_live}
            gaps.in_archive += [hold.etalon_id for hold in for_archive]
        return gaps


def _lacking(live: Sequence[Hold], archived: Sequence[Hold]) -> tuple[list[Hold], list[Hold]]:
    """Returns the rows to write to the live table and to the archive's, so that both have the union."""
    in_live, in_archive = ({hold.etalon_id: hold for hold in side} for side in (live, archived))
    united = in_archive | in_live
    united |= {id: in_live[id].united_with(in_archive[id]) for id in in_live.keys() & in_archive.keys()}
    return (
        [hold for id, hold in united.items() if hold != in_live.get(id)],
        [hold for id, hold in united.items() if hold != in_archive.get(id)],
    )


def _pieces(etalon_ids: Ids) -> Iterator[list[UUID]]:
    for start in range(0, len(etalon_ids), _HOLDS_AT_ONCE):
        yield as_uuids(etalon_ids[start : start + _HOLDS_AT_ONCE])


def _named(etalon_ids: Sequence[UUID]) -> str:
    count, ids = len(etalon_ids), ", ".join(map(str, etalon_ids[:_MOST_NAMED]))
    return f"{count:,} {'hold' if count == 1 else 'holds'} ({ids}{' and others' * (count > _MOST_NAMED)})"
