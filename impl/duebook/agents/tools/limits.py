"""The floors and windows that bind an agent's schedules, when they are made and when they are edited."""

from duebook.agents.tools.request import Request
from duebook.errors import Refused, quoted
from duebook.time.durations import DAY_MS
from duebook.time.instants import format_instant
from duebook.work.frame import json_string
from duebook.work.kinds import prompt_text

CRON_FLOOR_S = 60
SCHEDULE_FLOOR_S = 300
MAX_WINDOW_MS = 366 * DAY_MS
MAX_PROMPT_BYTES = 96_002
"""A resume command takes the whole frame as one argument, which Linux bounds at 128 KiB."""
WINDOW_ENDS = ("max_duration_seconds", "end_at")


def prompt(request: Request) -> str:
    text = prompt_text(request.given.raw("prompt") or "")
    if len(json_string(text).encode()) > MAX_PROMPT_BYTES:
        raise Refused("invalid_prompt", "prompt is over 96,000 bytes. Put the detail in a file and name it.")
    return text


def interval_ms(request: Request, floor_s: int) -> int:
    every_ms = request.given.duration_ms("every_seconds")
    if every_ms < floor_s * 1000:
        other = f", or use cron_create, which goes down to {CRON_FLOOR_S}" if floor_s > CRON_FLOOR_S else ""
        message = (
            f"every_seconds {quoted(request.given.raw('every_seconds'))} is too short. Give {floor_s} or more"
        )
        raise Refused("frequency_too_high", f"{message}{other}.")
    return every_ms


def future(request: Request, name: str, zone: str | None) -> int:
    instant = request.given.instant(name, zone, request.now_ms)
    if instant <= request.now_ms:
        given, now = quoted(request.given.raw(name)), format_instant(request.now_ms)
        raise Refused(
            "not_future", f"{name} {given} is not in the future: it is now {now}. Give a later time."
        )
    return instant


def window(
    request: Request, zone: str | None, start_ms: int | None, opened_ms: int | None
) -> tuple[int | None, int | None]:
    """The window's length or its end, whichever was given. It may reach 366 days past `opened_ms`, if that is set."""
    name = request.given.one_of(*WINDOW_ENDS, code="invalid_window", required=False)
    if name is None:
        raise Refused(
            "invalid_window",
            "A recurring task must end. Give max_duration_seconds (such as 7200) or end_at, at most 366 days on; "
            "or recurring: false to fire once.",
        )
    for_ms = None if name == "end_at" else request.given.duration_ms(name)
    from_ms = max(start_ms or 0, request.now_ms)
    end_ms = future(request, name, zone) if for_ms is None else from_ms + for_ms
    given = f"{name} {quoted(request.given.raw(name))}"
    if end_ms <= from_ms:
        raise Refused("invalid_window", f"{given} must come after the start, {format_instant(from_ms)}.")
    if opened_ms is not None and end_ms > (latest_ms := max(start_ms or 0, opened_ms) + MAX_WINDOW_MS):
        raise Refused(
            "invalid_window",
            f"{given} makes the window longer than 366 days. End it by {format_instant(latest_ms)}, "
            f"which is a max_duration_seconds of {max(latest_ms - from_ms, 0) // 1000}.",
        )
    return for_ms, None if for_ms is not None else end_ms


def no_window(request: Request) -> None:
    for name in WINDOW_ENDS:
        if request.given.has(name):
            raise Refused("invalid_window", f"What fires only once has no window. Leave {name} out.")
