"""The cold tier on a real Ceph, over TLS with a private authority, as a user with the manual's policy."""

import re
import shutil
import subprocess
from datetime import timedelta
from io import BytesIO

import boto3
import botocore.auth
import certifi
import pytest

from archive_pipeline.cold.bucket import Bucket
from archive_pipeline.cold.errors import TierDenied, TierFailure, TierOutage
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.settings.cold import ColdLocation
from archive_pipeline_tests.docs.pages import text_of
from archive_pipeline_tests.support import s3
from archive_pipeline_tests.support.ceph import Ceph
from archive_pipeline_tests.support.cold import assert_tidy
from archive_pipeline_tests.support.engine import archive

pytestmark = pytest.mark.system_programs


@pytest.fixture(scope="module")
def ceph():
    with Ceph() as ceph:
        ceph.owner, ceph.archiver = ceph.add_user("owner"), ceph.add_user("archiver")
        yield ceph


@pytest.fixture
def cold(ceph, monkeypatch, tmp_path):
    """Another user's new bucket. The environment has the keys of `archiver`, and the authority."""
    s3.use_environment(monkeypatch, **ceph.owner)
    cold = s3.Bucket(ceph, None, tmp_path)
    cold.settings["data.cold.endpoint"] = ceph.tls_url
    [policy] = re.findall(r"```json\n(.*?)```", text_of("docs/s3.md"), re.S)
    policy = policy.replace("BUCKET", cold.name).replace("PREFIX", "cold/tier").replace("USER", "archiver")
    cold.client.put_bucket_policy(Bucket=cold.name, Policy=policy)
    s3.use_environment(monkeypatch, **ceph.archiver, AWS_CA_BUNDLE=ceph.authority)
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    return cold


def bucket_of(cold, endpoint=None, root="{}/cold/tier"):
    return Bucket(ColdLocation(root.format(cold.name), True, endpoint or cold.settings["data.cold.endpoint"]))


def test_the_commands_work(ceph, cold, make_store):
    store = make_store(etalons=0, classifier_schema=None)
    wiped, kept = store.add_etalon(6), store.add_etalon(6)
    original = store.snapshot()
    # An object belongs to the user who wrote it, so the bucket's owner can't read it.
    store.cold, cold.client = cold, boto3.Session().client("s3", endpoint_url=ceph.url)
    store.configure("other")
    archive(store)

    store.cli("freeze", "--older-than-days", "0", expect=0)
    assert store.unfrozen_rows() == [] and len(cold.files()) == 1
    store.assert_conserved(original)
    store.cli("check", expect=0)
    assert len(store.cli("history", kept.id, "--json", expect=0).json["revisions"]) == 6

    store.wipe(wiped)
    store.cli("purge", "--etalon", wiped.id, "--yes", expect=0)
    assert len(store.archived_rows()) == 5
    assert_tidy(store)
    store.cli("verify", expect=0)

    store.cli("restore", "--all", expect=0)
    assert store.live_revisions(kept) == [1, 2, 3, 4, 5, 6] and cold.files() == set()


def test_files_and_folders(cold):
    bucket, name = bucket_of(cold), "a/b/имя +%2F"
    assert bucket.exists() and bucket.top_folders() == [] and not bucket.has_folder("a")
    with pytest.raises(FileNotFoundError):
        bucket.size(name)

    for each, content in [(name, b"payload"), ("a/empty", b""), ("ab", b"x")]:
        bucket.write(each, BytesIO(content), lambda: None)

    assert bucket.sizes("a") == {name: 7, "a/empty": 0} and bucket.top_folders() == ["a"]
    assert (bucket.files_in(""), bucket.files_in("a")) == (["ab"], ["a/empty"])
    assert (bucket.size(name), bucket.size("a/empty"), bucket.read(name, 3, 2)) == (7, 0, b"lo")
    for each in (name, name):
        bucket.delete(each)
    assert bucket.has_folder("a") and not bucket.has_folder("a/b")


def test_a_missing_bucket_or_a_forbidden_prefix_is_never_an_empty_tier(cold):
    missing, forbidden = bucket_of(cold, root="mistyped/cold/tier"), bucket_of(cold, root="{}/other")
    assert not missing.exists()
    for bucket, error_class, cause in [
        (missing, TierFailure, "no such bucket"),
        (forbidden, TierDenied, "s3:"),
    ]:
        for method in (bucket.sizes, bucket.size, bucket.has_folder, bucket.delete):
            with pytest.raises(error_class, match=cause):
                method("a")


def test_an_upload_that_is_cut_short_leaves_nothing(cold):
    content = BytesIO(bytes(20 * 2**20))
    # The first pass through the file is for its checksum.
    passes = []

    def stop_near_the_end_of_the_second_pass():
        passes.extend([1] if content.tell() == 0 else [])
        if len(passes) == 2 and content.tell() > 18 * 2**20:
            raise Stopped("Stopped.")

    with pytest.raises(Stopped):
        bucket_of(cold).write("a", content, stop_near_the_end_of_the_second_pass)

    assert "Contents" not in cold.client.list_objects_v2(Bucket=cold.name)
    assert "Uploads" not in cold.client.list_multipart_uploads(Bucket=cold.name)


def test_the_systems_authorities_are_trusted_too(ceph, cold, monkeypatch, tmp_path):
    (folder := tmp_path / "authorities").mkdir()
    shutil.copy(ceph.authority, folder)
    subprocess.run(["openssl", "rehash", folder], check=True)
    for bundle in ("", certifi.where()):
        for name, path in [("SSL_CERT_FILE", ceph.authority), ("SSL_CERT_DIR", folder)]:
            with monkeypatch.context() as patch:
                patch.setenv("AWS_CA_BUNDLE", bundle)
                patch.setenv(name, str(path))
                assert bucket_of(cold).exists()


def test_a_wrong_setting_is_named_and_is_no_outage(ceph, cold, monkeypatch):
    def assert_fails(cause, endpoint=None, **environment):
        with monkeypatch.context() as patch, pytest.raises(TierFailure, match=cause) as raised:
            for name, value in environment.items():
                patch.setenv(name, value)
            bucket_of(cold, endpoint).exists()
        assert not isinstance(raised.value, TierOutage | TierDenied)
        assert not any(secret in str(raised.value) for secret in ceph.archiver.values())

    assert_fails("don't trust.*Set AWS_CA_BUNDLE", AWS_CA_BUNDLE="")
    assert_fails("must name a PEM file", AWS_CA_BUNDLE=__file__)
    assert_fails("must name a PEM file", AWS_CA_BUNDLE=f"{ceph.authority}.missing")
    assert_fails("a name that the certificate has", ceph.tls_url.replace("127.0.0.1", "localhost"))
    assert_fails("address is not valid", "https://127.0.0.1:99999")
    assert_fails("expects TLS", ceph.tls_url.replace("https", "http"))
    assert_fails("has no TLS", ceph.url.replace("http", "https"))
    assert_fails("does not know our access key", AWS_ACCESS_KEY_ID="mistyped")
    assert_fails("line break", AWS_ACCESS_KEY_ID=f"{ceph.archiver['AWS_ACCESS_KEY_ID']}\n")
    assert_fails("secret key is wrong", AWS_SECRET_ACCESS_KEY="mistyped")
    an_hour_ago = botocore.auth.get_current_datetime() - timedelta(hours=1)
    monkeypatch.setattr(botocore.auth, "get_current_datetime", lambda: an_hour_ago)
    assert_fails("clock")
