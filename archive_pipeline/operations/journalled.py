"""Opening and closing an execution in the journal, for every operation that writes."""

import getpass
import os
import secrets
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from uuid import uuid4

from archive_pipeline.archive.execution import Launch, Status
from archive_pipeline.errors import ArchivePipelineError, Failure
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.stop import Stopped

INTERRUPTED = "Stopped on request."


def this_user() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        # A container often runs under a number that has no name.
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"


def new_operation_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def begin_execution(
    site: Site,
    operation_id: str,
    mode: str,
    launch: Launch,
    parameters: Mapping[str, object],
    *,
    passes: int = 0,
    resume_key: str | None = None,
) -> int:
    """The journal must exist: see `preparation.create_journal`."""
    journal = site.archive.journal
    site.retrying(site.identity.advance)
    site.retrying(journal.fail_abandoned)
    execution_id = site.retrying(
        partial(
            journal.begin,
            operation_id,
            mode,
            launch,
            parameters,
            passes=passes,
            resume_key=resume_key,
            token=uuid4(),
        )
    )
    site.heartbeat.start(execution_id)
    return execution_id


def end_execution(site: Site, execution_id: int, status: Status, message: str = "") -> None:
    if status is Status.COMPLETED:
        # Nothing is complete if it turns out to have been written to another archive.
        with ending_on_error(site, execution_id):
            site.insisting(site.identity.advance)
        site.heartbeat.pause()
        site.insisting(lambda: site.archive.journal.finish(execution_id, status, message))
        return
    site.heartbeat.pause()
    # The cause of a bad end matters more than the journal's absence: the silent heartbeat closes the row.
    with suppress(Failure):
        site.insisting(lambda: site.archive.journal.finish(execution_id, status, message))
        site.identity.advance()


def outcome_of(error: BaseException) -> tuple[Status, str]:
    if isinstance(error, Stopped):
        return Status.STOPPED, str(error)
    if isinstance(error, ArchivePipelineError):
        return Status.FAILED, str(error)
    # Ctrl-C and Dagster's Terminate are no Exception.
    return (Status.FAILED, repr(error)) if isinstance(error, Exception) else (Status.STOPPED, INTERRUPTED)


@contextmanager
def ending_on_error(site: Site, execution_id: int | None) -> Iterator[None]:
    """Whatever is raised stops the site's work and closes the execution, and then goes on its way."""
    try:
        yield
    except BaseException as error:
        status, message = outcome_of(error)
        site.stop.request(message)
        if execution_id is not None:
            end_execution(site, execution_id, site.heartbeat.ended_as or status, message)
        raise


@contextmanager
def journalled(
    site: Site, operation_id: str, mode: str, launch: Launch, parameters: Mapping[str, object]
) -> Iterator[int]:
    """An execution that lasts as long as the block. It yields the execution's id."""
    execution_id = begin_execution(site, operation_id, mode, launch, parameters)
    with ending_on_error(site, execution_id):
        yield execution_id
    end_execution(site, execution_id, Status.COMPLETED)
