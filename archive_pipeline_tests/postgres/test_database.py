import pytest

from archive_pipeline.postgres.errors import Transient
from archive_pipeline.session.session import Session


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
