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
    `task` is a name in any module or folder, and each of `addresses` names one task exactly. Any of them may match.
    """

    state: str | None = None
    task: str | None = None
    addresses: tuple[str, ...] = ()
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


def parse_task(given: object, field: str = "task") -> tuple[str | None, tuple[str, ...]]:
    """The `task` and `addresses` for a task itself, or for a name, which may start with its module's."""
    if addresses := getattr(given, "addresses", None):
        return None, tuple(addresses)
    name = (values.optional_name(getattr(given, "name", given), field) or "").strip()
    home, _, function = name.rpartition(".")
    return name or None, (f"{function} in {home}",) if home else ()
