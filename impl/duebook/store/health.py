"""The read-only queries behind `status`, the metrics and the page, in SQL that both stores take.

Unless it says otherwise, each reads a bounded stretch of one index, so none costs more in a large store.
"""

import os
from collections.abc import Collection
from typing import NamedTuple

from duebook.core.change import by_id
from duebook.core.lanes import HELD, IN_LINE, INBOX
from duebook.core.records import Event, Fire, Schedule
from duebook.store import log, rows
from duebook.store.base import Store
from duebook.store.queries import SCHEDULES, among
from duebook.store.transaction import Transaction
from duebook.time.instants import AT_BOOT_MS

# A query may use the index `schedules_in_trouble` only if it repeats the index's condition.
IN_TROUBLE = "(streak > 0 OR state = 'paused')"
_DISMISSED = """coalesce((SELECT handled FROM (
    SELECT id, state, handled FROM fires WHERE schedule_id = schedules.id ORDER BY id DESC LIMIT 10) AS newest
    WHERE newest.state = 'failed' ORDER BY newest.id DESC LIMIT 1), '') = 'dismissed'"""
# One that has no next occurrence and an open fire is being retried, and is not judged until that has ended.
FAILING = f"streak > 0 AND (state <> 'active' OR ((next IS NOT NULL OR open = 0) AND NOT {_DISMISSED}))"
_WORST_FIRST = "ORDER BY streak DESC, last_event DESC"

# Kinds and reasons of events: work that lateness kept from running, and the backfills that may make up for it.
_MISHAPS = {
    ("skipped", "missed"),
    ("skipped", "overflow"),
    ("missed", "late"),
    ("missed", "window"),
    ("made", "backfill"),
}

UNCOMMITTED_MS = 60_000
"""How long a gap in event ids may be a transaction that has yet to commit."""


class Lane(NamedTuple):
    """The fires that are ready in one lane, and the one that has been so the longest."""

    name: str
    fires: int
    since: int
    first_fire: int
    first_schedule: int


def _count(transaction: Transaction, rows_sql: str, cap: int, *parameters: object) -> int:
    sql = f"SELECT count(*) FROM (SELECT 1 FROM {rows_sql} LIMIT ?{len(parameters) + 1}) AS found"
    return int(transaction.query(sql, *parameters, cap)[0][0])


def current_schedules(transaction: Transaction, cap: int) -> int:
    return _count(transaction, "schedules WHERE wake IS NOT NULL", cap)


def due_schedules(transaction: Transaction, cap: int) -> int:
    return _count(transaction, "schedules WHERE wake <= ?1", cap, transaction.wall_ms)


def running_fires(transaction: Transaction, cap: int) -> int:
    return _count(transaction, f"fires WHERE lane < '{HELD}'", cap)


def fires_held_by(transaction: Transaction, holder: str, cap: int) -> int:
    return _count(transaction, "fires WHERE lane = ?1", cap, "@" + holder)


def first_due(transaction: Transaction) -> tuple[int, int] | None:
    """The earliest wake, and its schedule."""
    found = transaction.query(
        "SELECT wake, id FROM schedules WHERE wake > 0 AND wake < ?1 ORDER BY wake, id LIMIT 1", AT_BOOT_MS
    )
    return (found[0][0], found[0][1]) if found else None


def ready_lanes(transaction: Transaction, cap: int) -> list[Lane]:
    """The workers' lanes that have a fire ready, the longest waiting first."""
    now, found = transaction.wall_ms, []
    for name, since in transaction.lanes():
        if since <= now:
            first = "SELECT id, schedule_id FROM fires WHERE lane = ?1 ORDER BY ready, id LIMIT 1"
            fires = _count(transaction, "fires WHERE lane = ?1 AND ready <= ?2", cap, name, now)
            found.append(Lane(name, fires, since, *transaction.query(first, name)[0]))
    return sorted(found, key=lambda lane: lane.since)


def waiting_prompts(transaction: Transaction, cap: int) -> list[tuple[str, int, int]]:
    """Each session with prompts that only its host can take: how many, and since when."""
    return transaction.query(
        f"""SELECT who, count(*), min(ready) FROM (
            SELECT ready, (SELECT coalesce(session, creator, '') FROM schedules WHERE id = schedule_id) AS who
            FROM fires WHERE lane = '{INBOX}' AND ready <= ?1 ORDER BY ready LIMIT ?2) AS waiting
        WHERE who IS NOT NULL GROUP BY who ORDER BY min(ready)""",
        transaction.wall_ms,
        cap,
    )


def oldest_running(transaction: Transaction, cap: int) -> list[Fire]:
    """Among `cap` running fires, the one of each action that started first."""
    found = transaction.query(
        f"""SELECT id FROM (
            SELECT id, row_number() OVER (PARTITION BY action ORDER BY started, id) AS place FROM (
                SELECT id, action, started FROM fires WHERE lane < '{HELD}' LIMIT ?1) AS running) AS placed
        WHERE place = 1""",
        cap,
    )
    return sorted(transaction.bare_fires([fire for (fire,) in found], {}), key=by_id)


def held_up(transaction: Transaction, cap: int, limit: int) -> list[tuple[int, int]]:
    """Each running fire that later ones of its schedule wait for, with when the first was ready."""
    return transaction.query(
        f"""SELECT running.id, min(held.ready)
        FROM (SELECT id, schedule_id FROM fires WHERE lane < '{HELD}' LIMIT ?1) AS running
            JOIN (SELECT schedule_id, ready FROM fires WHERE lane = '{HELD}' ORDER BY ready LIMIT ?1) AS held
            ON held.schedule_id = running.schedule_id
        GROUP BY running.id ORDER BY min(held.ready) LIMIT ?2""",
        cap,
        limit,
    )


def first_in_line(transaction: Transaction) -> list[tuple[int, int]]:
    """Of the fires that wait for a lock, the one that has been ready the longest, and since when."""
    return transaction.query(f"SELECT id, ready FROM fires WHERE lane = '{IN_LINE}' ORDER BY ready LIMIT 1")


def outstanding(transaction: Transaction, cap: int, limit: int) -> tuple[int, list[Fire]]:
    """How many failures of one-shots nobody has retried or dismissed, and the newest of them."""
    newest = transaction.query("SELECT id FROM fires WHERE outstanding = 1 ORDER BY id DESC LIMIT ?1", limit)
    fires = transaction.bare_fires([fire for (fire,) in newest], {})
    return _count(transaction, "fires WHERE outstanding = 1", cap), sorted(fires, key=by_id, reverse=True)


def keyed_recurring(transaction: Transaction, among_ids: Collection[int] | None) -> list[int]:
    """The live schedules that have a key and recur: all, or those among some.

    The first reads every live schedule, so it is done once, and the log is followed from there.
    """
    sql = 'SELECT id FROM schedules WHERE key IS NOT NULL AND terms NOT LIKE \'{"kind":"once"%\' AND '
    if among_ids is None:
        return [found for (found,) in transaction.query(sql + "wake IS NOT NULL")]
    return [found for (found,) in transaction.query(f"{sql} id {among(1)}", transaction.id_list(among_ids))]


def undelivered(transaction: Transaction, cap: int, limit: int) -> list[Fire]:
    """Prompts that wait for their session's host after a resume has failed."""
    found = transaction.query(
        f"""SELECT id FROM (SELECT id, failures FROM fires WHERE lane = '{INBOX}' ORDER BY ready LIMIT ?1) AS waiting
        WHERE failures > 0 ORDER BY id LIMIT ?2""",
        cap,
        limit,
    )
    return sorted(transaction.bare_fires([fire for (fire,) in found], {}), key=by_id)


def failing(transaction: Transaction, state: str, limit: int) -> list[Schedule]:
    """The schedules in this state whose latest fires failed, the worst and then the latest first."""
    sql = f"{SCHEDULES} WHERE {IN_TROUBLE} AND state = ?1 AND {FAILING} {_WORST_FIRST} LIMIT ?2"
    return rows.schedules_from(transaction.query(sql, state, limit))


def count_failing(transaction: Transaction, state: str, cap: int) -> int:
    return _count(transaction, f"schedules WHERE {IN_TROUBLE} AND state = ?1 AND {FAILING}", cap, state)


def count_paused(transaction: Transaction, cap: int) -> int:
    return _count(transaction, f"schedules WHERE {IN_TROUBLE} AND state = 'paused'", cap)


def last_failure(transaction: Transaction, schedule: int, depth: int) -> rows.Row:
    """The newest failed fire among the schedule's last `depth`, if any: its `id`, `ended`, `error` and `handled`."""
    found = transaction.query(
        """SELECT id, ended, error, handled FROM (SELECT id, ended, error, handled, state FROM fires
            WHERE schedule_id = ?1 ORDER BY id DESC LIMIT ?2) AS newest
        WHERE state = 'failed' ORDER BY id DESC LIMIT 1""",
        schedule,
        depth,
    )
    return found[0] if found else ()


def recent_mishaps(transaction: Transaction, depth: int, limit: int) -> list[Event]:
    """The newest `limit` corrections; then, newest first, lost attempts and `_MISHAPS` in the last `depth` events."""
    _, last = transaction.event_range() or (0, 0)
    recent = log.between(transaction, max(0, last - depth))
    mishaps = [row for row in recent if row[2] == "lost" or (row[2], row[8]) in _MISHAPS]
    return list(map(rows.listed_event_from, log.corrections(transaction, limit) + mishaps[::-1]))


def event_time(transaction: Transaction, event: int) -> int | None:
    return next((row[1] for row in log.between(transaction, event - 1, event)), None)


def settled_through(transaction: Transaction, after: int, last: int) -> int:
    """The last event up to which the log is final. Writers that work side by side commit ids out of order."""
    gap = log.first_gap(transaction, after, UNCOMMITTED_MS)
    return last if gap is None else gap


def ways_and_dues(transaction: Transaction, fires: Collection[int]) -> list[tuple[int, str, int]]:
    """Each of these fires' id, way and due time."""
    return transaction.query(
        f"SELECT id, way, due FROM fires WHERE id {among(1)}", transaction.id_list(fires)
    )


def size_bytes(store: Store, transaction: Transaction) -> tuple[int, int]:
    """Of the store, and of its write-ahead log where it has one of its own."""
    if store.single_machine:
        return _file_size(store.location), _file_size(store.location + "-wal")
    sql = """SELECT CAST(sum(pg_total_relation_size(CAST(name AS regclass))) AS BIGINT)
        FROM unnest(ARRAY['schedules', 'fires', 'log', 'output', 'holders', 'sessions']) AS name"""
    return transaction.query(sql)[0][0], 0


def _file_size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except FileNotFoundError:
        return 0
