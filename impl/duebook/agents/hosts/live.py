"""A conversation that a host has open: it is held live, and its prompts go over at the host's boundaries."""

import logging
import os
import threading
from collections.abc import Callable
from functools import partial
from itertools import accumulate

from duebook.agents.hosts.launch import Launch, session_of
from duebook.agents.hosts.unread import unread_text
from duebook.agents.inbox import Inbox
from duebook.book import Book
from duebook.errors import Refused, StoreUnavailable
from duebook.time.zones import host_zone
from duebook.work.command import MAX_WORD_BYTES

POLL_S = 0.2
RETRY_S = 5.0

Deliver = Callable[[str], bool]
"""Gives text to the host, and says whether the host took it."""

log = logging.getLogger("duebook.hosts")


class LiveSession:
    """`attend` is called several times a second, to hand over what the host's state allows."""

    def __init__(
        self, book: Book, launch: Launch, conversation: str, resumable: bool, attend: Callable[[], None]
    ) -> None:
        self.id = session_of(launch.adapter, conversation)
        self._book = book
        self._describe = partial(launch.describe, book, self.id, conversation if resumable else None)
        self._project = book.hosting.project(launch.cwd)
        self._has_reader = not os.environ.get("DUEBOOK_RESUMED")  # nobody reads a run in the background
        self._attend = attend
        self._inbox: Inbox | None = None
        self._is_described = False
        self._closed = threading.Event()
        # Held through a handover, so that closing does not give back what the host has just taken.
        self._lock = threading.RLock()

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

    def join(self) -> Inbox | None:
        """Make the session live, unless it is or has been closed."""
        with self._lock:
            if self._closed.is_set():
                return None
            self._inbox = self._inbox or Inbox(self._book, self.id).__enter__()
            if not self._is_described:  # Only now, or a worker could resume it before it is live.
                self._describe()
                self._is_described = True
            return self._inbox

    def hand_over(self, boundary: str, deliver: Deliver, most_bytes: int = MAX_WORD_BYTES) -> None:
        """As one text, the oldest prompt and as many more as fit. By default it fits a program's argument."""
        with self._lock:
            if (inbox := self.join()) and (deliveries := inbox.take(boundary)):
                sizes = accumulate(len(delivery.text.encode()) + 2 for delivery in deliveries)
                fitting, taken = max(1, sum(size <= most_bytes for size in sizes)), 0
                try:
                    if deliver("\n\n".join(delivery.text for delivery in deliveries[:fitting])):
                        taken = fitting
                finally:
                    inbox.acknowledge(deliveries[:taken])
                    inbox.give_back(deliveries[taken:])

    def tell_unread(self, deliver: Deliver) -> bool:
        """Once, as the conversation opens. Returns whether there was anything to tell."""
        if not self._has_reader:
            return False
        self._has_reader, unread = False, self._project.unread()
        if not unread.fires or deliver(unread_text(unread.fires, host_zone())):
            self._project.mark_read(unread)
        return bool(unread.fires)

    def close(self) -> None:
        """The session turns cold."""
        self._closed.set()
        self._leave()

    def _leave(self) -> None:
        with self._lock:
            inbox, self._inbox = self._inbox, None
        if inbox:
            inbox.close()

    def _run(self) -> None:
        pause_s = 0.0
        while not self._closed.wait(pause_s):
            try:
                self.join()
                self._attend()
                pause_s = POLL_S
            except Exception as problem:
                log.warning("duebook: session %s: %s", self.id, problem)
                pause_s = RETRY_S
                if isinstance(problem, Refused) and problem.code == "session_stopped":
                    self.close()
                elif not isinstance(problem, StoreUnavailable):
                    self._leave()  # An inbox that has failed stays failed, so open another.
