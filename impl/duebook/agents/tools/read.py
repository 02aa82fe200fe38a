"""The tools that only read, and the form in which every tool shows a schedule."""

import json
import shlex
from collections.abc import Iterator
from datetime import datetime

from duebook.agents.tools.request import Reply, Request
from duebook.errors import Refused, quoted
from duebook.hosting.forecast import fires_a_day, fires_to_come
from duebook.report.views import Fire, Schedule, absences, instant_json
from duebook.time.durations import format_relative
from duebook.time.instants import format_instant, format_local, from_datetime, to_datetime
from duebook.work.command import typed
from duebook.work.environment import shown_store
from duebook.work.frame import is_cron_task

LISTED_FIRES, FIRES_OF_ONE = 3, 20
LISTED_CHARACTERS, CHARACTERS_OF_ONE = 200, 2000
LISTED_ENDED = 20
LISTED_OF_PROJECT = 100
LISTED_WARNINGS = 3
SEARCHED_ENDED = 200
UPCOMING = 3
OUTPUT_CHARACTERS = 8000

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def is_task(schedule: Schedule) -> bool:
    return is_cron_task(schedule.record)


def runs_a_command(schedule: Schedule | Fire) -> bool:
    work = schedule.work
    return work["action"] == "job" or "check" in work


def current_time(request: Request) -> Reply:
    zone = request.zone
    return _now(request, zone) | {
        "time_zone": zone,
        "weekday": _WEEKDAYS[to_datetime(request.now_ms, zone).weekday()],
    }


def _now(request: Request, zone: str) -> Reply:
    return {"now": format_instant(request.now_ms), "now_local": format_local(request.now_ms, zone)}


def cron_list(request: Request) -> Reply:
    return _listing(request, "tasks")


def schedule_list(request: Request) -> Reply:
    return _listing(request, "schedules")


def _listing(request: Request, name: str) -> Reply:
    hosting, session, wants_tasks = request.book.hosting, request.caller.session, name == "tasks"
    one = request.given.has("id")
    found = [request.schedule(request.shares)] if one else hosting.schedules(session)
    reply, notes = _now(request, request.zone), []
    theirs = (
        []
        if one or request.project is None
        else [s for s in request.project.schedules() if not request.owns(s)]
    )
    if request.given.flag("project"):
        found += theirs[:LISTED_OF_PROJECT]
    elif theirs:
        notes.append(f"Other conversations in this project have {len(theirs)}, which project: true shows.")
    listed = [each for each in found if one or is_task(each) == wants_tasks]
    if others := len(found) - len(listed):
        notes.insert(0, f"There are {others} more, which {'schedule' if wants_tasks else 'cron'}_list shows.")
    if notes:
        reply["note"] = " ".join(notes)
    if request.given.flag("include_ended") and not one:
        past = hosting.schedules(session, ended=True, limit=SEARCHED_ENDED)
        listed += [each for each in past if each.ended and is_task(each) == wants_tasks][:LISTED_ENDED]
    reply[name] = [_entry(request, each, one) for each in listed]
    warn(reply, *absences(each for each in listed if each.state == "active")[:LISTED_WARNINGS])
    return reply


def _entry(request: Request, schedule: Schedule, alone: bool) -> Reply:
    most = CHARACTERS_OF_ONE if alone else LISTED_CHARACTERS
    entry, work = _times(request, schedule), schedule.work
    if work["action"] == "prompt":
        entry["prompt"] = work["prompt"] if alone else _cut(work["prompt"], most)
        entry |= {"execution_mode": work["mode"], "delivery_policy": work["delivery"]}
        if check := work.get("check"):
            entry["check_command"] = _cut(typed(check["command"]), most)
            entry |= {"wake_on": check["wake"], "until_success": check["until_success"]}
    elif work["action"] == "job":
        entry["prompt"] = _cut((schedule.on_failure or {}).get("prompt", ""), most)
        entry["job_spec"] = {"command": _cut(typed(work["command"]), most), "label": schedule.label}
    if not request.owns(schedule):
        entry["of_another_conversation"] = True
    skipped, last_ms = request.book.hosting.skipped(schedule)
    if last_ms is not None:
        entry |= {"skipped_count": skipped, "last_skipped_at": format_instant(last_ms)}
    fires = request.book.fires(schedule, limit=FIRES_OF_ONE if alone else LISTED_FIRES)
    return entry | {"fires": [_fire(fire, most) for fire in fires]}


def _shown_zone(request: Request, schedule: Schedule) -> str:
    """The user's. If the host has not named that, the schedule's own is the best sign of it."""
    return request.zone if request.caller.zone or schedule.zone == "UTC" else schedule.zone


def _times(request: Request, schedule: Schedule) -> Reply:
    shown, next_ms = schedule.to_json(), schedule.next_ms
    status: str = schedule.state
    # A one-shot whose fire waits for its session has no next time, but it is still owed.
    owed_ms = from_datetime(datetime.fromisoformat(shown["at"]), "at") if schedule.kind == "once" else next_ms
    if status == "active":
        status = "overdue" if owed_ms is not None and (next_ms or owed_ms) < request.now_ms else "scheduled"
    if not schedule.ended and not schedule.approved:
        status = "awaiting_approval"
    entry: Reply = {
        "id": schedule.id,
        "status": status,
        "rule_human": schedule.rule,
        "time_zone": schedule.zone,
        "next_fire": instant_json(next_ms),
        "next_fire_local": None if next_ms is None else format_local(next_ms, _shown_zone(request, schedule)),
    }
    rare = {"max_fires": shown["times"], "notify": shown.get("notify"), "window_end": shown["until"]}
    rare |= {
        "exclude": shown["exclude"],
        "max_late": shown["max_late_seconds"],
        "paused_until": shown["paused_until"],
    }
    entry |= {name: value for name, value in rare.items() if value}
    if not is_task(schedule):
        return entry | {"scheduled_at": owed_ms, "action": "remind" if schedule.session else shown["action"]}
    return entry | {
        "recurring": schedule.kind != "once",
        "start_at": shown["start"] or shown["created_at"],
        "window_end": shown["until"],
        "created_by": schedule.creator,
        "session": schedule.session,
        "attach": "creator" if schedule.creator in (None, schedule.session) else "new",
    }


def echo(request: Request, schedule: Schedule) -> Reply:
    """The reply to a change. A model does not know the time, so it is told."""
    zone = _shown_zone(request, schedule)
    reply = _times(request, schedule) | _now(request, zone)
    if schedule.next_ms is not None:
        reply["next_fire_relative"] = format_relative(schedule.next_ms - request.now_ms)
    if schedule.kind not in ("once", "every"):
        reply["upcoming"] = [format_local(each, zone) for each in schedule.coming_ms(UPCOMING)]
    if reply["status"] == "awaiting_approval":
        where = () if request.book.location == shown_store("") else ("--store", request.book.location)
        approve = shlex.join(("duebook", "approve", str(schedule.id), *where))
        warn(
            reply,
            f"Nothing runs until the user approves its command. Ask them to run this themselves: {approve}",
        )
    if schedule.state == "active":
        reply |= _turns(schedule)
        warn(reply, *schedule.warnings)
        warn(reply, *_once_closed(request, schedule))
    return reply


def _once_closed(request: Request, schedule: Schedule) -> Iterator[str]:
    """What would keep the user from hearing of it, if they closed this conversation."""
    can_resume = request.book.hosting.can_resume(schedule)
    if can_resume is False and schedule.absence is None:
        yield (
            "No worker is running, so nothing would resume this conversation once it is closed. "
            "Tell the user to keep it open, or to run: duebook service --install"
        )
    elif can_resume is None and request.project is not None and schedule.absence is None:
        yield "This host cannot resume this conversation, so prompts come only while it is open. Tell the user."
    if can_resume and schedule.work.get("notify") and not request.book.reader.notifies():
        yield (
            "No notification target is set, so what is found while this conversation is closed is shown when the "
            "user next opens one here. To be told at once, they can run: duebook notify add URL"
        )


def _turns(schedule: Schedule) -> Reply:
    """What it will cost. With a check, these are the most."""
    coming = fires_to_come(schedule)
    if schedule.session is None:
        return {"expected_turns": 0}
    if schedule.work.get("check", {}).get("until_success"):
        return {"expected_turns": 1 if coming is None else min(coming, 1)}
    if coming is None:
        return {"expected_turns": None, "expected_turns_per_day": round(fires_a_day(schedule), 2)}
    return {"expected_turns": coming}


def warn(reply: Reply, *warnings: str) -> None:
    if warnings:
        reply.setdefault("warnings", []).extend(warnings)


def _fire(fire: Fire, most: int) -> Reply:
    report = fire.report if isinstance(fire.report, dict) else {"summary": fire.report}
    was_quiet = fire.way == "check" and fire.state == "completed"
    entry = {
        "fire_id": fire.id,
        "due_at": format_instant(fire.due_ms),
        "status": "failed"
        if fire.state == "failed"
        else report.get("status") or ("quiet" if was_quiet else fire.state),
        "coalesced_count": fire.coalesced,
        "summary": _cut(report.get("summary") or (fire.result if fire.way == "resume" else None), most),
        "error": _cut(report.get("error") or fire.error, most),
    }
    if fire.kind != "occurrence":
        entry["kind"] = fire.kind
    return entry if fire.exit_code is None else entry | {"exit_code": fire.exit_code}


def job_output(request: Request) -> Reply:
    book, given = request.book, request.given

    def visible(schedule: Schedule) -> bool:
        """Any session of the same owner reads a job's output."""
        return request.shares(schedule) or (schedule.work["action"] == "job" and schedule.owner == book.owner)

    if not given.has("fire_id") and not given.has("id"):
        raise Refused("invalid_arguments", "Give id, for a schedule's latest run, or fire_id, for one run.")
    if given.has("fire_id"):
        fire = request.fire(lambda fire: visible(fire.schedule))
        if given.has("id") and given.number("id") != fire.schedule_id:
            message = (
                f"Fire {fire.id} is of schedule {fire.schedule_id}, not of id {quoted(given.raw('id'))}."
            )
            raise Refused("fire_not_found", f"{message} Give only one of them.")
        if fire.kind == "alarm" and fire.failed_fire_id and fire.work["action"] == "prompt":
            fire = book.fire(fire.failed_fire_id)  # the alarm was named in place of what failed
    else:
        schedule = request.schedule(visible)
        fires = book.fires(schedule, limit=SEARCHED_ENDED)
        begun = [each for each in fires if each.attempt and each.kind not in ("alarm", "notice")]
        if not begun:
            next_fire = instant_json(schedule.next_ms)
            reply: Reply = {"id": schedule.id, "status": "not_run", "next_fire": next_fire, "output": ""}
            warn(reply, *(schedule.warnings if request.owns(schedule) else ()))
            return reply | {"exit_code": None}
        fire = begun[0]
    if not runs_a_command(fire):
        raise Refused(
            "invalid_action", f"Schedule {fire.schedule_id} runs no job or check, so it has no output."
        )
    text = book.output(fire).decode(errors="replace")
    end = given.number("before") if given.has("before") else len(text)
    if end is None:
        raise Refused("invalid_arguments", f"before {quoted(given.raw('before'))} must be a whole number.")
    end = min(end, len(text))
    start, shown = max(0, end - OUTPUT_CHARACTERS), fire.to_json()
    reply = {
        "id": fire.schedule_id,
        "fire_id": fire.id,
        "status": fire.state,
        "exit_code": fire.exit_code,
        "error": _cut(fire.error, CHARACTERS_OF_ONE),
        "started_at": shown["started_at"],
        "ended_at": shown["ended_at"],
        "output": text[start:end],
    }
    return reply | ({"note": f"For earlier output, call again with before: {start}."} if start else {})


def _cut(value: object, most: int) -> str | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= most else text[:most] + "..."
