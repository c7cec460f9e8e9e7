"""Makes a small write to live node 0, such as a hold or a pause, so that a failover does not undo it."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from archive_pipeline.gate.waits import wait_while
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.session.standbys import ServerRestarted

# The longest wait for a standby. After it, the user gets a note.
STANDBY_WAIT_SECONDS = 10


def write_on_standbys_too(
    session: Session, write: Callable[[], None], observer: Observer, *, what: str, shown_by: str
) -> list[str]:
    """Calls `write`, and waits for the standbys to flush it. Repeats it after a restart or a failover.

    The write is in force already, and the user may be in a hurry. So a late standby is no error: the result
    has a note for each, which tells the user to check with the command `shown_by`.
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
