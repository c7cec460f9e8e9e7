"""Runs the site on a thread of its own, with uvicorn."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from archive_pipeline.errors import Refusal
from archive_pipeline.web.site import Site

# The server adds these to every response, so no route can forget them.
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; "
        "frame-ancestors 'none'; base-uri 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_END_WITHIN_SECONDS = 3


@contextmanager
def serving(site: Site, host: str, port: int) -> Iterator[str]:
    """Serves until the block ends, and gives the address. Port 0 is any free one."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        raise Refusal(
            f"We can't listen on {host}, port {port}: {error}. Choose another host or port."
        ) from None
    server = uvicorn.Server(
        uvicorn.Config(
            site.application,
            headers=list(_HEADERS.items()),
            # Its log of requests would have the token of a sign-in link.
            access_log=False,
            log_config=None,
            log_level="error",
            server_header=False,
            proxy_headers=False,
            ws="none",
            lifespan="off",
            timeout_graceful_shutdown=_END_WITHIN_SECONDS,
        )
    )
    address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    thread = threading.Thread(target=server.run, args=[[listener]], name="pages")
    thread.start()
    try:
        yield address
    finally:
        server.should_exit = True
        site.stop()
        thread.join()
