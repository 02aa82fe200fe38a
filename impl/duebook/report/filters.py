"""Which fires: the filters of `fires` and `retry`, as people write them."""

from datetime import date, timedelta
from typing import NamedTuple, get_args

from duebook import values
from duebook.core.words import FireState

STATES: tuple[FireState, ...] = get_args(FireState)

Since = date | timedelta | float | str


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
    if values.is_blank(given):
        return None
    return values.choice("cancelled" if str(given).strip().lower() == "canceled" else given, field, STATES)


def parse_queue(given: object, field: str = "queue") -> str | None:
    return None if values.is_blank(given) else values.queue_name(given, field)


def parse_task(given: object, field: str = "task") -> str | None:
    """A name, or a task itself."""
    name = values.optional_name(getattr(given, "name", given), field)
    return name and name.strip()
