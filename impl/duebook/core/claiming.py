"""Which ready fires a holder starts (W6 to W9)."""

from collections.abc import Iterator

from duebook.core.change import Change
from duebook.core.plan import UNREADABLE
from duebook.core.records import HELD, Fire, Holder, Offer
from duebook.core.transitions import end_fire, expire, start_fire

DELIVERIES = {
    "idle": ("followup", "steer", "interrupt"),
    "step": ("steer", "interrupt"),
    "tool": ("interrupt",),
}

Candidate = tuple[int, int, str]  # ready, id, lane


def claim(change: Change, holder: Holder, offer: Offer) -> list[Fire]:
    if holder.suspect is not None:
        offer = offer._replace(tasks={})
    chosen = _choose(change, holder, offer)
    change.load_fires([fire_id for _, fire_id, _ in chosen])
    fires, own_lane, wall = change.fires, "@" + holder.id, change.wall
    started: list[Fire] = []
    tasks_closed = False
    for _, fire_id, lane in chosen:
        fire = fires.get(fire_id)
        if fire is None:  # pruned by another process since it was listed
            continue
        way = fire.action.kind
        if way == "task":
            if tasks_closed:
                continue
            if fire.losses:  # W7
                tasks_closed = True
                if any(running.way == "task" for running in change.held_by(holder)):
                    continue
        elif way == "prompt":
            way = "check" if fire.checking else "resume"
        if fire.schedule.end is not None and not fire.aside:
            expire(change, fire.schedule)
        if fire.lane != lane or fire.ready > wall:
            continue
        if way == UNREADABLE:
            fire.error = "Its stored action is unreadable."
            end_fire(change, fire, "failed", UNREADABLE)
            continue
        start_fire(change, fire, holder, own_lane, way)
        started.append(fire)
        if fire.losses and way == "task":
            holder.suspect = fire.id
    if not started:  # fires whose schedules' rows were lost would head their lanes for ever
        for _, fire_id, _ in chosen:
            if fire_id not in fires:
                change.rows.shelve_orphan(fire_id)
    return started


def _choose(change: Change, holder: Holder, offer: Offer) -> list[Candidate]:
    """W6."""
    wall = change.wall
    if holder.session is None:
        candidates = list(_stored_candidates(change, offer))
        in_memory = list(change.fires.values())
    else:
        candidates = []
        in_memory = fires_in_scope(change, holder.session)
        offer = offer._replace(tasks={})
    candidates += [
        (f.ready, f.id, f.lane or "") for f in in_memory if f.state == "waiting" and f.ready <= wall
    ]
    candidates.sort()
    prices = {lane: offer.price(lane) for lane in {lane for _, _, lane in candidates}}
    rooms = {price[0]: offer.room(price[0]) for price in prices.values() if price is not None}
    chosen = []
    for candidate in candidates:
        if (price := prices[candidate[2]]) is not None:
            queue, cost = price
            rooms[queue] -= cost  # once below zero it stays there, which closes the queue
            if rooms[queue] >= 0:
                chosen.append(candidate)
    return chosen


def _stored_candidates(change: Change, offer: Offer) -> Iterator[Candidate]:
    """From each lane that is served, as many as could fit and the one that would close its queue."""
    for lane, earliest in change.rows.lanes():
        price = offer.price(lane) if earliest <= change.wall else None
        if price is not None and (room := offer.room(price[0])) > 0:
            for ready, fire_id in change.rows.ready(lane, room // price[1] + 1 + change.stale_ready):
                if fire_id not in change.fires:
                    yield ready, fire_id, lane


def fires_in_scope(change: Change, session: str) -> list[Fire]:
    return [fire for schedule in change.scope(session) for fire in change.open_fires(schedule)]


def deliverable(change: Change, session: str, boundary: str) -> list[Fire]:
    """S5, whether or not their time has come."""
    return [
        fire
        for fire in fires_in_scope(change, session)
        if fire.state == "waiting"
        and fire.lane != HELD
        and fire.action.session == session
        and not fire.checking
        and fire.action.delivery in DELIVERIES[boundary]
    ]


def hand_over(change: Change, holder: Holder, session: str, boundary: str) -> list[Fire]:
    """W9."""
    started = []
    for fire in sorted(deliverable(change, session, boundary), key=lambda fire: (fire.ready, fire.id)):
        if fire.ready <= change.wall:
            if not fire.aside:
                expire(change, fire.schedule)
            if fire.state == "waiting":
                start_fire(change, fire, holder, "@" + holder.id, "handover")
                started.append(fire)
    return started
