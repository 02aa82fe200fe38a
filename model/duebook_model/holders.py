"""W1 to W5, H1 and H2: the commands of holders."""

from collections import Counter

from attrs import evolve

from duebook_model import claiming, leases, lifecycle, queues, sessions, settling
from duebook_model.commands import Adopt, Reply, Settle, Step
from duebook_model.draft import Draft
from duebook_model.pruning import prune
from duebook_model.records import COMMAND_WAYS, Schedule, Sweep

Woken = list[tuple[int, Schedule]]
"""Schedules that are due, each with its wake."""


def step(d: Draft, c: Step) -> Reply:
    """W1 to W10: settle, release the dead, sweep, start fires, and prune."""
    kind = "host" if sessions.is_host(c) else "worker"
    if c.session is not None:
        sessions.check_may_own(d, c.session)
    known = d.holders.get(c.holder)
    if known and (known.kind, known.session, known.patterns) != (kind, c.session, c.patterns):
        d.refuse("W1", "holder_conflict")
    accepted = _take_outcomes(d, c)
    leases.release_others(d, c.holder, c.dead, c.alive)
    more = _sweep(d, c)
    if not known:
        leases.join(d, c.holder, kind, c.lease_ms, c.session, c.patterns)
    if more or d.holders[c.holder].sweep:
        d.holders[c.holder] = evolve(d.holders[c.holder], sweep=Sweep(d.since, d.wall) if more else None)
    started = claiming.start_chosen(d, c, c.offer) if c.offer else []
    if kind == "host":
        started += claiming.hand_over(d, c)
    prune(d)
    return {
        "accepted": accepted,
        "started": [{"fire": fire.id, "attempt": fire.attempt, "way": fire.way} for fire in started],
        "joined": not known,
        "more": more,
        "killed": _killed(d, c.holder),
    }


def _take_outcomes(d: Draft, c: Step | Settle) -> list[bool]:
    """W2, H1: renew the lease, and hear how the holder's attempts stand."""
    leases.renew(d, c.holder, c.lease_ms)
    for begun in c.begun:
        if fire := settling.current_attempt(d, c.holder, begun.fire, begun.attempt):
            queues.stop_metering(d, fire)
    return [settling.settle(d, c.holder, outcome) for outcome in c.outcomes]


def _killed(d: Draft, holder: str) -> list[int]:
    return [fire.id for fire in d.running_fires(holder) if fire.killed]


def _sweep(d: Draft, c: Step) -> bool:
    """W3: returns whether the holder has more."""
    host, woken = sessions.is_host(c), Woken()
    for schedule in d.schedules.values():
        wake = lifecycle.wake(d, schedule) if not host or sessions.in_scope(c, schedule) else None
        if wake is not None and wake <= d.wall:
            woken.append((wake, schedule))
    ids = [id for _, id in sorted((wake, s.id) for wake, s in woken)] if host else _in_turns(woken)[: c.sweep]
    enough = d.last_event + d.limits.batch
    for id in ids:
        if d.last_event >= enough:
            return True
        lifecycle.advance(d, id)
    return not host and 0 < c.sweep == len(ids)


def _in_turns(woken: Woken) -> list[int]:
    """W3: every queue's first schedule comes before any queue's second."""
    places, turns = Counter[str](), []
    for wake, schedule in sorted(
        woken, key=lambda each: (-each[1].plan.action.priority, each[0], each[1].id)
    ):
        queue = schedule.plan.action.queue
        turns.append((places[queue], -wake, schedule.id))
        places[queue] += 1
    return [id for _, _, id in sorted(turns)]


def settle(d: Draft, c: Settle) -> Reply:
    """H1: report outcomes and start nothing, and perhaps leave."""
    held = c.holder in d.holders
    accepted = _take_outcomes(d, c)
    if c.leave and held:
        leases.release(d, d.holders[c.holder], "left")
    return {"accepted": accepted, "held": held, "killed": _killed(d, c.holder)}


def adopt(d: Draft, c: Adopt) -> Reply:
    """H2: a runner takes over a command, so that the command can outlive its worker."""
    known = d.holders.get(c.holder)
    if known and known.kind != "runner":
        d.refuse("H2", "holder_conflict")
    fire = d.fires.get(c.fire)
    if not (
        fire
        and (fire.state, fire.attempt) == ("running", c.attempt)
        and fire.way in COMMAND_WAYS
        and not fire.killed
        and d.holders[str(fire.holder)].kind != "runner"
    ):
        d.refuse("H2", "stale_attempt")
    if known:
        leases.renew(d, c.holder, c.lease_ms)
    else:
        leases.join(d, c.holder, "runner", c.lease_ms)
    d.log_fire("adopted", d.change_fire(fire.id, holder=c.holder), subject=c.holder)
    return {}
