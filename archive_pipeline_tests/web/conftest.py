import httpx
import pytest

from archive_pipeline.web.access import Access
from archive_pipeline.web.server import serving
from archive_pipeline.web.site import Site

TOKEN = "the-token-of-the-test"


@pytest.fixture
def store(empty_store):
    empty_store.configure("other")
    return empty_store


@pytest.fixture
def serve(cleanup):
    """`serve(store)`: a client that sends the token. Its `log` has the server's lines."""

    def start(store, show_wiped=False):
        log = []
        site = Site(store.properties, Access(TOKEN, "X-Forwarded-User"), show_wiped, log.append)
        address = cleanup.enter_context(serving(site, "127.0.0.1", 0))
        client = cleanup.enter_context(client_of(address, Authorization=f"Bearer {TOKEN}"))
        client.log, client.address = log, address
        return client

    return start


def client_of(address, **headers):
    # Loading the certificates would take longer than the test.
    return httpx.Client(base_url=address, headers=headers, trust_env=False, verify=False, timeout=60)
