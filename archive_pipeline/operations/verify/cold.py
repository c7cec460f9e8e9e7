"""Verifying a partition's files in the cold tier, and reading their revisions for the judging."""

from collections.abc import Callable
from functools import partial

from archive_pipeline.archive.frozen import ColdFile
from archive_pipeline.archive.frozen_rows import TIMELINE_COLUMNS, FrozenRows, stored_names
from archive_pipeline.cold.errors import BadFile
from archive_pipeline.cold.parquet import groups_of
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.vistory import RevisionKey, TimelineRows


def read_files(
    throttle: Throttle,
    frozen: FrozenRows,
    files: list[ColdFile],
    add: Callable[[TimelineRows], None],
    progress: Callable[[float], None],
) -> tuple[list[str], list[RevisionKey]]:
    """Returns the bad files, and the revisions that PostgreSQL has too. A changed list voids both."""
    bad_files, doubled = [], []
    for number, file in enumerate(files, 1):
        try:
            copy = throttle.session.retry(partial(frozen.download, file))
        except BadFile as fault:
            bad_files.append(f"{fault.finding}. It had {file.revisions:,} revisions.")
            continue
        with copy:
            for rows in groups_of(copy, stored_names(file, TIMELINE_COLUMNS)):
                while len(step := rows.slice(0, throttle.step(len(rows)))):
                    add(throttle.run(partial(frozen.timeline, file, step), revisions=len(step)))
                    doubled += throttle.run(partial(frozen.also_in_postgresql, file, step))
                    rows = rows.slice(len(step))
        progress(number / len(files))
    return bad_files, doubled
