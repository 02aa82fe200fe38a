"""A worker's crew: its dispatcher, joined to the executors and runners that carry the orders out."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Iterable
from math import inf
from time import monotonic
from typing import TYPE_CHECKING

from duebook.core.records import Fire, Offer, Outcome
from duebook.engine.operations import Operations
from duebook.engine.presence import offered_machine
from duebook.process.channel import ring
from duebook.work.attempt import call_of
from duebook.work.output import Kept, Piece
from duebook.worker import messages
from duebook.worker.dispatcher import BATCH, Claim, Dispatcher, Limits, Served
from duebook.worker.executors import Executors, Hookup
from duebook.worker.messages import Launch, Report

if TYPE_CHECKING:
    from duebook.work.launcher import Launcher

SAVE_EVERY_S = 0.25
SAVED_BYTES_PER_S = 4 << 20
COMMIT_BYTES = 4 << 20

log = logging.getLogger("duebook.worker")


class Crew:
    def __init__(self, engine: Operations, lease_ms: int, limits: Limits, executors: Executors) -> None:
        self.dispatcher, self.executors = Dispatcher(limits), executors
        self.outputs = Outputs(engine)
        self._store, self._lease_ms = engine.store, lease_ms
        self._machine = offered_machine(engine.store)
        self._launcher: Launcher | None = None
        self._runners_gone: deque[tuple[int, int, str | None]] = deque()
        self._hear_more_at = inf

    def open(self, hookup: Hookup) -> None:
        self._hookup = hookup
        self.executors.open(hookup)

    def tend(self) -> float:
        """Hear the executors, and give them their orders. Returns when to be called again at the latest."""
        dispatcher, executors = self.dispatcher, self.executors
        now = monotonic()
        if now >= self._hear_more_at:
            self._hear_more_at = inf
        for executor, reports in executors.collect():
            if executors.isolated:
                for report in [each for each in reports if each[0] >= messages.OUTPUT]:
                    self._hear(report, now)
            dispatcher.report(executor, reports, now)
        while self._runners_gone:
            dispatcher.runner_gone(*self._runners_gone.popleft())
        if not self._hookup.is_stopping() and (served := executors.served()) is not dispatcher.tasks:
            dispatcher.tasks = served
            if executors.isolated:
                dispatcher.renew_executors()
        again = dispatcher.decide(now)
        orders, dispatcher.orders = dispatcher.orders, []
        for order in orders:
            if isinstance(order, Launch):
                self._launch(order)
        executors.carry_out(orders)
        while dispatcher.warnings:
            log.warning("%s", dispatcher.warnings.pop())
        return min(again, self._hear_more_at, self.outputs.due_at())

    def _hear(self, report: Report, now: float) -> None:
        """A report that the dispatcher passes over."""
        if report[0] == messages.OUTPUT:
            self.outputs.write(*report[1:])
            self._hear_more_at = now + SAVE_EVERY_S  # a child does not ring for every line
        else:
            self._hookup.stop()

    def _launch(self, order: Launch) -> None:
        if self._launcher is None:
            from duebook.work.launcher import Launcher

            self._launcher = Launcher(
                self._store.location, self._lease_ms, self._runner_gone, self._store.clock
            )
        self._launcher.launch(*order)

    def _runner_gone(self, fire_id: int, attempt: int, problem: str | None) -> None:
        self._runners_gone.append((fire_id, attempt, problem))
        ring(self._hookup.bell)

    def offer(self) -> Offer:
        room = self.dispatcher.room(monotonic())
        return Offer(room.costs, self._machine, BATCH, room.rooms, room.other_room, room.most)

    def take(self, fires: Iterable[Fire]) -> None:
        """A fire whose task has just ceased to be served here finds none in its executor, and is returned."""
        tasks, claims = self.dispatcher.tasks, []
        for fire in fires:
            call = call_of(fire)
            task = (tasks.get(call.address) or Served("", call.queue, False)) if fire.way == "task" else None
            claims.append(Claim(call, task, fire.losses > 0))
        self.dispatcher.take(claims, monotonic())

    def take_outcomes(self) -> list[Outcome]:
        outcomes, self.dispatcher.outcomes = self.dispatcher.outcomes, []
        return outcomes

    def close(self) -> None:
        if self._launcher is not None:
            self._launcher.close()
        self.executors.close()


class Outputs:
    """What running tasks have printed or logged, on its way to the store."""

    def __init__(self, engine: Operations) -> None:
        self._engine = engine
        self._lock = threading.RLock()
        self._kept: dict[tuple[int, int], Kept] = {}
        self._unsaved: set[tuple[int, int]] = set()
        self._save_at = 0.0

    def write(self, fire_id: int, attempt: int, data: bytes) -> bool:
        """Safe from any thread. Returns whether it is news that there is something to save."""
        key = fire_id, attempt
        with self._lock:
            (self._kept.get(key) or self._kept.setdefault(key, Kept())).add(data)
            if is_news := not self._unsaved:
                self._save_at = max(self._save_at, monotonic() + SAVE_EVERY_S / 5)  # a quick task ends first
            self._unsaved.add(key)
        return is_news

    def due_at(self) -> float:
        return self._save_at if self._unsaved else inf

    def save(self, ended: list[Outcome]) -> None:
        """Call it before settling, since the store takes output only from an attempt that is running."""
        if not self._kept:
            return
        over = {(outcome.fire, outcome.attempt) for outcome in ended}
        is_due = monotonic() >= self._save_at
        with self._lock:
            keys = set(self._unsaved) if is_due else self._unsaved & over
            self._unsaved -= keys
        pieces = [(key, piece) for key in keys if key in self._kept for piece in self._kept[key].unsaved()]
        try:
            size = self._store(pieces, over)
        except BaseException:
            with self._lock:
                self._unsaved |= keys
            raise
        if is_due and keys:
            self._save_at = monotonic() + SAVE_EVERY_S + size / SAVED_BYTES_PER_S
        with self._lock:
            for key in over:
                self._kept.pop(key, None)

    def _store(self, pieces: list[tuple[tuple[int, int], Piece]], over: set[tuple[int, int]]) -> int:
        first = size = total = 0
        for position, (_, piece) in enumerate(pieces, 1):
            size += len(piece.data)
            if size >= COMMIT_BYTES or position == len(pieces):
                page = pieces[first:position]
                stored = self._engine.append_outputs([(*key, *each) for key, each in page])
                for (key, each), is_current in zip(page, stored, strict=True):
                    self._kept[key].saved(each)
                    if not is_current:
                        over.add(key)
                first, size, total = position, 0, total + size
        return total
