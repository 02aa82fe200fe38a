"""What a worker has claimed, and how much of its room each claim takes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from math import inf
from typing import NamedTuple

import attrs

from duebook.core.records import Fire
from duebook.work.attempt import Call

BATCH = 500
"""The room of one slot, and so the cost of a fire that needs a slot to itself. A quick task costs less."""

BYTES_PER_COST = 2048

QUICK_S = 0.02
"""A run holds no more work than this."""


class Served(NamedTuple):
    """What the dispatcher knows of a task."""

    name: str
    queue: str
    is_async: bool


@attrs.frozen
class Limits:
    """`queues` gives named queues their concurrency. Any other has `concurrency`, or is not served if that is 0.

    There are at most `executors`, and `reserve` more for queues that have nothing under way. With `isolated` they
    are processes, which can be killed; otherwise they are threads and one event loop.
    """

    concurrency: int
    queues: Mapping[str, int]
    executors: int
    reserve: int = 0
    isolated: bool = False
    calls_per_executor: float = inf

    def slots(self, queue: str) -> int:
        return self.queues.get(queue, self.concurrency) or 1


@attrs.frozen(eq=False)
class Sort:
    """How a claim is to be treated. Claims that are alike share one. `task` is None for a command."""

    task: Served | None
    is_suspect: bool  # an earlier attempt was lost, perhaps by its own doing
    travels_alone: bool
    misses: int = 0  # how often an executor was too slow to begin it


class Claim(Call):
    """An attempt that the store has given to this worker."""

    __slots__ = ()
    sort: Sort

    def missed(self) -> Claim:
        return self._replace(sort=attrs.evolve(self.sort, misses=self.sort.misses + 1))


def claims_of(fires: Iterable[Fire], tasks: Mapping[str, Served]) -> list[Claim]:
    """A fire whose task has just ceased to be served here finds none in its executor, and is returned."""
    claims: list[Claim] = []
    usual: dict[str, Sort] = {}  # by action
    new = tuple.__new__  # half the cost of Claim(...), which a drain pays for every fire
    for fire in fires:
        action, schedule = fire.action, fire.schedule
        if fire.losses or fire.metered or fire.way != "task":
            sort = _sort_of(fire, tasks)
        elif action.text in usual:
            sort = usual[action.text]
        else:
            sort = usual[action.text] = _sort_of(fire, tasks)
        fields = (
            fire.id,
            fire.attempt,
            action.address,
            fire.long_payload or fire.brief,
            action.queue,
            schedule.id,
            fire.due,
            fire.count,
            fire.failures >= action.retries,
            action.timeout_ms,
            schedule.owner,
            action.principal,
            fire.cause if fire.kind == "alarm" else None,
            action.lock,
            fire.metered != 0,
            schedule.trace,
            sort,
        )
        claims.append(new(Claim, fields))
    return claims


def _sort_of(fire: Fire, tasks: Mapping[str, Served]) -> Sort:
    action = fire.action
    task = (tasks.get(action.address) or Served("", action.queue, False)) if fire.way == "task" else None
    # One loss of a runner loses all its commands, too many to give each a runner of its own.
    is_suspect = fire.losses > (task is None)
    # A run has one timer, which would be too coarse for a short timeout.
    return Sort(task, is_suspect, is_suspect or bool(fire.metered) or (action.timeout_ms or inf) < 1000)


class Room(NamedTuple):
    """What the worker can take now, in the terms of an `Offer`."""

    costs: Mapping[str, int]
    rooms: dict[str, int]
    other_room: int
    most: int


class Costs(Mapping[str, int]):
    """Each task's cost, worked out when the store asks, so that names with nothing due cost nothing.

    `pace_s` is how long each task has been taking. Without `sync`, only async tasks are on offer.
    """

    def __init__(
        self, tasks: Mapping[str, Served], pace_s: dict[str, float], limits: Limits, sync: bool
    ) -> None:
        self._tasks, self._pace_s, self._limits, self._sync = tasks, pace_s, limits, sync

    def __getitem__(self, address: str) -> int:
        task = self._tasks[address]
        if not (task.is_async or self._sync):
            raise KeyError(address)
        return self._of_task(task)

    def __contains__(self, address: object) -> bool:
        task = self._tasks.get(address)  # type: ignore[call-overload]
        return task is not None and (task.is_async or self._sync)

    def __iter__(self) -> Iterator[str]:
        return (address for address, task in self._tasks.items() if task.is_async or self._sync)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return bool(self._tasks)

    def of_claim(self, claim: Claim) -> int:
        cost = BATCH if (task := claim.sort.task) is None else self._of_task(task)
        return max(cost, len(claim.payload) // BYTES_PER_COST)

    def _of_task(self, task: Served) -> int:
        """A task not seen before is taken to be slow. The least cost lets one step claim `BATCH` for a queue."""
        share = self._pace_s.get(task.name, QUICK_S) / QUICK_S
        return min(BATCH, max(self._limits.slots(task.queue), int(share * BATCH)))
