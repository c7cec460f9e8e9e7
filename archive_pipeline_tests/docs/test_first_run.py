"""docs/first-run.md, followed to the letter by a user with no more privileges than it grants."""

import shlex

import pytest

from archive_pipeline_tests.docs.following import PASSWORD, psql
from archive_pipeline_tests.docs.pages import blocks
from archive_pipeline_tests.support.engine import journal


@pytest.mark.slow
@pytest.mark.parametrize("page", ["docs/first-run.md", "docs/ru/first-run.md"])
def test_first_run(make_server, make_store, make_database, page):
    server = make_server()
    store, archive = make_store(servers=[server], shards=2), make_database(server)
    original, reads, [live] = store.snapshot(), store.reads(), store.nodes
    store.archive_nodes.append(archive)
    (_, grants), (_, own_schema), (_, schemas), (_, properties), *steps = blocks(page)

    psql(server, live, f"{grants}\nALTER ROLE archiver PASSWORD '{PASSWORD}';")
    psql(server, live, own_schema)
    psql(server, archive, schemas)
    for example, database in (("unidata@db-a:5432", live), ("archive@db-b:5432", archive)):
        properties = properties.replace(example, f"{database.name}@{database.host}:{database.port}")
    store.properties.write_text(properties.replace("shards=32", "shards=2"))
    for language, text in steps:
        if language == "yaml":
            (store.directory / "operations.yaml").write_text(text)
            continue
        for line in text.replace("CRM-21", "UNIVERSE-1").splitlines():
            result = store.cli(*shlex.split(line)[1:], env={"DB_PASSWORD": PASSWORD}, expect=0)
            assert PASSWORD not in result.output

    assert {row["status"] for row in journal(store) if row["mode"] == "verify"} == {"COMPLETED"}
    trial, undone, everything, _ = executions = [row for row in journal(store) if row["mode"] != "verify"]
    assert [(row["mode"], row["status"]) for row in executions] == [
        (mode, "COMPLETED") for mode in ("archive", "restore", "archive", "archive")
    ]
    assert 0 < trial["moved"] == undone["moved"] < everything["moved"]
    store.assert_conserved(original)
    assert store.reads() == reads
