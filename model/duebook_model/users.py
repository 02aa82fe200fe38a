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
from duebook_model.lifecycle import (
    advance,
    clear,
    cut_off,
    end_fire,
    end_schedule,
    halt,
    make_fire,
    resume_as_of,
)
from duebook_model.occurrences import exhausted, used_up
from duebook_model.records import Fire, Plan, Schedule, Session

TIMING = ("rule", "start", "end", "for_ms", "times")


def advanced(d: Draft, id: int) -> Schedule:
    if id not in d.schedules:
        d.refuse("G2", "schedule_not_found")
    advance(d, id)
    return d.schedules[id]


def unended(d: Draft, id: int) -> Schedule:
    schedule = advanced(d, id)
    if schedule.ended:
        d.refuse("U5", "schedule_ended")
    return schedule


def named_fire(d: Draft, id: int) -> Fire:
    if id not in d.fires:
        d.refuse("G2", "fire_not_found")
    return d.fires[id]


def add(d: Draft, c: Add) -> Reply:
    """U1, U4: delete the schedules in `scope` that no plan names, and then take each plan."""
    for plan in c.plans:
        plans.check_rule(d, plan)
    names = [(plan.owner, plan.key) for plan in c.plans]
    if c.scope:
        for schedule in list(d.schedules.values()):
            owner, key = schedule.plan.owner, schedule.plan.key
            covered = owner == c.scope.owner and key is not None and key.startswith(c.scope.prefix)
            if covered and (owner, key) not in names and not schedule.sealed:
                _delete(d, schedule.id)
    taken = [
        _take(d, plans.normal(plan), names[index] in names[:index], c.deferring)
        for index, plan in enumerate(c.plans)
    ]
    return {"schedules": [{"id": id, "change": change} for id, change in taken]}


def _take(d: Draft, plan: Plan, named_before: bool, deferring: bool) -> tuple[int, str]:
    """U3: a plan with a key leaves alone, edits or replaces the schedule that has the key."""
    same_name = (s for s in d.schedules.values() if (s.plan.owner, s.plan.key) == (plan.owner, plan.key))
    old = None if plan.key is None else next(same_name, None)
    if old is None:
        return plans.create(d, plan), "created"
    if old.plan == plan and old.state != "cancelled":
        return old.id, "unchanged"
    if named_before:
        d.refuse("U3", "duplicate_key")
    plans.validate(d, plan)
    old = advanced(d, old.id)
    policy_alone = evolve(plan, **{name: getattr(old.plan, name) for name in TIMING})
    if _has_had_its_run(d, old, plan, same_timing=policy_alone == plan, deferring=deferring):
        if old.ended or policy_alone == old.plan:
            return old.id, "unchanged"
        plans.revise(d, old, policy_alone, set())
        return old.id, "edited"
    fixed = [(each.start, each.action.session, each.creator) for each in (old.plan, plan)]
    if not old.ended and fixed[0] == fixed[1] and not _spent(d, old, plan):
        plans.revise(d, old, plan, set())
        return old.id, "edited"
    _delete(d, old.id)
    d.change_schedule(old.id, plan=evolve(old.plan, key=None), keep=None)
    d.log("replaced", old.id)
    return plans.create(d, plan), "created"


def _has_had_its_run(d: Draft, old: Schedule, plan: Plan, same_timing: bool, deferring: bool) -> bool:
    """U3: the plan asks for the very work that the schedule has done, or has under way."""
    work = [(p.action.kind, p.action.target, p.action.payload, p.creator) for p in (old.plan, plan)]
    if work[0] != work[1] or old.state == "cancelled" or not (old.ended or exhausted(old)):
        return False
    if not same_timing and deferring and old.once and plan.rule.kind == "once" and old.made > 0:
        return True
    return same_timing


def _spent(d: Draft, old: Schedule, plan: Plan) -> bool:
    """U3: no edit would get the plan a fire."""
    same_once = old.once and plan.rule == old.plan.rule
    return exhausted(old) and (old.satisfied or same_once or used_up(evolve(old, plan=plan)))


def edit(d: Draft, c: Edit) -> Reply:
    """U5: replace some fields of a schedule's plan."""
    schedule, changes = unended(d, c.id), dict(c.changes)
    if "end" in changes or "for_ms" in changes:
        changes = {"end": None, "for_ms": None} | changes
    plans.revise(d, schedule, plans.normal(evolve(schedule.plan, **changes)), set(changes))
    return {}


def pause(d: Draft, c: Pause) -> Reply:
    """U6: make no fires and hold those that wait, until a resume or an instant."""
    schedule = unended(d, c.id)
    if c.until is not None and c.until <= d.wall:
        d.refuse("U6", "not_future")
    if (schedule.state, schedule.resume_at) != ("paused", c.until):
        d.change_schedule(c.id, state="paused", resume_at=c.until)
        d.log("paused", c.id)
    return {}


def resume(d: Draft, c: Resume) -> Reply:
    """U6: go on from now."""
    if unended(d, c.id).state == "paused":
        d.change_schedule(c.id, resume_at=None)
        resume_as_of(d, c.id, d.wall)
    return {}


def trigger(d: Draft, c: Trigger) -> Reply:
    """U7: make one extra fire now, without moving the schedule's own times."""
    schedule = unended(d, c.id)
    if schedule.state == "paused":
        d.refuse("U7", "schedule_paused")
    if schedule.plan.start is not None and d.wall < schedule.plan.start:
        d.refuse("U7", "outside_window")
    return {"fire": make_fire(d, c.id, "triggered", schedule.plan.action).id}


def delete(d: Draft, c: Delete) -> Reply:
    """U8: a session that exists for one schedule leaves nothing behind it."""
    deleted = _delete(d, c.id)
    creator, session = d.schedules[c.id].plan.creator, d.schedules[c.id].plan.action.session
    if None not in (creator, session) and creator != session:
        for id in [each.id for each in d.schedules.values() if each.plan.creator == session]:
            if not d.schedules[id].ended:
                delete(d, Delete(id))
    return {"deleted": deleted}


def _delete(d: Draft, id: int) -> bool:
    """U8: cancel a schedule and its waiting fires for good. False if it had already ended."""
    schedule = advanced(d, id)
    if schedule.sealed:
        return False
    if schedule.ended:
        d.change_schedule(id, before=None)
        d.log("sealed", id)
        clear(d, id)
        return False
    end_schedule(d, id, "cancelled")
    d.change_schedule(id, before=None, keep=None)
    clear(d, id)
    for fire in d.waiting_fires(id):
        if not fire.ordinary:
            end_fire(d, fire.id, "cancelled", "deleted")
    return True


def cancel(d: Draft, c: Cancel) -> Reply:
    """U9: end one waiting fire, and leave its schedule to go on."""
    if named_fire(d, c.fire).state != "waiting":
        d.refuse("U9", "fire_not_waiting")
    end_fire(d, c.fire, "cancelled", "cancelled")
    return {}


def report(d: Draft, c: Report) -> Reply:
    """U10: keep what a session says that it did about a prompt."""
    fire = named_fire(d, c.fire)
    if fire.way not in ("handover", "resume"):
        d.refuse("U10", "not_delivered")
    d.change_fire(fire.id, report=c.report)
    d.log("reported", fire.schedule, fire=fire.id)
    if fire.ordinary and fire.report is None:
        bad_reports = d.schedules[fire.schedule].bad_reports + 1 if c.failed else 0
        d.change_schedule(fire.schedule, bad_reports=bad_reports)
        if c.failed and bad_reports >= d.limits.report_streak:
            halt(d, fire.schedule, "reports")
    return {}


def set_session(d: Draft, c: SetSession) -> Reply:
    """U11: record how a session is resumed, and whether it is another's child."""
    old = d.sessions.get(c.id)
    if old and old.stopped:
        d.refuse("U11", "session_stopped")
    new = evolve(old or Session(c.id), resume=c.resume, machine=c.machine, child=c.child)
    sessions.renew(d, new)
    if new != old:
        d.log("session", subject=c.id)
    return {}


def stop(d: Draft, c: Stop) -> Reply:
    """U12: end a session for good, and with it every prompt for it."""
    session = sessions.need(d, c.id)
    if session.stopped:
        return {}
    sessions.renew(d, evolve(session, stopped=True))
    d.log("stopped", subject=c.id)
    for schedule in [each for each in d.schedules.values() if each.in_scope_of(c.id)]:
        if schedule.plan.action.session == c.id and not schedule.ended:
            _delete(d, schedule.id)
        for fire in d.waiting_fires(schedule.id):
            if fire.action.session == c.id and not cut_off(d, fire):
                end_fire(d, fire.id, "cancelled", "stopped")
    return {}
