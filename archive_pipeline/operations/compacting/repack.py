"""Rewriting a partition with pg_repack, while the platform goes on reading and writing it."""

import re
import time
from functools import partial

from archive_pipeline.errors import Failure
from archive_pipeline.operations.compacting.repack_process import POLL_SECONDS, running
from archive_pipeline.operations.reporting.observer import Observer
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import DatabaseFailure, Locked
from archive_pipeline.postgres.retry import retrying
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.stop import Stop
from archive_pipeline.store.shard import LiveShard

_SQL = statements_beside(__file__)


def obstacle(database: Database, shard: LiveShard, client: str | None) -> str | None:
    """Why pg_repack can't rewrite the partition, if it can't."""
    with database.reading() as live:
        [(extension, superuser, pid, keyed, invalid)] = live.rows(_SQL["conditions"], shard.vistory.regclass)
        # A pooler makes up the process id that it tells its clients.
        pooled = pid != live.connection.info.backend_pid
    node = database.node
    # It pastes these into a connection string with no quoting.
    unquotable = re.search(r"[\s'\\]", node.host + node.database + node.user)
    obstacles = {
        f"{node} lacks the extension, which a DBA can add with CREATE EXTENSION pg_repack": not extension,
        "its program is not on this host's PATH": not client,
        f"its program is version {client}, but the extension on {node} is {extension}": client != extension,
        f"it needs a superuser, and {node} is none": not superuser,
        f"it needs a direct connection, and {node} goes through a pooler": pooled,
        f"it can't take the space, quote or backslash in {node}": unquotable,
        "the table has no primary key, and no unique index on NOT NULL columns": not keyed,
        "the table has an invalid index": invalid,
    }
    return next((text for text, applies in obstacles.items() if applies), None)


def has_trigger(database: Database, shard: LiveShard) -> bool:
    with database.reading(stoppable=False) as live:
        return bool(live.value(_SQL["has_trigger"], shard.vistory.regclass))


def clean_up_statement(shard: LiveShard) -> str:
    return _SQL["clean_up"].format(table=shard.vistory.regclass).as_string()


def repack(database: Database, shard: LiveShard, stop: Stop, observer: Observer) -> list[str]:
    """Returns its warnings, or raises `Locked` if it gave way. However it ends, nothing is left behind."""
    try:
        with running(database.node, shard) as process:
            told = False
            while process.at_work:
                stop.sleep(POLL_SECONDS)
                if not told and (told := process.waits_for_transactions):
                    observer.notice(f"Waiting: pg_repack needs older transactions on {database.node} to end.")
            if process.gave_way:
                raise Locked(f"{database.node}: {shard.vistory} is busy")
            if process.child.returncode:
                raise Failure(f"pg_repack failed on {shard.vistory}. {' '.join(process.complaints)}".strip())
            return process.complaints
    finally:
        _clean_up(database, shard, observer)


def _clean_up(database: Database, shard: LiveShard, observer: Observer) -> None:
    """pg_repack leaves its trigger when it is interrupted, or finds the table busy at the end."""

    def attempt() -> None:
        with database.writing({"lock_timeout": "100ms"}, stoppable=False) as live:
            if not live.value(_SQL["is_over"], shard.vistory.regclass):
                raise Locked(f"{database.node}: pg_repack is still working on {shard.vistory}")
            live.execute(clean_up_statement(shard))
            live.commit()

    try:
        if retrying(partial(has_trigger, database, shard), time.sleep):
            observer.notice(f"Removing pg_repack's trigger and copy of {shard.vistory.name}.")
            retrying(attempt, time.sleep)
    except DatabaseFailure as error:
        raise Failure(
            f"{error}\npg_repack's trigger may be left on {shard.vistory}, and archiving refuses the table "
            f"while it is. To remove it, run:\n  {clean_up_statement(shard)};"
        ) from None
