"""The queries behind the page's lists and its timeline.

Lists are paged by id, newest first. That order never changes, so no row is met twice while the store is busy.
"""

from typing import Literal, NamedTuple, get_args

from duebook.core.change import by_id
from duebook.core.records import HELD, Fire, Schedule
from duebook.store.health import FAILING, IN_TROUBLE
from duebook.store.queries import FIRES
from duebook.store.transaction import Transaction
from duebook.time.instants import AT_BOOT_MS

View = Literal["current", "coming", "paused", "failing", "all"]
VIEWS: tuple[View, ...] = get_args(View)

NEARBY_IDS = 2000
"""How many ids are read in order before an index is asked for the rest of a page."""

_CURRENT = "state IN ('active', 'paused')"
# What selects a view's rows, and what lets an index find them.
_SHOWN: dict[View, tuple[str, str]] = {
    "current": (_CURRENT, "wake IS NOT NULL"),
    "coming": ("next IS NOT NULL", "wake IS NOT NULL"),
    "paused": ("state = 'paused'", IN_TROUBLE),
    "failing": (f"{FAILING} AND {_CURRENT}", IN_TROUBLE),
    "all": ("1 = 1", "1 = 1"),
}


class Sketch(NamedTuple):
    """As much of a schedule as tells a search to pass it by. `text` is None if its payload is long."""

    id: int
    terms: str
    text: str | None


def last_schedule(transaction: Transaction, top: int | None = None) -> int:
    """The highest id, or the highest up to `top`; 0 if there is none."""
    sql = "SELECT max(id) FROM schedules WHERE id <= ?1"
    return int(transaction.query(sql, 2**62 if top is None else top)[0][0] or 0)


def soonest(transaction: Transaction, limit: int) -> list[int]:
    """By their next fires. A wake is later than that occurrence by its jitter, or earlier for some other reason."""
    sql = """SELECT id FROM (SELECT id, wake, next FROM schedules WHERE wake IS NOT NULL ORDER BY wake, id LIMIT ?2)
        AS first WHERE next <> ?3 ORDER BY CASE WHEN wake > next THEN wake ELSE next END, id LIMIT ?1"""
    return [found for (found,) in transaction.query(sql, limit, NEARBY_IDS, AT_BOOT_MS)]


def newest(transaction: Transaction, view: View, top: int, limit: int) -> list[int]:
    """The ids of a view from `top` down."""
    shown, indexed = _SHOWN[view]
    floor = 0 if view == "all" else top - NEARBY_IDS
    near = f"""SELECT id FROM schedules WHERE id <= ?1 AND id > ?2 AND (CASE WHEN {shown} THEN 1 END) = 1
        ORDER BY id DESC LIMIT ?3"""
    found = transaction.query(near, top, floor, limit)
    if len(found) < limit and floor > 0:  # `+ 0` keeps the planner from walking every ended schedule
        far = f"SELECT id FROM schedules WHERE {indexed} AND {shown} AND id + 0 <= ?1 ORDER BY id + 0 DESC LIMIT ?2"
        found += transaction.query(far, floor, limit - len(found))
    return [each for (each,) in found]


def sketches(transaction: Transaction, view: View, top: int, floor: int) -> list[Sketch]:
    """Of the view's schedules from `top` down to just above `floor`."""
    sql = f"""SELECT id, terms, coalesce(key, '') || ' ' || coalesce(owner, '') || ' ' || state || ' '
            || coalesce(outcome, '') || ' ' || CASE WHEN payload NOT LIKE '#%' THEN payload END
        FROM schedules WHERE id <= ?1 AND id > ?2 AND (CASE WHEN {_SHOWN[view][0]} THEN 1 END) = 1 ORDER BY id DESC"""
    return list(map(Sketch._make, transaction.query(sql, top, floor)))


def fire_marks(transaction: Transaction, schedule: int, limit: int) -> list[tuple[int, int, str]]:
    """The id, due time and state of a schedule's newest fires."""
    sql = "SELECT id, due, state FROM fires WHERE schedule_id = ?1 ORDER BY id DESC LIMIT ?2"
    return transaction.query(sql, schedule, limit)


def failure_marks(
    transaction: Transaction, schedule: int, before: int, since: int, step_ms: int
) -> list[tuple[int, int, str]]:
    """As `fire_marks`, for its failures with lower ids than `before`: one for each step of time from `since`."""
    return transaction.query(
        """SELECT max(id), max(due), 'failed' FROM fires
        WHERE schedule_id = ?1 AND state = 'failed' AND id < ?2 AND due >= ?3 GROUP BY due / CAST(?4 AS BIGINT)""",
        schedule,
        before,
        since,
        step_ms,
    )


def newer_outputs(transaction: Transaction, schedule: int, fire: int) -> int:
    """How many of the schedule's later fires have output."""
    sql = "SELECT count(DISTINCT fire_id) FROM output WHERE schedule_id = ?1 AND fire_id > ?2"
    return int(transaction.query(sql, schedule, fire)[0][0])


def first_waiting(transaction: Transaction, schedule: Schedule, limit: int) -> list[int]:
    sql = (
        "SELECT id FROM fires WHERE schedule_id = ?1 AND id >= ?2 AND state = 'waiting' ORDER BY id LIMIT ?3"
    )
    return [found for (found,) in transaction.query(sql, schedule.id, schedule.open_from, limit)]


def replays(
    transaction: Transaction, schedule: int, first: int, last: int, limit: int
) -> list[tuple[int, str, str]]:
    """The id, kind and state of the newest reruns and backfills for the times from `first` to `last`."""
    sql = """SELECT id, kind, state FROM fires
        WHERE schedule_id = ?1 AND kind IN ('rerun', 'backfill') AND due BETWEEN ?2 AND ?3 ORDER BY id DESC LIMIT ?4"""
    return transaction.query(sql, schedule, first, last, limit)


def running(transaction: Transaction, limit: int) -> list[Fire]:
    found = transaction.query(f"{FIRES} WHERE lane < '{HELD}' ORDER BY lane, ready LIMIT ?1", limit)
    return sorted(transaction.with_schedules(found, {}), key=by_id)
