from pathlib import Path

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.editing import change_settings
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
        (f"{Key.KEEP_DAYS}=", "keep.days: .* from 0 to 100000"),
        (f"{Key.KEEP_DAYS}=-1", "from 0 to 100000, not '-1'"),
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
        (f"{Key.ARCHIVE_NODES}=0:a:u@s3cret:a,\n1:b:u@s3cret:b", "is incomplete"),
        (f"{Key.ARCHIVE_NODES}=0:a:u@s3cret:a,\\ \n1:b:u@s3cret:b", "is incomplete"),
        (f"{Key.ARCHIVE_NODES}=0:a:u@s3cret:a,\\\n#1:b:u@s3cret:b", "Entry 2"),
        ("pw=\\us3cret", "line 2"),
        (f"{Key.LIVE_USER}=me\\\n{Key.LIVE_PASSWORD}=s3cret", "only the user's name"),
        (f'{Key.LIVE_USER}="me"', "no quotes"),
        (f"{Key.LIVE_USER}=me # ours", "line of its own"),
        (f"{Key.LIVE_USER}=${{NO_SUCH:}}", "reference is empty"),
        (f"{Key.LIVE_PASSWORD}=#[no.such]", "live.password: .* not set"),
        (f"{Key.LIVE_PASSWORD}=a${{s3cret}}", "looks like a reference"),
        ("unidata.data.nodes=0:node0:postgres@s3cret:db-b", f"2020 name of {Key.NODES}, which has another"),
        ("unidata.data.nodes=0:node0:postgres@s3cret2:db-a", "2020 name"),
        (f"unidata.data.shards=8\n{Key.SHARDS}=32", f"2020 name of {Key.SHARDS}"),
        ("unidata.data.shards=0", " unidata.data.shards: It must be"),
        (f"{Key.NODES}=\nunidata.data.nodes=0:a:u@s3cret:a,\n1:b:u@s3cret:b", "is incomplete"),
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
        "data.keep.days": "30",
        "data.threads": "1",
        "data.threads.cluster": "1",
    }


@pytest.mark.parametrize(
    ("user", "password", "expected"),
    [
        ("", "", ("postgres", "s3cret")),
        ("me", "a:b@c,d #e", ("me", "a:b@c,d #e")),
        ("${our.user}", "#[our.password]", ("me@azure", "${odd}")),
        ("me", "", ("me", "")),
        ("postgres", "", ("postgres", "")),
        ("me", "${NO_SUCH:}", ("me", "")),
        ("", "mine", ("postgres", "mine")),
    ],
)
def test_our_login_replaces_the_platforms_on_live_nodes(properties, monkeypatch, user, password, expected):
    monkeypatch.setenv("OUR_USER", "me@azure")
    monkeypatch.setenv("OUR_PASSWORD", "${odd}")
    path = properties(
        f"{Key.NODES}=0:a:postgres@s3cret:a,1:b:postgres@s3cret:b",
        f"{Key.ARCHIVE_NODES}=0:old:keeper@kept:c",
        f"{Key.LIVE_USER}={user}",
        f"{Key.LIVE_PASSWORD}={password}",
    )
    settings = load_settings(path)
    assert [(node.user, node.password) for node in settings.live_nodes] == [expected] * 2
    assert [(node.user, node.password) for node in settings.archive_nodes] == [("keeper", "kept")]


def test_the_platforms_login_need_not_resolve_where_we_have_our_own(properties):
    nodes = f"{Key.NODES}=0:a:${{their.user}}@#[their.password]:a"
    assert str(*load_settings(properties(nodes, f"{Key.LIVE_USER}=me")).live_nodes) == "a (me@a:5432/unidata)"
    with pytest.raises(Refusal, match="THEIR_USER"):
        load_settings(properties(nodes))


def test_a_login_that_is_not_read_warns_without_its_password(properties):
    short, glued = load_settings(properties("data.live.user=me", f"{Key.LIVE_PASSWORD}s3cret")).warnings
    assert f"full name, {Key.LIVE_USER}" in short
    assert "is ignored" in glued and "s3cret" not in glued


def test_a_file_of_2020_is_read_and_edited(tmp_path):
    path = tmp_path / "backend.properties"
    path.write_text("unidata.data.nodes=0:node0:postgres@s3cret:db-a\nunidata.data.shards=8\n")
    change_settings(path, threads=2)
    settings = load_settings(path)
    assert (settings.live_nodes[0].host, settings.shards, settings.threads) == ("db-a", 8, 2)
    assert (settings.shards_key, settings.warnings) == ("unidata.data.shards", ())


def test_both_names_may_spell_one_value_differently(properties):
    old = ["unidata.data.nodes=0:node0:postgres@#[pw]:db-a", "pw=s3cret", "unidata.data.shards=${NO_SUCH:8}"]
    assert load_settings(properties(*old, f"{Key.SHARDS}=8")) == load_settings(properties(f"{Key.SHARDS}=8"))


@pytest.mark.parametrize("key", [Key.NODES, Key.LIVE_USER, Key.THREADS])
@pytest.mark.parametrize(
    ("lines", "link", "end", "limit"),
    [
        (40, "${@}${@}", "", "limit of 10,000 references"),
        (40, "#[@],#[@]", "", "limit of 10,000 references"),
        (10, "${@},${@}", "," * 5000, "1,000,000 characters"),
        (600, "${@}", "1", "limit of 50"),
        (600, "${NO_SUCH:${@}}", "1", "limit of 50"),
    ],
    ids=["doubling", "doubling list", "long", "chain", "chain of defaults"],
)
def test_references_without_end_are_refused_with_the_limit(properties, key, lines, link, end, limit):
    chain = [f"p{n}={link.replace('@', f'p{n + 1}')}" for n in range(lines)]
    value = "0:a:u@p:${p0}" if key is Key.NODES and "," not in link else "${p0}"
    with pytest.raises(Refusal, match=limit):
        load_settings(properties(f"{key}={value}", *chain, f"p{lines}={end}"))
