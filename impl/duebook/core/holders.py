"""The commands of holders: `step`, `settle` and `adopt` (rules L, W and H)."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import attrs

from duebook.core import sweeping
from duebook.core.change import FIRST_WAKES, Change, by_id
from duebook.core.claiming import claim, deliverable, hand_over, next_start_ms
from duebook.core.clocks import is_correction, returns_at
from duebook.core.records import NEVER, Fire, Holder, Offer, Outcome
from duebook.core.sessions import usable_session
from duebook.core.settling import COMMAND_WAYS, Begun, lose_all, settle_all
from duebook.core.staging import restage_prompts
from duebook.core.words import Boundary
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
    killed: Sequence[int] = ()  # its running fires that it must stop, and then settle
    wait_ms: int = 0
    """Its holder may sleep so long without a look at the store. 0 if the step has read too little to tell."""


class Settled(NamedTuple):
    accepted: list[bool]
    held: bool  # whether it was a holder
    killed: Sequence[int] = ()


def step(
    change: Change,
    me: Holder,
    lease_ms: int,
    begun: Sequence[Begun],
    outcomes: Sequence[Outcome],
    probe: Probe,
    sweep: int,
    offer: Offer | None,
    boundary: Boundary | None,
    busy: Collection[str],
) -> Stepped:
    if me.session is not None:  # W1
        usable_session(change, me.session)
    holder = change.holders.get(me.id)
    if holder is not None:  # W2
        if (holder.kind, holder.session, holder.patterns) != (me.kind, me.session, me.patterns):
            raise _conflict(me)
        _grant(change, holder, lease_ms)
        holder.about = me.about
    accepted = settle_all(change, holder, begun, outcomes)
    has_released_all = True
    for other in sorted(change.holders.values(), key=by_id):
        if other is not holder and (reason := _reason_to_release(change, other, probe)):
            if change.rows.seize(other):
                _release(change, other, reason)
            else:
                has_released_all = False
    more = sweeping.sweep(change, me, sweep, backlog=holder is not None and holder.sweep_since is not None)
    joined = holder is None
    if holder is None:  # W4
        holder = _join(change, me, lease_ms)
    holder.sweep_since, holder.sweep_seen = (change.since, change.wall) if more else (None, None)
    started = claim(change, holder, offer) if offer is not None else []
    if me.is_host and boundary is not None:
        started += hand_over(change, holder, boundary, busy)
    left = [fire.attempt for fire in change.new_fires].count(0)
    rest_ms = _least_wait_ms(change, holder, offer, started) if has_released_all and not more else 0
    is_busy = bool(change.logged)
    return Stepped(
        accepted, started, joined, more, left, change.released, is_busy, killed(change, me.id), rest_ms
    )


def _least_wait_ms(change: Change, me: Holder, offer: Offer | None, started: list[Fire]) -> int:
    """For the end of a plain step, whose worker then needs no look at the store before it sleeps."""
    if me.is_host or change.last_event or change.queues or change.holds_locks():
        return 0
    instants, schedules = [returns_at(change)], change.schedules
    if offer is not None:
        lanes = [
            (fire.lane or "", fire.ready, 0) for fire in change.fires.values() if fire.state == "waiting"
        ]
        lanes += change.lane_heads
        used = Counter[str]()
        for lane, count in Counter([fire.action.lane for fire in started] if lanes else ()).items():
            if price := offer.price(lane):
                used[price[0]] += count * price[1]
        for lane, ready, _ in lanes:
            if (price := offer.price(lane)) and used[price[0]] < offer.room(price[0]):
                instants.append(ready)
    if min(instants) > change.wall:
        change.catch_up_on_wakes()
        stored = change.rows.first_wakes()
        instants += [wake for wake, id in stored if id not in schedules]
        instants += [wake for wake, _ in stored[FIRST_WAKES - 1 :]]  # for all that come after it
        instants += [schedule.wake for schedule in schedules.values() if schedule.wake is not None]
    return max(0, min(min(instants) - change.wall, _until_a_lease_ends_ms(change, me)))


def _until_a_lease_ends_ms(change: Change, me: Holder) -> int:
    held = [other for other in change.holders.values() if other.id != me.id and other.holds(change.steady)]
    return min([other.until - change.steady for other in held], default=NEVER)


def killed(change: Change, holder_id: str) -> list[int]:
    """U16: the holder's running fires that it must stop."""
    stored, known = change.rows.killed(holder_id), change.fires
    return [fire_id for fire_id in stored if fire_id not in known or known[fire_id].state == "running"]


def prune(change: Change) -> None:
    """W10: drop the oldest history once the log is too long. The step's own events have been saved."""
    limits = change.limits
    if (ids := change.rows.event_range()) is not None:
        oldest, last = ids
        excess, most = last - oldest + 1 - limits.keep_events, 8 * limits.prune_batch
        if excess >= limits.prune_batch:
            change.rows.prune(oldest + min(excess, most) - 1, most, change.is_live)


def settle(
    change: Change,
    holder_id: str,
    lease_ms: int,
    begun: Sequence[Begun],
    outcomes: Sequence[Outcome],
    leave: bool,
) -> Settled:
    """H1: renew, settle and perhaps leave."""
    holder = change.holders.get(holder_id)
    if holder is not None:
        _grant(change, holder, lease_ms)
    accepted = settle_all(change, holder, begun, outcomes)
    if holder is not None and leave:
        _release(change, holder, "left")
    return Settled(accepted, holder is not None, killed(change, holder_id))


def adopt(change: Change, me: Holder, lease_ms: int, attempts: Sequence[tuple[int, int]]) -> list[Fire]:
    """H2: a runner takes over commands from the holder that started them, so that they can outlive that.

    It is refused only if every one of the attempts is stale.
    """
    if me.id in change.holders and change.holders[me.id].kind != "runner":
        raise _conflict(me)
    change.load_fires([fire_id for fire_id, _ in attempts])
    adopted = []
    for fire_id, attempt in attempts:
        fire = change.fires.get(fire_id)
        if fire is None or (fire.state, fire.attempt, fire.killed) != ("running", attempt, 0):
            continue
        previous = change.holders.get(fire.holder or "")
        if fire.way in COMMAND_WAYS and previous is not None and previous.kind != "runner":
            _grant(change, change.holders.get(me.id) or _join(change, me, lease_ms), lease_ms)
            fire.holder, fire.lane = me.id, "@" + me.id
            change.log_attempt("adopted", fire, subject=me.id)
            adopted.append(fire)
    if not adopted:
        named = ", ".join(f"{attempt} of fire {fire_id}" for fire_id, attempt in attempts[:3])
        raise Refused("stale_attempt", f"Attempt {named} is not waiting for a runner.")
    return adopted


def wait_ms(
    change: Change,
    me: Holder,
    probe: Probe,
    offer: Offer | None,
    boundary: Boundary | None,
    busy: Collection[str],
) -> int:
    """How long this holder may sleep before a step would do more than renew its lease. Changes nothing."""
    others = [holder for holder in change.holders.values() if holder.id != me.id]
    if is_correction(change) or any(_reason_to_release(change, o, probe) for o in others):
        return 0
    if me.session is not None:
        wakes = [schedule.wake for schedule in change.scope_of(me)]
    else:
        wakes = [change.rows.first_wake(me if me.patterns else None)]
    instants = [returns_at(change), *(wake for wake in wakes if wake is not None)]
    if me.is_host and boundary is not None:
        instants += [fire.ready for fire in deliverable(change, me, boundary, busy)]
    waits = [min(instants) - change.wall, _until_a_lease_ends_ms(change, me)]
    if offer is not None:
        waits.append(next_start_ms(change, change.holders.get(me.id, me), offer))
    return max(0, min(waits))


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
    lose_all(change, holder, reason)


def _count_host(change: Change, holder: Holder, difference: int) -> None:
    """S1: a session is live while it has a host."""
    if holder.session is not None:
        session = change.session(holder.session)
        session.hosts += difference
        change.changed_sessions[session] = None
        restage_prompts(change, change.scope_of(holder))
    elif holder.patterns:
        change.merge(change.rows.open_in_scope(holder))
        restage_prompts(change, list(filter(holder.attends, change.schedules.values())))


def _conflict(me: Holder) -> Refused:
    return Refused("holder_conflict", f"Another holder has the id {me.id}.")
