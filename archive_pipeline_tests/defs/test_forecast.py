import re
from base64 import b64decode
from xml.etree import ElementTree

import pytest
from dagster import DagsterInstance

from archive_pipeline.defs.definitions import defs
from archive_pipeline_tests.defs.runs import output_of


@pytest.mark.shards(4)
def test_the_job_shows_the_chart_and_keeps_names_out_of_markdown(empty_store, monkeypatch):
    empty_store.add_etalon(15, name="<script>")
    monkeypatch.setenv("ARCHIVE_PIPELINE_PROPERTIES", str(empty_store.configure(None)))
    with DagsterInstance.ephemeral() as instance:
        job = defs.resolve_job_def("forecast_archive")
        result = job.execute_in_process({"shards": "0", "sample": 0.5}, instance=instance)
        assert any("estimate" in entry.message for entry in instance.all_logs(result.run_id))
        metadata = output_of(instance, result.run_id)

    image = re.fullmatch(r"!\[[\w ]+\]\(data:image/svg\+xml;base64,([\w+/=]+)\)", metadata["chart"].value)
    assert "keep 100" in ElementTree.fromstring(b64decode(image[1])).itertext()
    [row] = [each.data for each in metadata["By scope"].records if each.data["keep"] == "10"]
    assert (row["scope"], row["revisions to archive"]) == ("<script>", "5")
    assert metadata["By registry"].records[0].data["registry"] == "<script>"
    assert "registries: [<script>]\narchive_classifications: false" in metadata["parameters to set"].value
    assert [each.data["keep"] for each in metadata["Once frozen"].records] == ["1", "2", "5", "10"]
