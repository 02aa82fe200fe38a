"""`Inbox`: how an agent loop waits for its session's prompts, takes them and acknowledges them."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING, Any, Self

import attrs

from duebook.agents.owners import owned_session, session_name
from duebook.core import values
from duebook.core.claiming import DELIVERIES
from duebook.core.records import Holder, Offer, Outcome
from duebook.engine.operations import Operations
from duebook.engine.presence import DEFAULT_LEASE_MS, Prober, offered_machine
from duebook.errors import Error, Refused, StoreError, StoreUnavailable, quoted
from duebook.report.views import Fire
from duebook.time.durations import parse_duration
from duebook.work.frame import framed
from duebook.worker.serving import parse_lease

if TYPE_CHECKING:
    from duebook.book import Book
    from duebook.work.task import Duration
    from duebook.worker.loop import Worker

BOUNDARIES = tuple(DELIVERIES)
ADOPTION_S = 10.0
"""How long closing waits for a runner that is starting to take its command over."""
RETRY_S = 0.05

log = logging.getLogger("duebook.inbox")


@attrs.frozen
class Delivery:
    """A prompt that has been taken. Give `text` to the model. `fire_id` is the same if it comes again."""

    text: str
    fire_id: int
    schedule_id: int
    attempt: int
    fire: Fire = attrs.field(eq=False, repr=False)

    def to_json(self) -> dict[str, Any]:
        return {**self.fire.to_json(), "fire_id": self.fire_id, "text": self.text}


def is_quiet(book: Operations, session: str, boundary: str) -> bool:
    """Whether a host that opened the inbox now would find nothing to do. Read-only."""
    _require_open(book, session)
    offer = Offer({}, offered_machine(book.store), 1, {}, 1)
    return (
        book.peek(Holder("", "host", session), probe=Prober(book.store), offer=offer, boundary=boundary) > 0
    )


def _require_open(book: Operations, session: str) -> None:
    """A stop leaves nothing to wake for, so only the record shows it."""
    record = book.session(session)
    if record is not None and record.stopped:
        raise Refused(
            "session_stopped", f"Session {quoted(session_name(session))} has been stopped. Use a new session."
        )


class Inbox:
    """Inside `with`, the session is live: a thread renews its lease, makes its fires and runs its checks and jobs.

    A boundary is `idle` (between turns: every prompt), `step` (between tool calls: steer and interrupt) or `tool`
    (a tool call has hung: interrupt). Any thread may call any method.
    """

    def __init__(
        self, book: Book | Operations, session: str, *, lease: Duration = DEFAULT_LEASE_MS / 1000
    ) -> None:
        self.session = values.name(session, "session")
        self._book = book if isinstance(book, Operations) else book.operations
        self._stored = owned_session(session, None if isinstance(book, Operations) else book._owner)
        self._lease_ms = parse_lease(lease)
        self._lock = threading.RLock()
        self._worker: Worker | None = None
        self._thread: threading.Thread | None = None
        self._problem: Exception | None = None
        self._listeners: set[Callable[[], object]] = set()
        self._out: dict[int, Delivery] = {}  # by fire: taken, and not yet settled
        self._unsettled: list[Outcome] = []  # kept until a commit is known to hold them
        self._unsure = False  # a step may have taken fires that no caller got

    def __enter__(self) -> Self:
        from duebook.worker.loop import Worker

        with self._lock:
            if self._worker is not None:
                raise Error("inbox_open", "This inbox is already open.")
            worker = Worker(
                self._book,
                session=self._stored,
                lease_ms=self._lease_ms,
                grace_s=ADOPTION_S,
                on_wake=self._ring,
            )
            worker.start()
            self._worker, self._problem = worker, None
            self._thread = threading.Thread(
                target=self._serve, args=(worker,), name="duebook-inbox", daemon=True
            )
            self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Give back what was not acknowledged, and leave: the session turns cold. Running jobs and checks go on."""
        with self._lock:
            worker, self._worker, thread = self._worker, None, self._thread
            if worker is None or thread is None:
                return
            try:
                self._settle(worker, list(self._out.values()), "returned")
            except StoreError as problem:
                log.warning("%s Prompts that were not acknowledged will come again.", problem)
            self._unsettled, self._unsure = [], False
        worker.stop()
        thread.join()

    def take(self, boundary: str = "idle") -> list[Delivery]:
        """The prompts that are due now, oldest first. If there are none, it writes nothing."""
        return self._take(values.choice(boundary, "boundary", BOUNDARIES))[0]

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
            is_checking = self._is_checking(boundary)
            if (deliveries := self.wait(RETRY_S if is_checking else 0, boundary)) or not is_checking:
                return deliveries

    def _is_checking(self, boundary: str) -> bool:
        return any(
            fire.checking and fire.action.delivery in DELIVERIES.get(boundary, ())
            for schedule in self._book.schedules(session=self._stored)
            if schedule.open and schedule.session == self._stored and schedule.terms.action.check
            for fire in self._book.fires(schedule.id, state="running", limit=1)
        )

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
        return self._end(deliveries, "ok")

    def give_back(self, deliveries: Delivery | Iterable[Delivery]) -> bool:
        """For text that never reached the model. It can be taken again at once."""
        return self._end(deliveries, "returned")

    @contextmanager
    def watching(
        self, timeout: Duration | None, boundary: str, ring: Callable[[], object]
    ) -> Iterator[Callable[[], tuple[list[Delivery], float | None]]]:
        """A wait, less the sleeping. Each look gives what it took and how long to sleep, or None if the wait is over.

        `ring` is called, on another thread, whenever a sleep should be cut short.
        """
        boundary = values.choice(boundary, "boundary", BOUNDARIES)
        deadline = monotonic() + (
            float("inf") if timeout is None else parse_duration(timeout, "timeout") / 1000
        )
        worker = self._open_worker()

        def look() -> tuple[list[Delivery], float | None]:
            with self._lock:
                if self._worker is not worker:
                    return [], None
                try:
                    deliveries, sleep_s = self._take(boundary)
                except StoreUnavailable as problem:
                    if monotonic() >= deadline or problem is self._problem:
                        raise
                    deliveries, sleep_s = [], 1.0
            left_s = deadline - monotonic()
            return deliveries, None if deliveries or left_s <= 0 else min(sleep_s, left_s, 3600)

        self._listeners.add(ring)
        try:
            yield look
        finally:
            self._listeners.discard(ring)

    def _open_worker(self) -> Worker:
        if (worker := self._worker) is None:
            raise Error(
                "inbox_closed", "This inbox is not open. Use it inside `with duebook.Inbox(book, session)`."
            )
        return worker

    def _take(self, boundary: str) -> tuple[list[Delivery], float]:
        """What is due, and the seconds until something may be."""
        with self._lock:
            worker = self._open_worker()
            if self._problem is not None:
                raise self._problem
            _require_open(self._book, self._stored)
            if self._unsure:
                held = self._book.held_by(worker.holder.id)
                taken = {(fire.id, fire.attempt) for fire in held if fire.way == "handover"}
                strays = taken - {(each.fire_id, each.attempt) for each in self._out.values()}
                self._unsettled += [Outcome(*stray, "returned") for stray in sorted(strays)]
                self._unsure = False
            self._settle(worker, [], "ok")
            if wait_ms := self._book.peek(worker.holder, probe=worker.probe, boundary=boundary):
                return [], wait_ms / 1000
            self._unsure = True
            stepped = self._book.step(worker.holder, self._lease_ms, probe=worker.probe, boundary=boundary)
            worker.probe.forget_released(stepped.released)
            worker.ring()  # the step may have made a check, and a holder's own commits do not wake it
            deliveries = [
                Delivery(framed(self._book, fire), fire.id, fire.schedule.id, fire.attempt, Fire(fire))
                for fire in stepped.started
            ]
            self._out.update({each.fire_id: each for each in deliveries})
            self._unsure = False
            return deliveries, RETRY_S

    def _end(self, deliveries: Delivery | Iterable[Delivery], outcome: str) -> bool:
        listed = [deliveries] if isinstance(deliveries, Delivery) else list(deliveries)
        with self._lock:
            if self._worker is None:
                return not listed
            return self._settle(self._worker, listed, outcome)

    def _settle(self, worker: Worker, deliveries: list[Delivery], outcome: str) -> bool:
        for each in deliveries:
            if self._out.get(each.fire_id) == each:
                del self._out[each.fire_id]
            # An outcome replaces the fire's exit code, and that of its check is worth keeping.
            exit_code = None if each.fire.record.failures else each.fire.exit_code
            self._unsettled.append(Outcome(each.fire_id, each.attempt, outcome, exit_code=exit_code))
        if not self._unsettled:
            return True
        accepted, _ = self._book.settle(worker.holder.id, self._lease_ms, self._unsettled)
        self._unsettled = []
        worker.ring()  # a fire that was held behind these is now free
        return all(accepted[len(accepted) - len(deliveries) :])

    def _serve(self, worker: Worker) -> None:
        try:
            worker.run()
        except Exception as problem:
            self._problem = problem
            if not isinstance(problem, Refused):
                log.error("Session %s is no longer served: %s", quoted(self.session), problem)
        finally:
            self._ring()

    def _ring(self) -> None:
        for ring in self._listeners.copy():
            ring()
