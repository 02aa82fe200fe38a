"""The read-only queries behind listings, in SQL that both stores take.

Each page costs the same at any size, but for a search among fires, which may read the whole of one narrow index.
"""

import json
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from duebook.core.plan import search_key
from duebook.core.records import NEVER, Event, Fire, Queue, Schedule, Session
from duebook.store import log, rows
from duebook.store.log import EVERYTHING
from duebook.store.queries import SCHEDULES
from duebook.store.transaction import Transaction

_MANY_WAIT = "SELECT 1 FROM fires WHERE lane >= 'held' ORDER BY lane LIMIT 1 OFFSET 5000"


class _Where:
    """Conditions whose text is ours and whose values are parameters."""

    def __init__(self) -> None:
        self.conditions = ["1 = 1"]
        self.values: list[Any] = []

    def add(self, condition: str, value: Any) -> None:
        if value is not None:
            self.conditions.append(condition.replace("?", self.parameter(value)))

    def parameter(self, value: Any) -> str:
        self.values.append(value)
        return f"?{len(self.values)}"

    def page(
        self, transaction: Transaction, select: str, order: str, limit: int | None, *more: str
    ) -> list[rows.Row]:
        where, n = " AND ".join([*self.conditions, *more]), len(self.values)
        sql = f"{select} WHERE {where} ORDER BY {order} LIMIT ?{n + 1}"
        return transaction.query(sql, *self.values, EVERYTHING if limit is None else limit)


def schedules(transaction: Transaction, **filters: Any) -> list[Schedule]:
    """See `_schedule_rows` for the filters and the order."""
    return rows.schedules_from(_schedule_rows(transaction, SCHEDULES, **filters))


def schedule_ids(transaction: Transaction, **filters: Any) -> list[int]:
    return [found for (found,) in _schedule_rows(transaction, "SELECT id FROM schedules", **filters)]


def _schedule_rows(
    transaction: Transaction,
    select: str,
    *,
    ended: bool = False,
    owner: str | None = None,
    session: str | None = None,
    key: str | None = None,
    limit: int | None = None,
) -> list[rows.Row]:
    """Those that have not ended, soonest first; or with `ended`, all of them, newest first.

    `session` selects a session's scope. `key` is looked up among `owner`'s keys.
    """
    where = _Where()
    narrow = owner is not None or session is not None or key is not None
    if not ended:
        where.conditions.append("state IN ('active', 'paused')" + ("" if narrow else " AND wake IS NOT NULL"))
    if key is not None:
        where.add("coalesce(owner, '') = ?", owner or "")
        where.add("key = ?", key)
    else:
        where.add("owner = ?", owner)
    if session is not None:
        live = "" if ended else " AND wake IS NOT NULL"
        scope = [f"SELECT id FROM schedules WHERE {column} = ?{live}" for column in ("session", "creator")]
        where.add(f"id IN ({' UNION '.join(scope)})", session)
    # `+ 0` keeps the planner from walking the whole wake index for a few rows.
    order = "id DESC" if ended else "wake + 0, id" if narrow else "wake, id"
    return where.page(transaction, select, order, limit)


def fires(transaction: Transaction, **filters: Any) -> list[Fire]:
    """See `_fire_rows` for the filters and the order."""
    return transaction.with_schedules(_fire_rows(transaction, rows.FIRE, **filters), {})


def fire_ids(transaction: Transaction, **filters: Any) -> list[int]:
    return [found for (found,) in _fire_rows(transaction, rows.Columns("id"), **filters)]


def _fire_rows(
    transaction: Transaction,
    columns: rows.Columns,
    *,
    schedule: int | None = None,
    owner: str | None = None,
    state: str | None = None,
    task: str | None = None,
    addresses: Sequence[str] = (),
    queue: str | None = None,
    since: int | None = None,
    handled: bool | None = None,
    outstanding: bool = False,
    before: int | None = None,
    limit: int | None = None,
) -> list[rows.Row]:
    """Newest first. `before` is a fire id, for the next page.

    `since` selects those that are open or have ended since that instant, `handled` those that have been retried or
    dismissed, and `outstanding` the failures of one-shots that have not.
    """
    where = _Where()
    # What `fires_for_search` holds comes first, since SQLite tests in order and fetches a row once it needs one.
    where.add("substr(state, 1, 2) = ?", state and state[:2])
    where.add(f"coalesce(ended, {NEVER}) >> 8 >= ?", since and since >> 8)
    names = [address.partition(" in ")[0] for address in addresses] + ([task] if task else [])
    if keys := sorted(set(map(search_key, names))):
        where.conditions.append(f"task_key IN ({', '.join(map(where.parameter, keys))})")
    where.add("queue_key = ?", None if queue is None else search_key(queue))
    where.add("schedule_id = ?", schedule)
    where.add("schedule_id IN (SELECT id FROM schedules WHERE owner = ?)", owner)
    where.add("state || '' = ?", state)  # a plain `=` would have SQLite drop the test above as already made
    where.add("coalesce(ended, ?) >= ?", since)
    # Names may share a key, so the action has the last word.
    if names:
        where.conditions.append(_is_task(where, task, addresses))
    if queue not in (None, "default"):
        where.add("replace(action, ?, '') <> action", f',"queue":{json.dumps(queue)}')
    if queue == "default":
        where.add("action NOT LIKE ?", '%,"queue":%')
    if handled is not None:
        where.conditions.append(f"handled IS {'NOT NULL' if handled else 'NULL'}")
    before = EVERYTHING if before is None else before
    select, bound = f"SELECT {columns.listed} FROM fires", where.parameter(before)

    def page(by: str, *conditions: str) -> list[rows.Row]:
        """How `by` spells the id decides, with the conditions, which index is read."""
        return where.page(transaction, select, f"{by} DESC", limit, f"{by} < {bound}", *conditions)

    is_search = bool(names) or (queue, since) != (None, None)
    if outstanding:
        return page("id", "outstanding = 1")
    if schedule is not None or owner is not None or not (state or is_search):
        return page("id")
    if state == "waiting" and not transaction.query(_MANY_WAIT):
        return page("id + 0", "lane >= 'held'")
    if state not in ("waiting", "running", "completed") and not is_search:
        where.add("state = ?", state)
        return page("id", "state <> 'completed' AND lane IS NULL")  # `fires_unusual`
    found = page("id + 0", "lane < 'held'") if state in (None, "running") else []
    if state != "running":
        # `fires_for_search` is in order only by blocks of 256 ids, so the page's last block is read to its end.
        where.add("id >> 8 <= ?", before >> 8)
        enough = None if limit is None else limit + 256
        found += where.page(
            transaction, select, "id >> 8 DESC", enough, f"id + 0 < {bound}", "state <> 'running'"
        )
    return sorted(found, key=itemgetter(columns.names.index("id")), reverse=True)[:limit]


def _is_task(where: _Where, name: str | None, addresses: Sequence[str]) -> str:
    """A condition on the JSON of a fire's action: its task has this name in any folder, or one of these addresses."""

    def has(text: str) -> str:
        return f"replace(action, {where.parameter(text)}, '') <> action"

    either = [has(f'"target":{json.dumps(name)}'), has(f"/{json.dumps(name)[1:]}")] if name else []
    for address in addresses:
        target, _, home = address.partition(" in ")
        in_home = has(f',"home":{json.dumps(home)}') if home else "NOT " + has(',"home":')
        either.append(has(f'"target":{json.dumps(target)}') + f" AND {in_home}")
    return f"({' OR '.join(either)})"


def events(transaction: Transaction, *, before: int | None = None, limit: int | None = None) -> list[Event]:
    """Newest first."""
    found = log.newest(
        transaction, EVERYTHING if before is None else before, EVERYTHING if limit is None else limit
    )
    return list(map(rows.listed_event_from, found))


def trail(transaction: Transaction, from_event: int | None, limit: int | None = None) -> list[Event]:
    """One schedule's events, newest first, starting at the given one."""
    (found,) = log.trails(transaction, [from_event or 0], EVERYTHING if limit is None else limit)
    return [rows.listed_event_from(row) for row in found][:limit]


def sessions(transaction: Transaction) -> list[Session]:
    return [
        Session(*row) for row in transaction.query(f"SELECT {rows.SESSION.listed} FROM sessions ORDER BY id")
    ]


def queues(transaction: Transaction) -> list[Queue]:
    found = transaction.queues()
    for queue in found:
        starts = transaction.query("SELECT at FROM starts WHERE queue = ?1 ORDER BY at", queue.id)
        queue.starts = [at for (at,) in starts]
    return found
