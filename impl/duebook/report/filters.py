"""Which fires: the filters of `fires` and `retry`, as people write them."""

from datetime import datetime, timedelta
from typing import NamedTuple, get_args

from duebook import values
from duebook.core.words import FireState
from duebook.errors import Refused, quoted
from duebook.time.durations import parse_duration
from duebook.time.instants import from_datetime

STATES: tuple[FireState, ...] = get_args(FireState)

Since = datetime | timedelta | float | str


class Filters(NamedTuple):
    """`since` keeps the fires that are open or have ended since then.

    `outstanding` keeps the failures of one-shots that nobody has retried or dismissed, which `status` counts.
    """

    state: str | None = None
    task: str | None = None
    queue: str | None = None
    since: int | None = None
    handled: bool | None = None
    outstanding: bool = False


NO_FILTERS = Filters()


def parse_state(given: object, field: str = "state") -> str | None:
    if _blank(given):
        return None
    return values.choice("cancelled" if str(given).strip().lower() == "canceled" else given, field, STATES)


def parse_queue(given: object, field: str = "queue") -> str | None:
    return None if _blank(given) else values.queue_name(given, field)


def parse_task(given: object, field: str = "task") -> str | None:
    """A name, or a task itself."""
    return values.optional_name(getattr(given, "name", given), field)


def parse_since(given: Since | None, zone: str, now_ms: int, field: str = "since") -> int | None:
    """A length of time before now, or a time, which without a full date is the latest that has passed."""
    from duebook.report.explain import parse_past_instant

    if _blank(given):
        return None
    if isinstance(given, datetime):
        return from_datetime(given, field)
    if not isinstance(given, str):
        return now_ms - parse_duration(given, field)
    text = given.strip().lower()
    try:
        return now_ms - parse_duration(text.removesuffix("ago"), field)
    except Refused:
        pass
    try:
        return parse_past_instant(
            f"{text} 00:00" if text in ("today", "yesterday") else given, zone, field, now_ms
        )
    except Refused as refusal:
        if "is not a date and time" not in refusal.message:
            raise
    advice = "Write it like 90m, 1d, 09:00, yesterday or 2030-03-01."
    raise Refused("invalid_time", f"{field} {quoted(given)} is neither a length of time nor a time. {advice}")


def _blank(given: object) -> bool:
    return given is None or (isinstance(given, str) and not given.strip())
