"""Which ready fires a holder starts (W6 to W9)."""

import heapq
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
    for missing in [fire_id for _, fire_id, _ in chosen if fire_id not in fires]:
        change.rows.shelve_orphan(missing)
    for fire, lane in [(fires[fire_id], lane) for _, fire_id, lane in chosen if fire_id in fires]:
        kind = fire.action.kind
        way = kind if kind != "prompt" else "check" if fire.checking else "resume"
        if way == "task":
            if tasks_closed:
                continue
            if fire.losses:  # W7
                tasks_closed = True
                if any(running.way == "task" for running in change.held_by(holder)):
                    continue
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
    return started


def _choose(change: Change, holder: Holder, offer: Offer) -> list[Candidate]:
    """W6: from each queue, its ready fires in order, for as long as they fit its room."""
    wall = change.wall
    if holder.session is None:
        heads = [(ready, fire_id, lane) for lane, ready, fire_id in change.rows.lane_heads() if ready <= wall]
        in_memory = list(change.fires.values())
    else:
        heads = []
        in_memory = fires_in_scope(change, holder.session)
        offer = offer._replace(tasks={})
    known = [(f.ready, f.id, f.lane or "") for f in in_memory if f.state == "waiting" and f.ready <= wall]
    costs: dict[str, int] = {}
    queues: dict[str, tuple[list[Candidate], list[Candidate]]] = {}
    lines_of = {}
    for lane in {lane for _, _, lane in known}.union(lane for _, _, lane in heads):
        if (price := offer.price(lane)) is not None and offer.room(price[0]) > 0:
            costs[lane], lines_of[lane] = price[1], queues.setdefault(price[0], ([], []))
    for which, candidates in enumerate((known, heads)):
        for candidate in candidates:
            if (lines := lines_of.get(candidate[2])) is not None:
                lines[which].append(candidate)
    chosen = []
    for queue, (known, heads) in queues.items():
        room = offer.room(queue)
        known.sort()
        stored = _stored(change, heads, costs, room)
        for candidate in heapq.merge(known, stored) if known and heads else known or stored:
            room -= costs[candidate[2]]
            if room >= 0:
                chosen.append(candidate)
            if room <= 0:
                break
    return sorted(chosen)


def _stored(change: Change, heads: list[Candidate], costs: dict[str, int], room: int) -> Iterator[Candidate]:
    """The ready fires of some lanes that are not in memory, in order. A lane is read only once its turn comes."""
    share = room // len(heads) if heads else 0
    opened: dict[str, Iterator[tuple[int, int]]] = {}
    heapq.heapify(heads)
    while heads:
        candidate = heapq.heappop(heads)
        lane = candidate[2]
        if lane not in opened:
            opened[lane] = change.rows.ready(lane, share // costs[lane] + 1)
        else:
            yield candidate
        for ready, fire_id in opened[lane]:
            if fire_id not in change.fires:
                if heads:
                    heapq.heappush(heads, (ready, fire_id, lane))
                    break
                yield ready, fire_id, lane


def fires_in_scope(change: Change, session: str) -> list[Fire]:
    return [fire for schedule in change.scope(session) for fire in change.all_open(schedule)]


def deliverable(change: Change, session: str, boundary: str) -> list[Fire]:
    """S5: the prompts that the session's host may take at this boundary, whether or not their time has come."""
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
    """W9: give a host the prompts that are ready for its session."""
    started = []
    for fire in sorted(deliverable(change, session, boundary), key=lambda fire: (fire.ready, fire.id)):
        if fire.ready <= change.wall:
            if not fire.aside:
                expire(change, fire.schedule)
            if fire.state == "waiting":
                start_fire(change, fire, holder, "@" + holder.id, "handover")
                started.append(fire)
    return started
