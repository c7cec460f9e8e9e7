"""Reads the payloads of a history's revisions, and exports them as files."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

from archive_pipeline.errors import NOTHING_CHANGED, Failure, Refusal
from archive_pipeline.gate.locking import MOST_BYTES
from archive_pipeline.gate.slots import DuringPause
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.operations.history.revisions import Entry, History, Storage
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.vistory import PAYLOAD_COLUMNS, RevisionKey

# A revision's payloads by column name. A null one is left out.
Payloads = dict[str, bytes]

# Reading so little is a short lookup, which must work while other operations have all the slots.
UNTHROTTLED_BYTES = 4 * 2**20


def read_payloads(
    session: Session, history: History, entries: Collection[Entry], limits: Parameters, observer: Observer
) -> dict[Entry, Payloads]:
    """Reads the entries' payloads. It passes the gate only if they are large."""
    if sum(entry.details.bytes for entry in entries) > UNTHROTTLED_BYTES:
        return dict(_throttled(session, history, entries, limits, observer))
    return {
        entry: payloads
        for batch in _batches(history, entries)
        for entry, payloads in session.retry_or_refuse(partial(_payloads, history, batch))
    }


def _throttled(
    session: Session, history: History, entries: Collection[Entry], limits: Parameters, observer: Observer
) -> Iterator[tuple[Entry, Payloads]]:
    throttle, done = Throttle(session, limits, observer, during_pause=DuringPause.GO_ON), 0
    for batch in _batches(history, entries):
        yield from throttle.run(partial(_payloads, history, batch), revisions=len(batch))
        done += len(batch)
        observer.progress(done / len(entries), str(batch[0].place))


def export(
    session: Session, history: History, directory: Path, limits: Parameters, observer: Observer
) -> list[Path]:
    """Writes a file for each payload that is not null. The files' names have only ids and numbers."""
    stems = _stems(history.entries)
    names = {f"{stem}.{column}" for stem in stems.values() for column in PAYLOAD_COLUMNS}
    _prepare_directory(directory, names)
    written: list[Path] = []
    for entry, payloads in _throttled(session, history, history.entries, limits, observer):
        for column, content in payloads.items():
            written.append(directory / f"{stems[entry]}.{column}")
            _write(written[-1], content)
    return sorted(written)


def _stems(entries: Sequence[Entry]) -> dict[Entry, str]:
    """Returns a file name for each entry. A revision can be in several places, with other content in each."""
    stems, copies = {}, Counter[str]()
    for entry in entries:
        stem = f"{entry.details.origin_id}_{entry.details.revision:06}"
        copies[stem] += 1
        stems[entry] = stem if copies[stem] == 1 else f"{stem}_copy{copies[stem]}"
    return stems


def _prepare_directory(directory: Path, names: set[str]) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        clashes = sorted(names.intersection(path.name for path in directory.iterdir()))
    except OSError as error:
        raise Refusal(f"Can't use {directory} as a directory: {error.strerror}.\n{NOTHING_CHANGED}") from None
    if clashes:
        raise Refusal(
            f"{directory} has {len(clashes):,} of the files already, such as {clashes[0]}.\n"
            f"{NOTHING_CHANGED} Name another directory."
        )


def _batches(history: History, entries: Collection[Entry]) -> Iterator[list[Entry]]:
    for place in history.places:
        batch: list[Entry] = []
        size = 0
        for entry in (entry for entry in entries if entry.place is place):
            if batch and size + entry.details.bytes > MOST_BYTES:
                yield batch
                batch, size = [], 0
            batch.append(entry)
            size += entry.details.bytes
        if batch:
            yield batch


def _payloads(history: History, batch: Sequence[Entry]) -> list[tuple[Entry, Payloads]]:
    """Reads a batch from its place, and looks everywhere for the revisions that have moved since."""
    found: dict[RevisionKey, Payloads] = {}
    missing = [entry.details.key for entry in batch]
    places: list[Storage] = [batch[0].place, *history.places]
    for place in places:
        found |= place.payloads(missing)
        if not (missing := [key for key in missing if key not in found]):
            return [(entry, found[entry.details.key]) for entry in batch]
    raise Failure(f"A revision was merged away or erased while we read: {missing[0]}. Try again.")


def _write(path: Path, content: bytes) -> None:
    try:
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise Failure(f"Can't write {path}: {error.strerror}. The export is incomplete.") from None
