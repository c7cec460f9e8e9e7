import pytest

from archive_pipeline.settings.system import Key

LIVE = f"{Key.NODES}=0:node0:postgres@s3cret:unidata@db-a:5432\n"


@pytest.fixture
def properties(tmp_path):
    """Writes a backend.properties with one live node, followed by the given lines."""

    def write(*lines):
        path = tmp_path / "backend.properties"
        path.write_bytes((LIVE + "".join(f"{line}\n" for line in lines)).encode("utf-8", "surrogateescape"))
        return path

    return write
