"""What can happen next in a small world: the routine, which is free of faults, and the upsets."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from duebook_fuzz.explore.worlds import LEASE_MS, MOST_TICKS, SESSION, START_MS, TICK_MS
from duebook_fuzz.trace import Json
from duebook_model import State, command_from_json, to_json
from duebook_model.commands import Command
from duebook_model.records import COMMAND_WAYS

PROCESSES = ("worker0", "worker1", "host", "runner", "user")
FAR_WORKER, NEAR_WORKER, HOST, RUNNER, USER = range(5)
# Further than any search can tick, so that a lease from before a reboot never holds again.
REBOOT_MS = 1_000 * TICK_MS
TASKS = {"t": 1, "u": 1, "costly": 3}  # a deploy renames `t` to `u`

Attempt = tuple[int, int, str]
"""A fire, the number of its attempt, and the way."""


class Memory(NamedTuple):
    """What a process knows, which the store may no longer agree with."""

    holder: str | None = None  # None while the process is not running
    work: tuple[Attempt, ...] = ()


NOBODY = (Memory(),) * 4


class Node(NamedTuple):
    state: State
    wall: int
    steady: int
    memories: tuple[Memory, ...]


class Call(NamedTuple):
    process: int
    json: Json
    command: Command
    wall: int | None = None  # a wrong reading, for this command alone


Happening = tuple[str, Node, Call | None]
"""Its name, the world once it has happened, and the command that is then sent, if any."""


def routine(node: Node, last_wall: int) -> Iterator[Happening]:
    """Work succeeds, and time passes only while every running process keeps its lease."""
    for process in (FAR_WORKER, NEAR_WORKER, HOST):
        yield _step(node, process, "idle")
    for process, (holder, work) in enumerate(node.memories):
        for attempt in work:
            if process != RUNNER and attempt[2] in COMMAND_WAYS:
                if node.memories[RUNNER].holder is None:
                    runner = _free_id(node, RUNNER)
                    handed = _with(_dropped(node, process, attempt), RUNNER, Memory(runner, (attempt,)))
                    yield "adopt", handed, _adopt(runner, attempt)
            else:
                for outcome in ("passes", "waits") if attempt[2] == "check" else ("ok",):
                    yield _settled(node, process, attempt, outcome)
        if holder and process == RUNNER:
            yield "renew", node, _settle(process, holder, None, "", False)
    if node.wall < last_wall and not _tick_stalls(node):
        yield "tick", _ticked(node), None


def upsets(node: Node, last_wall: int) -> Iterator[Happening]:
    """Faults, failures, and whatever users do."""
    state, wall, steady, memories = node
    for process, (holder, work) in enumerate(memories):
        if holder:
            yield "crash", _with(node, process, Memory()), None
        if holder and process == HOST:
            yield "leave", _with(node, process, Memory()), _settle(process, holder, None, "", True)
        for attempt in work:
            yield _settled(node, process, attempt, "failed")
            yield _settled(node, process, attempt, "returned")
            yield "kill", node, _use("kill", "fire", attempt[0])
    yield _step(node, HOST, "step")
    if wall < last_wall and _tick_stalls(node):
        yield "stall", _ticked(node), None
    for ticks in (-2, -1, 2):
        if START_MS <= wall + ticks * TICK_MS <= last_wall:
            yield "clock step", Node(state, wall + ticks * TICK_MS, steady, memories), None
    for wrong_wall in (0, START_MS + MOST_TICKS * TICK_MS):
        _, started, call = _step(node, FAR_WORKER, "idle")
        yield "wrong reading", started, call and call._replace(wall=wrong_wall)
    yield "reboot", Node(state, wall, steady - REBOOT_MS, NOBODY), None
    for schedule in state.schedules:
        if not schedule.ended:
            for name in ("resume" if schedule.state == "paused" else "pause", "delete"):
                yield name, node, _use(name, "id", schedule.id)
            if schedule.plan.action.target == "t":
                yield (
                    "deploy",
                    node,
                    _edit(schedule.id, action=to_json(schedule.plan.action) | {"target": "u"}),
                )
            if schedule.once and schedule.anchor <= wall:
                yield "postpone", node, _edit(schedule.id, rule={"kind": "once", "at": wall + TICK_MS})
    yield "trigger", node, _use("trigger", "id", 1)
    for fire in state.fires:
        if fire.state == "waiting":
            yield "cancel", node, _use("cancel", "fire", fire.id)
        elif fire.state in ("failed", "missed", "cancelled"):
            yield "retry", node, _call(USER, {"command": "retry", "fires": [fire.id]})
    yield "stop", node, _use("stop", "id", SESSION)


Happenings = Callable[[Node, int], Iterator[Happening]]


def answered(node: Node, call: Call, state: State, reply: Json) -> Node:
    """The world once the caller has its reply. A process that is refused ends."""
    node = Node(state, node.wall, node.steady, node.memories)
    if call.process != USER and "error" in reply:
        return _with(node, call.process, Memory())
    if started := reply.get("started"):
        holder, work = node.memories[call.process]
        work += tuple([(each["fire"], each["attempt"], each["way"]) for each in started])
        return _with(node, call.process, Memory(holder, tuple(sorted(work))))
    return node


def _ticked(node: Node) -> Node:
    return Node(node.state, node.wall + TICK_MS, node.steady + TICK_MS, node.memories)


def _tick_stalls(node: Node) -> bool:
    running = [memory.holder for memory in node.memories]
    return any(each.until <= node.steady + TICK_MS and each.id in running for each in node.state.holders)


def _with(node: Node, process: int, memory: Memory) -> Node:
    memories = (*node.memories[:process], memory, *node.memories[process + 1 :])
    return Node(node.state, node.wall, node.steady, memories)


def _dropped(node: Node, process: int, attempt: Attempt) -> Node:
    holder, work = node.memories[process]
    return _with(node, process, Memory(holder, tuple([each for each in work if each != attempt])))


def _free_id(node: Node, process: int) -> str:
    """An id is used again once its record has gone, so that ids do not count the processes that have run."""
    taken = [holder.id for holder in node.state.holders]
    id = PROCESSES[process]
    while id in taken:
        id += "+"
    return id


def _settled(node: Node, process: int, attempt: Attempt, outcome: str) -> Happening:
    call = _settle(process, node.memories[process].holder, attempt, outcome, process == RUNNER)
    return (
        outcome,
        _with(node, RUNNER, Memory()) if process == RUNNER else _dropped(node, process, attempt),
        call,
    )


def _step(node: Node, process: int, boundary: str) -> Happening:
    holder, work = node.memories[process]
    if holder is None:
        holder = _free_id(node, process)
        node = _with(node, process, Memory(holder))
    dead: tuple[str, ...] = ()
    alive = None
    if process == NEAR_WORKER:
        running = [memory.holder for memory in node.memories]
        dead = tuple([each.id for each in node.state.holders if each.id not in running])
        alive = running[RUNNER]
    return "step", node, _step_call(process, holder, len(work), dead, alive, boundary)


def _call(process: int, json: Json) -> Call:
    return Call(process, json, command_from_json(json))


@cache
def _step_call(
    process: int, holder: str, busy: int, dead: tuple[str, ...], alive: str | None, boundary: str
) -> Call:
    """The workers differ, so that no state is the mirror image of another."""
    json: Json = {"command": "step", "holder": holder, "lease_ms": LEASE_MS}
    if process == HOST:
        return _call(process, json | {"session": SESSION, "boundary": boundary})
    if process == FAR_WORKER:  # on another machine, where it can prove nothing and runs no commands
        return _call(process, json | {"sweep": 1, "offer": {"tasks": TASKS, "other_room": 1 - busy}})
    offer = {"tasks": TASKS, "machine": "*", "other_room": 2 - busy}
    proofs = {"dead": list(dead), "alive": [alive] if alive else []}
    return _call(process, json | {"sweep": 3, "offer": offer, **proofs})


@cache
def _settle(process: int, holder: str, attempt: Attempt | None, outcome: str, leave: bool) -> Call:
    checked = outcome in ("passes", "waits")
    told = {"outcome": "checked", "passed": outcome == "passes"} if checked else {"outcome": outcome}
    outcomes = [{"fire": attempt[0], "attempt": attempt[1], **told}] if attempt else []
    json = {"command": "settle", "holder": holder, "lease_ms": LEASE_MS, "outcomes": outcomes, "leave": leave}
    return _call(process, json)


@cache
def _adopt(holder: str, attempt: Attempt) -> Call:
    json = {"command": "adopt", "holder": holder, "lease_ms": LEASE_MS}
    return _call(RUNNER, json | {"fire": attempt[0], "attempt": attempt[1]})


@cache
def _use(name: str, field: str, value: int | str) -> Call:
    return _call(USER, {"command": name, field: value})


def _edit(id: int, **changes: Json) -> Call:
    return _call(USER, {"command": "edit", "id": id, "changes": changes})
