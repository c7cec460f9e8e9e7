import pytest

from archive_pipeline.settings.system import Key
from archive_pipeline_tests.support.engine import journal


@pytest.mark.slow
def test_we_log_in_as_ourselves_and_never_with_the_platforms_password(store, tmp_path):
    node = store.nodes[0]
    place = f"{node.name}@{node.host}:{node.port}"
    theirs = {Key.NODES.value: f"0:node0:platform@#[out.of.reach]:{place}", "data.live.user": node.user}
    store.configure(extra=theirs | {"data.live.password": "${our.password}"})
    shown = store.cli("run", "--keep-single-period", "1", env={"OUR_PASSWORD": node.password}, expect=0)
    assert store.archived_rows()
    assert node.password not in shown.output + str(journal(store))

    # The list's password would let us in, so a refusal shows that it was not sent.
    store.configure(extra=theirs | {Key.NODES.value: f"0:node0:platform@{node.password}:{place}"})
    assert "no password supplied" in store.cli("check", env={"HOME": tmp_path}, expect=2).stderr
