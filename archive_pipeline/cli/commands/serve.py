"""The command `serve`."""

import os
import secrets
import sys
from contextlib import suppress
from typing import Annotated
from urllib.parse import urlencode

import typer

from archive_pipeline.cli.command import command
from archive_pipeline.cli.options import Json, Properties
from archive_pipeline.errors import Refusal
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.web import TOKEN_VARIABLE

_HOST = "The address to listen on. With 0.0.0.0 other hosts can connect, so put a proxy with TLS in front."
_USER_HEADER = "The header in which a proxy that sends the token names its user, for the log."


def serve(
    host: Annotated[str, typer.Option(metavar="ADDRESS", help=_HOST)] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="NUMBER", min=0, max=65535, help="0 is any free port.")] = 3001,
    show_wiped: Annotated[
        bool, typer.Option("--show-wiped", help="Also show the archived history of wiped records.")
    ] = False,
    user_header: Annotated[str, typer.Option(metavar="NAME", help=_USER_HEADER)] = "X-Forwarded-User",
    properties: Properties = None,
    as_json: Json = False,
) -> None:
    """Serve read-only pages: a record's history, the status and the report, and /metrics for Prometheus.

    The pages require the token in ARCHIVE_PIPELINE_SERVE_TOKEN. Without that variable the token is random,
    and its sign-in link is printed only to a terminal. The log of who saw which etalon goes to stderr.
    """
    from archive_pipeline.web.access import Access
    from archive_pipeline.web.server import serving
    from archive_pipeline.web.site import Site

    with command(properties, as_json, despite_limits=True) as (session, output):
        if not host.strip():
            raise Refusal("--host is empty. Give an address, such as 127.0.0.1.")
        chosen = os.environ.get(TOKEN_VARIABLE, "").strip()
        access = Access(chosen or secrets.token_urlsafe(32), user_header)
        with serving(Site(session.settings.path, access, show_wiped, _log), host, port) as address:
            output.say(
                f"The pages are at {address}, and the metrics at {address}/metrics. Ctrl-C stops them."
            )
            if chosen:
                output.say(f"Sign in with the token in {TOKEN_VARIABLE}.")
            elif (sys.stderr if as_json else sys.stdout).isatty():
                output.say(f"Sign in with this link:\n  {address}/?{urlencode({'token': access.token})}")
            else:
                output.say(f"Nobody can sign in, since this is no terminal and {TOKEN_VARIABLE} is not set.")
            output.document({"status": "STARTED", "url": address})
            with suppress(Stopped):
                while True:
                    session.stop.sleep(3600)


def _log(line: str) -> None:
    """Writes a whole line at once, so that it is never wrapped, or mixed with that of another thread."""
    sys.stderr.write(f"{line}\n")
