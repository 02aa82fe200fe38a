"""The commands that act on one schedule or fire by hand (U7, U9, U10)."""

from duebook.core.change import Change
from duebook.core.plan import UNREADABLE
from duebook.core.records import Fire, Schedule
from duebook.core.staging import restage
from duebook.core.transitions import advance, end_fire, make_fire
from duebook.errors import Refused
from duebook.time.instants import format_instant


def advanced(change: Change, schedule_id: int) -> Schedule:
    """The schedule with its past accounted for, as `edit`, `pause`, `resume` and `trigger` need it."""
    schedule = change.schedule(schedule_id)
    if schedule.terms.kind == UNREADABLE:
        raise Refused(
            "unreadable", f"Schedule {schedule_id} is {schedule.terms.label}. Delete it and add it again."
        )
    advance(change, schedule)
    if schedule.ended:
        raise Refused(
            "schedule_ended", f"Schedule {schedule_id} has ended ({schedule.state}). Add a new one."
        )
    change.news = True
    return schedule


def trigger(change: Change, schedule: Schedule) -> Fire:
    """U7: make one extra fire now, without moving the schedule's own times."""
    if schedule.state == "paused":
        raise Refused(
            "schedule_paused", f"Schedule {schedule.id} is paused and makes no fires. Resume it first."
        )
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


def report(change: Change, fire: Fire, text: str) -> None:
    """U10: keep what a session says that it did about a prompt."""
    if fire.way not in ("handover", "resume"):
        raise Refused("not_delivered", f"Fire {fire.id} is not a prompt that has been delivered.")
    fire.report = text
    change.log("reported", fire.schedule, fire)
    change.notify()
