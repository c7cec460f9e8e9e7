"""The cold tier on a real Ceph, over TLS with a private authority, as a user with the manual's policy."""

import re
from datetime import timedelta
from functools import partial
from io import BytesIO

import boto3
import botocore.auth
import pytest

from archive_pipeline.cold.bucket import Bucket
from archive_pipeline.cold.errors import TierDenied, TierFailure, TierOutage
from archive_pipeline.operations.check import check_installation
from archive_pipeline.session.session import Session
from archive_pipeline.settings.cold import ColdLocation
from archive_pipeline_tests.docs.pages import text_of
from archive_pipeline_tests.support import s3
from archive_pipeline_tests.support.ceph import Ceph
from archive_pipeline_tests.support.cold import assert_tidy, freeze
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
    cold.set_policy = partial(cold.client.put_bucket_policy, Bucket=cold.name)
    cold.set_policy(Policy=policy_of(cold))
    s3.use_environment(monkeypatch, **ceph.archiver, AWS_CA_BUNDLE=ceph.authority)
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    return cold


def policy_of(cold):
    [policy] = re.findall(r"```json\n(.*?)```", text_of("docs/cold.md"), re.S)
    return policy.replace("BUCKET", cold.name).replace("PREFIX", "cold/tier").replace("USER", "archiver")


def bucket_of(cold, endpoint=None, root="{}/cold/tier"):
    return Bucket(ColdLocation(root.format(cold.name), True, endpoint or cold.settings["data.cold.endpoint"]))


@pytest.fixture
def store(ceph, cold, make_store):
    """The etalons `wiped` and `kept` have 5 archived revisions each."""
    store = make_store(etalons=0, classifier_schema=None)
    store.wiped, store.kept = store.add_etalon(6), store.add_etalon(6)
    store.original = store.snapshot()
    # An object belongs to the user who wrote it, so the bucket's owner can't read it.
    store.cold, cold.client = cold, boto3.Session().client("s3", endpoint_url=ceph.url)
    store.configure("other")
    archive(store)
    return store


def test_the_commands_work(cold, store, make_store):
    wiped, kept, original = store.wiped, store.kept, store.original
    store.cli("freeze", "--older-than-days", "0", expect=0)
    assert store.unfrozen_rows() == [] and len(cold.files()) == 1
    store.assert_conserved(original)
    store.cli("check", expect=0)

    make_store.lose(store.archive_nodes[0])
    store.cli("adopt", "--yes", expect=0)
    store.assert_conserved(original)
    assert len(store.cli("history", kept.id, "--json", expect=0).json["revisions"]) == 6

    store.wipe(wiped)
    store.cli("purge", "--etalon", wiped.id, "--yes", expect=0)
    assert len(store.archived_rows()) == 5
    assert_tidy(store)
    store.cli("verify", expect=0)

    store.cli("restore", "--all", expect=0)
    assert store.live_revisions(kept) == [1, 2, 3, 4, 5, 6] and cold.files() == set()


def test_check_probes_the_prefix_and_serves_a_user_who_only_reads(cold, store):
    def check():
        before = bucket_of(cold).sizes("")
        with Session(store.properties) as session:
            found = check_installation(session)
        assert bucket_of(cold).sizes("") == before
        return found

    assert "deleted a probe in its root" in " ".join(check().facts)
    freeze(store)
    assert "deleted a probe in the archive's folder" in " ".join(check().facts)

    cold.set_policy(Policy=policy_of(cold).replace(', "s3:PutObject", "s3:DeleteObject"', ""))
    [problem] = check().problems
    assert "can't freeze" in problem and "s3:PutObject" in problem

    store.configure("other", user=store.create_user("GRANT pg_read_all_data TO {user}"))
    found = check()
    assert "cold tier" not in " ".join(found.problems) and "s3:PutObject" in " ".join(found.notes)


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
    class Abandoned(BytesIO):
        # The first pass through the file is for its checksum.
        passes = 0

        def read(self, size):
            self.passes += self.tell() == 0
            if self.passes == 2 and self.tell() > 18 * 2**20:
                raise ValueError("The upload was abandoned.")
            return super().read(size)

    with pytest.raises(TierFailure, match="abandoned"):
        bucket_of(cold).write("a", Abandoned(bytes(20 * 2**20)), lambda: None)

    assert "Contents" not in cold.client.list_objects_v2(Bucket=cold.name)
    assert "Uploads" not in cold.client.list_multipart_uploads(Bucket=cold.name)


def test_without_a_bundle_the_systems_authorities_are_trusted(ceph, cold, monkeypatch):
    monkeypatch.setenv("AWS_CA_BUNDLE", "")
    monkeypatch.setenv("SSL_CERT_FILE", str(ceph.authority))
    assert bucket_of(cold).exists()


def test_a_plain_request_to_a_port_with_tls_gets_a_hint(ceph, cold):
    with pytest.raises(TierFailure, match="needs https://"):
        bucket_of(cold, ceph.tls_url.replace("https", "http")).exists()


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
    assert_fails("has no TLS", ceph.url.replace("http", "https"))
    assert_fails("does not know our access key", AWS_ACCESS_KEY_ID="mistyped")
    assert_fails("line break", AWS_ACCESS_KEY_ID=f"{ceph.archiver['AWS_ACCESS_KEY_ID']}\n")
    assert_fails("secret key is wrong", AWS_SECRET_ACCESS_KEY="mistyped")
    an_hour_ago = botocore.auth.get_current_datetime() - timedelta(hours=1)
    monkeypatch.setattr(botocore.auth, "get_current_datetime", lambda: an_hour_ago)
    assert_fails("clock")
