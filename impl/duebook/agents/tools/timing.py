"""From a call's arguments to the options that say when, within the floors and windows that bind an agent."""

from datetime import timedelta
from typing import Any

from duebook import values
from duebook.agents.tools.request import Request
from duebook.errors import Refused, quoted
from duebook.hosting.forecast import shortest_gap_ms
from duebook.plans import Plan
from duebook.time.durations import DAY_MS
from duebook.time.instants import format_instant, to_datetime

Options = dict[str, Any]

CRON_FLOOR_S = 60
SCHEDULE_FLOOR_S = 300
MAX_WINDOW_MS = 366 * DAY_MS

RECURRING = ("cron", "every_seconds", "every")
ONCE = ("after_seconds", "at")
WINDOW_ENDS = ("max_duration_seconds", "end_at")

PARAMETERS = {
    "after": "after_seconds",
    "tz": "time_zone",
    "start": "start_at",
    "until": "end_at",
    "duration": "max_duration_seconds",
    "times": "max_fires",
    "delivery": "delivery_policy",
    "mode": "execution_mode",
    "label": "job_spec.label",
}
"""The tools' names for the book's options, where they differ."""


def rule(request: Request, name: str, zone: str | None) -> Options:
    """The rule in the parameter `name`. `zone` is that of a local time."""
    given = request.given
    if name == "at":
        return {"at": to_datetime(future(request, name, given.instant(name, zone, request.now_ms)))}
    if name in ("cron", "every"):
        return {name: given.raw(name)}
    length_ms = given.duration_ms(name)
    if name == "after_seconds":
        return {"after": timedelta(milliseconds=length_ms)}
    return {"every": timedelta(milliseconds=max(length_ms, 1000))}  # `require_floor` names the least


def policies(request: Request) -> Options:
    given = request.given
    options: Options = {"tz": given.zone()} if given.has("time_zone") else {}
    if given.has("max_fires"):
        number = given.number("max_fires")
        options["times"] = values.count(given.raw("max_fires") if number is None else number, "max_fires", 1)
    return options | {name: given.raw(name) for name in ("exclude", "max_late") if given.has(name)}


def require_floor(request: Request, plan: Plan, is_task: bool) -> None:
    floor_s = CRON_FLOOR_S if is_task else SCHEDULE_FLOOR_S
    name = request.given.one_of(*RECURRING, required=False)
    if name and (shortest_gap_ms(plan, request.now_ms) or DAY_MS) < floor_s * 1000:
        other = "" if is_task else f", or use cron_create, which goes down to {CRON_FLOOR_S}"
        message = f"{name} {quoted(request.given.raw(name))} is too frequent. Leave {floor_s} or more seconds"
        raise Refused("frequency_too_high", f"{message} between fires{other}.")


def future(request: Request, name: str, instant_ms: int) -> int:
    if instant_ms <= request.now_ms:
        given, now = quoted(request.given.raw(name)), format_instant(request.now_ms)
        advice = ", or after_seconds: 1 to fire at once" if name == "at" else ""
        raise Refused(
            "not_future", f"{name} {given} is not in the future: it is now {now}. Give a later time{advice}."
        )
    return instant_ms


def start_ms(request: Request, zone: str | None) -> int | None:
    given = request.given
    if not given.has("start_at"):
        return None
    instant_ms = given.instant("start_at", zone, request.now_ms, day_alone=True)
    # An interval counts from its start, however long ago. Otherwise this is most likely a wrong year.
    if instant_ms < request.now_ms - DAY_MS and not given.has("end_at") and not given.has("every"):
        future(request, "start_at", instant_ms)
    return instant_ms


def window(request: Request, zone: str | None, start_ms: int | None, opened_ms: int | None) -> Options:
    """With `opened_ms`, as for a task, it must end, and within 366 days of that or of its start."""
    given, from_ms = request.given, max(start_ms or 0, request.now_ms)
    latest_ms = None if opened_ms is None else max(start_ms or 0, opened_ms) + MAX_WINDOW_MS
    name = given.one_of(*WINDOW_ENDS, code="invalid_window", required=False)
    if name is None:
        if latest_ms is None:
            return {}
        if given.has("max_fires") and latest_ms > from_ms:
            return {"duration": timedelta(milliseconds=latest_ms - from_ms)}
        raise Refused(
            "invalid_window",
            "A recurring task must end. Give max_duration_seconds (such as 7200), end_at or max_fires, at most "
            "366 days on; or recurring: false to fire once. For a reminder with no end, use schedule_create.",
        )
    if name == "end_at":
        end_ms = future(request, name, given.end(name, zone, request.now_ms, from_ms))
    else:
        end_ms = from_ms + given.duration_ms(name)
    shown = f"{name} {quoted(given.raw(name))}"
    if end_ms <= from_ms:
        raise Refused("invalid_window", f"{shown} must come after the start, {format_instant(from_ms)}.")
    if latest_ms is not None and end_ms > latest_ms:
        raise Refused(
            "invalid_window",
            f"{shown} makes the window longer than 366 days. End it by {format_instant(latest_ms)}, "
            f"which is a max_duration_seconds of {max(latest_ms - from_ms, 0) // 1000}.",
        )
    return (
        {"until": to_datetime(end_ms)}
        if name == "end_at"
        else {"duration": timedelta(milliseconds=end_ms - from_ms)}
    )


def no_window(request: Request, *others: str) -> None:
    for name in (*WINDOW_ENDS, *others):
        if request.given.has(name):
            raise Refused("invalid_window", f"What fires only once has no window. Leave {name} out.")
    if policies(request).get("times", 1) > 1:
        raise Refused(
            "invalid_window", "This fires only once. Leave max_fires out, or give a rule that repeats."
        )
