"""W6 to W9: which ready fires a holder starts."""

from collections import Counter

from duebook_model import lifecycle, queues, readiness, sessions
from duebook_model.commands import Offer, Step
from duebook_model.draft import Draft
from duebook_model.leases import lone_suspect, suspect
from duebook_model.records import Fire


def _ready_fires(d: Draft) -> list[Fire]:
    return [f for f in d.open.values() if readiness.ready(d, f) and not queues.held(d, f.action.queue)]


def _cost(d: Draft, c: Step, offer: Offer, fire: Fire, way: str) -> int | None:
    """W6: None if the offer does not serve the fire."""
    if way == "task":
        cost = None if sessions.is_host(c) else dict(offer.tasks).get(fire.action.target)
    elif sessions.is_host(c) and not sessions.in_scope(c, d.schedules[fire.schedule]):
        cost = None
    else:
        machine = d.sessions[fire.action.target].machine if way == "resume" else fire.action.machine
        here = offer.machine == "*" or (offer.machine is not None and machine in ("", offer.machine))
        cost = offer.command_cost if here else None
    by_size = len(fire.action.payload) // d.limits.cost_chars
    if cost is not None and by_size > cost:
        return by_size
    return cost


def _choose(d: Draft, c: Step, offer: Offer) -> list[tuple[Fire, str]]:
    """W7: go through the fires that the offer serves, and take each for which there is room."""
    rooms, of_queue, chosen = dict(offer.rooms), Counter[str](), list[tuple[Fire, str]]()
    tasks = [fire for fire in d.running_fires(c.holder) if fire.way == "task"]
    for fire in sorted(
        _ready_fires(d), key=lambda f: (not lone_suspect(d, f), -f.action.priority, f.ready, f.id)
    ):
        way, queue = readiness.way_in_worker(d, fire), fire.action.queue
        if way is None or (cost := _cost(d, c, offer, fire, way)) is None:
            continue
        if len(chosen) == offer.most:
            break
        room = rooms.get(queue, offer.other_room)
        if room <= 0 or queues.full(d, queue, of_queue[queue]):
            continue
        if way == "task" and not _may_run_beside(d, fire, tasks):
            continue
        rooms[queue] = room - cost
        of_queue[queue] += 1
        chosen.append((fire, way))
        if way == "task":
            tasks.append(fire)
    return chosen


def _may_run_beside(d: Draft, fire: Fire, tasks: list[Fire]) -> bool:
    """W7, step 4: one suspect at a time, and nothing beside a lone one."""
    if any(lone_suspect(d, other) for other in tasks):
        return False
    if suspect(d, fire) and any(suspect(d, other) for other in tasks):
        return False
    return not (lone_suspect(d, fire) and tasks)


def start_chosen(d: Draft, c: Step, offer: Offer) -> list[Fire]:
    """W8: start each chosen fire that still may."""
    started = []
    for listed, way in _choose(d, c, offer):
        fire = _still_ready(d, listed.id)
        if (
            fire
            and readiness.way_in_worker(d, fire) == way
            and (way != "resume" or sessions.wake_up(d, fire))
        ):
            started.append(_start(d, fire, c.holder, way))
    return started


def hand_over(d: Draft, c: Step) -> list[Fire]:
    """W9: give a host the prompts that are ready for its sessions."""
    listed = [fire for fire in _ready_fires(d) if sessions.handed_over(d, c, fire)]
    started: list[Fire] = []
    for each in sorted(listed, key=lambda fire: (fire.ready, fire.id))[: d.limits.batch]:
        awake = any(other.action.session == each.action.session for other in started)
        if (fire := _still_ready(d, each.id)) and (awake or sessions.wake_up(d, fire)):
            started.append(_start(d, fire, c.holder, "handover"))
    return started


def _still_ready(d: Draft, id: int) -> Fire | None:
    """W8: no sweep may have looked at the fire's schedule lately, so its bounds are checked now."""
    if d.fires[id].ordinary:
        lifecycle.expire_if_over(d, d.fires[id].schedule)
    if (fire := d.fires[id]).state == "waiting":
        if ending := lifecycle.cut_off(d, fire):
            lifecycle.end_fire(d, id, *ending)
        elif lifecycle.stale_reason(d, fire) == "late":
            lifecycle.drop(d, fire, "late")
    return d.fires[id] if readiness.ready(d, d.fires[id]) else None


def _start(d: Draft, fire: Fire, holder: str, way: str) -> Fire:
    """F4: begin the fire's next attempt."""
    metered = way != "handover" and queues.has_rate(d, fire.action.queue)
    fire = d.change_fire(
        fire.id, state="running", attempt=fire.attempt + 1, holder=holder, way=way, metered=metered
    )
    d.log_fire("started", fire)
    return fire
