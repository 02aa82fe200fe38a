"""A worker's room: what it offers the store, and the attempts that it has taken on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from time import monotonic
from typing import TYPE_CHECKING, Any

from duebook.core.records import Fire, Offer, Outcome
from duebook.engine.presence import offered_machine
from duebook.store.base import Store
from duebook.work.attempt import Attempt
from duebook.work.task import Task
from duebook.worker.engines import Engines
from duebook.worker.pool import BATCH, Pool, Shared

if TYPE_CHECKING:
    import asyncio


class Executor:
    """`queues` gives named queues their concurrency. Any other has `concurrency`, or is not served if that is 0."""

    def __init__(
        self,
        store: Store,
        lease_ms: int,
        concurrency: int,
        queues: Mapping[str, int],
        ring: Callable[[], None],
        loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        self._machine = offered_machine(store)
        self._concurrency = concurrency
        self._shared = Shared(Engines(store, lease_ms, self._runner_gone, loop), ring)
        self._pools = {queue: Pool(slots, self._shared) for queue, slots in queues.items()}
        self._tasks: Mapping[str, Task[..., Any]] = {}
        self._costs: dict[str, int] = {}

    def _pool(self, queue: str) -> Pool:
        if queue not in self._pools:
            self._pools[queue] = Pool(self._concurrency, self._shared)
        return self._pools[queue]

    def offer(self, tasks: Mapping[str, Task[..., Any]]) -> Offer:
        now = monotonic()
        self._tasks = tasks
        self._costs = {name: self._pool(task.action.queue).cost(task.name) for name, task in tasks.items()}
        rooms = {queue: pool.room(now) for queue, pool in self._pools.items()}
        return Offer(self._costs, self._machine, BATCH, rooms, self._concurrency * BATCH)

    def lease_renewed(self, start_before: float) -> None:
        self._shared.start_before = start_before

    def submit(self, fires: Iterable[Fire]) -> None:
        """Take on fires that were claimed with the last offer."""
        by_queue: dict[str, list[Attempt]] = {}
        tasks, costs = self._tasks, self._costs
        for fire in fires:
            name = fire.action.address
            attempt = (
                Attempt(fire, tasks[name], costs[name]) if fire.way == "task" else Attempt(fire, None, BATCH)
            )
            by_queue.setdefault(fire.action.queue, []).append(attempt)
        for queue, attempts in by_queue.items():
            self._pool(queue).submit(attempts)

    def take_outcomes(self) -> list[Outcome]:
        outcomes = self._shared.outcomes
        return [outcomes.popleft() for _ in range(len(outcomes))]

    def supervise(self, now: float) -> float:
        return min((pool.supervise(now) for pool in self._pools.values()), default=float("inf"))

    def is_about_to_finish(self, now: float) -> bool:
        return any(pool.is_about_to_finish(now) for pool in self._pools.values())

    def is_idle(self, *, but_for_commands: bool = False) -> bool:
        return all(p.is_idle(but_for_commands) for p in self._pools.values()) and not self._shared.outcomes

    def note_stop(self) -> None:
        self._shared.stopping = True

    def return_pending(self) -> None:
        for pool in self._pools.values():
            pool.return_pending()

    def abandon_tasks(self) -> None:
        """For when the store has taken every attempt from this worker. Runners hold leases of their own."""
        for pool in self._pools.values():
            pool.pending.clear()
            for attempt in tuple(pool.running):
                if attempt.task is not None:
                    pool.give_up(attempt, None)

    def _runner_gone(self, fire_id: int, number: int, problem: str | None) -> None:
        for pool in tuple(self._pools.values()):
            for attempt in tuple(pool.running):
                if (attempt.fire_id, attempt.attempt) == (fire_id, number):
                    # Once a runner has adopted the fire the store refuses this outcome, which then only makes
                    # the worker step, and so find a runner that died.
                    pool.give_up(attempt, attempt.returned() if problem is None else attempt.failed(problem))

    def close(self) -> None:
        self.abandon_tasks()
        self._shared.engines.close()
