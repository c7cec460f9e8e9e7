"""Small writes to live node 0 that a failover must not undo."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from archive_pipeline.gate.waits import wait_while
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.session.standbys import ServerRestarted

STANDBY_WAIT_SECONDS = 10


def write_on_standbys_too(
    session: Session, write: Callable[[], None], observer: Observer, *, what: str, shown_by: str
) -> list[str]:
    """Calls `write`, again if the node restarts or fails over, and waits for the standbys to flush it.

    The write is in force already, and whoever made it may be in a hurry. So a late standby is only a note,
    which names the command `shown_by`. Returns the notes.
    """
    home = session.store.home
    notes: list[str] = []
    commits_so_far = partial(session.retry, partial(session.standbys.commits_so_far, home))

    def reason_to_wait() -> str | None:
        now = session.standbys.of(home)
        if now.server_epoch != epoch:
            raise ServerRestarted
        late = [each for each in now.standbys if each.flushed is not None and each.flushed < commit.position]
        if late and time.monotonic() < commit.made_at + STANDBY_WAIT_SECONDS:
            return f"Waiting: {late[0]} of {home.node} has not flushed {what}."
        notes.extend(
            f"We could not confirm that {each} of {home.node} has "
            f"{what}{', as we do not have the role pg_monitor' if each.flushed is None else ''}. After a "
            f"failover to it, check `{shown_by}`."
            for each in now.standbys
            if each.flushed is None or each in late
        )
        return None

    while True:
        epoch = commits_so_far().server_epoch
        write()
        commit = commits_so_far()
        with suppress(ServerRestarted):
            wait_while(partial(session.retry, reason_to_wait), session, observer, Wait.STANDBYS)
            return notes
