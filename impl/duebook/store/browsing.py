"""Paging and searching for the page. The long lists are paged by key, so a late page costs no more than the first."""

import json
import re
from typing import NamedTuple

from duebook.core.change import by_id
from duebook.core.records import HELD, Fire, Schedule
from duebook.store import rows
from duebook.store.health import IN_TROUBLE
from duebook.store.queries import FIRES, SCHEDULES
from duebook.store.transaction import Transaction

SEARCHED_ROWS = 120_000
"""No index serves a search, so one request reads at most this many ids, and the next goes on from there."""
MOST_WORDS = 8

_SEARCHED = ("payload", "terms", "key", "owner")
_SHOWN = {
    "current": "state IN ('active', 'paused')",
    "paused": "state = 'paused'",
    "failing": "streak > 0 AND state IN ('active', 'paused')",
    "all": "1 = 1",
}
VIEWS = tuple(_SHOWN)

Key = tuple[int, ...]


class Page(NamedTuple):
    """`more` is the key at which the next page starts."""

    schedules: list[Schedule]
    more: Key | None


def browse(transaction: Transaction, view: str, start: Key, size: int) -> Page:
    """Current schedules come soonest first, all of them newest first, and the others worst first."""
    if view == "current":
        wake, first = (*start, 0, 0)[:2]
        # Two seeks: SQLite would take a row value's first column alone, and walk all that share one wake.
        sql = f"{SCHEDULES} WHERE {_SHOWN[view]} AND {{}} ORDER BY wake, id LIMIT ?2"
        found = transaction.query(sql.format("wake = ?1 AND id >= ?3"), wake, size + 1, first)
        found += transaction.query(sql.format("wake > ?1"), wake, size + 1 - len(found))
        schedules = rows.schedules_from(found)
        return Page(schedules[:size], next(((s.wake or 0, s.id) for s in schedules[size:]), None))
    if view == "all":
        return _newest(transaction, _SHOWN[view], [], start, size)
    states = ("paused",) if view == "paused" else ("active", "paused")
    sql = f"""{SCHEDULES} WHERE {IN_TROUBLE} AND state = ?1 AND streak >= ?2
        ORDER BY streak DESC, last_event DESC LIMIT ?3 OFFSET ?4"""
    skip = start[0] if start else 0
    found, more = [], False
    for state in states:
        part = transaction.query(sql, state, int(view == "failing"), size + 1, skip)
        found, more = found + part[:size], more or len(part) > size
    return Page(rows.schedules_from(found), (skip + size,) if more else None)


def search(transaction: Transaction, view: str, text: str, start: Key, size: int, *, postgres: bool) -> Page:
    """Newest first, the schedules in whose terms, payload, key or owner each word of `text` is found."""
    conditions, patterns = [_SHOWN[view]], list[str]()
    for word in text.split()[:MOST_WORDS]:
        first = len(patterns) + 4  # after the parameters of `_newest`
        patterns += _patterns(word)
        marks = [f"?{number}" for number in range(first, len(patterns) + 4)]
        if postgres:  # its ILIKE would lower the text again for each pattern
            conditions.append(
                f"lower(concat_ws(' ', {', '.join(_SEARCHED)})) LIKE ANY (ARRAY[{', '.join(marks)}])"
            )
        else:
            places = [
                f"{column} LIKE {mark} ESCAPE '\\'"
                for mark, pattern in zip(marks, patterns[first - 4 :], strict=True)
                for column in _SEARCHED
                if pattern.isascii() or column in ("key", "owner")  # the JSON is all ASCII
            ]
            conditions.append(f"({' OR '.join(places)})")
    return _newest(transaction, " AND ".join(conditions), patterns, start, size, SEARCHED_ROWS)


def _patterns(word: str) -> list[str]:
    """The stores ignore the case of ASCII letters only. A key holds other letters as they are, and JSON as escapes."""
    cases = {word, word.lower(), word.upper(), word.capitalize()}
    spellings = {text.encode().lower().decode() for case in cases for text in (case, json.dumps(case)[1:-1])}
    return ["%" + re.sub(r"[\\%_]", r"\\\g<0>", spelling) + "%" for spelling in sorted(spellings)]


def _newest(
    transaction: Transaction, where: str, values: list[str], start: Key, size: int, reach: int | None = None
) -> Page:
    top = start[0] if start else transaction.query("SELECT max(id) FROM schedules")[0][0] or 0
    floor = 0 if reach is None else top - reach
    sql = f"{SCHEDULES} WHERE id <= ?1 AND id > ?2 AND {where} ORDER BY id DESC LIMIT ?3"
    schedules = rows.schedules_from(transaction.query(sql, top, floor, size + 1, *values))
    if len(schedules) > size:
        return Page(schedules[:size], (schedules[size].id,))
    older = transaction.query("SELECT max(id) FROM schedules WHERE id <= ?1", floor)[0][0]
    return Page(schedules, None if older is None else (older,))


def fire_marks(transaction: Transaction, schedule: int, limit: int) -> list[tuple[int, int, str]]:
    """The id, due time and state of a schedule's newest fires."""
    sql = "SELECT id, due, state FROM fires WHERE schedule_id = ?1 ORDER BY id DESC LIMIT ?2"
    return transaction.query(sql, schedule, limit)


def running(transaction: Transaction, limit: int) -> list[Fire]:
    found = transaction.query(f"{FIRES} WHERE lane < '{HELD}' ORDER BY lane, ready LIMIT ?1", limit)
    return sorted(transaction.with_schedules(found, {}), key=by_id)
