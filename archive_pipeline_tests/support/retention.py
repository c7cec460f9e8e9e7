"""Running expire in the test's process."""

from archive_pipeline.operations import expire as expiring
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline_tests.support.engine import LAUNCH


def expire(store, keep_days=0, *, erase=True, only=None, observer=None, on_site=None, **values):
    """The `Receipt`. By default it erases all that today's reads don't need. `on_site` gets the `Session`."""
    with Session(store.properties) as session:
        if on_site:
            on_site(session)
        values = {"keep_days": keep_days, "full_speed": True} | values
        return expiring.expire(session, values, LAUNCH, observer or Observer(), erase=erase, only=only)


def staying(receipt):
    """{verdict: revisions}, over all scopes."""
    counts = {}
    for each in receipt.as_json()["stay"]:
        counts[each["verdict"]] = counts.get(each["verdict"], 0) + each["revisions"]
    return counts
