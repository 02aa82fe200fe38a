"""Rules A and F: how schedules make fires, and how both end. Each set of rules calls on the other."""

from typing import Any

from attrs import evolve

from duebook_model import queues, sessions
from duebook_model.draft import Draft
from duebook_model.occurrences import (
    exhausted,
    newest,
    next_due,
    next_occurrence,
    offset_ms,
    span,
    used_up,
)
from duebook_model.records import Action, Fire, Schedule, Span


def advance(d: Draft, id: int) -> None:
    """Account for all that time has brought a schedule."""
    if d.schedules[id].ended:
        clear(d, id)
        return
    _resume_if_due(d, d.schedules[id])
    if expire_if_over(d, id):
        return
    stale = [(fire, reason) for fire in d.waiting_fires(id) if (reason := stale_reason(d, fire))]
    for fire, reason in stale[: d.limits.batch]:
        drop(d, fire, reason)
    schedule = d.schedules[id]
    if (due := next_due(schedule)) is not None and due <= d.wall:
        _give_fires(d, id, _owed(d, schedule))
    _alert_if_overdue(d, d.schedules[id])
    end_if_finished(d, id)


def expire_if_over(d: Draft, id: int) -> bool:
    """A1: end a schedule whose window has closed. Returns whether it did."""
    schedule = d.schedules[id]
    if schedule.ended or schedule.end is None:
        return False
    if d.wall < schedule.end:
        return False
    if next_occurrence(schedule) is not None:
        rest = span(schedule, schedule.cursor, schedule.end, d.limits.count_cap)
        assert rest
        d.log("skipped", id, rest, reason="window")
        d.change_schedule(id, cursor=rest.last)
    end_schedule(d, id, "expired")
    clear(d, id)
    action = schedule.plan.action
    if action.session is not None and not sessions.stopped(d, action) and not schedule.satisfied:
        notice = evolve(action, delivery="followup", check=None, until_success=False, approved=True)
        make_fire(d, id, "notice", notice)
    return True


def late_from(d: Draft, fire: Fire) -> int | None:
    """A2: from when `max_late_ms` forbids the fire to start. A hold of its queue does not count against it."""
    max_late_ms = d.schedules[fire.schedule].plan.max_late_ms
    if fire.kind != "occurrence" or fire.news or max_late_ms is None:
        return None
    return None if queues.held(d, fire.action.queue) else max(fire.due, fire.freed or 0) + max_late_ms + 1


def stale_from(d: Draft, fire: Fire) -> int | None:
    """A2: when a waiting fire turns stale, as things stand."""
    plan = d.schedules[fire.schedule].plan
    if plan.max_late_ms is not None:
        return late_from(d, fire)
    perishable = fire.kind == "occurrence" and not fire.news and plan.missed == "skip"
    if perishable and fire.action.session is not None and not sessions.reachable(d, fire):
        return fire.due + d.limits.grace_ms + 1
    return None


def stale_reason(d: Draft, fire: Fire) -> str | None:
    """A2: None unless the waiting fire is stale now."""
    if (stale := stale_from(d, fire)) is None:
        return None
    if d.wall < stale:
        return None
    return "unreachable" if late_from(d, fire) is None else "late"


def drop(d: Draft, fire: Fire, reason: str) -> None:
    """A2: end a stale fire, unless it has absorbed an occurrence that may still run."""
    schedule, last = d.schedules[fire.schedule], fire.last
    if reason == "late" and fire.attempt == 0 and last is not None and last > (fire.occurrence or 0):
        in_time = d.wall <= last + offset_ms(schedule) + (schedule.plan.max_late_ms or 0)
        if in_time and can_shift(d, fire, last):
            shift(d, fire, last)
            return
    end_fire(d, fire.id, "missed", reason)


def _owed(d: Draft, schedule: Schedule) -> list[Span]:
    """A3 to A5. The three parts of the past range end at `lapsed`, `missed` and `past`."""
    plan, cursor, cap, offset = schedule.plan, schedule.cursor, d.limits.count_cap, offset_ms(schedule)
    past, beyond_grace = d.wall - offset, d.since - d.limits.grace_ms - 1 - offset
    if plan.max_late_ms is not None:
        lapsed = max(cursor, past - plan.max_late_ms - 1)
    else:
        lapsed = max(cursor, beyond_grace) if plan.missed == "skip" else cursor
    missed = lapsed if plan.missed == "skip" else max(lapsed, beyond_grace)
    last = newest(schedule, cursor, past, 1)[0]
    d.change_schedule(schedule.id, cursor=last)

    def whole(low: int, high: int) -> list[Span]:
        found = span(schedule, low, high, cap)
        return [found] if found else []

    def singly(low: int, high: int) -> list[Span]:
        kept = newest(schedule, low, high, d.limits.catch_up)
        for older in whole(low, kept[0] - 1) if kept else []:
            d.log("skipped", schedule.id, older, reason="overflow")
        return [Span(occurrence, occurrence, 1) for occurrence in kept]

    for too_late in whole(cursor, lapsed):
        d.log("skipped", schedule.id, too_late, reason="missed")
        if schedule.once:
            d.change_schedule(schedule.id, outcome="missed")
    if plan.overlap == "coalesce":
        return whole(lapsed, past)
    return (singly if plan.missed == "all" else whole)(lapsed, missed) + singly(missed, past)


def _give_fires(d: Draft, id: int, owed: list[Span]) -> None:
    """A6: give each owed span a fire, a share in one, or a recorded skip."""
    coalescing = d.schedules[id].plan.overlap == "coalesce"
    head = next((fire for fire in d.open_fires(id) if fire.ordinary), None)
    if owed and coalescing and head and stranded(head):
        d.log_fire("rearmed", d.change_fire(head.id, failures=head.action.retries))
    taken = {fire.occurrence for fire in d.fires_of(id)}
    for index, each in enumerate(owed):
        schedule = d.schedules[id]
        if used_up(schedule):
            rest = Span(each.first, owed[-1].last, sum(later.count for later in owed[index:]))
            d.log("skipped", id, rest, reason="times")
            return
        if each.last in taken:
            d.log("skipped", id, each, reason="repeated")
        elif coalescing and (
            fresh := [f for f in d.waiting_fires(id) if f.kind == "occurrence" and f.attempt == 0]
        ):
            d.change_fire(fresh[-1].id, count=fresh[-1].count + each.count, last=each.last)
            d.log("absorbed", id, each, fire=fresh[-1].id)
        else:
            d.change_schedule(id, made=schedule.made + 1)
            make_fire(d, id, "occurrence", schedule.plan.action, each)


def stranded(fire: Fire) -> bool:
    """T3: a prompt whose delivery has failed too often for a worker to try again."""
    deliverable = fire.state == "waiting" and fire.action.kind == "prompt" and not fire.checking
    return deliverable and fire.failures > fire.action.retries


def wake(d: Draft, schedule: Schedule) -> int | None:
    """A7: when advancing the schedule would next do something."""
    if schedule.ended:
        return 0 if any(cut_off(d, fire) for fire in d.waiting_fires(schedule.id)) else None
    times = [next_due(schedule), schedule.end]
    times.append(schedule.alert_at if schedule.state == "active" else schedule.resume_at)
    if schedule.plan.missed == "skip" or schedule.plan.max_late_ms is not None:
        times += [stale_from(d, fire) for fire in d.waiting_fires(schedule.id)]
    return min((time for time in times if time is not None), default=None)


def watched_until(schedule: Schedule, instant: int) -> int | None:
    """A8: when a schedule that is watched from an instant will have been silent for too long."""
    if (after_ms := schedule.plan.alert_after_ms) is None:
        return None
    return max(instant, schedule.plan.start or 0, schedule.anchor if schedule.once else 0) + after_ms


def watch(d: Draft, id: int, instant: int) -> None:
    """A8: count the time without a success from this instant."""
    d.change_schedule(id, alert_at=watched_until(d.schedules[id], instant))


def _alert_if_overdue(d: Draft, schedule: Schedule) -> None:
    """A8: log a silence that has gone on for too long, once."""
    if schedule.state == "active" and schedule.alert_at is not None and d.wall >= schedule.alert_at:
        d.change_schedule(schedule.id, alert_at=None)
        d.log("overdue", schedule.id)


def _resume_if_due(d: Draft, schedule: Schedule) -> None:
    """A9: end a pause whose time is up, so that an occurrence at that very time runs."""
    if schedule.state == "paused" and schedule.resume_at is not None and d.wall >= schedule.resume_at:
        resume_as_of(d, schedule.id, schedule.resume_at - 1)
        d.change_schedule(schedule.id, former=schedule.former)


def resume_as_of(d: Draft, id: int, instant: int) -> None:
    """U6: go on from an instant, passing over the occurrences of the pause."""
    schedule = d.change_schedule(id, state="active", streak=0, bad_reports=0)
    d.put_schedule(afresh(d, schedule, instant - offset_ms(schedule)))
    watch(d, id, instant)
    d.log("resumed", id)


def afresh(d: Draft, schedule: Schedule, instant: int) -> Schedule:
    """V3: nobody has asked for its occurrences up to this instant."""
    if schedule.once:
        return schedule
    cursor = max(schedule.cursor, instant)
    return evolve(schedule, cursor=cursor, began=cursor, former=d.peaks)


def make_fire(d: Draft, id: int, kind: str, action: Action, owed: Span | None = None, **fields: Any) -> Fire:
    """F1. `fields` are what an alarm or a replay has of its own."""
    d.last_fire += 1
    d.log("made", id, owed, fire=d.last_fire, reason=None if owed else kind)
    due = owed.last + offset_ms(d.schedules[id]) if owed else d.wall
    if owed:
        fields = {"occurrence": owed.last, "first": owed.first, "last": owed.last, "count": owed.count}
    fire = Fire(
        d.last_fire, id, action, kind, "waiting", None, 0, due, due, checking=action.check is not None
    )
    return d.put_fire(evolve(fire, **fields))


def wait_again(d: Draft, fire: Fire) -> None:
    """F5: an attempt is over and the fire is not. It waits for another, unless there can be none."""
    if sessions.stopped(d, fire.action):
        end_fire(d, fire.id, "cancelled", "stopped")
    elif ending := cut_off(d, fire):
        end_fire(d, fire.id, *ending)
    else:
        take_present_action(d, d.change_fire(fire.id, state="waiting"))


def end_fire(d: Draft, id: int, state: str, reason: str | None = None) -> None:
    """F6: end a fire, with all that follows for its schedule."""
    fire, keep = d.fires[id], None
    if state == "failed":
        keep = d.age + d.limits.keep_failures_ms
    elif fire.result is not None or fire.way not in (None, "task"):
        keep = d.age + d.limits.keep_results_ms
    fire = d.change_fire(id, state=state, keep=keep)
    d.log_fire(state, fire, reason)
    if not fire.ordinary:
        return
    schedule = d.change_schedule(fire.schedule, outcome=state)
    if state in ("completed", "delivered"):
        d.change_schedule(schedule.id, streak=0, succeeded=d.wall)
        if not schedule.ended:
            watch(d, schedule.id, d.wall)
    elif state == "failed":
        count_failure(d, fire)
    end_if_finished(d, schedule.id)


def end_if_finished(d: Draft, id: int) -> None:
    """F7: end a schedule that will make no more fires and has none open."""
    schedule = d.schedules[id]
    if schedule.ended or not exhausted(schedule) or any(fire.ordinary for fire in d.open_fires(id)):
        return
    if schedule.once and schedule.outcome in ("missed", "failed", "cancelled"):
        end_schedule(d, id, schedule.outcome)
    else:
        end_schedule(d, id, "done")


def end_schedule(d: Draft, id: int, state: str) -> None:
    """F7: it remembers the state that it ended from, in case it comes back."""
    schedule = d.schedules[id]
    keep = None if schedule.plan.key is None else d.age + d.limits.keep_keys_ms
    d.change_schedule(id, state=state, before=schedule.state, alert_at=None, keep=keep)
    d.log("ended", id, reason=state)


def reopen(d: Draft, id: int, state: str) -> None:
    """C4, U13: bring an ended schedule back. A notice that it has expired is no longer true."""
    d.change_schedule(id, state=state, before=None, keep=None)
    d.log("reopened", id)
    for fire in d.waiting_fires(id):
        if fire.kind == "notice":
            withdraw(d, fire, "correction")


def cut_off(d: Draft, fire: Fire) -> tuple[str, str] | None:
    """F8: the state and the reason with which a fire must end because its schedule has, if it must."""
    schedule = d.schedules[fire.schedule]
    if schedule.state == "expired" and fire.bound_by_window:
        return "missed", "window"
    return ("cancelled", "deleted") if fire.ordinary and schedule.sealed else None


def clear(d: Draft, id: int) -> None:
    """F8: a batch at a time, so that no command holds the store for long."""
    waiting = d.waiting_fires(id)
    doomed = [(fire, ending) for fire in waiting if (ending := cut_off(d, fire))]
    for fire, ending in doomed[: d.limits.batch]:
        end_fire(d, fire.id, *ending)


def give_up_occurrence(d: Draft, fire: Fire) -> None:
    """F10: the occurrence can then get another fire."""
    schedule = d.schedules[fire.schedule]
    cursor = -1 if schedule.once and schedule.anchor == fire.occurrence else schedule.cursor
    d.change_schedule(schedule.id, cursor=cursor, made=schedule.made - 1)
    d.change_fire(fire.id, occurrence=None)


def withdraw(d: Draft, fire: Fire, reason: str) -> None:
    """F10: cancel a fire as if it had never been made, so that it is no outcome of its schedule."""
    if fire.occurrence is not None:
        give_up_occurrence(d, fire)
    d.log_fire("cancelled", d.change_fire(fire.id, state="cancelled"), reason)


def can_shift(d: Draft, fire: Fire, occurrence: int) -> bool:
    """F10: no two fires of a schedule have one occurrence as their own."""
    return all(other.occurrence != occurrence for other in d.fires_of(fire.schedule))


def shift(d: Draft, fire: Fire, occurrence: int) -> None:
    """F10: make another of the occurrences that a fire stands for its own."""
    due = occurrence + offset_ms(d.schedules[fire.schedule])
    d.log_fire("shifted", d.change_fire(fire.id, occurrence=occurrence, due=due, ready=due))


def take_present_action(d: Draft, fire: Fire) -> None:
    """F11: a waiting fire runs what its schedule says now, and keeps the try that it was waiting for."""
    plan = d.schedules[fire.schedule].plan
    action = plan.action if fire.ordinary else plan.on_failure if fire.kind == "alarm" else None
    if action is not None and action != fire.action and action.session == fire.action.session:
        checking = action.check is not None and (fire.checking or fire.action.check is None)
        changed = d.change_fire(fire.id, action=action, checking=checking)
        if stranded(changed) and not stranded(fire):
            d.change_fire(fire.id, failures=action.retries)


def count_failure(d: Draft, fire: Fire) -> None:
    """F13: raise the alarm, and pause a schedule that keeps failing."""
    schedule = d.change_schedule(fire.schedule, streak=d.schedules[fire.schedule].streak + 1)
    alarm, pause_after = schedule.plan.on_failure, schedule.plan.pause_after
    if alarm and schedule.state != "cancelled" and not sessions.stopped(d, alarm):
        asides = sum(not other.ordinary for other in d.open_fires(schedule.id))
        if asides < d.limits.aside_cap:
            make_fire(d, schedule.id, "alarm", alarm, cause=fire.id)
    if pause_after is not None and schedule.streak >= pause_after:
        halt(d, schedule.id, "failures")


def halt(d: Draft, id: int, reason: str) -> None:
    """F13: pause a schedule that keeps going wrong."""
    if d.schedules[id].state != "active" or exhausted(d.schedules[id]):
        return
    advance(d, id)
    if d.schedules[id].state == "active":
        d.change_schedule(id, state="paused", resume_at=None)
        d.log("paused", id, reason=reason)
