"""A1 to A7 and F1 to F7: how schedules make fires, and how both end. Each set of rules calls on the other."""

from attrs import evolve

from duebook_model import cron, sessions
from duebook_model.draft import Draft
from duebook_model.occurrences import exhausted, newest, next_occurrence, offset_ms, span, used_up
from duebook_model.records import Action, Fire, Schedule, Span


def advance(d: Draft, id: int) -> None:
    if d.schedules[id].ended or expire_if_over(d, id):
        return
    for fire in d.waiting_fires(id):
        if (stale := stale_from(d, fire)) is not None:
            d.edge("A2 grace", d.wall - stale)
            if d.wall >= stale:
                d.reach("A2")
                end_fire(d, fire.id, "missed", "unreachable")
    schedule = d.schedules[id]
    if (due := next_due(schedule)) is not None and due <= d.wall:
        _give_fires(d, id, _owed(d, schedule))
    end_if_finished(d, id)


def expire_if_over(d: Draft, id: int) -> bool:
    """A1."""
    schedule = d.schedules[id]
    if schedule.ended or schedule.end is None:
        return False
    d.edge("A1 end", d.wall - schedule.end)
    if d.wall < schedule.end:
        return False
    d.reach("A1")
    if next_occurrence(schedule) is not None:
        rest = span(schedule, schedule.cursor, schedule.end, d.limits.count_cap)
        assert rest
        d.reach("A1 skipped")
        d.log("skipped", id, rest, reason="window")
        d.change_schedule(id, cursor=rest.last)
    end_schedule(d, id, "expired")
    for fire in d.waiting_fires(id):
        if fire.ordinary:
            end_fire(d, fire.id, "missed", "window")
    action = schedule.plan.action
    if action.session is not None and not sessions.stopped(d, action):
        d.reach("A1 notice")
        make_fire(d, id, "notice", evolve(action, delivery="followup", check=None, until_success=False))
    return True


def stale_from(d: Draft, fire: Fire) -> int | None:
    """A2: when a waiting fire turns stale, as things stand."""
    perishable = fire.kind == "occurrence" and d.schedules[fire.schedule].plan.missed == "skip"
    if perishable and fire.action.session is not None and not sessions.reachable(d, fire):
        return fire.due + d.limits.grace_ms + 1
    return None


def next_due(schedule: Schedule) -> int | None:
    occurrence = next_occurrence(schedule)
    return None if occurrence is None else occurrence + offset_ms(schedule)


def _owed(d: Draft, schedule: Schedule) -> list[Span]:
    """A3 to A5: account for the past range. Missed is `(cursor, late]`, and timely is `(late, past]`."""
    plan, cursor, cap = schedule.plan, schedule.cursor, d.limits.count_cap
    past = d.wall - offset_ms(schedule)
    late = max(cursor, d.since - d.limits.grace_ms - 1 - offset_ms(schedule))
    last = newest(schedule, cursor, past, 1)[0]
    d.change_schedule(schedule.id, cursor=last)
    d.reach("O2 offset" if past < d.wall else "O2 no offset")
    d.reach(f"O1 {plan.rule.kind}")
    if plan.rule.zone is not None:
        d.reach("O7" if cron.near_clock_change(plan.rule.zone, last) else "O6")
    d.edge("A3 grace", d.since - d.limits.grace_ms - offset_ms(schedule) - last)

    def whole(low: int, high: int) -> list[Span]:
        found = span(schedule, low, high, cap)
        if found and plan.rule.kind == "cron" and found.count == cap:
            d.reach("O4 capped")
        return [found] if found else []

    def singly(low: int, high: int) -> list[Span]:
        kept = newest(schedule, low, high, d.limits.catch_up)
        for older in whole(low, kept[0] - 1) if kept else []:
            d.reach("A5 overflow")
            d.log("skipped", schedule.id, older, reason="overflow")
        return [Span(occurrence, occurrence, 1) for occurrence in kept]

    if plan.missed == "skip":
        for missed in whole(cursor, late):
            d.reach("A4")
            d.log("skipped", schedule.id, missed, reason="missed")
            if schedule.once:
                d.change_schedule(schedule.id, outcome="missed")
        d.reach("A5 skip")
        return whole(late, past) if plan.overlap == "coalesce" else singly(late, past)
    if plan.missed == "latest":
        d.reach("A5 latest")
        return whole(cursor, past) if plan.overlap == "coalesce" else whole(cursor, late) + singly(late, past)
    d.reach("A5 all")
    return singly(cursor, late) + singly(late, past)


def _give_fires(d: Draft, id: int, owed: list[Span]) -> None:
    """A6."""
    taken = {fire.occurrence for fire in d.fires.values() if fire.schedule == id}
    for index, each in enumerate(owed):
        schedule = d.schedules[id]
        if used_up(schedule):
            d.reach("A6 times")
            rest = Span(each.first, owed[-1].last, sum(later.count for later in owed[index:]))
            d.log("skipped", id, rest, reason="times")
            return
        if each.last in taken:
            d.reach("A6 repeated")
            d.log("skipped", id, each, reason="repeated")
        elif schedule.plan.overlap == "coalesce" and (
            fresh := [f for f in d.waiting_fires(id) if f.kind == "occurrence" and f.attempt == 0]
        ):
            d.reach("A6 absorbed")
            d.change_fire(fresh[-1].id, count=fresh[-1].count + each.count)
            d.log("absorbed", id, each, fire=fresh[-1].id)
        else:
            d.reach("A6 made")
            d.change_schedule(id, made=schedule.made + 1)
            make_fire(d, id, "occurrence", schedule.plan.action, each)


def wake(d: Draft, schedule: Schedule) -> int | None:
    """A7."""
    if schedule.ended:
        return None
    times = [next_due(schedule), schedule.end]
    if schedule.plan.missed == "skip":
        times += [stale_from(d, fire) for fire in d.waiting_fires(schedule.id)]
    known = [time for time in times if time is not None]
    return min(known) if known else None


def make_fire(
    d: Draft, id: int, kind: str, action: Action, owed: Span | None = None, cause: int | None = None
) -> Fire:
    """F1."""
    d.reach(f"F1 {kind}")
    d.last_fire += 1
    due = owed.last + offset_ms(d.schedules[id]) if owed else d.wall
    occurrence, count = (owed.last, owed.count) if owed else (None, 0)
    d.log("made", id, owed, fire=d.last_fire, reason=None if owed else kind)
    checking = action.check is not None
    return d.put_fire(
        Fire(
            d.last_fire,
            id,
            action,
            kind,
            "waiting",
            occurrence,
            count,
            due,
            due,
            checking=checking,
            cause=cause,
        )
    )


def held(d: Draft, fire: Fire) -> bool:
    """F2."""
    schedule = d.schedules[fire.schedule]
    if not fire.ordinary:
        return False
    if schedule.state == "paused":
        d.reach("F2 paused")
        return True
    if schedule.plan.overlap == "coalesce" and any(
        other.schedule == schedule.id and other.id < fire.id and other.ordinary for other in d.open.values()
    ):
        d.reach("F2 behind")
        return True
    return False


def ready(d: Draft, fire: Fire) -> bool:
    """F3."""
    if fire.state != "waiting":
        return False
    d.edge("F3 ready", d.wall - fire.ready)
    return d.wall >= fire.ready and not held(d, fire)


def way_in_worker(d: Draft, fire: Fire) -> str | None:
    """F3."""
    if fire.action.kind != "prompt":
        return fire.action.kind
    if fire.checking:
        return "check"
    return "resume" if sessions.resumable(d, fire) else None


def start_fire(d: Draft, fire: Fire, holder: str, way: str) -> Fire:
    """F4."""
    d.reach(f"F4 {way}")
    fire = d.change_fire(fire.id, state="running", attempt=fire.attempt + 1, holder=holder, way=way)
    d.log_fire("started", fire)
    return fire


def wait_again(d: Draft, fire: Fire) -> None:
    """F5."""
    schedule = d.schedules[fire.schedule]
    if sessions.stopped(d, fire.action):
        d.reach("F5 stopped")
        end_fire(d, fire.id, "cancelled", "stopped")
    elif fire.ordinary and schedule.state == "expired":
        d.reach("F5 window")
        end_fire(d, fire.id, "missed", "window")
    elif fire.ordinary and schedule.ended:
        d.reach("F5 deleted")
        end_fire(d, fire.id, "cancelled", "deleted")
    else:
        d.change_fire(fire.id, state="waiting")


def end_fire(d: Draft, id: int, state: str, reason: str | None = None) -> None:
    """F6."""
    fire = d.change_fire(id, state=state)
    d.log_fire(state, fire, reason)
    if not fire.ordinary:
        return
    streak = d.schedules[fire.schedule].streak
    streak = {"failed": streak + 1, "completed": 0, "delivered": 0}.get(state, streak)
    schedule = d.change_schedule(fire.schedule, outcome=state, streak=streak)
    if state == "failed":
        _after_failure(d, schedule, fire)
    end_if_finished(d, schedule.id)


def _after_failure(d: Draft, schedule: Schedule, fire: Fire) -> None:
    """F6, steps 2 and 3."""
    alarm, pause_after = schedule.plan.on_failure, schedule.plan.pause_after
    if alarm and schedule.state != "cancelled" and not sessions.stopped(d, alarm):
        make_fire(d, schedule.id, "alarm", alarm, cause=fire.id)
    if pause_after is None or schedule.state != "active" or exhausted(schedule):
        return
    d.edge("F6 streak", schedule.streak - pause_after)
    if schedule.streak >= pause_after:
        advance(d, schedule.id)
        if d.schedules[schedule.id].state == "active":
            d.reach("F6 paused")
            d.change_schedule(schedule.id, state="paused")
            d.log("paused", schedule.id, reason="failures")


def end_if_finished(d: Draft, id: int) -> None:
    """F7."""
    schedule = d.schedules[id]
    if schedule.ended or not exhausted(schedule) or any(fire.ordinary for fire in d.open_fires(id)):
        return
    d.reach("F7")
    d.reach("O3 satisfied" if schedule.satisfied else "O3 once" if schedule.once else "O3 times")
    if schedule.once and schedule.outcome in ("missed", "failed", "cancelled"):
        end_schedule(d, id, schedule.outcome)
    else:
        end_schedule(d, id, "done")


def end_schedule(d: Draft, id: int, state: str) -> None:
    d.change_schedule(id, state=state)
    d.log("ended", id, reason=state)
