"""Who may see the page: a request for this machine's own name, from the page's own origin, with the token."""

import hmac

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from duebook.web.loopback import is_own_host

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with no-referrer, the page's own forms would send Origin: null
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """The token comes in the link, as a bearer token, or in the cookie that the link sets."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request = Request(scope)
        cookie = f"duebook_{scope['server'][1]}"  # cookies ignore ports, and two pages may be open
        in_link = self._matches(request.query_params.get("token", ""))
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        presented = in_link or (scheme.lower() == "bearer" and self._matches(bearer.strip()))
        refusal = _foreign(request, presented)
        if refusal is None and not presented and not self._matches(request.cookies.get(cookie, "")):
            advice = "This page needs its token. Open the link that duebook ui printed.\n"
            refusal = PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                if in_link and refusal is None:
                    headers.append("Set-Cookie", f"{cookie}={self._token}; Path=/; HttpOnly; SameSite=Lax")
            await send(message)

        await (refusal or self._app)(scope, receive, send_guarded)

    def _matches(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), self._token.encode())


def _foreign(request: Request, presented: bool) -> PlainTextResponse | None:
    """A browser adds the cookie to other sites' requests too, so one that rests on it must show its origin."""
    headers = request.headers
    host, origin = headers.get("host", ""), headers.get("origin")
    if not is_own_host(host):
        return PlainTextResponse("This page answers only to 127.0.0.1 and localhost.\n", 403)
    reads = request.method in ("GET", "HEAD")
    followed_link = reads and headers.get("sec-fetch-dest") == "document"
    if (
        (origin is not None and origin.lower() != f"http://{host.lower()}")
        or (origin is None and not reads and not presented)
        or (headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not followed_link)
    ):
        return PlainTextResponse("This request did not come from the page's own origin.\n", 403)
    return None
