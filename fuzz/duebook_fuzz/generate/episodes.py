"""Stories of many moves that belong together, which chance alone would hardly ever tell.

Each move must be observed before the next is taken. Other moves may come between, so a story goes by the state.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from attrs import evolve

from duebook_fuzz.generate.plans import LOCKS
from duebook_fuzz.trace import Json, Move
from duebook_model.occurrences import next_due
from duebook_model.records import OPEN

if TYPE_CHECKING:
    from duebook_fuzz.generate.world import World

NOW = {"kind": "once", "after_ms": 0}
EVERY_SECOND = {"kind": "every", "every_ms": 1_000}
LONGEST_WAIT_MS = 2 * 3_600_000


def bad_spell(world: World) -> Iterator[Move]:
    """One piece of work goes wrong in the same way dozens of times, so that every count and wait gets large."""
    rng, worker = world.rng, world.patient
    length, recurring = rng.choice((12, 24, 40, 40, 66)), rng.random() < 0.25
    verdict = (
        "failed" if recurring else rng.choice(("failed",) * 4 + ("postponed",) * 2 + ("lost", "returned"))
    )
    action = {
        "kind": "task",
        "target": "stubborn",
        "queue": "stubborn",
        "retries": 0 if recurring else length + rng.choice((-3, -1, 9)),
        "backoff_ms": rng.choice((0, 1, 1, 3, 1_000)),
    }
    id = world.state.last_schedule + 1
    yield world.as_user(
        {"command": "add", "plans": [{"rule": EVERY_SECOND if recurring else NOW, "action": action}]}
    )
    while length and (
        schedule := next((s for s in world.state.schedules if s.id == id and not s.ended), None)
    ):
        if not (worker.holder and worker.work):
            waiting = [fire.ready for fire in world.state.fires if fire.schedule == id and fire.state in OPEN]
            wait_ms = min(waiting, default=next_due(schedule) or 0) - world.time.wall(worker.skew)
            if wait_ms > LONGEST_WAIT_MS or rng.random() < 0.003:
                break
            world.pass_time(wait_ms)
        if worker.holder is None:
            world.start(worker)
        outcomes = [
            {"fire": work["fire"], "attempt": attempt, "outcome": verdict}
            for work in worker.work
            # Now and then all its earlier attempts come back late.
            for attempt in range(1 if rng.random() < 0.15 else work["attempt"], work["attempt"] + 1)
        ]
        length, worker.work = length - bool(outcomes or rng.random() < 0.1), []
        offer = {"tasks": {"stubborn": 1}, "other_room": 1}
        yield world.as_holder(worker, "step", {"sweep": 50, "offer": offer, "outcomes": outcomes})
    yield world.as_user({"command": "delete", "id": id})


def line_up(world: World) -> Iterator[Move]:
    """Fires of a few schedules wait for one lock, queue or session, and are then edited a part at a time."""
    rng, plans = world.rng, world.plans
    session = plans.some_session() if plans.uses("prompts", 0.3) else None
    action = plans.action(session, session is not None and plans.uses("checks", 0.3))
    if session is None and plans.uses("locks", 0.8):
        action["lock"] = LOCKS[0]
    rule = {"kind": "once", "after_ms": plans.length_ms(10)}
    ids = range(world.state.last_schedule + 1, world.state.last_schedule + rng.randint(3, 4))
    yield world.as_user({"command": "add", "plans": [{"rule": rule, "action": action} for _ in ids]})
    for id in rng.sample(ids, len(ids)):
        yield world.as_user({"command": "trigger", "id": id})
    for _ in range(3):
        if going := [each for each in world.state.schedules if each.id in ids and not each.ended]:
            schedule = rng.choice(going)
            yield world.as_user(
                {"command": "edit", "id": schedule.id, "changes": plans.one_part(schedule, "action")}
            )


def _due_soon(world: World, actions: list[Json]) -> Move:
    """One-shots, of which several fall due together, and not in the order of their ids."""
    delays = [world.rng.choice((0, 1_000, 1_000, 2_000)) for _ in actions]
    plans = [
        {"rule": NOW | {"after_ms": delay}, "action": action}
        for delay, action in zip(delays, actions, strict=True)
    ]
    return world.as_user({"command": "add", "plans": plans})


def many_sessions(world: World) -> Iterator[Move]:
    """More prompts fall due than one step of their host sweeps, among others that are not its own."""
    rng, host = world.rng, world.start(world.hosts[0])
    sessions = [rng.choice(("chat1", "chat2", "chat3", "other")) for _ in range(14)]
    yield _due_soon(world, [{"kind": "prompt", "target": session} for session in sessions])
    for _ in range(5):
        world.pass_time(rng.choice((0, 1_000, 2_000)))
        if host.holder is None:
            world.start(host)
        outcomes = [{"fire": work["fire"], "attempt": work["attempt"], "outcome": "ok"} for work in host.work]
        host.work = []
        fields = {"patterns": [{"prefix": "chat", "suffix": ""}], "boundary": "idle", "outcomes": outcomes}
        yield world.as_holder(host, "step", fields)


def _work_off(world: World, sweeps: list[int], waits_ms: tuple[int, ...]) -> Iterator[Move]:
    worker = world.start(world.patient)
    for sweep in sweeps:
        world.pass_time(world.rng.choice(waits_ms))
        if worker.holder is None:
            world.start(worker)
        outcomes = [
            {"fire": work["fire"], "attempt": work["attempt"], "outcome": "ok"} for work in worker.work
        ]
        worker.work = []
        offer = {"tasks": {"stubborn": 1}, "other_room": 3}
        move = world.as_holder(worker, "step", {"sweep": sweep, "offer": offer, "outcomes": outcomes})
        yield evolve(move, peek=not outcomes)


def two_rates(world: World) -> Iterator[Move]:
    """Two queues are both full to their rates, and their places come free at different times."""
    rng, queues = world.rng, ("slow", "slower")
    for queue in queues:
        rate = {"rate": rng.choice((1, 2)), "per_ms": rng.choice((1_000, 3_000))}
        yield world.as_user({"command": "limit", "queue": queue, **rate})
    yield _due_soon(world, [{"kind": "task", "target": "stubborn", "queue": queue} for queue in queues * 4])
    yield from _work_off(world, [50] * 10, (0, 0, 1, 500, 1_000))


def one_line(world: World) -> Iterator[Move]:
    """One queue has a backlog and others have little, so that its share of a sweep is read in several pages."""
    queues = ["long"] * 14 + ["short", "shorter"]
    yield _due_soon(world, [{"kind": "task", "target": "stubborn", "queue": queue} for queue in queues])
    world.pass_time(2_000)
    yield from _work_off(world, [world.rng.choice((1, 6, 9)) for _ in range(4)], (0,))


class Rush:
    """Batches of a real size, which a store reads and writes by other statements than small ones.

    Many fires are made at once, and then each kind of command that takes many meets them all.
    """

    def __init__(self, world: World) -> None:
        self._world, self._rng = world, world.rng
        self._size = self._rng.choice((self._rng.randint(26, 70), *[self._rng.randint(126, 180)] * 3))
        self._first = world.state.last_schedule + 1
        self._worker = world.start(world.workers[0])
        self._plans: list[Json] = []

    def __iter__(self) -> Iterator[Move]:
        rng = self._rng
        yield from rng.choice((self._one_shots, self._one_shots, self._backlog, self._backfill))()
        yield self._step(room=rng.choice((1_000, 1_000, 1_000, 0)))
        for act in (*rng.sample((self._crash, self._control), 2), *rng.sample((self._fail, self._settle), 2)):
            yield from act()

    def _action(self) -> Json:
        return self._world.plans.action(None) | {"lock": None, "approved": True}

    def _one_shots(self) -> Iterator[Move]:
        """A store may write once what rows share, so some batches are all alike, or nearly."""
        rng, usual = self._rng, self._action()
        variety, keyed = rng.choice((0, 0.02, 1)), rng.choice((0, 0.5, 1, 1))
        self._plans = [
            {
                "rule": NOW,
                "action": self._action() if rng.random() < variety else usual,
                "key": f"k{number}" if rng.random() < keyed else None,
            }
            for number in range(self._size)
        ]
        yield self._world.as_user({"command": "add", "plans": self._plans})

    def _backlog(self) -> Iterator[Move]:
        plan = {"rule": EVERY_SECOND, "action": self._action(), "missed": "all", "for_ms": self._size * 2_000}
        yield self._world.as_user({"command": "add", "plans": [plan]})
        self._world.pass_time(self._size * 1_000)

    def _backfill(self) -> Iterator[Move]:
        world = self._world
        plan = {
            "rule": {"kind": "every", "every_ms": 3_600_000},
            "action": self._action(),
            "overlap": "allow",
        }
        wall = world.time.wall(world.user.skew)
        start = max(0, wall - self._size * 3_600_000)
        yield world.as_user({"command": "add", "plans": [plan | {"start": start}]})
        yield world.as_user({"command": "backfill", "id": self._first, "start": start, "until": wall})

    def _step(self, room: int = 1_000, **fields: object) -> Move:
        world, worker = self._world, self._worker
        if worker.holder is None:  # it died in its last command
            world.start(worker)
        offer = {"tasks": dict.fromkeys(worker.release.tasks, 1), "machine": "*", "other_room": room}
        return world.as_holder(worker, "step", {"sweep": 1_000, "offer": offer, **fields})

    def _all_end(self, verdict: str) -> list[Json]:
        works, self._worker.work = self._worker.work, []
        return [{"fire": work["fire"], "attempt": work["attempt"], "outcome": verdict} for work in works]

    def _settle(self) -> Iterator[Move]:
        world = self._world
        world.tick()
        alike = self._rng.random() < 0.5
        yield self._step(
            outcomes=self._all_end("ok") if alike else self._worker.outcomes(world.config, self._rng, 8)
        )

    def _fail(self) -> Iterator[Move]:
        yield self._step(outcomes=self._all_end(self._rng.choice(("failed", "fatal"))))
        failed = [fire.id for fire in self._world.state.fires if fire.state == "failed"]
        yield self._world.as_user({"command": self._rng.choice(("retry", "dismiss")), "fires": failed})

    def _crash(self) -> Iterator[Move]:
        dead, self._worker.holder = self._worker.holder, None
        yield self._step(dead=[dead] if dead else [])

    def _control(self) -> Iterator[Move]:
        rng, world, id = self._rng, self._world, self._first
        if self._plans:
            again = [plan for plan in self._plans if plan["key"] and rng.random() < 0.95]
            policy = rng.choice(({}, {"pause_after": 3}))
            plans = [plan | policy for plan in rng.choice((again, again, again[:2]))]
            yield world.as_user({"command": "add", "plans": plans, "scope": {"owner": None, "prefix": "k"}})
            return
        edit = {"command": "edit", "changes": {"action": self._action()}}
        for command in rng.choice(
            ([edit], [{"command": "delete"}], [{"command": "pause"}, {"command": "resume"}])
        ):
            yield world.as_user({**command, "id": id})
