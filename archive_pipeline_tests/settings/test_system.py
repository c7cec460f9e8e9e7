from pathlib import Path

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.system import (
    PREFIX,
    Key,
    PoolSize,
    load_settings,
    properties_path,
    shown_parameters,
)


def test_defaults(properties):
    settings = load_settings(properties())
    assert (settings.shards, settings.threads, settings.cluster_threads) == (32, 1, 1)
    assert (settings.archive_nodes, settings.truncate, settings.warnings) == ((), False, ())
    assert settings.data_pool == settings.classifiers_pool == PoolSize(1, 4)
    assert settings.data_schema == "com_universe_mdm_hpe_job_archive_vistory_data"
    assert settings.classifiers_schema == "com_universe_mdm_hpe_job_archive_vistory_classifiers"
    assert settings.classifiers_live_schema is None
    assert "s3cret" not in repr(settings)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("bom", [b"", b"\xef\xbb\xbf"])
def test_every_key_is_read_however_the_file_was_saved(properties, bom, newline):
    path = properties(
        "# \udcef\udcf0 stray bytes",
        "other=\udcff${unresolved}",
        "db.password = па:ро,ль@ ",
        "org.unidata.mdm.data.shards : 8 ",
        f"{PREFIX}data.nodes=0:a:u@#[db.password]:x@a,\\\n    1:b:u@#[db.password]:x@b",
        f"{PREFIX}data.truncate=TRUE\t",
        f"  {PREFIX}data.threads\xa0=\xa02",
        f"{PREFIX}data.threads.cluster ${{UNSET_THREADS:3}}",
        f"{PREFIX}data.nodes.minPoolSize=0",
        f"{PREFIX}data.nodes.maxPoolSize=5",
        f"{PREFIX}classifiers.nodes.minPoolSize=6",
        f"{PREFIX}classifiers.nodes.maxPoolSize=7",
        f"{PREFIX}data.schema=Архив",
        f"{PREFIX}classifiers.schema=old",
        f"{PREFIX}classifiers.live.schema=cls",
    )
    path.write_bytes(bom + path.read_bytes().replace(b"\n", newline))
    settings = load_settings(path)
    assert [node.host for node in settings.live_nodes + settings.archive_nodes] == ["db-a", "a", "b"]
    assert settings.archive_nodes[1].password == "па:ро,ль@"
    assert (settings.shards, settings.truncate, settings.threads, settings.cluster_threads) == (8, True, 2, 3)
    assert (settings.data_pool, settings.classifiers_pool) == (PoolSize(0, 5), PoolSize(6, 7))
    assert (settings.data_schema, settings.classifiers_schema) == ("Архив", "old")
    assert (settings.classifiers_live_schema, settings.warnings) == ("cls", ())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{Key.NODES}=", "data.nodes: It is required"),
        (f"{Key.SHARDS}=0", "shards: .* from 1 to"),
        (f"{Key.TRUNCATE}=yes", "true or false, not 'yes'"),
        (f"{Key.TRUNCATE}=", "true or false"),
        (f"{Key.TRUNCATE}=true # tidy up", "line of its own"),
        (f"{Key.THREADS}=257", "from 1 to 256, not '257'"),
        (f"{Key.THREADS}=${{NO_SUCH}}", "NO_SUCH} is not set"),
        (f"{Key.THREADS}=4\\\npw=s3cret", "whole number"),
        (f"{Key.THREADS}=#[pw]\npw=s3cret", "whole number"),
        (f"{Key.DATA_MIN_POOL}=5", "above data.nodes.maxPoolSize, which is 4"),
        (f"{Key.DATA_SCHEMA}=", "empty"),
        (f"{Key.DATA_SCHEMA}=org_unidata_mdm_data", "platform's own"),
        (f"{Key.DATA_SCHEMA}=cls\n{Key.CLASSIFIERS_LIVE_SCHEMA}=cls", "platform's own"),
        (f"{Key.DATA_SCHEMA}=Public", "everyone shares"),
        (f"{Key.DATA_SCHEMA}=pg_temp", "pg_"),
        (f"{Key.DATA_SCHEMA}={'я' * 32}", "63 bytes"),
        (f'{Key.DATA_SCHEMA}="old"', "without quotes"),
        (f"{Key.DATA_SCHEMA}=old # ours", "line of its own"),
        (f"{Key.DATA_SCHEMA}=\udce0\udcf0", "UTF-8"),
        (f"{Key.ARCHIVE_NODES}=0:a:u@s3cret:a,\n1:b:u@s3cret:b", "breaks off"),
        (f"{Key.ARCHIVE_NODES}=0:a:u@s3cret:a,\\ \n1:b:u@s3cret:b", "breaks off"),
        (f"{Key.ARCHIVE_NODES}=0:a:u@s3cret:a,\\\n#1:b:u@s3cret:b", "Entry 2"),
        ("pw=\\us3cret", "line 2"),
    ],
)
def test_a_bad_value_is_refused_by_cause(properties, line, cause):
    with pytest.raises(Refusal, match=cause) as caught:
        load_settings(properties(line))
    assert "s3cr" not in f"{caught.value} {caught.value.__context__}"


def test_one_refusal_lists_every_problem(properties):
    keys = [Key.SHARDS, Key.ARCHIVE_NODES, Key.TRUNCATE, Key.DATA_MAX_POOL]
    with pytest.raises(Refusal) as caught:
        load_settings(properties(*(f"{key}=x" for key in keys)))
    assert [line.split(":")[0].strip() for line in str(caught.value).splitlines()[1:]] == keys


def test_unknown_and_conflicting_keys_warn(properties):
    lines = [f"{PREFIX}data.trunkate=true", f"{Key.THREADS}=2", f"{Key.THREADS}=3", *[f"{Key.SHARDS}=4"] * 2]
    settings = load_settings(properties(*lines))
    assert (settings.threads, settings.truncate) == (3, False)
    unknown, repeated = settings.warnings
    assert "Did you mean data.truncate" in unknown
    assert repeated.startswith(f"{Key.THREADS} is set more than once")


def test_a_file_that_cant_be_read_is_refused(tmp_path):
    path = tmp_path / "backend.properties"
    for unreadable in (path, tmp_path):
        with pytest.raises(Refusal, match="--properties FILE"):
            load_settings(unreadable)
    path.write_text(f"{Key.NODES}=0:n:u@p:h", encoding="utf-16")
    with pytest.raises(Refusal, match="UTF-8"):
        load_settings(path)
    path.write_bytes(b"#" * 5_000_000)
    with pytest.raises(Refusal, match="too large"):
        load_settings(path)


def test_the_path_is_the_flag_then_the_variable_then_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ARCHIVE_PIPELINE_PROPERTIES", "set.properties")
    assert properties_path(Path("flag.properties")) == tmp_path / "flag.properties"
    assert properties_path(None) == tmp_path / "set.properties"
    monkeypatch.setenv("ARCHIVE_PIPELINE_PROPERTIES", "")
    assert properties_path(None) == tmp_path / "backend.properties"


def test_the_ui_sees_no_password(properties):
    shown = shown_parameters(load_settings(properties(f"{Key.ARCHIVE_NODES}=0:old:u@s3cret:a")))
    assert {key.short_name: value for key, value in shown.items()} == {
        "data.nodes": "old (u@a:5432/unidata)",
        "data.truncate": "false",
        "data.threads": "1",
        "data.threads.cluster": "1",
    }
