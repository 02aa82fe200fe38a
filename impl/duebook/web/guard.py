"""Who may see the page: a request for this machine's own name, from the page's own origin, with the token."""

import hmac

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from duebook.web.loopback import is_own_host

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}
NO_TOKEN = "This page needs its token. Open the link that duebook ui printed."


class Guard:
    """The token comes in the link, or as a bearer token.

    It is never put in a cookie, which a browser would send to every port of this machine. The page's script keeps
    it where only this origin can read it. So a browser's own request for a page gets `empty_page`, and the script
    then asks again with the token.
    """

    def __init__(self, app: ASGIApp, token: str, empty_page: Response) -> None:
        self._app, self._token, self._empty_page = app, token, empty_page

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": list(message["headers"])}
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        await self._answerer(Request(scope))(scope, receive, send_guarded)

    def _answerer(self, request: Request) -> ASGIApp:
        headers = request.headers
        host, origin = headers.get("host", ""), headers.get("origin")
        if not is_own_host(host):
            return PlainTextResponse("This page answers only to 127.0.0.1 and localhost.\n", 403)
        opened = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        if (origin is not None and origin.lower() != f"http://{host.lower()}") or (
            headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not opened
        ):
            return PlainTextResponse("This request did not come from the page's own origin.\n", 403)
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        if (
            self._matches(request.query_params.get("token", ""))
            or (scheme.lower() == "bearer" and self._matches(bearer.strip()))
            or request.scope["path"].startswith("/static/")
        ):
            return self._app
        if opened:
            return self._empty_page
        return PlainTextResponse(NO_TOKEN, 401, {"WWW-Authenticate": "Bearer"})

    def _matches(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), self._token.encode())
