"""Waits for the end of a pause: while taking a slot, or before planning, which has no slot."""

import time

from archive_pipeline.journal.waiting import Wait
from archive_pipeline.postgres.errors import Transient
from archive_pipeline.session.deadline import Deadline
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.store.pause_record import Pause, read_pause

# How often a waiting operation reads the pause again.
LOOK_EVERY_SECONDS = 1.0
# A pause may last for days, so we repeat its message seldom.
_REMIND_EVERY_SECONDS = 1800


def current_pause(session: Session) -> Pause | None:
    with session.store.home.reading() as home:
        return read_pause(home)


def wait_before_starting(session: Session, observer: Observer) -> None:
    """Waits for the end of any pause, before planning reads the store or migrates the archive."""
    if pause := session.retry_or_refuse(lambda: current_pause(session)):
        wait_out(pause, session, observer)


def wait_out(pause: Pause, session: Session, observer: Observer, deadline: Deadline | None = None) -> bool:
    """Waits until the pause ends. Returns False if the deadline comes first.

    The caller must hold no transaction and no slot.
    """
    said, trouble, remind_at = "", "", 0.0
    latest: Pause | None = pause
    while latest:
        why = f"Waiting: all operations are {latest}{trouble}"
        if why != said or time.monotonic() >= remind_at:
            said, remind_at = why, time.monotonic() + _REMIND_EVERY_SECONDS
            observer.notice(why)
        if deadline and deadline.at <= session.now():
            return False
        session.waits.note(Wait.PAUSE, LOOK_EVERY_SECONDS, why=why)
        observer.waiting(Wait.PAUSE, why, LOOK_EVERY_SECONDS)
        session.stop.sleep(LOOK_EVERY_SECONDS)
        try:
            latest, trouble = current_pause(session), ""
        except Transient as error:
            # Servers are restarted and upgraded during a pause, so we never give up on an outage here.
            trouble = trouble or f"\nWe can't see whether that is still true, and keep trying: {error}"
    observer.waiting(Wait.PAUSE, None)
    observer.notice("The pause is over. Continuing.")
    return True
