"""The cold tier on an S3 server that cuts connections and answers with errors."""

from dataclasses import dataclass
from itertools import count

import pytest

from archive_pipeline.cold import s3_client
from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.operations.check import check_installation
from archive_pipeline.session.session import Session
from archive_pipeline_tests.operations.freeze.test_both_tiers import history
from archive_pipeline_tests.support.cold import assert_tidy, freeze
from archive_pipeline_tests.support.history import purge, restore, verify
from archive_pipeline_tests.support.s3 import ENVIRONMENT, Bucket, S3Server, use_environment

pytestmark = pytest.mark.slow


@dataclass
class Address:
    host: str
    port: int


@pytest.fixture(scope="module")
def s3():
    with S3Server() as server:
        yield server


@pytest.fixture
def store(small, s3, make_proxy, monkeypatch, tmp_path):
    use_environment(monkeypatch)
    monkeypatch.setattr(s3_client, "REPEAT_AFTER_SECONDS", ())
    monkeypatch.setattr(s3, "error_for", s3.error_for)
    small.proxy = make_proxy(Address(s3.host, s3.port))
    small.cold = Bucket(s3, small.proxy.port, tmp_path)
    small.configure("other")
    return small


def test_each_command_rides_out_cuts_and_server_errors(store, s3):
    requests = count()
    s3.error_for = lambda method, _: (503, "SlowDown") if method == "PUT" and next(requests) < 4 else None
    cuts = [store.proxy.on(b"PAR1", sender=sender, times=2) for sender in ("client", "server")]

    assert freeze(store).totals.revisions == 10

    assert next(requests) > 4 and [cut.fired for cut in cuts] == [2, 2]
    store.assert_conserved(store.original)
    assert store.unfrozen_rows() == [] and not verify(store).faults
    # These failures come while the Parquet reader has the file, and it must pass our error on.
    reads = count()
    s3.error_for = lambda *_: (503, "SlowDown") if next(reads) in (1, 4) else None
    assert len(history(store, store.first)) == 6

    store.wipe(store.first)
    deletes = count()
    s3.error_for = lambda method, _: (
        (500, "InternalError") if method == "DELETE" and next(deletes) < 4 else None
    )
    receipt = purge(store, store.first)
    assert receipt.wiped.revisions == 5 and "versioned" in " ".join(receipt.notes)
    assert_tidy(store)

    assert restore(store).totals.moved == 5
    assert store.live_revisions(store.second) == [1, 2, 3, 4, 5, 6] and store.cold.files() == set()


def test_an_object_that_does_not_read_back_is_written_again(store, s3):
    spoiled = []

    def spoil(method, path):
        if method == "GET" and path.endswith(".parquet") and not spoiled:
            spoiled.append(path)
            store.cold.client.put_object(Bucket=store.cold.name, Key=path.split("/", 2)[2], Body=b"half")

    s3.error_for = spoil

    assert freeze(store).totals.revisions == 10

    assert spoiled
    store.assert_conserved(store.original)


def test_a_refused_upload_fails_at_once_and_shows_no_credentials(store, s3):
    s3.error_for = lambda method, _: (403, "AccessDenied") if method == "PUT" else None

    result = store.cli("freeze", "--older-than-days", "0", expect=1, timeout=40)

    assert "s3:PutObject" in result.output and "Not for" in result.output
    assert not any(
        ENVIRONMENT[name] in result.output for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    )
    assert len(store.unfrozen_rows()) == 10


def test_a_wrong_bucket_is_an_error(store):
    freeze(store)
    store.configure("other", {"data.cold.url": "s3://mistyped/cold/tier"})
    for command in (freeze, verify, restore):
        with pytest.raises(ArchivePipelineError, match="no such bucket"):
            command(store)


def test_check_reports_an_outage_after_one_request(store, s3):
    s3.error_for = lambda *_: (503, "SlowDown")
    s3.requests.clear()

    with Session(store.properties) as session:
        [problem] = check_installation(session).problems

    assert "overloaded" in problem and len(s3.requests) == 1
