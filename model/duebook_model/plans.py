"""V1, V2, U2 and U5: how a plan becomes a schedule, or changes one."""

from attrs import evolve

from duebook_model import cron, sessions
from duebook_model.draft import Draft
from duebook_model.lifecycle import end_if_finished
from duebook_model.occurrences import exhausted, first_after_cursor
from duebook_model.records import LAST_INSTANT, Plan, Schedule


def normal(plan: Plan) -> Plan:
    return evolve(plan, overlap="allow") if plan.missed == "all" else plan


def check_cron(d: Draft, plan: Plan) -> None:
    """V1."""
    if plan.rule.kind == "cron" and cron.parse(plan.rule.cron, plan.rule.zone) is None:
        d.refuse("V1", "invalid_rule")


def _validate(d: Draft, plan: Plan) -> None:
    """V1."""
    rule, alarm = plan.rule, plan.on_failure
    check_cron(d, plan)
    if rule.kind == "cron":
        d.reach("O5")
    if rule.every_ms is not None and rule.every_ms < 1000:
        d.refuse("V1", "frequency_too_high")
    if plan.end is not None and plan.for_ms is not None:
        d.refuse("V1", "invalid_window")
    counts = [count for count in (plan.times, plan.pause_after) if count is not None]
    if any(count < 1 for count in counts) or not 0 <= plan.jitter_ms <= 86_400_000:
        d.refuse("V1", "invalid_policy")
    if plan.action.check is not None and plan.action.kind != "prompt":
        d.refuse("V1", "invalid_action")
    if alarm and (alarm.check is not None or alarm.session not in (None, plan.action.session, plan.creator)):
        d.refuse("V1", "invalid_action")


def _in_range(d: Draft, instant: int) -> int:
    if not 0 <= instant <= LAST_INSTANT:
        d.refuse("V2", "time_out_of_range")
    return instant


def _arm(d: Draft, plan: Plan, new: bool) -> int:
    """V2: the anchor."""
    if plan.rule.kind == "cron":
        return 0
    if plan.rule.kind == "once":
        return _in_range(d, d.wall + (plan.rule.after_ms or 0) if plan.rule.at is None else plan.rule.at)
    return _in_range(d, plan.start if plan.start is not None and (new or plan.start > d.wall) else d.wall)


def _set_window(d: Draft, plan: Plan) -> int | None:
    """V2: the end."""
    end = plan.end if plan.for_ms is None else max(plan.start or 0, d.wall) + plan.for_ms
    if end is not None:
        d.edge("V2 end", end - d.wall)
        if _in_range(d, end) <= d.wall:
            d.refuse("V2", "not_future")
    return end


def create(d: Draft, plan: Plan) -> int:
    """U2."""
    _validate(d, plan)
    for session in (plan.creator, plan.action.session):
        if session is not None:
            sessions.check_may_own(d, session)
            owned = sum(not other.ended and other.in_scope_of(session) for other in d.schedules.values())
            if owned >= d.limits.session_cap:
                d.refuse("U2", "too_many_schedules")
    anchor, end = _arm(d, plan, new=True), _set_window(d, plan)
    d.last_schedule += 1
    cursor = -1 if plan.rule.kind == "once" else d.wall
    schedule = Schedule(d.last_schedule, plan, d.wall, "active", anchor, end, cursor)
    if first_after_cursor(schedule) is None:
        d.refuse("U2", "empty_window")
    d.put_schedule(schedule)
    d.log("created", schedule.id)
    return schedule.id


def revise(d: Draft, old: Schedule, plan: Plan, named: set[str]) -> None:
    """U5: `named` holds the fields that are among the changes."""
    _validate(d, plan)
    if plan.action.session != old.plan.action.session:
        d.refuse("U5", "invalid_action")
    new = evolve(old, plan=plan, digest=old.digest if plan.action == old.plan.action else None)
    armed = plan.rule != old.plan.rule or ("rule" in named and plan.rule.after_ms is not None)
    if armed:
        d.reach("U5 armed")
        new = evolve(new, anchor=_arm(d, plan, new=False), cursor=min(new.cursor, d.mark))
    window_differs = (plan.end, plan.for_ms) != (old.plan.end, old.plan.for_ms)
    if window_differs or ("for_ms" in named and plan.for_ms is not None):
        d.reach("U5 window")
        new = evolve(new, end=_set_window(d, plan))
    if new.once and armed and new.anchor <= new.cursor:
        d.refuse("U5", "not_future")
    if not new.once and (armed or exhausted(old)):
        new = evolve(new, cursor=max(new.cursor, d.wall))
    if armed and first_after_cursor(new) is None:
        d.refuse("U5", "empty_window")
    d.put_schedule(new)
    d.log("edited", new.id)
    end_if_finished(d, new.id)
