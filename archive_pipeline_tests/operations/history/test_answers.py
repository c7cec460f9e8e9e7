"""Random histories: history answers what the platform's read did before we archived, or else warns."""

from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from archive_pipeline.operations.history import read_past
from archive_pipeline.operations.history.answer import Question
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.payloads import record
from archive_pipeline_tests.support.retention import expire
from archive_pipeline_tests.support.writes import Revision
from archive_pipeline_tests.timeline.histories import STATES, random_periods

NOW = datetime.now(UTC)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
PLATFORM_READ = """
    SELECT DISTINCT ON (v.origin_id) v.origin_id, v.revision, v.status::text
    FROM {vistory} v JOIN {origins} o ON o.id = v.origin_id
    WHERE o.etalon_id = %s AND v.approval NOT IN ('DECLINED', 'PENDING')
      AND %s BETWEEN coalesce(v.valid_from, '-infinity') AND coalesce(v.valid_to, 'infinity')
      AND v.create_date <= coalesce(%s::timestamptz, 'infinity')
    ORDER BY v.origin_id, v.revision DESC"""


def moment(microseconds):
    if isinstance(microseconds, float):
        return str(microseconds).replace("inf", "infinity")
    return None if microseconds is None else EPOCH + timedelta(microseconds=microseconds)


def random_revisions(random):
    periods, rows = random_periods(random, 0), []
    for origin in range(random.choice((1, 1, 2))):
        number, age = 0, 100
        for _ in range(random.randint(10, 20)):
            number += random.choice((1, 1, 1, 1, 1, 2))
            age = max(1, age - random.choice((0, 5, 5, 10, 10, -10)))
            period, created = map(moment, random.choice(periods)), NOW - timedelta(days=age)
            rows.append(
                Revision(*period, origin, number, created, *random.choice(STATES), data_b=record(n=number))
            )
    return rows


def random_question(random, revisions):
    """On or beside a revision's creation, and the ends of the periods."""
    known_at = random.choice(revisions).create_date - timedelta(microseconds=random.choice((0, 0, 1)))
    return Question(moment(random.randint(-4, 4) * 1000), random.choice([known_at] * 6 + [None]))


@pytest.mark.slow
def test_the_answer_is_the_platforms_own(make_store):
    random = Random(0)
    store = with_cold_tier(make_store(etalons=0, shards=2, nodes=2, classifier_schema=None), "sharded")
    with store.begin() as platform:
        histories = [random_revisions(random) for _ in range(8)]
        etalons = {platform.add_etalon(rows, shard=n % 2): rows for n, rows in enumerate(histories)}
    before = {}
    with store.begin() as platform:
        for etalon, revisions in etalons.items():
            for question in (random_question(random, revisions) for _ in range(6)):
                asked = [etalon.id, question.as_of, question.known_at]
                before[etalon, question] = platform.execute(
                    "record", etalon.shard, PLATFORM_READ, asked
                ).fetchall()

    def outcomes():
        """For each question: whether the answer is right, whether it warns, and where it came from."""
        found = []
        with Session(store.properties) as session:
            for (etalon, question), expected in before.items():
                past = read_past(session, etalon.id, question, Parameters(), Observer(), with_edits=False)
                rows = [(a.entry.details, a.content and a.content.attributes) for a in past.answers]
                for row, values in rows:
                    assert values == (None if row.status == "INACTIVE" else {"n": row.revision})
                right = [(row.origin_id, row.revision, row.status) for row, _ in rows] == expected
                found.append((right, bool(past.doubts), {str(a.entry.place) for a in past.answers}))
        return found

    archive(store, keep_single_period=16, keep_multi_period=16)
    freeze(store)
    archive(store)
    archived = outcomes()
    assert {(right, warns) for right, warns, _ in archived} == {(True, False)}
    assert set().union(*(places for *_, places in archived)) == {"live", "archive", "archive, frozen"}

    assert expire(store, 40).revisions
    assert {(right, warns) for right, warns, _ in outcomes()} == {(True, False), (True, True), (False, True)}
