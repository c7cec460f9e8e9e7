from datetime import UTC, datetime, timedelta

import pytest

from archive_pipeline_tests.support.cold import with_cold_tier
from archive_pipeline_tests.support.writes import Revision


def aged(*days, **fields):
    """Revisions that were created so many days ago."""
    return [Revision(create_date=datetime.now(UTC) - timedelta(days=each), **fields) for each in days]


def covered_by_two(origin=0):
    """Only the second and the third together cover the first, so a tangle would keep it."""
    return [
        *aged(300, valid_from="2020-01-01", valid_to="2020-12-31", origin=origin),
        *aged(200, valid_from="2020-01-01", valid_to="2020-06-30 23:59:59.999", origin=origin),
        *aged(100, valid_from="2020-07-01", valid_to="2020-12-31", origin=origin),
    ]


@pytest.fixture
def store(make_store):
    """Two empty shards, and a cold tier."""
    return with_cold_tier(make_store(etalons=0, shards=2, classifier_schema=None))
