"""Breadth-first search of one small world.

The states that need no upset come first, then those that need one, and so on. So the search covers exactly
the states that a number of upsets can reach, and that number is no part of a state.
"""

import gc
import time
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from attrs import define, evolve

import duebook_model
from duebook_fuzz.explore import happenings
from duebook_fuzz.explore.happenings import PROCESSES, REBOOT_MS, Call, Happenings, Node, routine, upsets
from duebook_fuzz.explore.worlds import LEASE_MS, LIMITS, MOST_TICKS, START_MS, TICK_MS, WORLDS, setup
from duebook_fuzz.oracles import invariants
from duebook_fuzz.oracles.change import OPEN
from duebook_fuzz.oracles.liveness import run_without_faults
from duebook_fuzz.oracles.true_time import BeginningWatch
from duebook_fuzz.trace import Failure, Json, Move, Trace, require
from duebook_model import Clocks, Limits, State, command_from_json
from duebook_model.commands import Command

FIRST_STEADY_MS = 1_000 * REBOOT_MS

Kind = tuple[str, str | None, frozenset[tuple[str, str | None]]]
"""A kind of transition: the happening, its refusal, and the kinds and reasons of its events."""

Edge = tuple[int, Happenings, int]
"""A state's number, and which of its happenings."""


class Bounds(NamedTuple):
    ticks: int
    upsets: int


DEFAULT_BOUNDS = Bounds(ticks=2, upsets=1)


@define
class Survey:
    world: str
    states: int
    stores: int  # how many are left if the wall clock and the processes' memories are left out
    commands: int
    calmed: int  # the states that were followed beyond the bounds
    cpu_seconds: float
    traces: dict[Kind, Trace]
    breach: tuple[Failure, Trace] | None


def survey(world: str, bounds: Bounds) -> Survey:
    """Search until the bounds are spent or an invariant is broken."""
    started, search, breach = time.process_time(), Search(world, bounds), None
    gc.disable()  # the search makes no cycles, and each collection would walk every state
    try:
        search.reach_all()
        search.finish_all()
    except Failure as failure:
        breach = failure, search.trace(search.edge, search.calm_moves)
    finally:
        gc.enable()
    traces = {kind: search.trace(edge) for kind, edge in search.kinds.items()}
    counts = len(search.nodes), search.count_stores(), search.commands, search.calmed
    return Survey(world, *counts, time.process_time() - started, traces, breach)


def identity(node: Node) -> Hashable:
    """What makes two states distinct. A lease counts by its age, and all lapsed leases are of one age."""
    state, wall, steady, memories = node
    leases = [(each.id, each.sweep, max(-1, min(steady - each.granted, LEASE_MS))) for each in state.holders]
    # The time since the mark tells a leap from a wait, which matters only after a correction.
    clock = (
        state.mark,
        state.peaks,
        bool(state.peaks) * max(0, steady - state.steady_mark),
        state.retried,
        wall,
    )
    return state.schedules, state.fires, state.sessions, *clock, memories, *leases


def _checked(state: State, move: Move, command: Command) -> tuple[State, Json]:
    try:
        after, reply = duebook_model.step(state, command, Clocks(move.wall, move.steady))
        invariants.check(state, move, reply, after)
        BeginningWatch().check(state, move, reply, after)  # with no memory it only excuses less
    except Failure:
        raise
    except Exception as error:
        raise Failure("error", f"the model raised {error!r}") from error
    return after, reply


def _without_history(state: State) -> State:
    """Nothing is pruned in a small world, so how long a record is kept, and when it last succeeded, decide nothing."""
    schedules = [
        s if s.keep is None and s.succeeded is None else evolve(s, keep=None, succeeded=None)
        for s in state.schedules
    ]
    fires = [fire if fire.keep is None else evolve(fire, keep=None) for fire in state.fires]
    sessions = [evolve(each, keep=0) if each.keep else each for each in state.sessions]
    return evolve(
        state,
        last_event=0,
        events=(),
        schedules=tuple(schedules),
        fires=tuple(fires),
        sessions=tuple(sessions),
    )


def _finished(state: State) -> bool:
    return all(each.ended for each in state.schedules) and not any(fire.state in OPEN for fire in state.fires)


def _move(process: str, command: Json, node: Node) -> Move:
    """True time and the number of reboots are read off the steady clock, which only these two move."""
    boots, now = divmod(node.steady - FIRST_STEADY_MS, REBOOT_MS)
    return Move(process, command, node.wall, node.steady, now, -boots)


def _move_of(call: Call, node: Node) -> Move:
    return _move(
        PROCESSES[call.process], call.json, node if call.wall is None else node._replace(wall=call.wall)
    )


class Search:
    def __init__(self, world: str, bounds: Bounds) -> None:
        self.bounds, self.last_wall = bounds, START_MS + bounds.ticks * TICK_MS
        root = Node(State(Limits(**LIMITS)), START_MS, FIRST_STEADY_MS, happenings.NOBODY)
        self.setup = [_move("user", command, root) for command in setup(WORLDS[world])]
        self.nodes: list[Node] = []
        self.kinds: dict[Kind, Edge] = {}
        self.commands = self.calmed = 0
        # What is being tried, for the trace of a breach.
        self.edge: Edge | None = None
        self.calm_moves: list[Move] = []
        self._root = root
        self._numbers: dict[Hashable, int] = {}
        self._arrivals: list[Edge | None] = []
        self._routine_sources: list[list[int]] = []

    def reach_all(self) -> None:
        state = self._root.state
        for move in self.setup:
            state, _ = _checked(state, move, command_from_json(move.command))
        self._number(self._root._replace(state=_without_history(state)))
        first = 0
        for spent in range(self.bounds.upsets + 1):
            number = first
            while number < len(self.nodes):
                self._expand(number, routine)
                number += 1
            if spent < self.bounds.upsets:
                for each in range(first, number):
                    self._expand(each, upsets)
            first = number

    def _expand(self, source: int, possible: Happenings) -> None:
        for index, (name, node, call) in enumerate(possible(self.nodes[source], self.last_wall)):
            self.edge = source, possible, index
            target = self._number(self._send(name, node, call) if call else node)
            if possible is routine and target != source:
                self._routine_sources[target].append(source)

    def _send(self, name: str, node: Node, call: Call) -> Node:
        self.commands += 1
        move = _move_of(call, node)
        after, reply = _checked(node.state, move, call.command)
        kind = name, reply.get("error"), frozenset([(event.kind, event.reason) for event in after.events])
        if self.edge and kind not in self.kinds:
            self.kinds[kind] = self.edge
        return happenings.answered(node, call, _without_history(after) if after.events else after, reply)

    def _number(self, node: Node) -> int:
        number = self._numbers.setdefault(identity(node), len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append(node)
            self._arrivals.append(self.edge)
            self._routine_sources.append([])
        return number

    def finish_all(self) -> None:
        """I10: from every state, routine happenings lead to one where every schedule and fire has ended."""
        finishes = bytearray(len(self.nodes))

        def spread(numbers: Iterable[int]) -> None:
            stack = list(numbers)
            while stack:
                if not finishes[number := stack.pop()]:
                    finishes[number] = True
                    stack += self._routine_sources[number]

        spread(number for number, node in enumerate(self.nodes) if _finished(node.state))
        # The latest states come first, since many others lead to them.
        for number in reversed(range(len(self.nodes))):
            if not finishes[number]:
                self._calm(number)
                spread([number])

    def _calm(self, number: int) -> None:
        """Go on beyond the bounds, for a state that has no time left to finish in."""
        self.calmed += 1
        self.edge, self.calm_moves = self._arrivals[number], []
        node = self.nodes[number]
        state = node.state

        def play(move: Move) -> tuple[State, Json]:
            nonlocal state
            self.calm_moves.append(move)
            state, reply = _checked(state, move, command_from_json(move.command))
            return state, reply

        wait_ms = MOST_TICKS * TICK_MS
        later = node._replace(wall=node.wall + wait_ms, steady=node.steady + wait_ms)
        run_without_faults(state, _move("user", {}, later), play)
        require(_finished(state), "I10", "a schedule never ends", state.schedules)

    def count_stores(self) -> int:
        return len({identity(Node(each.state, 0, each.steady, ())) for each in self.nodes})

    def trace(self, edge: Edge | None, then: Iterable[Move] = ()) -> Trace:
        """The moves from an empty store up to and including this edge."""
        moves: list[Move] = []
        while edge:
            source, possible, index = edge
            name, node, call = list(possible(self.nodes[source], self.last_wall))[index]
            if call:
                moves.insert(0, _move_of(call, node))
            elif moves and name != "tick":
                moves[0] = evolve(moves[0], notes=[f"a {name}", *moves[0].notes])
            edge = self._arrivals[source]
        return Trace(dict(LIMITS), [*self.setup, *moves, *then])
