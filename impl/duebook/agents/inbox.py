"""`Inbox`: how an agent loop waits for its session's prompts, takes them and acknowledges them."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING, Self

from duebook import values
from duebook.errors import Error, Refused, StoreUnavailable, quoted
from duebook.hosting.holding import BOUNDARIES, RETRY_S, Holding, lease_ms_of
from duebook.hosting.holding import Delivery as Delivery
from duebook.time.durations import parse_duration

if TYPE_CHECKING:
    from duebook.book import Book
    from duebook.options import Duration


class Inbox:
    """Inside `with`, the session is live: a thread renews its lease, makes its fires and runs its checks and jobs.

    With `sessions="chat:*"` it serves all whose ids start so, with the same one thread, and each prompt names its own.

    A boundary is `idle` (between turns: every prompt), `step` (between tool calls: steer and interrupt) or `tool`
    (a tool call has hung: interrupt). Any thread may call any method.
    """

    def __init__(
        self,
        book: Book,
        session: str | None = None,
        *,
        sessions: str | None = None,
        lease: Duration | None = None,
    ) -> None:
        if (session is None) == (sessions is None):
            raise Refused(
                "invalid_selector", 'Give either a session, or a pattern such as sessions="chat:*".'
            )
        pattern = None if sessions is None else values.name(sessions, "sessions")
        if pattern is not None and (not pattern.endswith("*") or "*" in pattern[:-1]):
            raise Refused(
                "invalid_name", f"sessions {quoted(sessions)} must have one *, at its end, such as 'chat:*'."
            )
        self.session = None if pattern else values.name(session, "session")
        self._served = pattern[:-1] if pattern else self.session or ""
        self._busy: Counter[str] = Counter()
        self._book, self._lease_ms = book, lease_ms_of(lease)
        self._lock, self._busy_lock = threading.Lock(), threading.Lock()
        self._holding: Holding | None = None
        self._listeners: set[Callable[[], object]] = set()

    def __enter__(self) -> Self:
        with self._lock:
            if self._holding is not None:
                raise Error("inbox_open", "This inbox is already open.")
            self._holding = self._book.hosting.holding(
                self._served, self._lease_ms, self._ring, many=self.session is None
            )
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Give back what was not acknowledged, and leave: the session turns cold. Running jobs and checks go on."""
        with self._lock:
            holding, self._holding = self._holding, None
        if holding is not None:
            holding.close()

    def take(self, boundary: str = "idle") -> list[Delivery]:
        """The prompts that are due now, oldest first. If there are none, it writes nothing."""
        return self._open().take(values.choice(boundary, "boundary", BOUNDARIES), list(self._busy))[0]

    def wait(self, timeout: Duration | None = None, boundary: str = "idle") -> list[Delivery]:
        """`take`, once there is something to take. Empty after `timeout`, or when the inbox is closed meanwhile."""
        rung = threading.Event()
        with self.watching(timeout, boundary, rung.set) as look:
            while True:
                rung.clear()
                deliveries, sleep_s = look()
                if sleep_s is None:
                    return deliveries
                rung.wait(sleep_s)

    def wait_for_checks(self, boundary: str = "idle") -> list[Delivery]:
        """`take`, once the checks that are running have said whether they wake the session."""
        while True:
            is_checking = self._open().is_checking(values.choice(boundary, "boundary", BOUNDARIES))
            if (deliveries := self.wait(RETRY_S if is_checking else 0, boundary)) or not is_checking:
                return deliveries

    @contextmanager
    def receive(self, timeout: Duration | None = None, boundary: str = "idle") -> Iterator[list[Delivery]]:
        """`wait`, then acknowledge when the block ends, or give back if it raises."""
        deliveries = self.wait(timeout, boundary)
        try:
            yield deliveries
        except BaseException:
            self.give_back(deliveries)
            raise
        self.acknowledge(deliveries)

    def acknowledge(self, deliveries: Delivery | Iterable[Delivery]) -> bool:
        """Call it once the text is with the model. False if one was no longer this inbox's, and may come again."""
        return self._end(deliveries, delivered=True)

    def give_back(self, deliveries: Delivery | Iterable[Delivery]) -> bool:
        """For text that never reached the model. It can be taken again at once."""
        return self._end(deliveries, delivered=False)

    @contextmanager
    def busy(self, session: str, owner: str | None = None) -> Iterator[None]:
        """While the block runs, as for a turn, the session is handed nothing, and its prompts coalesce."""
        owner = self._book.owner or values.optional_name(owner, "owner")
        stored = values.owned_session(values.name(session, "session"), owner)
        with self._busy_lock:
            self._busy[stored] += 1
        try:
            yield
        finally:
            with self._busy_lock:
                self._busy[stored] -= 1
                if not self._busy[stored]:
                    del self._busy[stored]
            self._ring()

    @contextmanager
    def watching(
        self, timeout: Duration | None, boundary: str, ring: Callable[[], object]
    ) -> Iterator[Callable[[], tuple[list[Delivery], float | None]]]:
        """A wait, less the sleeping. Each look gives what it took and how long to sleep, or None if the wait is over.

        `ring` is called, on another thread, whenever a sleep should be cut short.
        """
        chosen = values.choice(boundary, "boundary", BOUNDARIES)
        deadline = monotonic() + (
            float("inf") if timeout is None else parse_duration(timeout, "timeout") / 1000
        )
        holding = self._open()

        def look() -> tuple[list[Delivery], float | None]:
            try:
                deliveries, sleep_s = holding.take(chosen, list(self._busy))
            except StoreUnavailable as problem:
                if monotonic() >= deadline or problem is holding.problem:
                    raise
                deliveries, sleep_s = [], 1.0
            left_s = deadline - monotonic()
            is_over = deliveries or left_s <= 0 or not holding.is_open
            return deliveries, None if is_over else min(sleep_s, left_s, 3600)

        self._listeners.add(ring)
        try:
            yield look
        finally:
            self._listeners.discard(ring)

    def _open(self) -> Holding:
        if (holding := self._holding) is None:
            raise Error(
                "inbox_closed", "This inbox is not open. Use it inside `with duebook.Inbox(book, session)`."
            )
        return holding

    def _end(self, deliveries: Delivery | Iterable[Delivery], delivered: bool) -> bool:
        listed, holding = (
            [deliveries] if isinstance(deliveries, Delivery) else list(deliveries),
            self._holding,
        )
        return not listed if holding is None else holding.end(listed, delivered=delivered)

    def _ring(self) -> None:
        for ring in self._listeners.copy():
            ring()
