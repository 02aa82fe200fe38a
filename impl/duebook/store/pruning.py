"""W10: history goes once it is both beyond the length of the log and past the time for which it is kept.

Every statement follows the events that have just gone, or an index of what is ready to go, so that none looks again
at the rows that are being kept.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from duebook.core.records import Session
from duebook.store import log
from duebook.store.queries import among
from duebook.store.rows import SESSION

if TYPE_CHECKING:
    from duebook.store.transaction import Transaction

_KEEPS_NOTHING = "schedules.state NOT IN ('active', 'paused') AND schedules.keep IS NULL"

_DROP_UNKEPT_FIRES = f"""DELETE FROM fires WHERE id {among(1)} AND keep IS NULL
    AND (SELECT {_KEEPS_NOTHING} FROM schedules WHERE schedules.id = schedule_id)"""
_UNLOG = f"UPDATE fires SET unlogged = 1 WHERE id {among(1)}"
_FIRES_PAST_KEEP = (
    "SELECT id, schedule_id FROM fires WHERE unlogged = 1 AND keep <= ?1 ORDER BY keep, id LIMIT ?2"
)
_SCHEDULES_PAST_KEEP = "SELECT id, id FROM schedules WHERE keep <= ?1 ORDER BY keep, id LIMIT ?2"
_DROP_SCHEDULES = f"""DELETE FROM schedules WHERE id {among(1)} AND {_KEEPS_NOTHING} AND last_event <= ?2
    AND (SELECT id FROM fires WHERE schedule_id = schedules.id LIMIT 1) IS NULL RETURNING id"""
_BEYOND_THE_NEWEST = f"""
    WITH reviewed AS MATERIALIZED (
        SELECT id AS schedule, CASE WHEN {_KEEPS_NOTHING} THEN {2**62} ELSE (
            SELECT id FROM fires WHERE schedule_id = schedules.id ORDER BY id DESC LIMIT 1 OFFSET ?2) END AS last_to_go
        FROM schedules WHERE id {among(1)})
    SELECT id FROM reviewed CROSS JOIN fires
    WHERE schedule_id + 0 = schedule AND id <= last_to_go AND unlogged = 1 AND keep IS NULL"""
_DROP_OUTPUT = f"""DELETE FROM output WHERE EXISTS (SELECT 1 FROM output) AND schedule_id {among(1)}
    AND (SELECT id FROM fires WHERE id = fire_id) IS NULL"""
_DROP_PAYLOADS = f"DELETE FROM payloads WHERE EXISTS (SELECT 1 FROM payloads) AND schedule_id {among(1)}"
_SESSIONS_AND_USE = f"""SELECT {SESSION.listed},
        coalesce((SELECT id FROM schedules WHERE session = sessions.id LIMIT 1),
            (SELECT id FROM schedules WHERE creator = sessions.id LIMIT 1))
    FROM sessions WHERE id {among(1)}"""


def prune(
    transaction: Transaction, through_event: int, most: int, is_live: Callable[[Session], bool]
) -> None:
    query, execute, listed = transaction.query, transaction.execute, transaction.id_list
    ended, reviewed = log.drop(transaction, through_event)
    if ended:
        execute(
            _DROP_UNKEPT_FIRES, listed(ended)
        )  # most of them, which the review would come to at more cost
        execute(_UNLOG, listed(ended))
    for table, past_keep in (("fires", _FIRES_PAST_KEEP), ("schedules", _SCHEDULES_PAST_KEEP)):
        if found := query(past_keep, transaction.age_ms, most):
            execute(f"UPDATE {table} SET keep = NULL WHERE id {among(1)}", listed([id for id, _ in found]))
            reviewed.update(schedule for _, schedule in found)
    if reviewed:
        gone = {id for (id,) in query(_DROP_SCHEDULES, listed(reviewed), through_event)}
        left = listed(reviewed - gone)
        if old := query(_BEYOND_THE_NEWEST, left, transaction.limits.keep_fires):
            execute(f"DELETE FROM fires WHERE id {among(1)}", listed([id for (id,) in old]))
            gone.update(id for (id,) in query(_DROP_SCHEDULES, left, through_event))
        execute(_DROP_OUTPUT, listed(reviewed))
        execute(_DROP_PAYLOADS, listed(gone))
    _prune_sessions(transaction, most, is_live)


def _prune_sessions(transaction: Transaction, most: int, is_live: Callable[[Session], bool]) -> None:
    listed, age_ms = transaction.id_list, transaction.age_ms
    if not (ids := [id for (id,) in transaction.query(transaction.sql.sessions_past_keep, age_ms, most)]):
        return
    found = transaction.query(_SESSIONS_AND_USE, listed(ids))
    if used := {row[0] for row in found if row[-1] is not None or is_live(Session(*row[:-1]))}:
        keep = age_ms + transaction.limits.keep_keys_ms
        transaction.execute(f"UPDATE sessions SET keep = ?2 WHERE id {among(1)}", listed(used), keep)
    if unused := set(ids) - used:
        transaction.execute(f"DELETE FROM sessions WHERE id {among(1)}", listed(unused))
