"""Finding a record by its external id."""

from dataclasses import replace

import pytest
from psycopg import sql

from archive_pipeline.errors import Refusal
from archive_pipeline.operations.hold import HoldOptions, add_named, list_named, remove_named
from archive_pipeline.selection.naming import NamingOptions
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import LAUNCH, archive
from archive_pipeline_tests.support.external_ids import give_key, merge, on_keys, wipe
from archive_pipeline_tests.support.history import adopt
from archive_pipeline_tests.support.resharding import reshard


def record_among(session, values):
    return next(iter(NamingOptions.parse(values).find_etalons(session).etalon_ids), None)


def find(store, external_id, **narrowing):
    with Session(store.properties) as session:
        return record_among(session, {"external_id": external_id, **narrowing})


def refusal(store, external_id, **narrowing):
    with pytest.raises(Refusal) as caught:
        find(store, external_id, **narrowing)
    return str(caught.value)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"registry": "person"}, "no external id is given"),
        ({"source_system": "crm"}, "no external id is given"),
        ({"external_id": None}, "it is empty"),
        ({"external_id": " "}, "it is empty"),
        ({"external_id": "a", "registry": ""}, "registry: it is empty"),
        ({"external_id": 7}, "in quotes"),
        ({"external_id": True}, "in quotes"),
        ({"external_id": ["a"]}, "one value"),
        ({"external_id": "a\x1fperson"}, "no key can have"),
        ({"external_id": "a\udcff"}, "no key can have"),
    ],
)
def test_a_value_that_may_not_be_what_was_meant_is_refused(values, words):
    with pytest.raises(Refusal, match=words):
        NamingOptions.parse(values)


@pytest.mark.shards(4)
@pytest.mark.full_build
def test_every_id_is_found_exactly_whatever_the_collation(empty_store):
    store = empty_store
    ids = ["7", "007", "70", "CRM-2", "CRM-21", "crm-2", "CRM2", "%", "a_c", "abc", "a, b", " a", "Ёж-1", "c"]
    names = ["person", "zz", "Z", "0day", "_x", "h"]
    systems = ["crm", "ядро", "中"]
    etalons = [store.add_etalon(1, name=names[n % 6], shard=n % 4) for n in range(len(ids))]
    for n, id in enumerate(ids):
        give_key(store, etalons[n], id, systems[n % 3 - 1])
    store.configure(None)
    store.query("CREATE COLLATION blind (provider = icu, locale = 'ru-u-ka-shifted-kn')")
    with Session(store.properties) as session:
        assert record_among(session, {}) is None
        for collation in ("C", "en-US-x-icu", "ru-RU-x-icu", "blind"):
            on_keys(store, f'ALTER TABLE {{}} ALTER ext_key TYPE varchar(1024) COLLATE "{collation}"')
            for n, (id, etalon) in enumerate(zip(ids, etalons, strict=True)):
                registry, system = {"registry": etalon.name}, {"source_system": systems[n % 3 - 1]}
                for narrowing in ({}, [registry, system, registry | system][n % 3]):
                    assert record_among(session, {"external_id": id} | narrowing) == etalon.id, (
                        collation,
                        id,
                    )
    assert "No record has the external id 'CRM'" in refusal(store, "CRM")
    assert "outer spaces there is a match: the external id 'a, b'." in refusal(store, "\xa0a, b\r")
    assert "match: the external id '007' from 'crm'." in refusal(store, "007", source_system="crm ")
    assert "spaces" not in refusal(store, "CRM ")
    assert "from 'erp'" in refusal(store, "7", source_system="erp")


@pytest.mark.slow
def test_it_follows_merges_and_wipes_on_several_nodes_and_in_both_tiers(make_store):
    store = with_cold_tier(make_store(etalons=0, nodes=2, layout=2021), "sharded")
    wiped, loser, survivor, first, last, reused, person = (
        give_key(store, store.add_etalon(3, shard=n % 4), id) for n, id in enumerate("WLSFTRP")
    )
    org = give_key(store, store.add_etalon(3, name="org"), "P", "erp")
    archive(store)
    merge(store, loser, survivor)
    last = merge(store, first, last)
    store.append(replace(last, origins=first.origins))
    archive(store)
    freeze(store)
    for each in (wiped, last, reused):
        wipe(store, each)
    again = give_key(store, store.add_etalon(1), "R")

    assert [find(store, id) for id in "WLSFT"] == [wiped.id, survivor.id, survivor.id, last.id, last.id]
    assert "Without the outer spaces there is a match" in refusal(store, "W ")
    said = refusal(store, "R", registry="person")
    assert f"{reused.id}  registry 'person', source system 'crm', wiped" in said
    assert f"{again.id}  registry 'person', source system 'crm', live" in said
    assert "do not distinguish them" in said
    assert "Give the registry or the source system too" in refusal(store, "P")
    assert (find(store, "P", registry="org"), find(store, "P", source_system="crm")) == (org.id, person.id)


@pytest.mark.slow
@pytest.mark.shards(4)
def test_the_generated_store_has_keys_and_a_resharding_loses_none(store):
    store.configure("other")
    archive(store)
    keys = dict(
        store.query_shards("SELECT etalon_id, external_id FROM {origins} WHERE source_system = 'crm'")
    )
    archived = {row.origin_id for row in store.archived_rows()}
    gone, kept, *_ = (each for each in store.etalons() if each.id in keys and archived >= set(each.origins))
    assert keys[kept.id].startswith("CRM-")
    wipe(store, gone)
    reshard(store, 2)
    adopt(store)
    assert [find(store, keys[each.id]) for each in (gone, kept)] == [gone.id, kept.id]


@pytest.mark.shards(4)
def test_it_refuses_unless_it_can_read_every_partition(empty_store):
    store = empty_store
    etalon = give_key(store, store.add_etalon(1), "A")
    keys = store.platform.external_keys
    user = store.create_user("GRANT pg_read_all_data TO {user}")
    store.configure(None, user=user)
    assert find(store, "A") == etalon.id

    store.configure(None, user=store.create_user("GRANT USAGE ON SCHEMA org_unidata_mdm_data TO {user}"))
    said = refusal(store, "A")
    assert "does not have the privilege SELECT on org_unidata_mdm_data.record_external_keys_p0" in said
    assert "An etalon id works without it" in said

    store.configure(None)
    foreign = """DROP TABLE {1}; ALTER TABLE {0} DROP CONSTRAINT record_external_keys_pkey;
                 CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
                 CREATE FOREIGN TABLE {1} PARTITION OF {0} FOR VALUES IN (3) SERVER nowhere"""
    store.query(sql.SQL(foreign).format(keys(), keys(3)))
    assert "record_external_keys_p3 is a foreign table" in refusal(store, "A")
    on_keys(store, "DROP TABLE {}")
    assert "No live node has the table" in refusal(store, "A")


@pytest.mark.slow
def test_holds_follow_a_merge_and_never_guess_while_the_archive_is_down(empty_store):
    store = empty_store
    loser, survivor, wiped = (give_key(store, store.add_etalon(2), id) for id in "LSW")
    store.configure("other")
    archive(store)
    wipe(store, wiped)

    def held(action, external_id, *arguments, **narrowing):
        with Session(store.properties) as session:
            report = action(session, HoldOptions(external_id=external_id, **narrowing), *arguments)
        return {hold.etalon_id for hold in report.holds}

    for id in "LW":
        held(add_named, id, LAUNCH, Observer())
    merge(store, loser, survivor)
    assert (held(list_named, "S"), held(list_named, "W")) == ({loser.id}, {wiped.id})

    whole = {"registry": "person", "source_system": "crm"}
    store.configure("other", archive_via=[replace(store.archive_nodes[0], name="no_such_database")])
    with pytest.raises(Refusal, match=rf"(?s)can't be read.*{survivor.id}.*give both"):
        held(list_named, "S")
    with pytest.raises(Refusal, match="can't be read"):
        held(remove_named, "S", LAUNCH, **whole)
    assert "can't be read" in refusal(store, "S", **whole)
    assert "Without the outer spaces there is a match" in refusal(store, " S")
    assert held(add_named, "S", LAUNCH, Observer(), **whole) == {survivor.id}

    store.configure("other")
    with pytest.raises(Refusal, match="several holds"):
        held(remove_named, "L", LAUNCH)
    assert held(remove_named, "W", LAUNCH) == {wiped.id}
