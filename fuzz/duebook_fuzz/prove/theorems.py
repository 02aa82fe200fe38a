"""What is proved. Each theorem builds a small state whose numbers are unknown, and gives it to the model's `step`.

So a theorem holds for all integers, in states of the shape that it builds. Its docstring says which those are.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple
from unittest.mock import patch

from attrs import evolve

from duebook_fuzz.patching import Patch, patched
from duebook_fuzz.prove.periods import Unit
from duebook_fuzz.prove.symbolic import Path, Range, Verdict, explore, length
from duebook_model import Clocks, Limits, State, occurrences, step
from duebook_model.commands import Begun, Offer, Outcome, Pause, Settle, Step
from duebook_model.records import LAST_INSTANT, Action, Fire, Holder, Plan, Queue, Rule, Schedule

TASK = Action("task", "report")
ONE_SHOT = Schedule(1, Plan(Rule("once", at=0), TASK, overlap="allow"), 0, "active", 0, None, 0)
OUTCOMES = ("ok", "failed", "fatal", "postponed", "returned", "lost", "checked")


def _fire(id: int, state: str, **fields: Any) -> Fire:
    return evolve(Fire(id, 1, TASK, "triggered", state, None, 0, 0, 0), **fields)


def _state(p: Path, **parts: Any) -> State:
    """Its mark is unknown, so the next wall reading may be a leap, a small step back or a correction."""
    return State(mark=p.integer("mark", 0), last_schedule=1, last_fire=9, schedules=(ONE_SHOT,), **parts)


def _clocks(p: Path, name: str) -> Clocks:
    return Clocks(p.integer(f"wall of {name}", 0), p.integer(f"steady of {name}"))


def lease(p: Path) -> None:
    """A holder with one running fire renews its lease, and another worker steps. Both read any clocks at all."""
    length_ms, renewal, visit = p.integer("lease_ms", 1), _clocks(p, "the renewal"), _clocks(p, "the other")
    holder = Holder("a", "worker", None, p.integer("granted"), p.integer("until"))
    state = _state(p, holders=(holder,), fires=(_fire(1, "running", attempt=1, holder="a", way="task"),))
    state, _ = step(state, p.one_of(Step("a", length_ms), Settle("a", length_ms)), renewal)
    after, _ = step(state, Step("b", 1), visit)
    if after.fires[0].state == "running":
        p.claim(visit.steady >= renewal.steady, "a lease does not outlive a restart of the steady clock")
        p.claim(visit.steady < renewal.steady + length_ms, "a lease does not outlast its length")
        p.claim(after.holders[0] == state.holders[0], "another worker's step leaves the lease as it was")
    else:
        lapsed = (visit.steady < renewal.steady) | (visit.steady >= renewal.steady + length_ms)
        p.claim(lapsed, "a lease is not taken while it holds")


def fence(p: Path) -> None:
    """A fire in any state gets any outcome, of any attempt, from its holder or another, at any clocks."""
    attempt, claimed, sender = (
        p.integer("attempt", 1),
        p.integer("attempt of the outcome"),
        p.one_of("a", "b"),
    )
    fire = _fire(1, p.one_of("running", "waiting", "completed"), attempt=attempt, holder="a", way="task")
    state = _state(
        p, holders=(Holder("a", "worker", None, 0, 1), Holder("b", "worker", None, 0, 1)), fires=(fire,)
    )
    outcome, clocks = Outcome(1, claimed, p.one_of(*OUTCOMES), "a result"), _clocks(p, "the command")
    after, reply = step(state, Settle(sender, 1, (outcome,)), clocks)
    if reply["accepted"] == [True]:
        p.claim((fire.state, sender) == ("running", "a"), "only the holder of a running fire settles it")
        p.claim(claimed == attempt, "only the current attempt settles")
        p.claim(after.fires[0].state != "running", "an attempt settles once")
    else:
        p.claim(
            ((fire.state, sender) != ("running", "a")) | (claimed != attempt), "the current one is accepted"
        )
        p.claim(after == step(state, Settle(sender, 1), clocks)[0], "a stale outcome changes nothing")


def partition(p: Path) -> None:
    """An interval of any length and anchor is advanced over any range, under each policy, with any grace or
    allowed lateness. It has no window or jitter, and `catch_up` is 1."""
    unit = Unit(p, "every_ms", 1000)
    every_ms, anchor, cursor, wall = unit.period, unit.time("anchor"), unit.time("cursor"), unit.time("wall")
    p.assume(cursor <= wall)
    p.assume(wall + every_ms <= LAST_INSTANT)
    missed, overlap = p.one_of(*POLICIES)
    max_late_ms = unit.time("max_late_ms") if p.one_of(False, True) else None
    plan = Plan(
        Rule("every", every_ms=every_ms), TASK, missed=missed, overlap=overlap, max_late_ms=max_late_ms
    )
    limits = Limits(grace_ms=unit.time("grace_ms"), catch_up=1)
    schedule = Schedule(1, plan, 0, "active", anchor, None, cursor)
    after, _ = step(State(limits, wall, 1, schedules=(schedule,)), Pause(1), Clocks(wall, 0))
    spans: list[Any] = sorted(
        (event for event in after.events if event.count is not None), key=attrgetter("first")
    )
    for index, span in enumerate(spans):
        if index:
            p.claim(
                span.first == spans[index - 1].last + every_ms, "each span starts where the last one ended"
            )
        else:
            p.claim((span.first - anchor) % every_ms == 0, "the first span starts at an occurrence")
            p.claim(
                (cursor < span.first) & (span.first <= cursor + every_ms),
                "the first span starts at the next one",
            )
        exact = span.last == span.first + (span.count - 1) * every_ms
        p.claim(exact & (span.count >= 1), "a span's count is exact")
    if spans:
        last = spans[-1].last
        p.claim((last <= wall) & (wall < last + every_ms), "the spans end at the newest past occurrence")
        p.claim(after.schedules[0].cursor == last, "the cursor moves to that occurrence")
    else:
        p.claim(
            cursor - (cursor - anchor) % every_ms + every_ms > wall,
            "no span means that no occurrence was due",
        )


POLICIES = [
    ("skip", "coalesce"),
    ("skip", "allow"),
    ("latest", "coalesce"),
    ("latest", "allow"),
    ("all", "allow"),
]


def rate(p: Path) -> None:
    """One step of an induction, for any rate, any period and any wall clock, while the steady clock does not restart.

    Each fire that may have begun within the last period has a *place*: it is metered, or it has a start that is no
    earlier than its beginning. The queue has up to two starts, one metered fire and two waiting fires. If no
    command loses a place that still counts, and none starts a fire unless the places are then within the rate, no
    period holds more beginnings than the rate.
    """
    most, per_ms, clocks = p.integer("rate", 1), p.integer("per_ms", 1), _clocks(p, "the step")
    starts = tuple(p.integer(f"start {number}") for number in range(p.one_of(0, 1, 2)))
    for earlier, later in pairwise([*starts, clocks.steady]):
        p.assume(earlier <= later)
    metered = _fire(1, "running", attempt=1, holder="a", way="task", metered=True)
    state = _state(
        p,
        holders=(Holder("a", "worker", None, 0, 1),),
        fires=(metered, _fire(2, "waiting"), _fire(3, "waiting")),
        queues=(Queue("default", rate=most, per_ms=per_ms, starts=starts),),
    )
    command = Step("a", 1, offer=Offer((("report", 1),), other_room=9))
    told = p.one_of(
        command,
        evolve(command, begun=(Begun(1, 1),)),
        evolve(command, outcomes=(Outcome(1, 1, "ok"),)),
        evolve(command, holder="b", dead=("a",)),
    )
    after, reply = step(state, told, clocks)
    counting = [start for start in starts if start > clocks.steady - per_ms]
    expected = counting if told is command else [*counting, clocks.steady]
    kept = [start for start in after.queues[0].starts if start > clocks.steady - per_ms]
    p.claim(kept == expected, "a place is kept for a whole period after its fire is known to have begun")
    holding = {fire.id for fire in after.fires if fire.metered}
    started = {each["fire"] for each in reply["started"]}
    p.claim(holding == started | ({1} if told is command else set()), "a fire is metered until it has begun")
    if started:
        p.claim(len(holding) + len(kept) <= most, "fires start only while the places are within the rate")


class Theorem(NamedTuple):
    words: str
    check: Callable[[Path], None]
    controls: dict[str, Patch]  # broken rules, each of which must give a counterexample


THEOREMS = {
    "lease": Theorem(
        "No clock reading stretches a lease past its length, or takes one that holds",
        lease,
        {
            "a lease that is 1 ms too long": Patch(
                "duebook_model.leases:holds",
                "holder.granted <= steady_ms < holder.until",
                "holder.granted <= steady_ms <= holder.until",
            ),
            "a lease that outlives a restart": Patch(
                "duebook_model.leases:holds",
                "holder.granted <= steady_ms < holder.until",
                "steady_ms < holder.until",
            ),
        },
    ),
    "fence": Theorem(
        "Only a current attempt settles",
        fence,
        {
            "no attempt number": Patch(
                "duebook_model.settling:current_attempt",
                "(fire.state, fire.attempt, fire.holder) == ('running', attempt, holder)",
                "(fire.state, fire.holder) == ('running', holder)",
            )
        },
    ),
    "partition": Theorem(
        "An interval's spans partition its occurrences, with exact counts",
        partition,
        {
            "an occurrence on a boundary counted twice": Patch(
                "duebook_model.occurrences:yielded",
                "low + rule.every_ms - (low - anchor) % rule.every_ms",
                "low + (anchor - low) % rule.every_ms",
            )
        },
    ),
    "rate": Theorem(
        "A rate is never exceeded, whatever the wall clock does",
        rate,
        {
            "a rate judged by the wall clock": Patch("duebook_model.queues:recent", "d.steady", "d.wall"),
            "a fire that has yet to begin is not counted": Patch(
                "duebook_model.queues:full", "sum(fire.metered for fire in running) + chosen", "chosen"
            ),
        },
    ),
}


@contextmanager
def _fit_for_unknowns() -> Iterator[None]:
    """Python's `range` and `len` take only plain integers, and a cache would carry one path's answers to the next."""
    stand_ins = {
        "range": Range,
        "len": length,
        "_first": occurrences._first.__wrapped__,
    }
    with patch.dict(vars(occurrences), stand_ins):
        yield


def prove(theorem: Theorem, broken: Patch | None = None) -> Verdict:
    with ExitStack() as stack:
        if broken is not None:
            stack.enter_context(patched(broken.target, [broken]))
        stack.enter_context(_fit_for_unknowns())
        return explore(theorem.check)
