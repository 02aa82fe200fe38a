"""V1, V2, U2 and U5: how a plan becomes a schedule, or changes one."""

from attrs import evolve

from duebook_model import calendars, cron, sessions
from duebook_model.draft import Draft
from duebook_model.lifecycle import afresh, end_if_finished, take_present_action, watch, withdraw
from duebook_model.occurrences import exhausted, first_after_cursor, offset_ms
from duebook_model.records import LAST_INSTANT, Plan, Schedule
from duebook_model.zones import DAY_MS


def normal(plan: Plan) -> Plan:
    return evolve(plan, overlap="allow") if plan.missed == "all" else plan


def check_rule(d: Draft, plan: Plan) -> None:
    """V1, step 1: refuse a rule, exclusions or a zone that cannot be read."""
    rule, exclude = plan.rule, plan.exclude
    if rule.kind == "cron" and cron.parse(rule.cron, rule.zone) is None:
        d.refuse("V1", "invalid_rule")
    if rule.kind == "calendar" and not calendars.is_interval(rule.days, rule.months, str(rule.zone)):
        d.refuse("V1", "invalid_rule")
    if exclude and not (
        exclude.dates and calendars.is_exclude(exclude.dates) and calendars.is_zone(exclude.zone)
    ):
        d.refuse("V1", "invalid_rule")


def validate(d: Draft, plan: Plan) -> None:
    """V1: refuse a plan that makes no sense."""
    rule, alarm = plan.rule, plan.on_failure
    actions = [plan.action, alarm] if alarm else [plan.action]
    check_rule(d, plan)
    if rule.every_ms is not None and rule.every_ms < 1000:
        d.refuse("V1", "frequency_too_high")
    if plan.end is not None and plan.for_ms is not None:
        d.refuse("V1", "invalid_window")
    counts = (plan.times, plan.pause_after, plan.max_late_ms, plan.alert_after_ms)
    if (
        any(count is not None and count < 1 for count in counts)
        or not 0 <= plan.jitter_ms <= 86_400_000
        or any(abs(action.priority) > 1000 for action in actions)
        or (rule.kind == "once" and plan.exclude)
    ):
        d.refuse("V1", "invalid_policy")
    if plan.action.check is not None and plan.action.kind != "prompt":
        d.refuse("V1", "invalid_action")
    if any(action.kind == "prompt" and action.lock is not None for action in actions):
        d.refuse("V1", "invalid_action")
    if alarm and (alarm.check is not None or alarm.session not in (None, plan.action.session, plan.creator)):
        d.refuse("V1", "invalid_action")


def _in_range(d: Draft, instant: int) -> int:
    if not 0 <= instant <= LAST_INSTANT:
        d.refuse("V2", "time_out_of_range")
    return instant


def _arm(d: Draft, plan: Plan, old: Schedule | None) -> int:
    """V2: the anchor. `old` is the schedule as it was, unless it is new."""
    rule = plan.rule
    if rule.kind == "cron":
        return 0
    if rule.kind == "once":
        return _in_range(d, d.wall + (rule.after_ms or 0) if rule.at is None else rule.at)
    new_start = old is None or old.plan.start != plan.start
    if plan.start is not None and (rule.kind == "calendar" or new_start or plan.start > d.wall):
        return _in_range(d, plan.start)
    if rule.kind == "calendar" and old is not None:
        if old.plan.rule.kind == "calendar":
            return old.anchor
        if (every_ms := old.plan.rule.every_ms) and every_ms % DAY_MS == 0:
            return _in_range(d, d.wall + every_ms - (d.wall - old.anchor) % every_ms)
    return _in_range(d, d.wall)


def _set_window(d: Draft, plan: Plan) -> int | None:
    """V2: the end."""
    end = plan.end if plan.for_ms is None else max(plan.start or 0, d.wall) + plan.for_ms
    if end is not None and _in_range(d, end) <= d.wall:
        d.refuse("V2", "not_future")
    return end


def admit(d: Draft, session: str) -> None:
    """U2: the session may have one more schedule."""
    sessions.check_may_own(d, session)
    owned = sum(not other.ended and other.in_scope_of(session) for other in d.schedules.values())
    if owned >= d.limits.session_cap:
        d.refuse("U2", "too_many_schedules")


def create(d: Draft, plan: Plan) -> int:
    """U2: make a new schedule."""
    validate(d, plan)
    for session in (plan.creator, plan.action.session):
        if session is not None:
            admit(d, session)
    anchor, end = _arm(d, plan, None), _set_window(d, plan)
    d.last_schedule += 1
    schedule = afresh(d, Schedule(d.last_schedule, plan, d.wall, "active", anchor, end, -1), d.wall)
    if first_after_cursor(schedule) is None:
        d.refuse("U2", "empty_window")
    d.put_schedule(schedule)
    watch(d, schedule.id, d.wall)
    d.log("created", schedule.id)
    return schedule.id


def revise(d: Draft, old: Schedule, plan: Plan, named: set[str]) -> None:
    """U5: `named` holds the fields that are among the changes."""
    validate(d, plan)
    if plan.action.session != old.plan.action.session:
        d.refuse("U5", "invalid_action")
    new_start = plan.start != old.plan.start
    armed = plan.rule != old.plan.rule or ("rule" in named and plan.rule.after_ms is not None)
    armed = armed or (new_start and not old.once)
    if armed and old.once:
        for fire in d.waiting_fires(old.id):
            if fire.kind == "occurrence" and not fire.news:
                withdraw(d, fire, "rescheduled")
    if new_start:
        _withdraw_before(d, old, plan.start or 0)
    d.put_schedule(_retimed(d, old, plan, armed, "for_ms" in named))
    if (plan.action.payload, plan.action.check) != (old.plan.action.payload, old.plan.action.check):
        d.change_schedule(old.id, digest=None)
    if armed or new_start or plan.alert_after_ms != old.plan.alert_after_ms:
        watch(d, old.id, d.wall)
    d.log("edited", old.id)
    for fire in d.waiting_fires(old.id):
        take_present_action(d, fire)
    end_if_finished(d, old.id)


def _withdraw_before(d: Draft, old: Schedule, start: int) -> None:
    """U5: no attempt may start before the new window does, or go on waiting for the old one."""
    for fire in d.open_fires(old.id):
        earliest = min(fire.due if fire.first is None else fire.first, fire.ready)
        if fire.bound_by_window and (earliest < start or d.wall < (old.plan.start or 0)):
            if fire.state == "running":
                d.refuse("U5", "fire_running")
            withdraw(d, fire, "rescheduled")


def _retimed(d: Draft, old: Schedule, plan: Plan, armed: bool, names_length: bool) -> Schedule:
    """U5, steps 4 to 7: the schedule with its new plan, anchor, window and cursor."""
    new = evolve(d.schedules[old.id], plan=plan)
    if armed:
        new = evolve(new, anchor=_arm(d, plan, old), cursor=min(new.cursor, d.mark))
    window_differs = (plan.end, plan.for_ms) != (old.plan.end, old.plan.for_ms)
    new_start = plan.start != old.plan.start
    if window_differs or ((names_length or new_start) and plan.for_ms is not None):
        new = evolve(new, end=_set_window(d, plan))
    if new.once and armed and new.anchor <= new.cursor:
        d.refuse("U5", "not_future")
    other_dates = plan.exclude != old.plan.exclude
    if armed or exhausted(old):
        new = afresh(d, new, d.wall)
    elif other_dates:
        new = afresh(d, new, d.wall - offset_ms(new))
    if (armed or other_dates or (new_start and not exhausted(new))) and first_after_cursor(new) is None:
        d.refuse("U5", "empty_window")
    return new
