"""U1 to U12: the commands of users."""

from attrs import evolve

from duebook_model import plans, sessions
from duebook_model.commands import (
    Add,
    Cancel,
    Delete,
    Edit,
    Pause,
    Reply,
    Report,
    Resume,
    SetSession,
    Stop,
    Trigger,
)
from duebook_model.draft import Draft
from duebook_model.lifecycle import advance, end_fire, end_schedule, make_fire
from duebook_model.occurrences import exhausted, offset_ms, used_up
from duebook_model.records import Fire, Plan, Schedule, Session


def _advanced(d: Draft, id: int) -> Schedule:
    if id not in d.schedules:
        d.refuse("G2", "schedule_not_found")
    advance(d, id)
    return d.schedules[id]


def _unended(d: Draft, id: int) -> Schedule:
    schedule = _advanced(d, id)
    if schedule.ended:
        d.refuse("U5", "schedule_ended")
    return schedule


def _fire(d: Draft, id: int) -> Fire:
    if id not in d.fires:
        d.refuse("G2", "fire_not_found")
    return d.fires[id]


def add(d: Draft, c: Add) -> Reply:
    """U1, U4."""
    d.reach("U1")
    for plan in c.plans:
        plans.check_cron(d, plan)
    names = [(plan.owner, plan.key) for plan in c.plans]
    if c.scope:
        for schedule in list(d.schedules.values()):
            owner, key = schedule.plan.owner, schedule.plan.key
            covered = owner == c.scope.owner and key is not None and key.startswith(c.scope.prefix)
            if covered and (owner, key) not in names and not schedule.ended:
                d.reach("U4")
                _delete(d, schedule.id)
    taken = [
        _take(d, plans.normal(plan), names[index] in names[:index]) for index, plan in enumerate(c.plans)
    ]
    return {"schedules": [{"id": id, "change": change} for id, change in taken]}


def _take(d: Draft, plan: Plan, named_before: bool) -> tuple[int, str]:
    """U3."""
    same_name = (s for s in d.schedules.values() if (s.plan.owner, s.plan.key) == (plan.owner, plan.key))
    old = None if plan.key is None else next(same_name, None)
    if old is None:
        return plans.create(d, plan), "created"
    if old.plan == plan and old.state != "cancelled":
        d.reach("U3 unchanged")
        return old.id, "unchanged"
    if named_before:
        d.refuse("U3", "duplicate_key")
    old = _advanced(d, old.id)
    fixed = [(each.start, each.action.session, each.creator) for each in (old.plan, plan)]
    if not old.ended and fixed[0] == fixed[1] and not _spent(d, old, plan):
        d.reach("U3 edited")
        plans.revise(d, old, plan, set())
        return old.id, "edited"
    d.reach("U3 replaced")
    _delete(d, old.id)
    d.change_schedule(old.id, plan=evolve(old.plan, key=None))
    d.log("replaced", old.id)
    return plans.create(d, plan), "created"


def _spent(d: Draft, old: Schedule, plan: Plan) -> bool:
    """U3."""
    same_once = old.once and plan.rule == old.plan.rule
    if exhausted(old) and (old.satisfied or same_once or used_up(evolve(old, plan=plan))):
        d.reach("U3 spent")
        return True
    return False


def edit(d: Draft, c: Edit) -> Reply:
    """U5."""
    schedule, changes = _unended(d, c.id), dict(c.changes)
    if "end" in changes or "for_ms" in changes:
        changes = {"end": None, "for_ms": None} | changes
    plans.revise(d, schedule, plans.normal(evolve(schedule.plan, **changes)), set(changes))
    return {}


def pause(d: Draft, c: Pause) -> Reply:
    """U6."""
    if _unended(d, c.id).state == "active":
        d.reach("U6 paused")
        d.change_schedule(c.id, state="paused")
        d.log("paused", c.id)
    return {}


def resume(d: Draft, c: Resume) -> Reply:
    """U6."""
    schedule = _unended(d, c.id)
    if schedule.state == "paused":
        d.reach("U6 resumed")
        cursor = schedule.cursor if schedule.once else max(schedule.cursor, d.wall - offset_ms(schedule))
        d.change_schedule(c.id, state="active", streak=0, cursor=cursor)
        d.log("resumed", c.id)
    return {}


def trigger(d: Draft, c: Trigger) -> Reply:
    """U7."""
    schedule = _unended(d, c.id)
    if schedule.state == "paused":
        d.refuse("U7", "schedule_paused")
    if schedule.plan.start is not None:
        d.edge("U7 start", d.wall - schedule.plan.start)
        if d.wall < schedule.plan.start:
            d.refuse("U7", "outside_window")
    return {"fire": make_fire(d, c.id, "triggered", schedule.plan.action).id}


def delete(d: Draft, c: Delete) -> Reply:
    return {"deleted": _delete(d, c.id)}


def _delete(d: Draft, id: int) -> bool:
    """U8."""
    if _advanced(d, id).ended:
        return False
    d.reach("U8")
    end_schedule(d, id, "cancelled")
    for fire in d.waiting_fires(id):
        end_fire(d, fire.id, "cancelled", "deleted")
    return True


def cancel(d: Draft, c: Cancel) -> Reply:
    """U9."""
    if _fire(d, c.fire).state != "waiting":
        d.refuse("U9", "fire_not_waiting")
    d.reach("U9")
    end_fire(d, c.fire, "cancelled", "cancelled")
    return {}


def report(d: Draft, c: Report) -> Reply:
    """U10."""
    if _fire(d, c.fire).way not in ("handover", "resume"):
        d.refuse("U10", "not_delivered")
    d.reach("U10")
    d.log("reported", d.change_fire(c.fire, report=c.report).schedule, fire=c.fire)
    return {}


def set_session(d: Draft, c: SetSession) -> Reply:
    """U11."""
    old, new = d.sessions.get(c.id), Session(c.id, c.resume, c.machine, c.child)
    if old and old.stopped:
        d.refuse("U11", "session_stopped")
    if new != old:
        d.reach("U11")
        d.sessions[c.id] = new
        d.log("session", subject=c.id)
    return {}


def stop(d: Draft, c: Stop) -> Reply:
    """U12."""
    session = sessions.need(d, c.id)
    if session.stopped:
        return {}
    d.reach("U12")
    d.sessions[c.id] = evolve(session, stopped=True)
    d.log("stopped", subject=c.id)
    for schedule in [each for each in d.schedules.values() if each.in_scope_of(c.id)]:
        if schedule.plan.action.session == c.id:
            _delete(d, schedule.id)
        for fire in d.waiting_fires(schedule.id):
            if fire.action.session == c.id:
                d.reach("U12 aside")
                end_fire(d, fire.id, "cancelled", "stopped")
    return {}
