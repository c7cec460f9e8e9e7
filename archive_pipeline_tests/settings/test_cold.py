from pathlib import Path

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.cold import ColdLocation
from archive_pipeline.settings.system import PREFIX, load_settings


def cold_of(directory, url, endpoint=""):
    path = Path(directory, "backend.properties")
    path.write_text(
        f"{PREFIX}data.cold.url={url}\n"
        "org.unidata.mdm.data.nodes=0:node0:user@hunter2:db@host\n"
        f"{PREFIX}data.cold.endpoint={endpoint}\n"
    )
    return load_settings(path).cold


def test_a_location_is_read_as_people_type_it(tmp_path):
    assert cold_of(tmp_path, "") is None
    for url in ("/srv/cold tier", "/srv/cold tier/ ", "file:///srv/cold%20tier"):
        assert cold_of(tmp_path, url) == ColdLocation("/srv/cold tier")
    assert cold_of(tmp_path, "cold") == ColdLocation(str(tmp_path / "cold"))
    assert str(cold_of(tmp_path, "S3://bucket")) == "s3://bucket"
    assert cold_of(tmp_path, "s3://bucket//a/b/", "HTTP://minio:9000/") == ColdLocation(
        "bucket/a/b", is_s3=True, endpoint="http://minio:9000"
    )


@pytest.mark.parametrize(
    ("url", "endpoint", "words"),
    [
        ("s3://key:hunter2@bucket/a", "", "AWS environment"),
        ("s3://bucket", "https://key:hunter2@minio", "AWS environment"),
        ("s3://bucket", "minio:9000", "https://host:port"),
        ("s3://minio:9000/bucket", "", "data.cold.endpoint"),
        ("https://minio/bucket", "", "directory, or s3://"),
        ("s3:/bucket", "", "directory, or s3://"),
        ("bucket/prefix", "http://minio", "names a directory"),
        ('"/srv/cold"', "", "without quotes"),
        ("/srv/cold # ours", "", "line of its own"),
        ("~/cold", "", "full path"),
        ("/srv/cold\\", "", "next line"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is(tmp_path, url, endpoint, words):
    with pytest.raises(Refusal, match=words) as refusal:
        cold_of(tmp_path, url, endpoint)
    assert "hunter2" not in str(refusal.value)
