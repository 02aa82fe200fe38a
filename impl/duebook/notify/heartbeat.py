"""A URL that a worker asks for while it works, so that a monitor elsewhere notices when nothing runs at all."""

import logging
import threading
import time
from urllib.parse import unquote, urlsplit

from duebook.errors import Refused

EVERY_S = 60.0
RETRY_S = 10.0
TIMEOUT_S = 10.0

_log = logging.getLogger("duebook.notify")


class Heartbeat:
    """Whoever knows the URL can pass for the worker, so it is never shown."""

    def __init__(self, url: str, field: str = "heartbeat") -> None:
        try:
            parts = urlsplit(url.strip())
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except (ValueError, AttributeError):
            usable = False
        if not usable or not url.strip().isascii() or not url.strip().isprintable() or " " in url.strip():
            raise Refused(
                "invalid_heartbeat", f"{field} must be a URL such as https://monitor.example/ping/KEY."
            )
        self._parts = parts
        self._next_s = 0.0
        self._failing = False

    def beat(self) -> None:
        """Call after each step that reached the store. It returns at once, and asks at most once a minute."""
        if (now := time.monotonic()) >= self._next_s:
            self._next_s = now + EVERY_S
            try:
                threading.Thread(target=self._ask, name="duebook-heartbeat", daemon=True).start()
            except RuntimeError:  # no thread can be had just now
                self._next_s = now + RETRY_S

    def _ask(self) -> None:
        import base64
        import http.client
        import urllib.request

        parts = self._parts
        login, _, place = parts.netloc.rpartition("@")
        request = urllib.request.Request(
            parts._replace(netloc=place).geturl(), headers={"User-Agent": "duebook"}
        )
        if login:
            request.add_unredirected_header(
                "Authorization", f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
            )
        try:
            urllib.request.urlopen(request, timeout=TIMEOUT_S).close()
            self._failing = False
        except (OSError, ValueError, http.client.HTTPException) as problem:
            self._next_s = time.monotonic() + RETRY_S
            if not self._failing:
                _log.warning(
                    "The heartbeat to %s failed: %s",
                    place,
                    getattr(problem, "reason", type(problem).__name__),
                )
            self._failing = True
