"""The commands of holders: `step`, `settle` and `adopt` (rules L, W and H)."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

import attrs

from duebook.core.change import Change, by_id
from duebook.core.claiming import claim, deliverable, fires_in_scope, hand_over
from duebook.core.clocks import is_correction
from duebook.core.records import NEVER, Fire, Holder, Offer, Outcome
from duebook.core.sessions import usable_session
from duebook.core.settling import COMMAND_WAYS, lose, settle_all
from duebook.core.staging import restage_session
from duebook.core.transitions import advance
from duebook.errors import Refused

Probe = Callable[[Holder], str]
"""What the caller can prove of another holder: `alive`, `dead` or `unknown`."""


class Stepped(NamedTuple):
    accepted: list[bool]
    started: list[Fire]
    joined: bool
    more: bool
    left_ready: int  # fires that it made and did not start
    released: list[str]
    busy: bool  # whether it changed anything but the lease


class Settled(NamedTuple):
    accepted: list[bool]
    held: bool  # whether it was a holder


def step(
    change: Change,
    me: Holder,
    lease_ms: int,
    outcomes: Sequence[Outcome],
    probe: Probe,
    sweep: int,
    offer: Offer | None,
    boundary: str | None,
) -> Stepped:
    if me.session is not None:  # W1
        usable_session(change, me.session)
    holder = change.holders.get(me.id)
    if holder is not None and (holder.kind, holder.session) != (me.kind, me.session):
        raise _conflict(me)
    if holder is not None:  # W2
        _grant(change, holder, lease_ms)
        holder.about = me.about
    accepted = settle_all(change, holder, outcomes)
    for other in sorted(change.holders.values(), key=by_id):
        if (
            other is not holder
            and (reason := _reason_to_release(change, other, probe))
            and change.rows.seize(other)
        ):
            _release(change, other, reason)
    more = _sweep(change, me.session, sweep)
    joined = holder is None
    if holder is None:  # W4
        holder = _join(change, me, lease_ms)
    holder.sweep_since, holder.sweep_seen = (change.since, change.wall) if more else (None, None)
    started = claim(change, holder, offer) if offer is not None else []
    if me.session is not None and boundary is not None:
        started += hand_over(change, holder, me.session, boundary)
    left = sum(fire.attempt == 0 for fire in change.new_fires)
    busy = bool(change.events or change.last_event)
    return Stepped(accepted, started, joined, more, left, change.released, busy)


def prune(change: Change) -> None:
    """W10, after the step's own events have been saved."""
    limits = change.limits
    if (ids := change.rows.event_range()) is not None:
        oldest, last = ids
        excess = last - oldest + 1 - limits.keep_events
        if excess >= limits.prune_batch:
            change.rows.prune(oldest + min(excess, 8 * limits.prune_batch) - 1)


def _sweep(change: Change, session: str | None, limit: int) -> bool:
    """W3: advance the schedules that are due. Returns whether a worker has left some for its next step."""
    if session is None and not limit:
        return False
    if session is None:
        change.load_due(limit)
    listed = change.schedules.values() if session is None else change.scope(session)
    wall = change.wall
    due = sorted([s for s in listed if s.wake is not None and s.wake <= wall], key=attrgetter("wake", "id"))
    for schedule in due if session is not None else due[:limit]:
        advance(change, schedule)
        change.changed_schedules[schedule] = None  # even if its wake was wrong, or it would be swept for ever
    return session is None and len(due) >= limit


def settle(
    change: Change, holder_id: str, lease_ms: int, outcomes: Sequence[Outcome], leave: bool
) -> Settled:
    """H1: renew, settle and perhaps leave."""
    holder = change.holders.get(holder_id)
    if holder is not None:
        _grant(change, holder, lease_ms)
    accepted = settle_all(change, holder, outcomes)
    if holder is not None and leave:
        _release(change, holder, "left")
    return Settled(accepted, holder is not None)


def adopt(change: Change, me: Holder, lease_ms: int, fire_id: int, attempt: int) -> Fire:
    """H2: a runner takes over a command from the holder that started it, so that the command can outlive that."""
    if me.id in change.holders:
        raise _conflict(me)
    change.load_fires([fire_id])
    fire = change.fires.get(fire_id)
    if fire is not None and fire.state == "running" and fire.attempt == attempt and fire.way in COMMAND_WAYS:
        previous = change.holders.get(fire.holder or "")
        if previous is not None and previous.kind != "runner":
            _join(change, me, lease_ms)
            fire.holder, fire.lane = me.id, "@" + me.id
            change.log("adopted", fire.schedule, fire, attempt=attempt, subject=me.id)
            return fire
    raise Refused("stale_attempt", f"Attempt {attempt} of fire {fire_id} is not waiting for a runner.")


def wait_ms(
    change: Change,
    me: Holder,
    probe: Probe,
    offer: Offer | None,
    boundary: str | None,
    first_wake: int | None,
) -> int:
    """How long this holder may sleep before a step would do more than renew its lease. Changes nothing.

    `first_wake` is the earliest wake in the store.
    """
    others = [holder for holder in change.holders.values() if holder.id != me.id]
    if is_correction(change) or any(_reason_to_release(change, other, probe) for other in others):
        return 0
    instants = [NEVER]
    if me.session is None:
        instants.append(NEVER if first_wake is None else first_wake)
        lanes = [head[:2] for head in change.rows.lane_heads()] if offer is not None else []
    else:
        instants += [schedule.wake for schedule in change.scope(me.session) if schedule.wake is not None]
        lanes = [(fire.lane or "", fire.ready) for fire in fires_in_scope(change, me.session)]
        if boundary is not None:
            instants += [fire.ready for fire in deliverable(change, me.session, boundary)]
    for lane, ready in lanes:
        if offer is not None and (price := offer.price(lane)) and price[1] <= offer.room(price[0]):
            instants.append(ready)
    lapses = [other.until - change.steady for other in others if other.holds(change.steady)]
    return max(0, min([min(instants) - change.wall, *lapses]))


def _grant(change: Change, holder: Holder, lease_ms: int) -> None:
    """L1: give the holder a new lease, from now."""
    holder.granted, holder.until = change.steady, change.steady + lease_ms
    change.changed_holders[holder] = None


def _join(change: Change, me: Holder, lease_ms: int) -> Holder:
    holder = change.holders[me.id] = attrs.evolve(me)
    _grant(change, holder, lease_ms)
    change.log("joined", reason=holder.kind, subject=holder.id)
    _count_host(change, holder, +1)
    return holder


def _reason_to_release(change: Change, holder: Holder, probe: Probe) -> str | None:
    """L3: why another holder should lose its record, if it should."""
    proof = probe(holder)
    if proof == "dead":
        return "dead"
    spared = holder.holds(change.steady) or (holder.kind == "runner" and proof == "alive")
    return None if spared else "lapsed"


def _release(change: Change, holder: Holder, reason: str) -> None:
    """L4: remove a holder, and free the fires that it was running."""
    del change.holders[holder.id]
    change.changed_holders.pop(holder, None)
    change.released.append(holder.id)
    change.log("released", reason=reason, subject=holder.id)
    _count_host(change, holder, -1)
    for fire in change.held_by(holder):
        lose(change, fire, holder, reason)


def _count_host(change: Change, holder: Holder, difference: int) -> None:
    """S1: a session is live while it has a host."""
    if holder.session is not None:
        session = change.session(holder.session)
        session.hosts += difference
        change.changed_sessions[session] = None
        restage_session(change, session.id)


def _conflict(me: Holder) -> Refused:
    return Refused("holder_conflict", f"Another holder has the id {me.id}.")
