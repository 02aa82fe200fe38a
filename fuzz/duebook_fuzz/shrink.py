"""Make a failing trace short: drop moves, then parts of moves, while the same oracle still fails."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from attrs import evolve

from duebook_fuzz.campaign import replay
from duebook_fuzz.run import Opener
from duebook_fuzz.trace import Failure, Json, Move, Trace
from duebook_model import Clocks, Limits, State, command_from_json, step

# The fields that a command may do without.
OPTIONAL = {
    *("outcomes", "dead", "alive", "offer", "boundary", "sweep", "leave", "result", "rooms", "scope"),
    *("start", "end", "for_ms", "times", "missed", "overlap", "jitter_ms", "pause_after", "on_failure"),
    *("key", "creator", "payload", "queue", "machine", "retries", "backoff_ms", "delivery", "until_success"),
    *("patterns", "begun", "busy", "most", "deferring", "failed", "concurrency", "rate"),
    *("exclude", "max_late_ms", "alert_after_ms", "priority", "lock", "approved"),
}
DATE = re.compile(r"\d{4}-\d\d-\d\d")

Origin = tuple[int, str, int]
"""A schedule or fire by where it came from: the index of the move, `schedule` or `fire`, and which of that move's."""


def shrink(
    trace: Trace, failure: Failure, opener: Opener | None, seconds: float = 30
) -> tuple[Trace, Failure]:
    # Only a failure that the moves alone do not show needs the fault-free finish.
    finish = replay(trace, opener, finish=False)[0] is None

    def failing_part(candidate: Trace) -> Trace | None:
        nonlocal failure
        found, played = replay(candidate, opener, finish)
        if found is None or found.oracle != failure.oracle:
            return None
        failure = found
        return Trace(candidate.limits, candidate.moves[: len(played.moves)])

    return shrink_while(trace, failing_part, seconds), failure


def shrink_while(trace: Trace, telling_part: Callable[[Trace], Trace | None], seconds: float) -> Trace:
    """`telling_part` gives as much of a trace as shows what is looked for, or None if it does not show."""
    deadline = time.monotonic() + seconds

    def still_shows(moves: list[Move], limits: dict[str, int]) -> bool:
        nonlocal trace
        found = telling_part(Trace(limits, moves)) if time.monotonic() < deadline else None
        trace = found or trace
        return found is not None

    progress = True
    while progress:
        before = trace
        size = max(1, len(trace.moves) // 2)
        while size:
            index = len(trace.moves)
            while index > 0 and time.monotonic() < deadline:
                index = max(0, min(index, len(trace.moves)) - size)
                still_shows(_without(trace, range(index, index + size)), trace.limits)
            size //= 2
        for name in list(trace.limits):
            still_shows(trace.moves, {key: value for key, value in trace.limits.items() if key != name})
        for index in reversed(range(len(trace.moves))):
            while index < len(trace.moves) and any(
                still_shows([*trace.moves[:index], simpler, *trace.moves[index + 1 :]], trace.limits)
                for simpler in _simpler_moves(trace.moves[index])
            ):
                pass
        progress = trace != before
    return trace


def _simpler_moves(move: Move) -> Iterator[Move]:
    plain = evolve(move, early=None, crash_at_commit=0, reopen=False, peek=False)
    if plain != move:
        yield plain
    for command in _simpler(move.command):
        try:
            command_from_json(command)
        except TypeError:  # this command needs the field
            continue
        yield evolve(move, command=command)


def _simpler(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            if not (isinstance(item, str) and DATE.fullmatch(item)):  # a range needs both its dates
                yield value[:index] + value[index + 1 :]
            yield from ([*value[:index], simpler, *value[index + 1 :]] for simpler in _simpler(item))
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in OPTIONAL:
                yield {other: part for other, part in value.items() if other != key}
            yield from (value | {key: simpler} for simpler in _simpler(item))


def _without(trace: Trace, dropped: range) -> list[Move]:
    """The other moves, with their ids changed so that each still names the schedule or fire that it named."""
    origins: dict[tuple[str, int], Origin] = {}
    state = State(Limits(**trace.limits))
    for index, move in enumerate(trace.moves):
        state, made = _made_by(state, move, index)
        origins |= {(origin[1], id): origin for origin, id in made.items()}
    ids: dict[Origin, int] = {}

    def renamed(kind: str, id: int) -> int:
        return ids.get(origins[kind, id], id) if (kind, id) in origins else id

    def renumbered(data: Json) -> Json:
        data = dict(data)
        if "fire" in data:
            data["fire"] = renamed("fire", data["fire"])
        if isinstance(data.get("id"), int):
            data["id"] = renamed("schedule", data["id"])
        if "fires" in data:
            data["fires"] = [renamed("fire", id) for id in data["fires"]]
        for name in data.keys() & {"outcomes", "begun"}:
            data[name] = [renumbered(each) for each in data[name]]
        return data

    kept, state = [], State(Limits(**trace.limits))
    for index, move in enumerate(trace.moves):
        if index not in dropped:
            kept.append(evolve(move, command=renumbered(move.command)))
            state, made = _made_by(state, kept[-1], index)
            ids |= made
    return kept


def _made_by(state: State, move: Move, index: int) -> tuple[State, dict[Origin, int]]:
    after = state
    if move.crash_at_commit != 1:
        with suppress(Exception):  # a model that raises is a finding, which the replay reports
            after, _ = step(state, command_from_json(move.command), Clocks(move.wall, move.steady))
    ids = {
        "schedule": [each.id for each in after.schedules if each.id > state.last_schedule],
        "fire": [each.id for each in after.fires if each.id > state.last_fire],
    }
    return after, {(index, kind, nth): id for kind, made in ids.items() for nth, id in enumerate(made)}
