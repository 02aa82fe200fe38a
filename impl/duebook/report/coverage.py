"""What the reply to a new or changed schedule should point out."""

import json

from duebook.core.occurrences import exhausted
from duebook.core.records import Holder, Offer, Schedule
from duebook.engine.presence import live_holders
from duebook.engine.reading import Reading

NO_WORKER = "No worker is running, so this will not fire yet. Start one with: duebook serve"


def can_take(holder: Holder, lane: str, single_machine: bool) -> bool:
    """Whether a worker, by what it said of itself when it joined, serves a lane."""
    try:
        about = dict(json.loads(holder.about))
    except (ValueError, TypeError):
        return False
    queues = about.get("queues")
    offer = Offer(
        dict.fromkeys(about.get("tasks", ()), 1),
        "*" if single_machine else holder.machine,
        1,
        dict.fromkeys(queues or (), 1),
        int(queues is None),
    )
    price = offer.price(lane)
    return holder.kind == "worker" and price is not None and offer.room(price[0]) > 0


def warnings_for(book: Reading, schedule: Schedule) -> list[str]:
    found = []
    if (rule := schedule.terms.rule) is not None:
        from duebook.time.describe import cron_warnings

        found += cron_warnings(rule)
    if schedule.state == "active" and (barren := _no_more_fires(schedule)):
        found.append(barren)
    if not schedule.ended and (missing := absence(book, schedule) or _unheard_alarm(book, schedule)):
        found.append(missing)
    return found


def _no_more_fires(schedule: Schedule) -> str | None:
    if schedule.end is None or exhausted(schedule):
        return None
    if schedule.next_due is None:
        return "Its window has no occurrence left, so it will not fire again. Give a later end to go on."
    if schedule.next_due >= schedule.end:
        return "Its jitter puts the next fire past the window's end, so it will not run. Give a later end."
    return None


def _unheard_alarm(book: Reading, schedule: Schedule) -> str | None:
    """Otherwise nobody would learn of it until a failure had gone unreported."""
    alarm = schedule.terms.on_failure
    if alarm is None or alarm.session is not None:
        return None
    if any(can_take(holder, alarm.lane, book.store.single_machine) for holder in live_holders(book)):
        return None
    what = f"task {alarm.target}" if alarm.kind == "task" else "command"
    return f"No running worker can take the on-failure {what}, which is on queue {alarm.queue}."


def absence(book: Reading, schedule: Schedule) -> str | None:
    """Why nobody would act on its fires now."""
    holders, action = live_holders(book), schedule.terms.action
    workers = [holder for holder in holders if holder.kind == "worker"]
    hosted = {holder.session for holder in holders if holder.kind == "host"}
    if action.session is not None:
        if action.session in hosted:
            return None
        session = book.session(action.session)
        if session is not None and session.resume is not None:
            return None if workers or schedule.creator in hosted else NO_WORKER
        fate = "are missed" if schedule.terms.missed == "skip" else "wait"
        return (
            f"No worker is running for session {action.session}: it is cold, so its prompts {fate} until its host "
            "connects. Open the session, or read it with: duebook inbox --session ID"
        )
    if any(can_take(worker, action.lane, book.store.single_machine) for worker in workers):
        return None
    if action.kind == "job" and schedule.creator in hosted:
        return "No worker is running, so this fires only while its session is open. Start one with: duebook serve"
    if not workers:
        return NO_WORKER
    if action.kind == "task":
        lacking = f"No running worker has task {action.target} on queue {action.queue}."
        return f"{lacking} Start one with: duebook serve FOLDER"
    where = f" on {action.machine}" if action.machine and not book.store.single_machine else ""
    return f"No running worker serves queue {action.queue}{where}. Start one with: duebook serve"
