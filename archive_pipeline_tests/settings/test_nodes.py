import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.nodes import Node, parse_nodes
from archive_pipeline.settings.properties import References


def parse(text, **properties):
    return parse_nodes(text, References(properties))


@pytest.mark.parametrize(
    ("tail", "password", "database", "host", "port"),
    [
        ("pw:mdm@db-a:6432", "pw", "mdm", "db-a", 6432),
        ("pw:db-a", "pw", "unidata", "db-a", 5432),
        ("pw:10.0.0.1:6432", "pw", "unidata", "10.0.0.1", 6432),
        ("pw:mdm@db-a", "pw", "mdm", "db-a", 5432),
        (":mdm@db-a", "", "mdm", "db-a", 5432),
        ("1234:db-a", "1234", "unidata", "db-a", 5432),
        ("p@ss:db-a", "p@ss", "unidata", "db-a", 5432),
        ("p:ss:db-a:1", "p:ss", "unidata", "db-a", 1),
        ("a,b@c:d:mdm@db-a:1", "a,b@c:d", "mdm", "db-a", 1),
        ("пароль#${:mdm@db-a", "пароль#${", "mdm", "db-a", 5432),
        ("pw:mdm@[::1]:6432", "pw", "mdm", "::1", 6432),
        ("pw:[fe80::a]", "pw", "unidata", "fe80::a", 5432),
        ("pw:mdm@/run/postgresql:5433", "pw", "mdm", "/run/postgresql", 5433),
        (
            "${UNSET_PW:a:b,c@d}:${UNSET_DB:mdm}@${UNSET_HOST:db-a}:${UNSET_PORT:7}",
            "a:b,c@d",
            "mdm",
            "db-a",
            7,
        ),
        ("pw:${UNSET_PLACE:mdm@db-a:7}", "pw", "mdm", "db-a", 7),
    ],
)
def test_a_node_reads_the_same_alone_and_in_a_list(tail, password, database, host, port):
    node = Node(0, "n", "u", password, database, host, port)
    other = Node(1, "m", "v", "x", "unidata", "other", 5432)
    assert parse(f"0:n:u@{tail}") == (node,)
    assert parse(f"0:n:u@{tail} , 1:m:v@x:other,") == (node, other)
    assert parse(f"1:m:v@x:other,0:n:u@{tail}") == (node, other)


def test_a_node_is_shown_without_its_password():
    first, second = parse("0:node0:me@s3cret:Mdm@DB-A,1:node1:me@s3cret:[::1]")
    assert str(first) == "node0 (me@db-a:5432/Mdm)"
    assert second.address == "[::1]:5432/unidata"
    assert "s3cret" not in repr(first)


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("@:,\\#[]${}я 1a\n").map(lambda text: f"x{text}"))
def test_a_referenced_password_holds_any_character(password):
    nodes = parse("0:a:u@#[pw]:a,1:b:u@${pw}:db@b:1", pw=password)
    assert [(node.password, node.host) for node in nodes] == [(password, "a"), (password, "b")]


def test_a_reference_stands_for_a_node_or_the_whole_list(monkeypatch):
    monkeypatch.setenv("SECOND", "1:b:u@#[pw]:b")
    nodes = parse("#[all]", all="0:a:u@#[pw]:a,${SECOND}", pw="a,1:b@c")
    assert [(node.host, node.password) for node in nodes] == [("a", "a,1:b@c"), ("b", "a,1:b@c")]
    assert parse("${UNSET_NODES:}") == ()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("s3cret", "Entry 1 .* doesn't start with"),
        ("0:u@s3cret:db@h", "doesn't start with"),
        ("0:n:u:s3cret@h:5432", "doesn't start with"),
        ("0:n:@s3cret:h", "user is empty"),
        ("0:n:u@s3cret", "doesn't end with"),
        ("0:n:u@s3cret:5432", "doesn't end with"),
        ("0:n:u@s3cret@h:5432", "doesn't end with"),
        ("0:n:u@s3cret:db@h:5432 # main", "no comment"),
        ("0:n:u@s3cret:db@h:54x2", "port is not a number"),
        ("0:n:u@s3cret:db@h:99999", "from 1 to 65535"),
        ("0:n:u@s3cret:db@fe80::a:5432", "brackets"),
        ("0:n:u@x:y,s3cret:db@h", "Entry 2 .* reference"),
        ("0:n:u@s3cret:db@a:1,1:u@s3cret:db@b:1", "Entry 2"),
        ("0:n:u@s3cret,1:n:u@s3cret:b", "Entry 1 .* doesn't end with"),
        ("0:n:u@s3cret:db@a:5432;1:n:u@s3cret:db@b:5432", "with a comma"),
        ("0:n:u@s3cret:db@a:54321:n:u@s3cret:db@b:5432", "with a comma"),
        ("0:n:u@s3cret:db@a:54x2,1:u@s3cret:db@b:5432", "Entry 1"),
        ("0:n:u@s3cret:db@a:5432 x,1:u@s3cret:db@b:5432", "Entry 1"),
        ("1:n:u@s3cret:a", "numbered 1"),
        ("0:n:u@s3cret:a,0:n:u@s3cret:b", "numbered 0, 0"),
        ("0:n:u@x:s3cret,1:n:u@x:unidata@S3CRET:5432", "Nodes 0 and 1 have the same"),
        ("0:n:u@s3cret\udcff:a", "UTF-8"),
        ("0:n:u@#[no.such]:a", r"#\[no.such\] is not set.* NO_SUCH"),
        pytest.param("0:n:u@" + "s3cret:" * 20_000, "characters long", id="huge"),
    ],
)
def test_a_malformed_list_is_refused_by_cause_and_never_quoted(text, cause):
    with pytest.raises(Refusal, match=cause) as caught:
        parse(text)
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))
    assert "s3cret" not in str(caught.value.__context__)
