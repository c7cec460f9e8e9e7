"""What expire erases, what it keeps, and what it says."""

import json
import re
import shlex
import sys
from datetime import UTC, datetime, timedelta

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.execution.operations_file import parse_operation
from archive_pipeline.operations.expire import receipt, records
from archive_pipeline.reports import listing as listings
from archive_pipeline.selection import live_etalons
from archive_pipeline_tests.operations.expire.conftest import aged, covered_by_two
from archive_pipeline_tests.support.cold import assert_tidy, freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.history import adopt, copy_back, hold, in_archive, verify
from archive_pipeline_tests.support.retention import expire, staying

slow = pytest.mark.slow


def test_it_lists_and_then_erases_from_both_tiers_what_was_replaced_before_the_cutoff(store):
    etalon = store.add_etalon(aged(3700, 3690, 3680, 3650, 7, 1))
    archive(store, keep_single_period=4)
    freeze(store)
    archive(store)
    untouched = store.query_shards("SELECT xmin::text, xmax::text, id FROM {vistory}")

    listing = expire(store, 30, erase=False)
    assert listing.revisions == 3 and store.archived_revisions(etalon) == [1, 2, 3, 4, 5]
    assert listing.as_json()["scopes"] == [{"kind": "record", "scope": "person", "revisions": 3, "stay": 2}]
    assert staying(listing) == {"recent": 1, "hidden_by_recent": 1}
    assert journal(store)[-1]["mode"] == "archive"

    erased = expire(store, 30, only=listing.fingerprint)

    assert erased.status == "COMPLETED" and store.archived_revisions(etalon) == [4, 5]
    assert erased.as_json()["etalons"] == listing.as_json()["etalons"] != []
    assert staying(erased) == staying(listing) and erased.cutoff == listing.cutoff
    assert abs(erased.cutoff + timedelta(days=30) - datetime.now(UTC)) < timedelta(minutes=1)
    row = journal(store)[-1]
    assert (row["mode"], row["moved"], row["parameters"]["keep_days"]) == ("expire", 3, 30)
    assert datetime.fromisoformat(row["parameters"]["cutoff"]) == erased.cutoff
    assert store.query_shards("SELECT xmin::text, xmax::text, id FROM {vistory}") == untouched
    assert not verify(store).faults
    assert_tidy(store)


@slow
def test_what_is_not_named_stays_in_both_tiers(make_store):
    store = with_cold_tier(make_store(etalons=0, shards=1))
    person, org = (store.add_etalon(aged(9, 8, 7), name=name) for name in ("person", "org"))
    etalons = {
        "person": person,
        "org": org,
        "works_for": store.add_etalon(aged(9, 8, 7), kind="relation", leaves=person),
        "owns": store.add_etalon(aged(9, 8, 7), kind="relation", name="owns", leaves=org),
        "unresolved": store.add_etalon(aged(9, 8, 7), kind="relation", name="knew"),
        "okved": store.add_etalon(aged(9, 8, 7), kind="classifier", leaves=person),
        "okpd": store.add_etalon(aged(9, 8, 7), kind="classifier", name="okpd", leaves=person),
    }
    archive(store, keep_single_period=2)
    freeze(store)
    archive(store)

    def untouched():
        return {name for name, etalon in etalons.items() if store.archived_revisions(etalon) == [1, 2]}

    for typo in ({"registries": "persno"}, {"registries": "person", "classifiers": "okvd"}):
        with pytest.raises(Refusal, match="the store has no"):
            expire(store, **typo)
    erased = expire(store, registries="person")
    assert erased.revisions == 4 and untouched() == etalons.keys() - {"person", "works_for"}
    assert "Selection: registries person." in erased.headline and "knew" in " ".join(erased.notes)
    assert journal(store)[-1]["parameters"]["registries"] == ["person"]

    assert expire(store, classifiers="okpd").revisions == 2
    assert untouched() == {"org", "owns", "unresolved", "okved"}
    # The history names the expiry that may have made its gap, and not the later one.
    assert (
        erased.operation_id in store.cli("history", str(etalons["works_for"].id), "--json", expect=0).stdout
    )


def retention(words="history of registries org,person older than 365 days", **values):
    options = {"keep_days": 365, "registries": "person, org", "shards": "0-1"} | values
    return parse_operation("retention", {"job": "expire", "erase_for_good": words, **options})


def test_erase_for_good_names_the_selection():
    assert retention().options.kinds == ["record", "relation"]
    with pytest.raises(Refusal, match=r"history of registries org,person older than 365 days$"):
        retention("history older than 365 days")
    with pytest.raises(Refusal, match=r"registries org,person and classifiers okved older than 365 days$"):
        retention(classifiers="okved")
    with pytest.raises(Refusal, match=r"registries Person,org older than 365 days$"):
        retention("history of registries person,org older than 365 days", registries="Person,org")
    assert retention("history of registries a  b older than 365 days", registries="a  b")
    assert retention("History of registries  Person older than 365 days.", registries="Person")


@pytest.mark.parametrize("job", ["expire", "purge"])
def test_an_operation_that_only_lists_is_not_made_to_erase_by_an_override(job):
    purge = {"job": "purge", "erase_for_good": "history of wiped records", "dry_run": True}
    listing = retention(dry_run=True) if job == "expire" else parse_operation("look", purge)
    listing.check_overrides({"dry_run": True, "max_minutes": 5})
    with pytest.raises(Refusal, match="dry_run: false would erase more"):
        listing.check_overrides({"dry_run": False})


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ({"registries": "person,bank"}, "registries: bank would erase more"),
        ({"classifiers": "okved"}, "classifiers: okved would erase more"),
        ({"shards": "1-3"}, "shards: 2,3 would erase more"),
        *(({name: empty}, "it is empty") for name in ("registries", "shards") for empty in (None, "", [])),
    ],
)
def test_an_override_only_narrows_the_selection(override, cause):
    retention().check_overrides({"registries": "org", "shards": 1})
    with pytest.raises(Refusal, match=cause):
        retention().check_overrides(override)


@slow
def test_a_fingerprint_keeps_its_cutoff_and_stands_for_nothing_else(store):
    etalon = store.add_etalon(aged(9, 8, 7))
    archive(store)
    listing = expire(store, erase=False)
    # By a new cutoff, this edit would let the third revision go too.
    store.append(etalon)
    archive(store)
    freeze(store)
    assert expire(store, erase=False).revisions == 3
    assert expire(store, erase=False, only=listing.fingerprint).fingerprint == listing.fingerprint
    for days, only in ((1, listing.fingerprint), (0, "nonsense"), (0, ""), (0, listing.fingerprint[:-1])):
        with pytest.raises(Refusal, match="List it again"):
            expire(store, days, only=only)

    assert expire(store, only=listing.fingerprint).revisions == 2
    assert store.archived_revisions(etalon) == [3]


@slow
def test_held_wiped_needed_damaged_and_doubled_revisions_stay(make_store):
    store = make_store(etalons=0, shards=2)
    store.configure("other")
    held, wiped, needed, doubled, free = (store.add_etalon(aged(9, 8, 7)) for _ in range(5))
    damaged = store.add_etalon(aged(9, 8, 1))
    owned = [store.add_etalon(aged(9, 8), kind=k, shard=1, leaves=held) for k in ("relation", "classifier")]
    relation = store.add_etalon(aged(9, 8), kind="relation", leaves=free)
    archive(store)
    hold(store, held)
    store.wipe(wiped)
    store.query_shards("DELETE FROM {vistory} WHERE origin_id = %s", [needed.origins[0]])
    copy_back(store, doubled, 2)
    statement = "UPDATE {schema}.record_vistory SET data_b = 'x' WHERE origin_id = %s AND revision = 2"
    in_archive(store, statement, [damaged.origins[0]])
    faults = verify(store).faults

    erased = expire(store, 5)

    for etalon in (held, wiped, needed, damaged):
        assert store.archived_revisions(etalon) == [1, 2]
    assert [store.archived_revisions(each) for each in (*owned, doubled, free, relation)] == [
        [1],
        [1],
        [2],
        [],
        [],
    ]
    assert staying(erased) == {
        "held": 4,
        "wiped": 2,
        "needed": 2,
        "live_too": 1,
        "damaged": 1,
        "hidden_by_recent": 1,
    }
    assert {"kind": "relation", "scope": "person", "revisions": 1, "stay": 1} in erased.as_json()["scopes"]
    assert verify(store).faults == faults


@slow
def test_a_classification_of_no_known_record_stays_while_any_record_is_held(make_store):
    store = make_store(etalons=0, shards=1)
    store.configure("other")
    record, classification = store.add_etalon(1), store.add_etalon(aged(9, 8), kind="classifier")
    store.query_nodes("ALTER TABLE {etalons} DROP COLUMN etalon_id_record", kind="classifier")
    archive(store)
    assert expire(store, erase=False).revisions == 1
    hold(store, record)

    assert staying(expire(store)) == {"perhaps_held": 1}
    assert store.archived_revisions(classification) == [1]


@slow
def test_a_revision_in_another_partition_hides_and_tangles(store):
    survivor = store.add_etalon(covered_by_two())
    # Its first revision ends where one of the survivor's starts.
    loser = store.add_etalon(aged(400, valid_to="2020-07-01") + aged(90, 80), shard=1)
    archive(store)
    freeze(store)
    merged = store.merge(loser, into=survivor)
    store.append(merged, aged(1, origin=1)[0])
    archive(store)

    first = expire(store, 30, shards=[0])
    assert first.revisions == 0 and staying(first) == {"tangled": 1, "hidden_by_recent": 1}
    assert expire(store, 30, shards=[1]).as_json()["etalons"][0]["etalon_id"] == survivor.id
    assert store.archived_revisions(survivor) == [1] and store.archived_revisions(loser) == [3]


@slow
def test_a_partition_that_lacks_revisions_leaves_only_the_unconditional_verdicts(store):
    covered, replaced, lost = (store.add_etalon(each) for each in (covered_by_two(), aged(9, 8), aged(9, 8)))
    archive(store)
    in_archive(store, "DELETE FROM {schema}.record_vistory WHERE origin_id = %s", [lost.origins[0]])

    erased = expire(store)

    assert store.archived_revisions(covered) == [1] and store.archived_revisions(replaced) == []
    assert staying(erased) == {"partly_seen": 1} and "record shard 0" in " ".join(erased.notes)


@slow
def test_revisions_archived_since_the_approval_column_has_gone_expire_too(store):
    etalon = store.add_etalon(aged(90, 80, 70, 60, 1))
    archive(store, keep_single_period=4)
    store.query_nodes("ALTER TABLE {vistory} DROP COLUMN approval")
    adopt(store)
    archive(store, keep_single_period=3)
    freeze(store)
    archive(store)

    assert expire(store, 30).revisions == 3 and store.archived_revisions(etalon) == [4]


def test_backdated_revisions_are_pointed_out(store):
    backdated, _ = store.add_etalon(aged(50, 400, 300, 1)), store.add_etalon(aged(60, 50))
    archive(store)

    listing = expire(store, 30, erase=False)

    assert [(each["etalon_id"], each["revisions"]) for each in listing.as_json()["backdated"]] == [
        (backdated.id, 2)
    ]
    assert listing.revisions == 2 and listing.as_json()["totals"]["of_backdated_origins"] == 1
    assert "2 revisions are backdated" in listing.headline


@slow
def test_a_file_is_rewritten_once_and_only_if_it_loses_something(store, monkeypatch):
    monkeypatch.setattr(records, "GROUP_ROWS", 64)
    for _ in range(30):
        store.add_etalon(aged(90, 80, 70, 60, 50, 40, 2, 1))
    store.add_etalon(aged(90, 2, 1), shard=1)
    archive(store)
    freeze(store)
    changing, spared = store.frozen_files()
    in_archive(store, "CREATE SEQUENCE {schema}.drafts; ALTER TABLE {schema}.cold_file ADD n int")
    in_archive(store, "ALTER TABLE {schema}.cold_file ALTER n SET DEFAULT nextval('{schema}.drafts')")

    assert expire(store, 30).revisions == 150
    assert expire(store, 30).revisions == 0

    assert not changing.exists() and spared in store.frozen_files()
    assert in_archive(store, "SELECT last_value, is_called FROM {schema}.drafts") == [(1, True)]
    assert not verify(store).faults


@slow
def test_huge_etalons_and_long_listings_are_bounded(store, monkeypatch):
    monkeypatch.setattr(records, "GROUP_ROWS", 64)
    monkeypatch.setattr(records, "MOST_GROUPS_OF_ONE_ID", 2)
    monkeypatch.setattr(live_etalons, "MOST_LIVE_REVISIONS", 8)
    for module in (listings, receipt):
        monkeypatch.setattr(module, "MOST_LISTED", 3)
    huge, busy = store.add_etalon(400), store.add_etalon(3)
    for _ in range(10):
        store.add_etalon(2)
    archive(store)
    for _ in range(8):
        store.append(busy)

    erased = expire(store)

    assert store.archived_revisions(huge) == [] and store.archived_revisions(busy) == [1, 2]
    assert erased.revisions == 409 and staying(erased) == {"too_large": 2}
    assert len(erased.as_json()["etalons"]) == 3


@pytest.mark.parametrize(
    "harm", [pytest.param("deleted", marks=slow), "flipped", pytest.param("unset", marks=slow)]
)
def test_a_bad_tier_is_an_error_and_nothing_is_erased(store, harm):
    store.add_etalon(4), store.add_etalon(4, shard=1)
    archive(store, keep_single_period=3)
    freeze(store)
    archive(store)
    path = store.frozen_files()[1]
    content = path.read_bytes()
    if harm == "deleted":
        path.unlink()
    elif harm == "flipped":
        path.write_bytes(content[:60] + bytes([content[60] ^ 1]) + content[61:])
    else:
        store.configure("other", {"data.cold.url": None})

    for erase in (False, True):
        if harm == "unset" or (harm == "deleted" and erase):
            with pytest.raises(Refusal, match=path.name if harm == "deleted" else r"data\.cold\.url"):
                expire(store, erase=erase)
        else:
            receipt = expire(store, erase=erase)
            assert receipt.status == "FAILED" and path.name in receipt.message and not receipt.fingerprint
    assert len(store.unfrozen_rows()) == 4


@slow
def test_the_command(store):
    etalon = store.add_etalon(aged(90, 80, 1))
    archive(store)
    # Two superseded revisions of a person are still live. Those of the org are not selected.
    store.add_etalon(aged(90, 80, 70, 1)), store.add_etalon(aged(90, 80), name="org")
    assert "keep_days is required" in store.cli("expire", expect=2).stderr
    assert "no shard 9" in store.cli("expire", "--keep-days", "30", "--shards", "9", expect=2).stderr
    listed = store.cli("expire", "--keep-days", "30", "--registries", "person", expect=0).stdout
    assert str(etalon.id) not in listed and "hidden only by" in listed and "--yes" in listed
    assert "Attached files are the platform's" in listed
    dry_run = shlex.split(re.search("Count them with `archive-pipeline (.*)`", listed)[1])
    assert json.loads(store.cli(*dry_run, "--json", expect=0).stdout)["totals"]["moved"] == 2

    done = store.cli("expire", "--keep-days", "30", "--yes", "--reason", "policy 7", "--json", expect=0)

    assert json.loads(done.stdout)["totals"]["erased"] == 1 and store.archived_revisions(etalon) == [2]
    assert json.loads(done.stdout)["etalons"][0]["etalon_id"] == str(etalon.id)
    assert journal(store)[-1]["reason"] == "policy 7"


@slow
def test_it_does_not_import_pyarrow_where_nothing_is_frozen(store):
    store.cold = None
    store.configure("other")
    store.add_etalon(3)
    archive(store)
    script = (
        "import sys, types, pathlib; from archive_pipeline_tests.support.retention import expire;"
        "store = types.SimpleNamespace(properties=pathlib.Path('backend.properties'));"
        "print(expire(store).revisions, 'pyarrow' in sys.modules)"
    )
    assert store.cli("-c", script, program=sys.executable, fork=False, expect=0).stdout.split() == [
        "2",
        "False",
    ]
