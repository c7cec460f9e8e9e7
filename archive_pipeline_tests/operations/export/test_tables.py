"""What an export's tables have, and what its files are like."""

import csv
import json
import stat
from datetime import UTC, datetime

import duckdb
import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.operations.export import files, origins, revisions, rows
from archive_pipeline.operations.history import read_past, report
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.docs.pages import blocks
from archive_pipeline_tests.docs.readers import configure_reader
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.exports import export, keys_in, keys_of, rows_of
from archive_pipeline_tests.support.external_ids import give_key, wipe
from archive_pipeline_tests.support.history import AfterEachPage
from archive_pipeline_tests.support.payloads import attribute, record
from archive_pipeline_tests.support.writes import Revision


@pytest.fixture
def store(empty_store):
    empty_store.configure("other")
    return empty_store


@pytest.fixture
def person(store):
    edits = [
        ("2026-02-10", "anna", record(name="Ann", phone="1"), {}),
        ("2026-03-01", "boris", record(name="Анна", phone=None), {}),
        ("2026-03-31 23:59:59.999", "Doe, J.", b"\x00\xff", {"valid_to": "2019-12-31 23:59:59.999"}),
        ("2026-04-01", "boris", record(name="Ия"), {"valid_from": "-infinity", "valid_to": "2010-01-01"}),
        ("2026-05-01", "anna", record(name="Copy"), {"valid_from": "2040-01-01", "status": "INACTIVE"}),
        ("2026-06-01", "eve", record(name="Eve"), {"approval": "DECLINED"}),
    ]
    revisions = [Revision(create_date=day, created_by=who, data_b=b, **more) for day, who, b, more in edits]
    return give_key(store, store.add_etalon(revisions), "CRM-21")


def as_text(value):
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@pytest.mark.slow
def test_all_three_tiers_give_what_history_shows_in_pages_of_any_size(make_store, monkeypatch):
    store = with_cold_tier(
        make_store(etalons=4, shards=2, payloads="attributes", tombstones=0.1, classifier_schema=None)
    )
    original, live_only = store.live_rows(), export(store)
    archive(store, keep_single_period=6, keep_multi_period=6)
    freeze(store)
    archive(store)
    assert store.frozen_rows() and store.unfrozen_rows()
    executions, whole = journal(store), export(store)
    monkeypatch.setattr(revisions, "PAGE_ROWS", 7)
    monkeypatch.setattr(revisions, "PAGE_BYTES", 4000)
    monkeypatch.setattr(origins, "LISTED_ORIGINS", 4)
    monkeypatch.setattr(rows, "MOST_KEPT_BYTES", 3000)
    monkeypatch.setattr(files, "FILE_ROWS", 100)
    in_pieces = export(store)

    assert keys_in(whole) == keys_of(original) and journal(store) == executions
    for table in ("revisions", "changes"):
        first, *others = (sorted(map(str, rows_of(each, table))) for each in (live_only, whole, in_pieces))
        assert others == [first, first]
    assert len(list(in_pieces.directory.glob("changes/*.parquet"))) > 1
    changes = rows_of(whole, "changes")
    with Session(store.properties) as session:
        for etalon in store.etalons():
            shown = report.as_json(read_past(session, etalon.id, None, Parameters(), Observer()))
            assert sorted(
                (row["revision_id"], row["attribute"], row["change"], row["old"], row["new"])
                for row in changes
                if row["etalon_id"] == str(etalon.id)
            ) == sorted(
                (str(each["id"]), it["attribute"], it["change"], as_text(it["from"]), as_text(it["to"]))
                for each in shown["revisions"]
                for it in each["changes"]
            )


def test_the_columns_and_the_marks(store, person):
    archive(store)
    store.delete(person)

    outcome = export(store)

    first, cleared, undecoded, early, *_ = found = rows_of(outcome)
    assert {name: value for name, value in first.items() if name != "revision_id"} == {
        "kind": "record",
        "scope": "person",
        "name": "person",
        "etalon_id": str(person.id),
        "origin_id": str(person.origins[0]),
        "source_system": "crm",
        "external_id": "CRM-21",
        "revision": 1,
        "valid_from": None,
        "valid_to": None,
        "status": "ACTIVE",
        "approval": "APPROVED",
        "create_date": datetime(2026, 2, 10, tzinfo=UTC),
        "created_by": "anna",
        "operation_id": None,
        "attributes": '{"name": "Ann", "phone": "1"}',
        "decoded": True,
        "record_id": None,
        "deleted": True,
        "wiped": False,
        "after_gap": False,
    }
    assert cleared["attributes"] == '{"name": "Анна", "phone": null}' and early["valid_from"] is None
    assert (undecoded["attributes"], undecoded["decoded"], undecoded["valid_to"].year) == (None, False, 2019)
    assert outcome.as_json()["totals"] == {
        "revisions": len(found),
        "changes": 6,
        "undecoded": 1,
        "after_gap": 0,
    }
    assert "1 revisions could not be decoded" in outcome.notes[0]
    changes = [
        [row[name] for name in ("revision", "old", "new", "change")] for row in rows_of(outcome, "changes")
    ]
    assert changes[2:] == [
        [2, "Ann", "Анна", "changed"],
        [2, "1", None, "cleared"],
        [4, None, "Ия", "unknown"],
        [6, None, "Eve", "added"],
    ]


def test_a_revision_is_marked_if_it_may_have_replaced_an_erased_one(store):
    edits = [Revision(revision=number, data_b=record(n=number)) for number in (2, 3, 5, 6)]
    store.add_etalon(edits)

    outcome = export(store)

    assert [row["after_gap"] for row in rows_of(outcome, "changes")] == [True, False, True, False]
    assert "2 revisions come after a missing" in outcome.notes[-1]


def test_a_selection_still_compares_with_revisions_outside_it(store, person):
    other = store.add_etalon(2, name="org")
    store.add_etalon(3, kind="relation", leaves=person)
    store.add_etalon(4, kind="classifier", leaves=person)

    def chosen(**values):
        return [(row["kind"], row["scope"]) for row in rows_of(export(store, **values))]

    march = export(store, since="2026-03-01 UTC", until="01.04.2026 UTC", author=["boris", "Doe, J."])
    assert [row["revision"] for row in rows_of(march)] == [2, 3]
    assert [row["old"] for row in rows_of(march, "changes")] == ["Ann", "1"]
    assert chosen(registries="person") == [("record", "person")] * 6 + [("relation", "person")] * 3
    assert chosen(classifiers="okved") == [("classifier", "okved")] * 4
    assert chosen(etalons=[other.id]) == [("record", "org")] * 2
    assert chosen(external_id="CRM-21") == [("record", "person")] * 6
    nobody = export(store, author="Boris")
    assert rows_of(nobody, "changes") == [] and "letter case" in nobody.notes[-1]
    for mistake, words in [
        ({"registries": "persno"}, "Did you mean person"),
        ({"etalons": [person.origins[0]]}, "Neither the store nor the archive"),
        ({"since": "2026-03-01", "until": "2026-03-01"}, "later than since"),
        ({"directory": store.directory}, "is not empty"),
        ({"directory": store.directory / "new" / ".."}, "is not empty"),
        ({"directory": store.properties}, "Not a directory"),
    ]:
        with pytest.raises(Refusal, match=words):
            export(store, **mistake)


def test_a_wiped_record_is_exported_only_by_name_and_a_merged_one_under_its_survivor(store):
    wiped = give_key(store, store.add_etalon(3), "CRM-7")
    loser, survivor = store.add_etalon(3), store.add_etalon(3)
    archive(store)
    wipe(store, wiped)
    store.merge(loser, into=survivor)

    assert [row["etalon_id"] for row in rows_of(export(store))] == [str(survivor.id)] * 6
    named = rows_of(export(store, external_id="CRM-7"))
    assert [(row["revision"], row["wiped"], row["external_id"]) for row in named] == [
        (1, True, "CRM-7"),
        (2, True, "CRM-7"),
    ]
    with pytest.raises(Refusal, match=f"was merged into {survivor.id}"):
        export(store, etalons=[loser.id])


def test_csv_has_no_formula_and_no_value_that_excel_would_alter(store):
    guarded = [
        "=1+1",
        "+7 900",
        "-2+3",
        "@SUM(A1)",
        "\t=1",
        " =1",
        "＝1",
        "007",
        "40702810900000012345",
        "1.5",
        "1-2",
    ]
    plain = ["Анна", 'a;"b"\nc', "-5", "2026-03-01", "a=b, -c", ""]
    inner = {"a,=1": "a,'=1", "a\n-cmd|x": "a\n'-cmd|x", "x" * 40_000: "x" * 32_000 + "…"}
    inner["😀" * 17_000] = "😀" * 16_000 + "…"
    values = [*guarded, *plain, *inner]
    edits = [Revision(data_b=attribute(50, "=name", (303, each)), created_by="@eve") for each in values]
    give_key(
        store, store.add_etalon([*edits, Revision(create_date="2026-03-01 09:00:00.5Z")]), "=HYPERLINK(1)"
    )

    outcome = export(store, format="csv")

    def read(table):
        [path] = outcome.directory.glob(f"{table}/*.csv")
        assert path.read_bytes().startswith(b"\xef\xbb\xbf")
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file, delimiter=";"))

    changes = read("changes")
    assert [row["new"] for row in changes] == [*("'" + each for each in guarded), *plain, *inner.values()]
    assert {(row["attribute"], row["created_by"], row["external_id"]) for row in changes} == {
        ("'=name", "'@eve", "'=HYPERLINK(1)")
    }
    assert read("revisions")[-1]["create_date"] == "2026-03-01 09:00:00"
    assert "5 values were too long for Excel" in outcome.notes[-1]


def test_a_stopped_export_leaves_nothing_and_an_unfinished_one_has_no_table(store, person, monkeypatch):
    store.add_etalon(1, kind="relation")
    monkeypatch.setattr(rows, "MOST_REVISIONS", 1)
    directory, sessions, seen = store.directory / "tables", [], []

    def stop(_):
        seen.extend(path.relative_to(directory) for path in directory.rglob("*.*"))
        sessions[0].stop.request("Stopped.")

    outcome = export(store, AfterEachPage(stop), sessions.append, directory=directory)

    assert seen and all(path.parts[0] == path.suffix[1:] == "unfinished" for path in seen)
    assert outcome.failed and "Nothing was exported" in outcome.headline and not [*directory.iterdir()]


def test_a_failure_while_the_tables_get_their_names_leaves_none(store, person):
    directory = store.directory / "tables"
    in_the_way = AfterEachPage(
        lambda _: (directory / "changes" / "theirs").mkdir(parents=True, exist_ok=True)
    )

    outcome = export(store, in_the_way, directory=directory)

    assert outcome.failed and [path.name for path in directory.rglob("*")] == ["changes", "theirs"]


@pytest.mark.slow
def test_the_command_and_the_manuals_queries(store, person, server, monkeypatch):
    archive(store)
    configure_reader(store, server)

    assert "a purge or an expiry does not reach them" in store.cli("export", "tables", expect=0).stdout

    directory = store.directory / "tables"
    modes = {
        (path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in [directory, *directory.rglob("*")]
    }
    assert modes == {(True, 0o700), (False, 0o600)}
    assert json.loads((directory / "export.json").read_text())["totals"]["revisions"] == 6
    monkeypatch.chdir(store.directory)
    by_user, of_attribute, registry = (
        duckdb.sql(text).to_arrow_table().to_pylist() for _, text in blocks("docs/export.md", "Queries")
    )
    assert [(row["attribute"], row["old"], row["new"]) for row in by_user] == [
        ("name", "Ann", "Анна"),
        ("phone", "1", None),
    ]
    assert [(row["new"], row["change"]) for row in of_attribute] == [("1", "added"), (None, "cleared")]
    assert [(row["external_id"], row["name"]) for row in registry] == [("CRM-21", "Анна")]
