from codecs import BOM_UTF8
from importlib.resources import files

import pytest
import yaml

from archive_pipeline.errors import Refusal
from archive_pipeline.execution.operations_editing import Action, EditRequest, preview_edit, write_edit
from archive_pipeline.execution.operations_file import load_operations

TEMPLATE = files("archive_pipeline.cli.commands").joinpath("templates/operations.yaml").read_text()
SHARED = """\
operations:
  a: &a
    parameters: &common
      keep_days: &days 5
      shards: 1
  b:
    parameters: *common
  c:
    <<: *a
  d: {keep_days: *days}
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "operations.yaml"


def edit(file, action, name, unset=(), **values):
    properties = file.with_name("backend.properties")
    write_edit(properties, preview_edit(properties, EditRequest(action, name, values, unset)))
    return load_operations(properties).get(name)


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: f"# Ночные\n{text}".encode("cp1251"),
        lambda text: text.rstrip().encode(),
        lambda text: f"---\n{text}...\n".replace("cron: ", "cron:\t").encode(),
    ],
)
def test_only_the_edited_lines_differ(file, saved):
    file.write_bytes(saved(TEMPLATE))
    edit(file, Action.CHANGE, "nightly", ["keep_multi_period"], timezone="Asia/Omsk", keep_single_period=3)
    edit(file, Action.CHANGE, "preview", timezone="UTC", max_minutes=60.0)
    edit(file, Action.CREATE, "new", registries="person", job="archive")
    expected = (
        TEMPLATE.replace("UTC\n    # The growth", "Asia/Omsk\n    # The growth")
        .replace("period: 10\n      keep_multi_period: 10", "period: 3")
        .replace("preview:\n", "preview:\n    timezone: UTC\n")
        .replace("dry_run: true\n", "dry_run: true\n      max_minutes: 60\n", 1)
    )
    added = "\n  new:\n    job: archive\n    parameters:\n      registries: person\n"
    assert file.read_bytes() == saved(expected + added)
    assert edit(file, Action.REMOVE, "new") is None
    assert file.read_bytes().rstrip() == saved(expected).rstrip()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a:", "a:\n    parameters:\n      shards: 2"),
        ("a: null # why", "a: # why\n    parameters:\n      shards: 2"),
        ("a: {}", "a:\n    parameters:\n      shards: 2"),
        ("a: {vacuum: no}", "a: {shards: 2}"),
        ("a: {vacuum: no, keep_days: 1}", "a: {keep_days: 1, shards: 2}"),
        ("a: {parameters: {keep_days: 1, vacuum: no}}", "a: {parameters: {keep_days: 1, shards: 2}}"),
        ("a: {parameters: {vacuum: no}}", "a: {parameters: {shards: 2}}"),
        ("a:\n    shards: '1'  # why", "a:\n    shards: 2  # why"),
        ("a:\n    shards:\n    - 0\n    - 1\n  # b\n  b:", "a:\n    shards: 2\n  # b\n  b:"),
        ("a:\n    shards:  # why\n      - 0\n  b:", "a:\n    shards: 2  # why\n  b:"),
        ("a:\n    shards: >\n      1\n\n  b:", "a:\n    shards: 2\n\n  b:"),
        ("a:\n    shards:\n  b:", "a:\n    shards: 2\n  b:"),
    ],
)
def test_any_style_is_edited_in_its_style(file, before, after):
    file.write_text(f"operations:\n  {before}\n")
    edit(file, Action.CHANGE, "a", ["vacuum"], shards=2)
    assert file.read_text() == f"operations:\n  {after}\n"


@pytest.mark.parametrize("start", [None, "", "# Only this.", "operations:", "operations: {}", "{}", "---\n"])
def test_the_first_operation(file, start):
    if start is not None:
        file.write_text(start)
    assert edit(file, Action.CREATE, "007").name == "007"
    assert edit(file, Action.REMOVE, "007") is None
    assert "#" not in (start or "") or file.read_text().startswith(start)


@pytest.mark.parametrize(
    "text",
    ["23:00", "no", "007", "null", "~", "Ночь", "a # b", "a: b", "*a", "{a}", 'a"\\', "1e3", "<<", "a,b"],
)
@pytest.mark.parametrize("body", ["\n    vacuum: no", " {vacuum: no}"])
def test_text_stays_text_for_any_reader(file, text, body):
    file.write_text(f"operations:\n  a:{body}\n")
    assert edit(file, Action.CHANGE, "a", operation_id=text).parameters.operation_id == text
    assert yaml.safe_load(file.read_bytes())["operations"]["a"]["operation_id"] == text


def test_a_removed_operation_takes_only_its_own_comments(file):
    file.write_text(
        "operations:\n  # About a\n  a:\n# outer\n    # own\n    shards: 1\n    # own\n  # b\n  b:\n"
    )
    edit(file, Action.REMOVE, "a")
    assert file.read_text() == "operations:\n  # About a\n# outer\n  # b\n  b:\n"


def test_the_user_of_an_anchor_is_changed_alone(file):
    file.write_text(SHARED)
    assert edit(file, Action.CHANGE, "b", shards=2).values == {"keep_days": 5, "shards": (2,)}
    assert edit(file, Action.CHANGE, "c", vacuum=False).values["shards"] == (1,)
    assert edit(file, Action.CHANGE, "d", keep_days=9).values == {"keep_days": 9}
    assert load_operations(file)["a"].values == {"keep_days": 5, "shards": (1,)}


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (EditRequest(Action.CHANGE, "a", {"shards": 2}), "anchor"),
        (EditRequest(Action.CHANGE, "a", {"keep_days": 2}), "anchor"),
        (EditRequest(Action.CHANGE, "b", unset=["shards"]), "anchor"),
        (EditRequest(Action.REMOVE, "a"), "anchor"),
        (EditRequest(Action.REMOVE, "aa"), "Did you mean a"),
        (EditRequest(Action.CREATE, "a"), "already"),
        (EditRequest(Action.CREATE, "x:\n  y"), "Latin letters"),
        (EditRequest(Action.CREATE, "x", {"operation_id": "a\nb: c"}), "one line"),
        (EditRequest(Action.CREATE, "x", {"registries": False}), "Write them as text"),
        (EditRequest(Action.CREATE, "x", {"registries": None}), "empty"),
        (EditRequest(Action.CREATE, "x", {"job": "expire", "keep_days": 5}), "erase_for_good: history older"),
        (EditRequest(Action.CHANGE, "d", unset=["keep_day"]), "Did you mean keep_days"),
        (EditRequest(Action.CHANGE, "d", {"keep_days": 1}, ["keep_days"]), "Keep one"),
        (EditRequest(Action.CHANGE, "d", {"job": "verify"}), "keep_days is an option of the job"),
    ],
)
def test_a_refusal_changes_nothing(file, request_, message):
    file.write_text(SHARED)
    with pytest.raises(Refusal, match=rf"(?s){message}.*Nothing was changed"):
        edit(file, request_.action, request_.name, request_.unset, **request_.values)
    assert file.read_text() == SHARED


def test_a_mistake_can_be_mended_but_not_edited_around(file):
    file.write_text("operations:\n  a:\n    kep_days: 5\n  b:\n")
    with pytest.raises(Refusal, match="kep_days"):
        edit(file, Action.CHANGE, "b", shards=1)
    assert edit(file, Action.CHANGE, "a", ["kep_days"], keep_days=5).values == {"keep_days": 5}


def test_an_edit_since_the_preview_is_kept(file):
    file.write_text("operations:\n  a:\n  b:\n")
    of_a, of_b = (preview_edit(file, EditRequest(Action.CHANGE, name, {"shards": 1})) for name in "ab")
    edit(file, Action.CHANGE, "a", keep_days=5)
    write_edit(file, of_b)
    with pytest.raises(Refusal, match="Someone else"):
        write_edit(file, of_a)
    assert [each.values for each in load_operations(file).values()] == [{"keep_days": 5}, {"shards": (1,)}]
