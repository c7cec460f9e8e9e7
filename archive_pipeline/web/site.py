"""The routes. Every page goes through `Site._respond`, which checks the access and writes the log."""

import asyncio
import json
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode

from prometheus_client.exposition import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from archive_pipeline.errors import ArchivePipelineError, cause_of
from archive_pipeline.operations.history.notes import printable
from archive_pipeline.reports.pages import templates_of
from archive_pipeline.reports.phrases import LANGUAGES, Locale, Phrase
from archive_pipeline.session.session import Session
from archive_pipeline.web import history_path, monitoring, records
from archive_pipeline.web.access import COOKIE, Access
from archive_pipeline.web.views import Page, Redirect, View, Visit, date_mistake, message

METRICS_CACHED_SECONDS = 15
# Each page has its own connections, so this bounds our load on the databases. Other requests wait.
_PAGES_AT_ONCE = 4
_MOST_SECONDS = 30
_LARGEST_FORM_BYTES = 16 * 2**10
_LANGUAGE_COOKIE = "archive_pipeline_language"
# An address that we make has only these, so it never has the token or a search.
_IN_ADDRESSES = ("as_of", "known_at", "start", "since")
_TEMPLATES = (
    "archive_pipeline.web",
    "archive_pipeline.operations.history",
    "archive_pipeline.operations.report",
)
# The view of each path for GET, and for POST. The form for the token is posted to any of them.
_VIEWS: dict[str, tuple[View, View | None]] = {
    "/": (records.search_form, records.search),
    "/search": (records.search_form, records.search),
    "/history/{etalon}": (records.history, None),
    "/history/{etalon}/links": (records.links, None),
    "/status": (monitoring.status, None),
    "/report": (monitoring.report, None),
}


class Site:
    def __init__(
        self, properties: Path, access: Access, show_wiped: bool, log: Callable[[str], None]
    ) -> None:
        self._properties, self._access = properties, access
        self._show_wiped, self._write_log = show_wiped, log
        self._turns, self._metrics_turn = asyncio.Semaphore(_PAGES_AT_ONCE), asyncio.Lock()
        self._metrics, self._metrics_until = Response(), 0.0
        self._sessions: set[Session] = set()
        routes = [
            *(
                Route(path, partial(self._respond, *views), methods=["GET", "POST"])
                for path, views in _VIEWS.items()
            ),
            Route("/metrics", self._respond_with_metrics),
            Route("/sign-out", self._sign_out, methods=["POST"]),
        ]
        self.application = Starlette(
            routes=routes, exception_handlers={HTTPStatus.NOT_FOUND: self._no_such_page}
        )
        # That redirect would repeat the query, which may have the token.
        self.application.router.redirect_slashes = False

    def stop(self) -> None:
        """Ends the queries of the pages that are being made."""
        for session in self._sessions.copy():
            session.stop.request("The server is stopping.")

    async def _respond(self, on_get: View, on_post: View | None, request: Request) -> Response:
        if (form := await _form(request)) is None:
            return self._html(
                request, message(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, Phrase("The text is too long"))
            )
        token = form.get("token", request.query_params.get("token"))
        if token is not None and self._access.is_token(token):
            self._log(request, "signed in")
            response = RedirectResponse(
                _address(request, lang=request.query_params.get("lang")), HTTPStatus.SEE_OTHER
            )
            self._access.sign_in(request, response)
            return response
        if token is not None or not self._access.admits(request):
            if token is not None or "authorization" in request.headers:
                self._log(request, "gave a wrong token")
            page = Page("sign_in.html", {"is_wrong": token is not None}, HTTPStatus.UNAUTHORIZED)
            return self._html(request, page, {"WWW-Authenticate": "Bearer"})
        view, values = (
            (on_post, form) if on_post and request.method == "POST" else (on_get, request.query_params)
        )
        given = {name: value for name, value in values.items() if value} | request.path_params
        # The form for a search reads no database, so it does not wait for those that do.
        async with nullcontext() if view is records.search_form else self._turns:
            return await run_in_threadpool(self._show, view, given, request)

    def _show(self, view: View, values: Mapping[str, str], request: Request) -> Response:
        try:
            with self._session() as session:
                result = view(Visit(session, values, self._show_wiped))
            verb = "found" if view is records.search else "viewed"
            for etalon_id in result.shown:
                self._log(request, f"{verb} the etalon {etalon_id}")
            if isinstance(result, Redirect):
                return RedirectResponse(result.path, HTTPStatus.SEE_OTHER)
            return self._html(request, result)
        except ArchivePipelineError as error:
            text = cause_of(error)
            self._log(request, f"got an error: {' '.join(text.split())}")
            return self._html(
                request, message(HTTPStatus.SERVICE_UNAVAILABLE, Phrase("We can't read this now"), text)
            )
        except Exception as error:
            # The error's own text could quote a value.
            frames = "".join(traceback.format_tb(error.__traceback__))
            self._log(request, f"met a fault of ours, {type(error).__name__}:\n{frames}")
            return self._html(
                request, message(HTTPStatus.INTERNAL_SERVER_ERROR, Phrase("This page has a fault"))
            )

    async def _respond_with_metrics(self, _: Request) -> Response:
        async with self._metrics_turn:
            if time.monotonic() >= self._metrics_until:
                self._metrics = await run_in_threadpool(self._read_metrics)
                self._metrics_until = time.monotonic() + METRICS_CACHED_SECONDS
            return self._metrics

    def _read_metrics(self) -> Response:
        try:
            with self._session() as session:
                return Response(monitoring.metrics(session), media_type=CONTENT_TYPE_LATEST)
        except ArchivePipelineError as error:
            # Anyone may ask for the metrics, so only the log has the cause.
            self._write_log(f"The metrics can't be read: {error}")
            return PlainTextResponse(
                "The metrics can't be read. The log says why.\n", HTTPStatus.SERVICE_UNAVAILABLE
            )

    async def _sign_out(self, _: Request) -> Response:
        response = RedirectResponse("/", HTTPStatus.SEE_OTHER)
        response.delete_cookie(COOKIE)
        return response

    async def _no_such_page(self, request: Request, _: Exception) -> Response:
        return self._html(request, message(HTTPStatus.NOT_FOUND, Phrase("There is no such page")))

    @contextmanager
    def _session(self) -> Iterator[Session]:
        """Opens a session for one request, so that it sees today's settings, layout and archive."""
        with Session(self._properties, despite_limits=True) as session:
            session.stop.request_in(_MOST_SECONDS, "The databases did not answer in time.")
            self._sessions.add(session)
            try:
                yield session
            finally:
                self._sessions.discard(session)

    def _html(self, request: Request, page: Page, headers: Mapping[str, str] | None = None) -> Response:
        language = _language(request)
        templates = templates_of(*_TEMPLATES, locale=Locale(language, zone=None), layout="layout.html")
        text = templates.get_template(page.template).render(
            page.context,
            path=request.scope["path"],
            address=partial(_address, request),
            has_cookie=self._access.has_cookie(request),
            offset=datetime.now().astimezone().isoformat()[-6:],
            history_path=history_path,
            printable=printable,
            date_mistake=date_mistake,
        )
        response = HTMLResponse(text.encode(errors="replace"), page.status, headers)
        if request.query_params.get("lang") == language:
            response.set_cookie(_LANGUAGE_COOKIE, language, httponly=True, samesite="lax")
        return response

    def _log(self, request: Request, event: str) -> None:
        # As JSON, a name can't begin a line of its own, or pass for the rest of this one.
        user = printable(json.dumps(self._access.user(request), ensure_ascii=False))
        address = request.client.host if request.client else "unknown"
        self._write_log(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} address={address} user={user} {event}")


async def _form(request: Request) -> dict[str, str] | None:
    """Returns the posted fields, or None if they are too large."""
    body = b""
    async for piece in request.stream():
        if len(body := body + piece) > _LARGEST_FORM_BYTES:
            return None
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


def _address(request: Request, **more: str | None) -> str:
    """Returns the page's own address. A path that no route has could lead to another host."""
    given = {name: request.query_params.get(name) for name in _IN_ADDRESSES} | more
    query = urlencode({name: value for name, value in given.items() if value})
    return (quote(request.scope["path"]) if "endpoint" in request.scope else "/") + (
        f"?{query}" if query else ""
    )


def _language(request: Request) -> str:
    """Takes the language that the user has chosen, or else the browser's first that we have."""
    accepted = (each.strip()[:2].lower() for each in request.headers.get("accept-language", "").split(","))
    wishes = request.query_params.get("lang"), request.cookies.get(_LANGUAGE_COOKIE), *accepted
    return next((each for each in wishes if each in LANGUAGES), LANGUAGES[0])
