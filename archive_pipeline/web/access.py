"""Decides who may see the pages. A program sends the token, and a browser a cookie that is signed with it."""

import hmac
import time
from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.responses import Response

COOKIE = "archive_pipeline_session"
SESSION_SECONDS = 12 * 3600


@dataclass(frozen=True)
class Access:
    token: str = field(repr=False)
    # The header in which a proxy names its user.
    user_header: str

    def is_token(self, given: str) -> bool:
        return hmac.compare_digest(_bytes(given.strip()), _bytes(self.token))

    def admits(self, request: Request) -> bool:
        return self.has_bearer_token(request) or self.has_cookie(request)

    def has_bearer_token(self, request: Request) -> bool:
        scheme, _, given = _header(request, "authorization").partition(" ")
        return scheme.lower() == "bearer" and self.is_token(given)

    def has_cookie(self, request: Request) -> bool:
        given = request.cookies.get(COOKIE, "")
        expiry = given.partition(".")[0]
        return hmac.compare_digest(_bytes(given), _bytes(self._cookie(expiry))) and time.time() < int(expiry)

    def user(self, request: Request) -> str | None:
        """Returns the user whom a proxy names. A browser that has only the cookie could name anyone."""
        return (_header(request, self.user_header) or None) if self.has_bearer_token(request) else None

    def sign_in(self, request: Request, response: Response) -> None:
        """Sets the cookie. It is not the token, since a browser sends it to every port of the host."""
        is_encrypted = request.headers.get("x-forwarded-proto") == "https"
        cookie = self._cookie(str(int(time.time()) + SESSION_SECONDS))
        # With `strict`, a link from a colleague's message would open the form for the token.
        response.set_cookie(COOKIE, cookie, httponly=True, samesite="lax", secure=is_encrypted)

    def _cookie(self, expiry: str) -> str:
        return f"{expiry}.{hmac.new(_bytes(self.token), _bytes(expiry), 'sha256').hexdigest()}"


def _header(request: Request, name: str) -> str:
    """Reads a header as UTF-8, which Starlette has read as Latin-1."""
    return request.headers.get(name, "").encode("latin-1").decode(errors="replace")


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
