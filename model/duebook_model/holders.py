"""W1 to W10, H1 and H2: the commands of holders."""

from attrs import evolve

from duebook_model import leases, lifecycle, sessions, settling
from duebook_model.commands import Adopt, Offer, Reply, Settle, Step
from duebook_model.draft import Draft
from duebook_model.records import COMMAND_WAYS, Fire, Sweep

FIRE_ENDINGS = ("delivered", "completed", "failed", "missed", "cancelled")


def step(d: Draft, c: Step) -> Reply:
    kind = "worker" if c.session is None else "host"
    if c.session is not None:
        sessions.check_may_own(d, c.session)
    known = d.holders.get(c.holder)
    if known and (known.kind, known.session) != (kind, c.session):
        d.refuse("W1", "holder_conflict")
    d.reach("W2")
    leases.renew(d, c.holder, c.lease_ms)
    accepted = [settling.settle(d, c.holder, outcome) for outcome in c.outcomes]
    leases.release_others(d, c.holder, c.dead, c.alive)
    more = _sweep(d, c)
    if not known:
        leases.join(d, c.holder, kind, c.session, c.lease_ms)
    if more or d.holders[c.holder].sweep:
        d.holders[c.holder] = evolve(d.holders[c.holder], sweep=Sweep(d.since, d.wall) if more else None)
    started = _start_chosen(d, c, c.offer) if c.offer else []
    if c.session is not None:
        started += _hand_over(d, c, c.session)
    _prune(d)
    return {
        "accepted": accepted,
        "started": [{"fire": fire.id, "attempt": fire.attempt, "way": fire.way} for fire in started],
        "joined": not known,
        "more": more,
    }


def _sweep(d: Draft, c: Step) -> bool:
    """W3: returns whether the holder has more."""
    woken = []
    for schedule in d.schedules.values():
        in_reach = c.session is None or schedule.in_scope_of(c.session)
        if in_reach and (wake := lifecycle.wake(d, schedule)) is not None:
            d.edge("A7 wake", d.wall - wake)
            if wake <= d.wall:
                woken.append((wake, schedule.id))
    woken.sort()
    if c.session is None and c.sweep > 0:
        d.edge("W3 sweep", len(woken) - c.sweep)
    for _, id in woken[: c.sweep] if c.session is None else woken:
        lifecycle.advance(d, id)
    return c.session is None and 0 < c.sweep <= len(woken)


def _ready_fires(d: Draft) -> list[Fire]:
    fires = [fire for fire in d.open.values() if lifecycle.ready(d, fire)]
    return sorted(fires, key=lambda fire: (fire.ready, fire.id))


def _cost(d: Draft, c: Step, offer: Offer, fire: Fire, way: str) -> int | None:
    """W6: None if the offer does not serve the fire."""
    if way == "task":
        return dict(offer.tasks).get(fire.action.target) if c.session is None else None
    if c.session is not None and not d.schedules[fire.schedule].in_scope_of(c.session):
        return None
    machine = d.sessions[fire.action.target].machine if way == "resume" else fire.action.machine
    if offer.machine == "*" or (offer.machine is not None and machine in ("", offer.machine)):
        return offer.command_cost
    d.reach("W6 other machine")
    return None


def _choose(d: Draft, c: Step, offer: Offer) -> list[tuple[Fire, str]]:
    """W6, and the first sentence of W7."""
    has_suspect = any(leases.suspect(fire) for fire in leases.running_fires(d, c.holder))
    rooms, closed, chosen = dict(offer.rooms), set(), []
    for fire in _ready_fires(d):
        way, queue = lifecycle.way_in_worker(d, fire), fire.action.queue
        if way is None or queue in closed or (way == "task" and has_suspect):
            continue
        if (cost := _cost(d, c, offer, fire, way)) is None:
            continue
        room = rooms.get(queue, offer.other_room)
        d.edge("W6 room", room - cost)
        if cost > room:
            d.reach("W6 queue closed")
            closed.add(queue)
        else:
            d.reach("W6 named queue" if queue in dict(offer.rooms) else "W6 other queue")
            rooms[queue] = room - cost
            chosen.append((fire, way))
    return chosen


def _start_chosen(d: Draft, c: Step, offer: Offer) -> list[Fire]:
    """W7, W8."""
    started, suspect_came_up = [], False
    for fire, way in _choose(d, c, offer):
        if way == "task" and suspect_came_up:
            d.reach("W7 behind a suspect")
            continue
        if leases.suspect(fire):
            d.reach("L6")
            suspect_came_up = True
            if any(other.way == "task" for other in leases.running_fires(d, c.holder)):
                d.reach("W7 suspect waits")
                continue
        if _still_ready(d, fire) and lifecycle.way_in_worker(d, fire) == way:
            started.append(lifecycle.start_fire(d, fire, c.holder, way))
    return started


def _still_ready(d: Draft, fire: Fire) -> bool:
    """W8."""
    if fire.ordinary and lifecycle.expire_if_over(d, fire.schedule):
        d.reach("W8 expired")
    return lifecycle.ready(d, d.fires[fire.id])


def _hand_over(d: Draft, c: Step, session: str) -> list[Fire]:
    """W9."""
    listed = [fire for fire in _ready_fires(d) if sessions.handed_over(fire, session, c.boundary)]
    if listed:
        d.reach("W9")
        d.reach(f"S5 {c.boundary}")
    return [lifecycle.start_fire(d, fire, c.holder, "handover") for fire in listed if _still_ready(d, fire)]


def _prune(d: Draft) -> None:
    """W10."""
    excess = len(d.events) - d.limits.keep_events
    d.edge("W10 batch", excess - d.limits.prune_batch)
    if excess < d.limits.prune_batch:
        return
    count = min(excess, 8 * d.limits.prune_batch)
    gone, d.events = d.events[:count], d.events[count:]
    for event in gone:
        if event.fire is not None and event.kind in FIRE_ENDINGS:
            d.reach("W10 fire")
            del d.fires[event.fire]
    for id in {event.schedule for event in gone} - {event.schedule for event in d.events}:
        if id is not None and d.schedules[id].ended and not d.open_fires(id):
            d.reach("W10 schedule")
            del d.schedules[id]


def settle(d: Draft, c: Settle) -> Reply:
    """H1."""
    d.reach("H1")
    held = c.holder in d.holders
    leases.renew(d, c.holder, c.lease_ms)
    accepted = [settling.settle(d, c.holder, outcome) for outcome in c.outcomes]
    if c.leave and held:
        leases.release(d, d.holders[c.holder], "left")
    return {"accepted": accepted, "held": held}


def adopt(d: Draft, c: Adopt) -> Reply:
    """H2."""
    if c.holder in d.holders:
        d.refuse("H2", "holder_conflict")
    fire = d.fires.get(c.fire)
    if not (
        fire
        and (fire.state, fire.attempt) == ("running", c.attempt)
        and fire.way in COMMAND_WAYS
        and d.holders[str(fire.holder)].kind != "runner"
    ):
        d.refuse("H2", "stale_attempt")
    leases.join(d, c.holder, "runner", None, c.lease_ms)
    d.log_fire("adopted", d.change_fire(fire.id, holder=c.holder), subject=c.holder)
    return {}
