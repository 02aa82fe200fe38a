"""What `duebook mcp` adds to the tools: it finds each call's session, and keeps that session live."""

import threading
from contextlib import suppress
from typing import Any

import attrs

from duebook.agents.inbox import Inbox
from duebook.agents.tools import Caller
from duebook.book import Book
from duebook.errors import Refused

MAX_SESSIONS = 100


class Leases:
    """`template` has the operator's choices. If its session is blank, each call's `_meta` must name one."""

    def __init__(self, book: Book, template: Caller) -> None:
        self._book, self._template = book, template
        self._held: dict[str, Inbox] = {}  # the one used longest ago comes first
        self._lock = threading.Lock()

    def caller_of(self, arguments: dict[str, Any], meta: dict[str, Any]) -> Caller:
        session = self._template.session or meta.get("threadId")
        if not session:
            raise Refused(
                "no_session",
                "This server does not know which conversation it serves. Ask the user to start it as "
                "`duebook mcp --session ID`, or to run `duebook setup` for this host.",
            )
        self.hold(session)
        return attrs.evolve(self._template, session=session)

    def hold(self, session: str) -> None:
        inbox = Inbox(self._book, session)
        # A stopped session or a child has no lease, and each tool says what that means for it.
        with self._lock, suppress(Refused):
            self._held[session] = self._held.pop(session) if session in self._held else inbox.__enter__()
            if len(self._held) > MAX_SESSIONS:
                self._held.pop(next(iter(self._held))).close()

    def close(self) -> None:
        with self._lock:
            while self._held:
                self._held.popitem()[1].close()
