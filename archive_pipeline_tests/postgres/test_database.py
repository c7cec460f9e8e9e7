import pytest

from archive_pipeline.postgres.errors import Transient
from archive_pipeline.session.session import Session


def test_transactions_that_follow_each_other_share_one_connection(empty_store):
    empty_store.configure(None)
    with Session(empty_store.properties) as session:
        processes = set()
        for _ in range(200):
            with session.store.home.reading() as transaction:
                processes.add(transaction.pid)
    assert len(processes) == 1


def test_one_lost_connection_renews_every_pool_of_its_server(store, make_database, make_proxy):
    databases = [make_database(), make_database()]
    proxy = make_proxy(databases[0])
    store.configure(databases, archive_via=list(map(proxy.route, databases)))

    def ask(database):
        with database.reading() as transaction:
            return transaction.value("SELECT 1")

    with Session(store.properties) as session:
        first, second = session.archive.data.databases
        assert ask(first) == ask(second) == 1
        proxy.cut()
        with pytest.raises(Transient):
            ask(first)
        assert ask(second) == 1
