"""The pages about one etalon: the search for it, its history, and its links."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from uuid import UUID

from archive_pipeline.errors import Refusal
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.history import explain, page
from archive_pipeline.operations.history.answer import Question
from archive_pipeline.operations.history.options import HistoryOptions
from archive_pipeline.operations.history.payloads import UNTHROTTLED_BYTES
from archive_pipeline.operations.history.revisions import History, UnknownEtalon, read_history
from archive_pipeline.postgres.errors import Transient
from archive_pipeline.reports.phrases import Phrase
from archive_pipeline.selection import external_ids
from archive_pipeline.session.observer import Observer
from archive_pipeline.settings.moments import parse_moment
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store.lookup import find_etalons
from archive_pipeline.web import history_path
from archive_pipeline.web.links import Link, live_links, wiped_links
from archive_pipeline.web.views import Page, Redirect, Visit, message

REVISIONS_ON_A_PAGE = 20
# A history has the links only if they are few and found at once. Otherwise it leads to their own page.
LINKS_IN_A_HISTORY, SECONDS_FOR_LINKS = 12, 0.3
_MOST_LINKS, _MOST_MATCHES = 1000, 100
_NO_ARCHIVE = Phrase(
    "There is no archive, or a part of it can't be read. The command history tells an administrator more."
)
_DATES = ("as_of", "known_at")


def search_form(_: Visit) -> Page:
    return Page("search.html", {"query": "", "matches": None})


def search(visit: Visit) -> Page | Redirect:
    """Finds records by an external id, and any etalon by its id. An external id can look like one too."""
    query = visit.values.get("query", "")
    if not query.strip():
        return search_form(visit)
    if found := _history(visit, query):
        return Redirect(history_path(found.etalon_id), [found.etalon_id])
    exact = _matches(visit, query)
    # An id that was copied from a message often has spaces around it. The page says that it left them out.
    matches = exact or (_matches(visit, query.strip()) if query != query.strip() else [])
    ids = list(dict.fromkeys(each.etalon_id for each in matches))
    if exact and len(ids) == 1:
        return Redirect(history_path(ids[0]), ids)
    context = {"query": query, "matches": matches[:_MOST_MATCHES], "count": len(ids), "is_exact": bool(exact)}
    return Page("search.html", context, HTTPStatus.OK if ids else HTTPStatus.NOT_FOUND, ids[:_MOST_MATCHES])


def history(visit: Visit) -> Page:
    """Shows the values on a date, and a page of revisions. With `start`, it shows only the revisions."""
    if (found := _history(visit, visit.values["etalon"])) is None:
        return _not_found()
    dates, mistakes, moments = visit.given(*_DATES), [], {}
    for name, text in dates.items():
        try:
            moments[name] = parse_moment(text)
        except Refusal:
            mistakes.append(text)
    entries = found.latest_first()
    # A revision's id keeps an address the same when new revisions come.
    first = next(
        (n for n, each in enumerate(entries) if str(each.details.id) == visit.values.get("start")), None
    )
    start = first or 0
    shown = entries[start : start + REVISIONS_ON_A_PAGE]
    question = None
    if first is None and not mistakes:
        now = visit.session.retry_or_refuse(visit.session.now).astimezone()
        question = Question(moments.get("as_of", now), moments.get("known_at"))
    # Below that size, the payloads are read with no slot, so the page answers during a run or a pause.
    past = explain(visit.session, found, question, shown, UNTHROTTLED_BYTES - 1, Parameters(), Observer())

    def path_of(place: int | None) -> str:
        return history_path(found.etalon_id, **dates, start=place is not None and entries[place].details.id)

    context = {
        "dates": dates,
        "mistakes": mistakes,
        "first": first,
        "start": start,
        "per_page": REVISIONS_ON_A_PAGE,
        "path_of": path_of,
        "dated_path": partial(history_path, **dates),
        "links": _few_links(visit, found) if first is None else [],
    }
    status = HTTPStatus.BAD_REQUEST if mistakes else HTTPStatus.OK
    return Page("record.html", page.context(past, shown) | context, status, [found.etalon_id])


def links(visit: Visit) -> Page:
    found, session = _history(visit, visit.values["etalon"]), visit.session
    if found is None or found.kind is not Kind.RECORD:
        return _not_found()
    read = partial(live_links, session, found.etalon_id, _MOST_LINKS + 1, None)
    listed = session.retry_or_refuse(read)
    if visit.show_wiped:
        listed += session.retry_or_refuse(partial(wiped_links, session, found.etalon_id))
    context = {
        "history": found,
        "links": listed[:_MOST_LINKS],
        "has_more": len(listed) > _MOST_LINKS,
        "dated_path": partial(history_path, **visit.given(*_DATES)),
    }
    return Page("links.html", context, shown=[found.etalon_id])


def _history(visit: Visit, etalon_id: str) -> History | None:
    """Lists the etalon's revisions. Every view gets them here, so none can show a wiped etalon by mistake."""
    try:
        parsed = UUID(etalon_id.strip())
    except ValueError:
        return None
    # Not even an error of the archive may tell a wiped etalon from an unknown one.
    if not (
        visit.show_wiped
        or visit.session.retry_or_refuse(partial(find_etalons, visit.session.store, [parsed]))
    ):
        return None
    with suppress(UnknownEtalon):
        found = read_history(visit.session, parsed, Parameters(), estimate_sizes=True)
        if visit.show_wiped or not found.wiped:
            # A note that is no phrase is for an administrator, and names servers and settings.
            return replace(
                found, notes=[each if isinstance(each, Phrase) else _NO_ARCHIVE for each in found.notes]
            )
    return None


def _not_found() -> Page:
    return message(HTTPStatus.NOT_FOUND, Phrase("Nothing was found"), Phrase("No etalon has this id."))


def _matches(visit: Visit, external_id: str) -> list[external_ids.Match]:
    try:
        HistoryOptions.parse({"external_id": external_id})
    except Refusal:
        # No key can have such a character.
        return []
    find = partial(external_ids.search, visit.session, external_id, with_wiped=visit.show_wiped)
    found = visit.session.retry_or_refuse(find)
    return sorted(found, key=lambda each: (each.registry, each.source_system or "", each.etalon_id))


def _few_links(visit: Visit, found: History) -> list[Link] | None:
    """Returns all of a live record's links, or None if they need a page of their own."""
    if found.kind is not Kind.RECORD:
        return []
    with suppress(Transient):
        listed = live_links(visit.session, found.etalon_id, LINKS_IN_A_HISTORY + 1, SECONDS_FOR_LINKS)
        if len(listed) <= LINKS_IN_A_HISTORY and not found.wiped:
            return listed
    return None
