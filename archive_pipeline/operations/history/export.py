"""Writing a history's payloads to files, a few megabytes at a time."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from archive_pipeline.errors import NOTHING_CHANGED, Failure, Refusal
from archive_pipeline.operations.history.entries import Entry, History, Place
from archive_pipeline.operations.pacing.batch_size import MOST_BYTES
from archive_pipeline.operations.reporting.observer import Observer
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.revision_details import PAYLOAD_COLUMNS
from archive_pipeline.postgres.revision_keys import RevisionKey
from archive_pipeline.store.shard import BY_INDEX


def export(site: Site, history: History, directory: Path, observer: Observer) -> list[Path]:
    """One file for each payload that is not null. Only ids and numbers go into the names."""
    stems = _stems(history.entries)
    _prepare(directory, {f"{stem}.{column}" for stem in stems.values() for column in PAYLOAD_COLUMNS})
    written: list[Path] = []
    done = 0
    for batch in _batches(history):
        payloads = site.retrying(partial(_payloads, history, batch))
        for entry in batch:
            for column, content in payloads[entry.details.key].items():
                written.append(directory / f"{stems[entry]}.{column}")
                _write(written[-1], content)
        done += len(batch)
        observer.progress(done / len(history.entries), str(batch[0].place))
    return sorted(written)


def _stems(entries: Sequence[Entry]) -> dict[Entry, str]:
    stems, taken = {}, set()
    for entry in entries:
        stem = plain = f"{entry.details.origin_id}_{entry.details.revision:06}"
        copy = 1
        # A revision can be in several places, and with other content in each.
        while stem in taken:
            copy += 1
            stem = f"{plain}_copy{copy}"
        stems[entry] = stem
        taken.add(stem)
    return stems


def _prepare(directory: Path, names: set[str]) -> None:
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


def _batches(history: History) -> Iterator[list[Entry]]:
    for place in history.places:
        batch: list[Entry] = []
        size = 0
        for entry in (entry for entry in history.entries if entry.place is place):
            if batch and size + entry.details.bytes > MOST_BYTES:
                yield batch
                batch, size = [], 0
            batch.append(entry)
            size += entry.details.bytes
        if batch:
            yield batch


def _payloads(history: History, batch: Sequence[Entry]) -> dict[RevisionKey, dict[str, bytes]]:
    """An operation may have moved some since they were listed."""
    found: dict[RevisionKey, dict[str, bytes]] = {}
    missing = [entry.details.key for entry in batch]
    places: list[Place] = [batch[0].place, *history.places]
    for place in places:
        with place.database.reading(BY_INDEX) as transaction:
            found |= place.table.payloads(transaction, missing)
        if not (missing := [key for key in missing if key not in found]):
            return found
    raise Failure(f"A revision was merged away or erased during the export: {missing[0]}. Export again.")


def _write(path: Path, content: bytes) -> None:
    try:
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise Failure(f"Can't write {path}: {error.strerror}. The export is incomplete.") from None
