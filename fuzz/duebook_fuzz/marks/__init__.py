"""Counts which of the model's rules a command reaches, though the rules say nothing of being counted.

A *mark* is a rule, a branch of one, a side of a boundary, a refusal, a move or an event. `places.toml` says where in
the model each lies, and importing this package compiles a probe into each of those places. `step` switches them on.
"""

import re
from collections import Counter

import duebook_model
from duebook_fuzz.marks import probes
from duebook_fuzz.marks.places import PLACES, install
from duebook_fuzz.patching import module_source
from duebook_model import Clocks, State
from duebook_model.commands import Command, Reply
from duebook_model.transitions import EVENT_RULES, FIRE_MOVES, SCHEDULE_MOVES

Marks = Counter[str]

install()


def step(state: State, command: Command, clocks: Clocks, marks: Marks | None) -> tuple[State, Reply]:
    """The model's `step`. It adds what the command reaches to `marks`, if that is given."""
    if marks is None:
        return duebook_model.step(state, command, clocks)
    reached = probes.reached = []
    try:
        after, reply = duebook_model.step(state, command, clocks)
    finally:
        probes.reached = None
    if "error" in reply:
        reached = _of_refusal(reached)
    elif logged := after.last_event - state.last_event:
        reached += [_event_mark(event.kind, event.reason) for event in after.events[-logged:]]
    marks.update(reached)
    return after, reply


def _of_refusal(reached: list[str]) -> list[str]:
    """What a refused command reached had no effect, but for a boundary of the rule that refused it."""
    *earlier, refusal = reached
    decisive = [mark for mark in earlier[-1:] if mark.startswith(refusal.split()[0]) and mark[-2] in "+-"]
    return [*decisive, refusal, "G1"]


def _event_mark(kind: str, reason: str | None) -> str:
    return f"event {kind} {reason}" if reason else f"event {kind}"


def expected_marks() -> set[str]:
    """Every mark of `places.toml`, every refusal in the model's source, and every move and event of its tables."""
    marks = {"G1", *(mark for places in PLACES.values() for place in places for mark in place.marks())}
    for module in {target.partition(":")[0] for target in PLACES}:
        marks |= set(map(" ".join, re.findall(r'\.refuse\("(.*?)", "(.*?)"', module_source(module))))
    marks |= {f"schedule {old} > {new}" for old, new in SCHEDULE_MOVES}
    marks |= {f"fire {old} > {new}" for old, new in FIRE_MOVES}
    return marks | {_event_mark(kind, reason) for kind, reasons in EVENT_RULES.items() for reason in reasons}
