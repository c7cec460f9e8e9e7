import json

import pytest
from typer.testing import CliRunner

from archive_pipeline.cli.app import app
from archive_pipeline_tests.docs.reference import commands

NEEDED = {
    "init": ["here"],
    "history": ["id"],
    "hold add": ["id"],
    "hold remove": ["id"],
}


@pytest.mark.parametrize(("name", "command"), commands().items())
def test_every_command_ends_with_the_two_flags_and_explains_the_others(name, command):
    parsed = command.make_context(name, [*NEEDED.get(name, []), "--properties", "file", "--json"])
    assert parsed.params["as_json"]
    assert all(each.help or each.hidden for each in command.params)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (["run", "--reason", "--dry-run"], "--reason needs a value"),
        (["run", "--operation-id", "--shards=1"], "--operation-id needs a value"),
        (["purge", "--yes", "--reason", "--etalon=1"], "--reason needs a value"),
        (["hold", "add", "id", "--reason", " "], "readable text"),
        (["hold", "add", "id", "--reason", "\udce0\udcf3"], "readable text"),
        (["init"], "DIR"),
        (["run", "--dryrun"], "--dry-run"),
        (["status", "--max-age-hours", "soon"], "--max-age-hours"),
    ],
)
def test_a_mistake_in_the_flags_is_a_refusal(line, message, tmp_path):
    result = CliRunner().invoke(app, [*line, "--properties", str(tmp_path / "absent"), "--json"])
    document = json.loads(result.stdout)
    assert (result.exit_code, document["status"]) == (2, "REFUSED")
    assert message in document["message"] and message in result.stderr
