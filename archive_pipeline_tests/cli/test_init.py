import re
import stat

import pytest
from dagster import DagsterInstance
from dagster._core.workspace.load import location_origins_from_yaml_paths

from archive_pipeline.cli.commands.deployment import write_missing
from archive_pipeline.errors import Refusal
from archive_pipeline.execution.operations_file import load_operations
from archive_pipeline.settings.system import Key, load_settings
from archive_pipeline_tests.support.commands import run_cli
from archive_pipeline_tests.support.properties import node_list

FILES = ["backend.properties", "operations.yaml", "workspace.yaml", "dagster.yaml", "alerts.yaml"]


@pytest.fixture
def properties(tmp_path):
    write_missing(tmp_path)
    return tmp_path / "backend.properties"


def fill_in(properties, values):
    text = properties.read_text()
    for key, value in values.items():
        text = re.sub(rf"(?m)^#?{re.escape(key)}=.*$", f"{key}={value}", text)
    properties.write_text(text)


def test_it_writes_its_files_and_says_what_comes_next(tmp_path):
    directory = tmp_path / "новый каталог" / "prod"
    shown = run_cli("init", "~/новый каталог/prod", "--json", env={"HOME": tmp_path}, expect=0)
    assert shown.json == {"directory": str(directory), "written": FILES, "kept": []}
    assert stat.S_IMODE((directory / "backend.properties").stat().st_mode) == 0o600
    assert f"export DAGSTER_HOME='{directory}'" in shown.stderr
    for variable in re.findall(r"env: (\w+)", (directory / "dagster.yaml").read_text()):
        assert f" {variable}=" in shown.stderr


def test_the_30_days_are_in_the_properties_and_in_no_operation(properties):
    assert f"\n{Key.KEEP_DAYS}=30\n" in properties.read_text()
    archiving = [each for each in load_operations(properties).values() if each.job == "archive"]
    assert [each.parameters.keep_days for each in archiving] == [None, None]


def test_it_overwrites_nothing(tmp_path):
    (tmp_path / "backend.properties").write_text("mine")
    (tmp_path / "dagster.yaml").symlink_to("elsewhere.yaml")
    written = write_missing(tmp_path)
    assert [name for name in FILES if written[name]] == ["operations.yaml", "workspace.yaml", "alerts.yaml"]
    assert (tmp_path / "backend.properties").read_text() == "mine"
    assert not (tmp_path / "elsewhere.yaml").exists()


@pytest.mark.parametrize(
    ("directory", "cause"), [("", "DIR is empty"), ("taken", "can't be made a directory")]
)
def test_a_bad_directory_is_refused(tmp_path, directory, cause):
    (tmp_path / "taken").touch()
    assert cause in run_cli("init", directory, cwd=tmp_path, expect=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_unedited_properties_ask_for_the_nodes(properties):
    with pytest.raises(Refusal, match=f"{Key.NODES}: It is required"):
        load_settings(properties)


def test_every_key_is_there_with_its_default(properties):
    fill_in(properties, {Key.NODES: "0:node0:archiver@secret:localhost"})
    defaults = load_settings(properties)
    text, lines = re.subn(r"(?m)^#?((?:org|com)\.\S+=)", r"\1", properties.read_text())
    properties.write_text(text)
    assert lines == len(Key)
    assert load_settings(properties) == defaults
    assert not defaults.warnings


def test_the_commented_examples_of_operations_load(properties):
    path = properties.with_name("operations.yaml")
    path.write_text(re.sub(r"(?m)^( +)# (\w+: )", r"\1\2", path.read_text()))
    nightly = load_operations(properties)["nightly"]
    assert (nightly.growth_revisions, nightly.parameters.max_revisions_per_second) == (1_000_000, 5000)


def test_the_workspace_is_the_checkouts(properties, pytestconfig):
    def targets(directory):
        origins = location_origins_from_yaml_paths([str(directory / "workspace.yaml")])
        return [(origin.location_name, origin.loadable_target_origin.module_name) for origin in origins]

    assert targets(properties.parent) == targets(pytestconfig.rootpath)


@pytest.mark.shards(4)
@pytest.mark.slow
def test_once_filled_in_it_runs_and_keeps_the_run_in_postgres(properties, store, make_database, monkeypatch):
    fill_in(properties, {Key.NODES: node_list(store.nodes), Key.SHARDS: 4})
    storage = make_database()
    environment = {
        "DAGSTER_HOME": properties.parent,
        "DAGSTER_PG_HOST": storage.host,
        "DAGSTER_PG_PORT": storage.port,
        "DAGSTER_PG_DB": storage.name,
        "DAGSTER_PG_USERNAME": storage.user,
        "DAGSTER_PG_PASSWORD": storage.password,
    }

    shown = run_cli(
        "run", "--operation", "preview", "--json", cwd=properties.parent, env=environment, expect=0
    )

    assert shown.json["mode"] == "dry_run"
    assert shown.json["totals"]["revisions"] > 0
    with storage.connect() as connection:
        assert connection.execute("SELECT status FROM runs").fetchall() == [("SUCCESS",)]
    for name, value in environment.items():
        monkeypatch.setenv(name, str(value))
    with DagsterInstance.get() as instance:
        assert instance.run_monitoring_enabled
        assert not instance.telemetry_enabled
