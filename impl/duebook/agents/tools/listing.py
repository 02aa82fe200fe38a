"""The tools that only read, and the form in which every tool shows a schedule."""

import json
import shlex

from duebook.agents.owners import session_name
from duebook.agents.tools.request import Reply, Request
from duebook.core.occurrences import first_after
from duebook.core.records import Fire, Schedule
from duebook.errors import Refused, quoted
from duebook.report import views
from duebook.report.coverage import absence, warnings_for
from duebook.time.durations import format_relative
from duebook.time.instants import format_instant, format_local
from duebook.work.frame import is_cron_task, prompt_body
from duebook.work.output import Transcript

LISTED_FIRES, FIRES_OF_ONE = 3, 20
LISTED_CHARACTERS, CHARACTERS_OF_ONE = 200, 2000
LISTED_ENDED = 20
LISTED_WARNINGS = 3
SEARCHED_ENDED = 200
UPCOMING = 3
OUTPUT_CHARACTERS = 8000

_SHELLS = ("/bin/sh", "bash", "cmd")


def cron_list(request: Request) -> Reply:
    return _listing(request, "tasks")


def schedule_list(request: Request) -> Reply:
    return _listing(request, "schedules")


def _listing(request: Request, name: str) -> Reply:
    book, session, wants_tasks = request.book, request.session, name == "tasks"
    one = request.given.has("id")
    found = [request.schedule()] if one else book.schedules(session=session)
    listed = [each for each in found if one or is_cron_task(each) == wants_tasks]
    reply: Reply = {"now": format_instant(request.now_ms)}
    if others := len(found) - len(listed):
        reply["note"] = (
            f"This session has {others} more, which {'schedule' if wants_tasks else 'cron'}_list shows."
        )
    if request.given.flag("include_ended") and not one:
        past = book.schedules(session=session, ended=True, limit=SEARCHED_ENDED)
        listed += [each for each in past if each.ended and is_cron_task(each) == wants_tasks][:LISTED_ENDED]
    reply[name] = [_entry(request, each, one) for each in listed]
    # Schedules that are alike get the same advice, and each asking reads the store.
    kinds = {(s.session, s.terms.action.lane, s.terms.missed): s for s in listed if s.state == "active"}
    absences = [words for each in kinds.values() if (words := absence(book, each))]
    return reply | ({"warnings": list(dict.fromkeys(absences))[:LISTED_WARNINGS]} if absences else {})


def _entry(request: Request, schedule: Schedule, alone: bool) -> Reply:
    most = CHARACTERS_OF_ONE if alone else LISTED_CHARACTERS
    action = schedule.terms.action
    shown = views.action_json(action, schedule.payload)
    entry = _times(request, schedule)
    if action.kind == "prompt":
        text, mode = prompt_body(schedule.payload)
        entry |= {"prompt": text if alone else _cut(text, most), "execution_mode": mode}
        entry["delivery_policy"] = action.delivery
        if check := shown.get("check"):
            entry["check_command"] = _cut(_typed(check["command"]), most)
            entry |= {"wake_on": action.check, "until_success": action.until_success}
    elif action.kind == "job":
        entry["prompt"] = _cut(prompt_body(schedule.terms.on_failure_payload)[0], most)
        entry["job_spec"] = {
            "command": _cut(_typed(shown.get("command")), most),
            "label": schedule.terms.label,
        }
    fires = request.book.fires(schedule.id, limit=FIRES_OF_ONE if alone else LISTED_FIRES)
    return entry | {"fires": [_fire(fire, most) for fire in fires]}


def _times(request: Request, schedule: Schedule) -> Reply:
    terms, next_ms = schedule.terms, schedule.next_due
    status = schedule.state
    if status == "active":
        # A one-shot whose fire waits for its session has no next time, but it is still owed.
        owed_ms = schedule.anchor if next_ms is None and terms.kind == "once" else next_ms
        status = "overdue" if owed_ms is not None and owed_ms < request.now_ms else "scheduled"
    entry: Reply = {
        "id": schedule.id,
        "status": status,
        "rule_human": views.Schedule(schedule, lambda _: []).rule,
        "time_zone": terms.zone,
        "next_fire": views.instant_json(next_ms),
        "next_fire_local": None if next_ms is None else format_local(next_ms, terms.zone),
    }
    if not is_cron_task(schedule):
        entry["scheduled_at"] = schedule.anchor if terms.kind == "once" else next_ms
        entry["action"] = "remind" if terms.action.kind == "prompt" else terms.action.kind
        return entry | ({} if schedule.end is None else {"window_end": format_instant(schedule.end)})
    return entry | {
        "recurring": terms.kind != "once",
        "start_at": format_instant(schedule.created if terms.start is None else terms.start),
        "window_end": views.instant_json(schedule.end),
        "created_by": schedule.creator and session_name(schedule.creator),
        "session": schedule.session and session_name(schedule.session),
        "attach": "creator" if schedule.creator in (None, schedule.session) else "new",
    }


def echo(request: Request, schedule: Schedule) -> Reply:
    """The reply to a change. A model does not know the time, so it is told."""
    zone = schedule.terms.zone
    reply = _times(request, schedule)
    reply |= {"now": format_instant(request.now_ms), "now_local": format_local(request.now_ms, zone)}
    if (instant := schedule.next) is not None:
        reply["next_fire_relative"] = format_relative(instant - request.now_ms)
    if schedule.terms.kind == "cron":
        reply["upcoming"] = []
        while instant is not None and len(reply["upcoming"]) < UPCOMING:
            reply["upcoming"].append(format_local(instant, zone))
            instant = first_after(schedule, instant)
    if schedule.state != "paused":
        warn(reply, *warnings_for(request.book, schedule))
    return reply


def warn(reply: Reply, *warnings: str) -> None:
    if warnings:
        reply.setdefault("warnings", []).extend(warnings)


def _fire(fire: Fire, most: int) -> Reply:
    report = views.Fire(fire).report
    report = report if isinstance(report, dict) else {"summary": report}
    was_quiet = fire.way == "check" and fire.state == "completed"
    entry = {
        "fire_id": fire.id,
        "due_at": format_instant(fire.due),
        "status": report.get("status") or ("quiet" if was_quiet else fire.state),
        "coalesced_count": max(fire.count, 1),
        "summary": _cut(report.get("summary"), most),
        "error": _cut(report.get("error") or fire.error, most),
    }
    if fire.kind != "occurrence":
        entry["kind"] = fire.kind
    return entry if fire.exit_code is None else entry | {"exit_code": fire.exit_code}


def job_output(request: Request) -> Reply:
    def visible(schedule: Schedule) -> bool:
        """Any session of the same owner reads a job's output."""
        return request.owns(schedule) or (
            schedule.terms.action.kind == "job" and schedule.owner == request.owner
        )

    given = request.given
    if not given.has("fire_id") and not given.has("id"):
        raise Refused("invalid_arguments", "Give id, for a schedule's latest run, or fire_id, for one run.")
    if given.has("fire_id"):
        fire = request.fire(lambda fire: visible(fire.schedule))
        if given.has("id") and given.number("id") != fire.schedule.id:
            message = (
                f"Fire {fire.id} is of schedule {fire.schedule.id}, not of id {quoted(given.raw('id'))}."
            )
            raise Refused("fire_not_found", f"{message} Give only one of them.")
        # The alarm may be named in place of what failed.
        if fire.cause is not None and fire.action.kind == "prompt":
            fire = request.book.fire(fire.cause)
    else:
        schedule = request.schedule(visible=visible)
        begun = [
            f for f in request.book.fires(schedule.id, limit=SEARCHED_ENDED) if f.attempt and not f.aside
        ]
        if not begun:
            next_fire = views.instant_json(schedule.next_due)
            reply: Reply = {"id": schedule.id, "status": "not_run", "next_fire": next_fire, "output": ""}
            warnings = warnings_for(request.book, schedule) if request.owns(schedule) else None
            return reply | {"exit_code": None} | ({"warnings": warnings} if warnings else {})
        fire = begun[0]
    if fire.action.kind != "job" and fire.action.check is None:
        raise Refused(
            "invalid_action", f"Schedule {fire.schedule.id} runs no job or check, so it has no output."
        )
    text = Transcript(request.book, fire.id).more().decode(errors="replace")
    end = given.number("before") if given.has("before") else len(text)
    if end is None:
        raise Refused("invalid_arguments", f"before {quoted(given.raw('before'))} must be a whole number.")
    end = min(end, len(text))
    start = max(0, end - OUTPUT_CHARACTERS)
    reply = {
        "id": fire.schedule.id,
        "fire_id": fire.id,
        "status": fire.state,
        "exit_code": fire.exit_code,
        "error": _cut(fire.error, CHARACTERS_OF_ONE),
        "started_at": views.instant_json(fire.started),
        "ended_at": views.instant_json(fire.ended),
        "output": text[start:end],
    }
    return reply | ({"note": f"For earlier output, call again with before: {start}."} if start else {})


def _typed(argv: list[str] | None) -> str:
    """A command as it was given."""
    words = [str(word) for word in argv or ()]
    return (
        words[2]
        if len(words) == 3 and words[1] in ("-c", "/c") and words[0] in _SHELLS
        else shlex.join(words)
    )


def _cut(value: object, most: int) -> str | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= most else text[:most] + "..."
