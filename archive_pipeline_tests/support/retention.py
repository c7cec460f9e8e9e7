"""Running expire in the test's process."""

from archive_pipeline.operations.expire.operation import Expire
from archive_pipeline_tests.support.operations import perform_on


def expire(store, keep_days=0, *, erase=True, only=None, observer=None, on_site=None, **values):
    """The `Receipt`. By default it erases all that today's reads don't need. `on_site` gets the `Session`."""
    values = {"keep_days": keep_days, "full_speed": True} | values
    return perform_on(store, Expire, values, observer, on_site, confirmed=erase, listing=only)


def staying(receipt):
    """{verdict: revisions}, over all scopes."""
    counts = {}
    for each in receipt.as_json()["stay"]:
        counts[each["verdict"]] = counts.get(each["verdict"], 0) + each["revisions"]
    return counts
