"""The tools that change a schedule, and `cron_report`."""

import json
from typing import Any

import attrs

from duebook.agents.tools import limits
from duebook.agents.tools.listing import echo
from duebook.agents.tools.request import Reply, Request
from duebook.core.occurrences import exhausted
from duebook.core.records import Schedule
from duebook.errors import Refused, quoted
from duebook.time.cron.rule import parse_cron
from duebook.work.frame import is_cron_task

MAX_REPORT_CHARACTERS = 8000
MAX_OPEN_FIRES = 10

Changes = dict[str, Any]

_NO_WINDOW: Changes = {"start": None, "end": None}


def delete(request: Request) -> Reply:
    """Deleting what is not there is no error: the caller has what it wanted."""
    number = request.given.number("id")
    try:
        schedule = request.schedule()
        if request.book.delete(schedule.id):
            return {"id": schedule.id, "deleted": True}
        note = "It had already ended, so there was nothing to delete."
    except Refused as missing:
        note = missing.message
    given = request.given.raw("id")
    shown = number or (given[:80] if isinstance(given, str) else None)
    return {"id": shown, "deleted": False, "code": "schedule_not_found", "note": note}


def pause(request: Request) -> Reply:
    return echo(request, request.book.pause(request.schedule().id))


def resume(request: Request) -> Reply:
    return echo(request, request.book.resume(_runnable(request).id))


def trigger(request: Request) -> Reply:
    schedule = _runnable(request)
    if schedule.open >= MAX_OPEN_FIRES:
        message = (
            f"Schedule {schedule.id} already has {schedule.open} fires waiting. Let them be handled first."
        )
        raise Refused("too_many_fires", message)
    fire = request.book.trigger(schedule.id)
    note = "This is an extra fire. The schedule stays armed, and next_fire is as it was."
    return {"fire_id": fire.id, "note": note, **echo(request, fire.schedule)}


def edit(request: Request) -> Reply:
    def changes(schedule: Schedule) -> Changes:
        found = _new_times(request, schedule) | _new_action(request, schedule)
        if not found:
            raise Refused(
                "invalid_arguments", "Nothing was given to change. Give prompt, a rule or a window."
            )
        if schedule.session is not None:
            found["payload"] = request.stamped(found.get("payload", schedule.payload))
        return found

    schedule = request.book.edit(_runnable(request).id, changes)
    reply = echo(request, schedule)
    if request.book.fires(schedule.id, state="waiting", limit=1):
        reply["note"] = (
            "A fire that was already due is unchanged, and still comes. To drop it, delete this and create another."
        )
    return reply


def cron_report(request: Request) -> Reply:
    given = request.given
    report = {name: given.text(name, MAX_REPORT_CHARACTERS) for name in ("summary", "error")}
    report["status"] = given.choice("status")
    fire = request.fire(lambda fire: fire.action.session == request.session)
    if given.has("task_id") and given.number("task_id") != fire.schedule.id:
        message = (
            f"Fire {fire.id} is of task {fire.schedule.id}, not of task_id {quoted(given.raw('task_id'))}."
        )
        raise Refused("fire_not_found", f"{message} Give both ids as the message had them.")
    request.book.report(fire.id, json.dumps(report, sort_keys=True))
    schedule = request.book.schedule(fire.schedule.id)
    # A resumed session reports while its fire is still running, just before a one-shot ends.
    is_last = exhausted(schedule) and schedule.open == 1 and fire.state == "running"
    return {"task_id": schedule.id, "fire_id": fire.id, "archived": schedule.ended or is_last}


def _runnable(request: Request) -> Schedule:
    """Whoever may not make a command may not choose when one runs."""
    schedule = request.schedule()
    action = schedule.terms.action
    if action.kind != "prompt" or action.check is not None:
        request.require_jobs(f"Schedule {schedule.id}")
    return schedule


def _new_times(request: Request, schedule: Schedule) -> Changes:
    given, terms, is_task = request.given, schedule.terms, is_cron_task(schedule)
    # A reminder is stored in UTC when no zone was given, which must not make a local time UTC's.
    zone = given.zone() or (terms.zone if is_task or terms.zone != "UTC" else None)
    changes: Changes = {"zone": zone} if given.has("time_zone") else {}
    rule = given.one_of("cron", "every_seconds", "after_seconds", "at", required=False)
    if rule == "cron":
        if not is_task:
            message = (
                f"Schedule {schedule.id} takes every_seconds, after_seconds or at. For cron, use cron_create."
            )
            raise Refused("invalid_selector", message)
        changes |= {"kind": "cron", "cron": parse_cron(given.raw("cron"), zone or terms.zone).expression}
    elif rule == "every_seconds":
        floor_s = limits.CRON_FLOOR_S if is_task else limits.SCHEDULE_FLOOR_S
        changes |= {"kind": "every", "every_ms": limits.interval_ms(request, floor_s)}
    elif rule == "after_seconds":
        changes |= {"kind": "once", "after_ms": given.duration_ms(rule), **_NO_WINDOW}
    elif rule == "at":
        changes |= {"kind": "once", "at": limits.future(request, "at", zone), **_NO_WINDOW}
    if changes.get("kind", terms.kind) == "once":
        limits.no_window(request)
    elif any(map(given.has, limits.WINDOW_ENDS)) or (is_task and rule and schedule.end is None):
        opened_ms = schedule.created if is_task else None
        changes["for_ms"], changes["end"] = limits.window(request, zone, terms.start, opened_ms)
    return changes


def _new_action(request: Request, schedule: Schedule) -> Changes:
    given, action = request.given, schedule.terms.action
    named = [name for name in ("prompt", "delivery_policy", "execution_mode") if given.has(name)]
    if not named:
        return {}
    if action.kind != "prompt":
        message = f"Schedule {schedule.id} is a job, whose {named[0]} cannot be edited. Delete it and create another."
        raise Refused("invalid_action", message)
    body = json.loads(schedule.payload)
    if given.has("prompt"):
        body["text"] = limits.prompt(request)
    body["mode"] = given.choice("execution_mode", body["mode"])
    delivery = given.choice("delivery_policy", action.delivery)
    return {"payload": json.dumps(body), "action": attrs.evolve(action, delivery=delivery)}
