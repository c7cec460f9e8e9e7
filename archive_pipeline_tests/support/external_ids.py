"""The platform's external keys, which the writes in writes.py do not keep."""

from psycopg import sql

from archive_pipeline_tests.support.store import query


def give_key(store, etalon, external_id, source_system="crm", origin=0):
    """The key goes to the next shard, which is on another node if there is one. Returns the etalon."""
    statement = "UPDATE {origins} SET external_id = %s, source_system = %s WHERE id = %s"
    store.query_shards(statement, [external_id, source_system, etalon.origins[origin]], shard=etalon.shard)
    shard = (etalon.shard + 1) % store.shards
    query(
        store.platform.node_of(shard),
        sql.SQL("INSERT INTO {} VALUES (%s, %s, %s)").format(store.platform.external_keys(shard)),
        [shard, "\x1f".join([external_id, etalon.name, source_system]), etalon.id],
    )
    return etalon


def merge(store, loser, into):
    on_keys(store, "UPDATE {} SET etalon_id = %s WHERE etalon_id = %s", [into.id, loser.id])
    return store.merge(loser, into=into)


def wipe(store, etalon):
    on_keys(store, "DELETE FROM {} WHERE etalon_id = %s", [etalon.id])
    store.wipe(etalon)


def on_keys(store, statement, parameters=None):
    for node in store.nodes:
        query(node, sql.SQL(statement).format(store.platform.external_keys()), parameters)
