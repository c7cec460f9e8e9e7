"""What a bucket sends, and what it makes of the answers that a healthy server does not give."""

import json
import socket
import sys
from io import BytesIO
from itertools import count

import pytest
from botocore.httpsession import URLLib3Session

from archive_pipeline.cold import s3_client
from archive_pipeline.cold.bucket import Bucket
from archive_pipeline.cold.errors import TierDenied, TierFailure, TierOutage
from archive_pipeline.demo.sandbox import LOOPBACK, free_port
from archive_pipeline.settings.cold import ColdLocation
from archive_pipeline_tests.support.commands import run_cli
from archive_pipeline_tests.support.s3 import ENVIRONMENT, S3Server, use_environment

pytestmark = pytest.mark.slow


def listing(*keys, next_page=None):
    more = f"<NextContinuationToken>{next_page}</NextContinuationToken>" if next_page else ""
    contents = "".join(f"<Contents><Key>{key}</Key><Size>7</Size></Contents>" for key in keys)
    is_truncated = f"<IsTruncated>{json.dumps(bool(next_page))}</IsTruncated>"
    return 200, f"<ListBucketResult>{is_truncated}{more}{contents}</ListBucketResult>".encode()


def bucket_at(url):
    return Bucket(ColdLocation("bucket/cold", is_s3=True, endpoint=url))


@pytest.fixture(scope="module")
def running():
    with S3Server() as server:
        yield server


@pytest.fixture
def s3(running, monkeypatch):
    use_environment(monkeypatch)
    monkeypatch.setattr(s3_client, "REPEAT_AFTER_SECONDS", (0, 0))
    running.requests.clear()
    running.error_for = lambda *_: listing()
    return running


def answer_in_turn(s3, *answers):
    left = iter(answers)
    s3.error_for = lambda *_: next(left)


def test_each_answer_has_its_cause_and_only_an_outage_is_repeated(s3):
    bucket = bucket_at(s3.url)
    for answer, error_class, cause in [
        ((503, "SlowDown"), TierOutage, "overloaded.*503 SlowDown"),
        ((502, b"<html><body>Bad gateway</body></html>"), TierOutage, "out of order"),
        ((429, b""), TierOutage, "overloaded"),
        ((400, "RequestTimeout"), TierOutage, "RequestTimeout"),
        ((403, "AccessDenied"), TierDenied, "s3:ListBucket"),
        ((403, "RequestTimeTooSkewed"), TierFailure, "clock"),
        ((400, "ExpiredToken"), TierFailure, "AWS_SESSION_TOKEN"),
        ((400, "AuthorizationHeaderMalformed"), TierFailure, "Set AWS_REGION"),
        ((301, b""), TierFailure, "redirects"),
        ((507, "XMinioStorageFull"), TierFailure, "full"),
        ((413, b"<html><hr>Too large</html>"), TierFailure, "size of a request"),
        ((501, "NotImplemented"), TierFailure, "does not accept"),
        ((400, b"Client sent an HTTP request to an HTTPS server."), TierFailure, "https://"),
        # None of these may pass for an empty tier.
        ((404, "NoSuchBucket"), TierFailure, "no such bucket"),
        ((404, b""), TierFailure, "not that of an S3 server"),
        ((200, b"<!doctype html><p>Log in"), TierFailure, "not that of an S3 server"),
        ((200, b"<Welcome/>"), TierFailure, "not that of an S3 server"),
    ]:
        s3.requests.clear()
        s3.error_for = lambda *_, answer=answer: answer

        with pytest.raises(
            error_class, match=f"^The cold tier s3://bucket/cold at {s3.url}: .*{cause}"
        ) as raised:
            bucket.sizes("folder")

        assert isinstance(raised.value, TierOutage) == (error_class is TierOutage), answer
        assert len(s3.requests) == (3 if error_class is TierOutage else 1), answer
        assert ENVIRONMENT["AWS_ACCESS_KEY_ID"] not in str(raised.value)


def test_a_listing_goes_on_after_an_empty_page_or_a_busy_answer_and_skips_folders(s3):
    pages = [listing(next_page="a"), (503, "SlowDown"), listing("cold/a/", "cold/a/1", next_page="b")]
    bucket = bucket_at(s3.url)

    answer_in_turn(s3, *pages, listing("cold/a/2"))
    assert bucket.sizes("a") == {"a/1": 7, "a/2": 7}
    assert "continuation-token=b" in s3.requests[-1]["QUERY_STRING"]
    answer_in_turn(s3, *pages)
    assert bucket.has_folder("a")


def test_a_denied_file_is_missing_only_if_the_listing_lacks_it(s3):
    bucket, denied = bucket_at(s3.url), (403, "AccessDenied")
    for answers, error_class in [
        ([listing("cold/a.old")], FileNotFoundError),
        ([listing("cold/a"), denied], TierDenied),
        ([denied], TierDenied),
    ]:
        answer_in_turn(s3, denied, *answers)
        with pytest.raises(error_class):
            bucket.size("a")


def test_a_server_that_is_down_or_silent_is_an_outage(s3, monkeypatch):
    with pytest.raises(TierOutage, match="Connection refused"):
        bucket_at(f"http://{LOOPBACK}:{free_port()}").exists()

    monkeypatch.setattr(s3_client, "SILENCE_SECONDS", 0.05)
    with socket.create_server((LOOPBACK, 0)) as silent, pytest.raises(TierOutage, match="does not answer"):
        bucket_at(f"http://{LOOPBACK}:{silent.getsockname()[1]}").exists()


def test_a_repeated_upload_sends_the_whole_file_again(s3):
    attempts, received = count(), []

    def receive(*_):
        request = s3.requests[-1]
        received.append(request["wsgi.input"].read(int(request["CONTENT_LENGTH"])))
        return (200, b"") if next(attempts) else (503, "SlowDown")

    s3.error_for = receive
    bucket_at(s3.url).write("a", BytesIO(b"payload"), lambda: None)

    assert received == [b"payload"] * 2


def test_credentials_and_region_come_from_a_profile_or_the_environment(s3, monkeypatch, tmp_path):
    (config := tmp_path / "config").write_text(
        "[profile cold]\nregion = of-profile\naws_access_key_id = KEY\naws_secret_access_key = secret\n"
    )
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)
    with pytest.raises(TierFailure, match="no credentials"):
        bucket_at(s3.url).exists()

    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    for name, value, region in [
        ("AWS_PROFILE", "cold", "of-profile"),
        ("AWS_REGION", "ru-1", "ru-1"),
        ("AWS_DEFAULT_REGION", "ru-2", "ru-2"),
    ]:
        monkeypatch.setenv(name, value)
        bucket_at(s3.url).exists()
        key, _, signed_region, *_ = s3.requests[-1]["HTTP_AUTHORIZATION"].split("/")
        assert key.endswith("=KEY") and signed_region == region


def test_a_role_is_assumed_and_its_missing_token_is_not_a_missing_file(s3, monkeypatch, tmp_path):
    token = tmp_path / "token"
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/archiver")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(token))
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", s3.url)
    with pytest.raises(TierFailure, match=str(token)):
        bucket_at(s3.url).size("a")

    token.write_text("a token")
    role = (
        "<Response><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>OFROLE</AccessKeyId>"
        "<SecretAccessKey>secret</SecretAccessKey><SessionToken>token</SessionToken>"
        "<Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleWithWebIdentityResult></Response>"
    )
    answer_in_turn(s3, (200, role.encode()), listing())
    assert bucket_at(s3.url).exists() and "=OFROLE/" in s3.requests[-1]["HTTP_AUTHORIZATION"]


@pytest.mark.parametrize(
    "environment",
    [
        dict.fromkeys(["AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_CA_BUNDLE"], ""),
        {"AWS_PROFILE": "missing"},
    ],
)
def test_variables_that_name_nothing_are_ignored(s3, monkeypatch, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)

    assert bucket_at(s3.url).exists() and "/us-east-1/" in s3.requests[-1]["HTTP_AUTHORIZATION"]


def test_the_proxy_of_the_environment_is_not_used(s3, monkeypatch):
    use_environment(monkeypatch, HTTP_PROXY=f"http://{LOOPBACK}:{free_port()}", NO_PROXY="", no_proxy="")

    assert bucket_at(s3.url).exists()


def test_the_environment_does_not_choose_the_server(s3, monkeypatch):
    class NotSent(Exception):
        pass

    def hold_back(_, request):
        raise NotSent(request.url)

    monkeypatch.setattr(URLLib3Session, "send", hold_back)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.url)

    with pytest.raises(TierFailure, match=r"https://bucket\.s3\.(us-east-1\.)?amazonaws\.com/"):
        bucket_at(None).exists()


def test_a_tier_in_a_directory_does_not_import_botocore():
    code = "import sys; from archive_pipeline.cold.tier import *; ColdTier(ColdLocation('/')).exists();"
    run_cli("-c", f"{code} sys.exit('botocore' in sys.modules)", program=sys.executable, fork=False, expect=0)
