"""A worker's crew: its dispatcher, joined to the executors and runners that carry the orders out."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterable
from math import inf
from time import monotonic
from typing import TYPE_CHECKING

from duebook.core.records import Fire, Offer, Outcome
from duebook.engine.operations import Operations
from duebook.engine.presence import offered_machine
from duebook.process.channel import ring
from duebook.work.output import SAVE_EVERY_S, Outputs
from duebook.worker import messages
from duebook.worker.costs import BATCH, Limits, claims_of
from duebook.worker.dispatcher import Dispatcher
from duebook.worker.executors import Executors, Hookup
from duebook.worker.messages import Launch, Report

if TYPE_CHECKING:
    from duebook.work.launcher import Launcher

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
        self.has_heard = False  # whether the last `tend` found a report

    def open(self, hookup: Hookup) -> None:
        self._hookup = hookup
        self.executors.open(hookup)

    def tend(self) -> float:
        """Hear the executors, and give them their orders. Returns when to be called again at the latest."""
        dispatcher, executors = self.dispatcher, self.executors
        now = monotonic()
        if now >= self._hear_more_at:
            self._hear_more_at = inf
        collected = executors.collect()
        self.has_heard = bool(collected or self._runners_gone)
        for executor, reports in collected:
            if executors.isolated:
                for report in [each for each in reports if each[0] >= messages.OUTPUT]:
                    self._hear(executor, report, now)
            dispatcher.report(executor, reports, now)
        while self._runners_gone:
            dispatcher.runner_gone(*self._runners_gone.popleft())
        if not self._hookup.is_stopping() and (served := executors.served()) is not dispatcher.tasks:
            dispatcher.serve(served)
            if executors.isolated:
                dispatcher.renew_executors()
        again = dispatcher.decide(now)
        orders = dispatcher.orders[:]
        dispatcher.orders.clear()
        for order in orders:
            if isinstance(order, Launch):
                self._launch(order)
        executors.carry_out(orders)
        while dispatcher.warnings:
            log.warning("%s", dispatcher.warnings.pop())
        return min(again, self._hear_more_at, self.outputs.due_at())

    def _hear(self, executor: int, report: Report, now: float) -> None:
        """A report that the dispatcher passes over."""
        if report[0] == messages.OUTPUT:
            self.outputs.write(*report[1:])
            self._hear_more_at = now + SAVE_EVERY_S  # a child does not ring for every line
        elif report[0] == messages.OUTDATED:
            self.executors.outdated(executor, report[1])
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

    def offer(self, is_behind: bool, overlaps: bool) -> Offer:
        room = self.dispatcher.room(monotonic(), is_behind, overlaps)
        return Offer(room.costs, self._machine, BATCH, room.rooms, room.other_room, room.most)

    def take(self, fires: Iterable[Fire]) -> None:
        self.dispatcher.take(claims_of(fires, self.dispatcher.tasks), monotonic())

    def take_outcomes(self) -> list[Outcome]:
        outcomes, self.dispatcher.outcomes = self.dispatcher.outcomes, []
        return outcomes

    def close(self) -> None:
        if self._launcher is not None:
            self._launcher.close()
        self.executors.close()
