"""Who gets in, what is logged, and what the command prints."""

import os
import pty
import re
import signal
import subprocess

import pytest

from archive_pipeline.web import access, monitoring, records
from archive_pipeline_tests.support.commands import SCRIPT, clean_environment
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.external_ids import give_key, wipe
from archive_pipeline_tests.support.history import purge
from archive_pipeline_tests.support.payloads import record
from archive_pipeline_tests.support.waiting import wait_until
from archive_pipeline_tests.support.writes import Revision
from archive_pipeline_tests.web.conftest import TOKEN, client_of


@pytest.fixture
def person(store):
    return give_key(store, store.add_etalon([Revision(data_b=record(name="Secretova"))] * 3), "PASSPORT-77")


def test_every_page_needs_the_token_and_no_answer_may_be_stored(store, person, serve):
    site = serve(store)
    paths = ["/", "/search", "/status", "/report", f"/history/{person.id}", f"/history/{person.id}/links"]
    forged = f"{access.COOKIE}=9999999999.{'0' * 64}"
    for headers in ({}, {"Authorization": "Bearer"}, {"Authorization": f"Basic {TOKEN}"}, {"Cookie": forged}):
        with client_of(site.address, **headers) as stranger:
            answers = [stranger.get(path, params=query) for path in paths for query in ({}, {"token": "é"})]
            answers.append(stranger.post("/search", data={"query": "PASSPORT-77"}))
            assert {each.status_code for each in answers} == {401}
            assert not [each for each in answers if "Secretova" in each.text or each.cookies]
    answers += [site.get(path) for path in (*paths, "/metrics", "/no/such")] + [site.put("/")]
    assert [each.status_code for each in answers[-9:]] == [200] * 7 + [404, 405]
    assert {each.headers["cache-control"] for each in answers} == {"no-store"}
    assert site.post("/search", data={"query": "x" * 20_000}).status_code == 413
    assert site.get("/search", params={"query": "PASSPORT-77"}).status_code == 200


def test_a_browser_exchanges_the_token_for_a_cookie_that_expires(store, person, serve, monkeypatch):
    path = f"/history/{person.id}?as_of=2100-01-01"
    with client_of(serve(store).address) as browser:
        answer = browser.get(f"{path}&token={TOKEN}")
        cookie = answer.headers["set-cookie"]
        assert (answer.status_code, answer.headers["location"]) == (303, path)
        assert "HttpOnly" in cookie and "SameSite=lax" in cookie and TOKEN not in cookie
        assert "Secretova" in browser.get(path).text
        browser.post("/sign-out")
        assert browser.get(path).status_code == 401

        monkeypatch.setattr(access, "SESSION_SECONDS", -1)
        assert browser.post(path, data={"token": TOKEN}).status_code == 303
        assert browser.get(path).status_code == 401
        proxied = browser.post("/", data={"token": TOKEN}, headers={"X-Forwarded-Proto": "https"})
        assert "Secure" in proxied.headers["set-cookie"]


def test_the_log_has_who_saw_which_etalon_and_nothing_private(store, person, serve, monkeypatch):
    site = serve(store)
    site.post("/search", data={"query": "PASSPORT-77"}, headers={"X-Forwarded-User": 'Иванов" x'.encode()})
    with client_of(site.address, **{"X-Forwarded-User": "boss"}) as browser:
        browser.get(f"/history/{person.id}?token={TOKEN}", follow_redirects=True)
    monkeypatch.setattr(records, "explain", lambda *_: int("Secret" + "ova"))
    assert site.get(f"/history/{person.id}").status_code == 500

    assert [line.partition(" ")[2] for line in site.log[:3]] == [
        f'address=127.0.0.1 user="Иванов\\" x" found the etalon {person.id}',
        "address=127.0.0.1 user=null signed in",
        f"address=127.0.0.1 user=null viewed the etalon {person.id}",
    ]
    assert "ValueError" in site.log[3] and not re.search(f"Secretova|PASSPORT|{TOKEN}", "".join(site.log))


@pytest.mark.slow
def test_a_wiped_record_looks_like_an_unknown_one_unless_it_is_to_be_shown(store, person, serve):
    relation = store.add_etalon(2, kind="relation", leaves=person)
    archive(store)
    wipe(store, person)
    store.wipe(relation)
    closed, opened = serve(store), serve(store, show_wiped=True)

    def statuses(site):
        searches = [site.post("/search", data={"query": query}) for query in ("PASSPORT-77", str(person.id))]
        paths = [f"/history/{person.id}", f"/history/{person.id}/links", f"/history/{relation.id}"]
        return [each.status_code for each in (*searches, *map(site.get, paths))]

    assert statuses(closed) == [404] * 5 and statuses(opened) == [303, 303, 200, 200, 200]
    hidden, unknown = (
        closed.get(f"/history/{id}").text.replace(str(id), "") for id in (person.id, *person.origins)
    )
    assert hidden == unknown
    assert "Secretova" in opened.get(f"/history/{person.id}").text
    assert str(relation.id) in opened.get(f"/history/{person.id}/links").text
    purge(store, person)
    assert "purge" in (status := closed.get("/status").text) and str(person.id) not in status


def test_the_metrics_need_no_token_and_are_cached(store, person, serve, monkeypatch):
    archive(store)
    with client_of(serve(store).address) as prometheus:
        first = prometheus.get("/metrics")
        monkeypatch.setattr(monitoring, "metrics", None)
        assert prometheus.get("/metrics").text == first.text
    assert 'archive_pipeline_up{source="archive"} 1.0' in first.text and str(person.id) not in first.text


@pytest.mark.parametrize("variables", [{}, {"ARCHIVE_PIPELINE_SERVE_TOKEN": TOKEN}])
@pytest.mark.slow
def test_the_command_prints_no_token_to_a_file(store, person, variables):
    command = store.start_cli("serve", "--port", "0", env=variables)
    address = wait_until(lambda: re.search(r"http://127\.0\.0\.1:(\d+)", command.printed("stdout")))
    with client_of(address[0], Authorization=f"Bearer {TOKEN}") as client:
        assert client.get(f"/history/{person.id}").status_code == (200 if variables else 401)
    assert "can't listen" in store.cli("serve", "--port", address[1], expect=2).stderr

    command.send_signal(signal.SIGTERM)
    output = command.finish(expect=143).output
    assert TOKEN not in output and "token=" not in output
    assert (f"viewed the etalon {person.id}" if variables else "Nobody can sign in") in output


@pytest.mark.slow
def test_a_terminal_gets_the_link_of_a_random_token(store, cleanup):
    window, terminal = pty.openpty()
    arguments = [SCRIPT, "serve", "--port", "0"]
    process = subprocess.Popen(arguments, cwd=store.directory, env=clean_environment(), stdout=terminal)
    cleanup.enter_context(process)
    cleanup.callback(process.kill)
    os.close(terminal)
    link = next(line for line in cleanup.enter_context(os.fdopen(window)) if "token=" in line).strip()
    with client_of("") as browser:
        assert browser.get(link, follow_redirects=True).status_code == 200
