"""The commands that act on a schedule or on fires by hand (U6 to U10, U13 to U16)."""

from collections.abc import Sequence

from duebook.core import transitions
from duebook.core.change import Change, no_fire
from duebook.core.occurrences import newest
from duebook.core.plan import UNREADABLE
from duebook.core.records import Fire, Schedule
from duebook.core.sessions import unstopped
from duebook.core.staging import restage
from duebook.core.transitions import advance, end_fire, halt, make_fire, reopen, rewind
from duebook.core.words import FireKind, Handling
from duebook.errors import Refused
from duebook.time.instants import MAX_INSTANT_MS, format_instant


def advanced(change: Change, schedule_id: int) -> Schedule:
    """The schedule with its past accounted for, as `edit`, `pause`, `resume`, `trigger` and `move` need it."""
    schedule = change.schedule(schedule_id)
    _advance_readable(change, schedule)
    if schedule.ended:
        raise Refused(
            "schedule_ended", f"Schedule {schedule_id} has ended ({schedule.state}). Add a new one."
        )
    return schedule


def _advance_readable(change: Change, schedule: Schedule) -> None:
    if schedule.terms.kind == UNREADABLE:
        raise Refused(
            UNREADABLE, f"Schedule {schedule.id} is {schedule.terms.label}. Delete it and add it again."
        )
    advance(change, schedule)
    change.news = True


def pause(change: Change, schedule: Schedule, until: int | None) -> None:
    """U6: pause a schedule until it is resumed, or until an instant."""
    if until is not None and until <= change.wall:
        ends, now = format_instant(until), format_instant(change.wall)
        raise Refused("not_future", f"The pause would end at {ends}, but it is now {now}. Give a later time.")
    if (schedule.state, schedule.resume_at) != ("paused", until):
        transitions.pause(change, schedule, until=until)


def _require_unpaused(schedule: Schedule) -> None:
    if schedule.state == "paused":
        raise Refused(
            "schedule_paused", f"Schedule {schedule.id} is paused and makes no fires. Resume it first."
        )


def trigger(change: Change, schedule: Schedule) -> Fire:
    """U7: make one extra fire now, without moving the schedule's own times."""
    _require_unpaused(schedule)
    start = schedule.terms.start
    if start is not None and change.wall < start:
        raise Refused("outside_window", f"Schedule {schedule.id} cannot fire before {format_instant(start)}.")
    fire = make_fire(change, schedule, "triggered", schedule.terms.action, schedule.brief)
    restage(change, schedule)
    return fire


def cancel(change: Change, fire: Fire) -> None:
    """U9: end one waiting fire, and leave its schedule to go on."""
    if fire.state != "waiting":
        raise Refused(
            "fire_not_waiting", f"Fire {fire.id} is {fire.state}. Only a waiting fire can be cancelled."
        )
    end_fire(change, fire, "cancelled", "cancelled")


def kill(change: Change, fire: Fire) -> None:
    """U16: have a running fire's holder stop it. It ends once that is done, so nothing starts beside it."""
    if fire.state == "waiting":
        cancel(change, fire)
    elif fire.state != "running":
        raise Refused(
            "fire_ended", f"Fire {fire.id} has already ended ({fire.state}), so there is nothing to stop."
        )
    elif not fire.killed:
        fire.killed = 1
        change.revised_fires[fire] = None
        change.log_attempt("killed", fire)
        change.ring_everyone()


def report(change: Change, fire: Fire, text: str, failed: bool) -> None:
    """U10: keep what a session says that it did about a prompt. Too many failures in a row pause the schedule."""
    if fire.way not in ("handover", "resume"):
        raise Refused("not_delivered", f"Fire {fire.id} is not a prompt that has been delivered.")
    schedule, is_first = fire.schedule, fire.report is None
    fire.report = text
    change.revised_fires[fire] = None
    change.log("reported", schedule, fire)
    change.notify()
    if is_first and not fire.aside:
        schedule.bad_reports = schedule.bad_reports + 1 if failed else 0
        change.redefined[schedule] = None
        if failed and schedule.bad_reports >= change.limits.report_streak:
            halt(change, schedule, "reports")


def _prepare(change: Change, schedule: Schedule) -> None:
    """U13: make a schedule ready to do the work of a past time again."""
    _advance_readable(change, schedule)
    if schedule.sealed:
        raise Refused(
            "schedule_ended", f"Schedule {schedule.id} has been deleted or replaced. Add a new one."
        )
    if schedule.session is not None:
        unstopped(change, schedule.session)
    _require_unpaused(schedule)
    if schedule.ended and schedule.state != "expired":
        reopen(change, schedule, "active")
        if schedule.terms.kind != "once":  # a correction passes an ended schedule by
            rewind(change, schedule, change.rows.mark_ms)
            schedule.began = min(schedule.began, change.rows.mark_ms)


def _replay(
    change: Change, schedule: Schedule, kind: FireKind, due: int, count: int, cause: int | None
) -> Fire:
    fire = make_fire(change, schedule, kind, schedule.terms.action, schedule.brief)
    fire.due, fire.count, fire.cause = due, count, cause  # before `restage`, which may save it
    restage(change, schedule)
    return fire


def retry(change: Change, fire_ids: Sequence[int]) -> list[Fire | Refused]:
    """U14: for each fire that did not succeed, a new one in its place, or why there can be none."""
    change.load_fires(fire_ids)
    existing = change.fires.keys() & set(fire_ids)  # a rerun may get one of the other ids meanwhile
    replies: list[Fire | Refused] = []
    for fire_id in fire_ids:
        try:
            if fire_id not in existing:
                raise no_fire(fire_id)
            replies.append(_rerun(change, change.fire(fire_id)))
        except Refused as refusal:
            replies.append(refusal)
    return replies


def _rerun(change: Change, old: Fire) -> Fire:
    if old.aside or old.state not in ("failed", "missed", "cancelled"):
        what = f"a{'n' * (old.kind == 'alarm')} {old.kind}" if old.aside else old.state
        raise Refused(
            "not_retriable",
            f"Fire {old.id} is {what}. Only work that failed, was missed or was cancelled can be retried.",
        )
    if old.handled == "retried":
        raise Refused("already_retried", f"Fire {old.id} has been retried already. Retry the newer fire.")
    _prepare(change, old.schedule)
    _handle(change, old, "retried")
    return _replay(change, old.schedule, "rerun", old.due, old.count, old.id)


def dismiss(change: Change, fire_ids: Sequence[int]) -> int:
    """U16: note that somebody has seen these failures. Returns how many had not been seen."""
    change.load_fires(fire_ids)
    dismissed = 0
    for fire in filter(None, map(change.fires.get, fire_ids)):
        if fire.state == "failed" and fire.handled is None:
            _handle(change, fire, "dismissed")
            change.log("dismissed", fire.schedule, fire)
            dismissed += 1
    return dismissed


def _handle(change: Change, fire: Fire, how: Handling) -> None:
    fire.handled, fire.outstanding = how, 0
    change.revised_fires[fire] = None


def backfill(change: Change, schedule: Schedule, start: int, until: int) -> list[Fire]:
    """U15: make a fire for each past instant of the rule in `[start, until)`."""
    _prepare(change, schedule)
    cap, through = change.limits.backfill_cap, min(until - 1, change.wall)
    instants = newest(schedule, start, through, cap + 1) if start <= through else ()
    span = (
        f"from {format_instant(min(start, MAX_INSTANT_MS))} until {format_instant(min(until, change.wall))}"
    )
    if not instants:
        raise Refused("empty_window", f"Schedule {schedule.id} has no past occurrence {span}.")
    if len(instants) > cap:
        raise Refused(
            "too_many_fires",
            f"Schedule {schedule.id} has more than {cap:,} occurrences {span}. Backfill a shorter range at a time.",
        )
    return [_replay(change, schedule, "backfill", instant, 1, None) for instant in instants]
