"""The whole state of a store, read quickly enough to do so after every move.

Every row of every table is read each time. Only the decoding of a row is remembered.
"""

from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

from duebook.core.records import Fire, Holder, Schedule, Session
from duebook.store import rows
from duebook.store.rows import Row
from duebook.store.transaction import Transaction
from duebook_fuzz import translate
from duebook_fuzz.trace import Json

remembered = lru_cache(maxsize=4096)


class Snapshot(NamedTuple):
    state: Json
    # The same records in the product's form, with the columns that it derives.
    schedules: list[Schedule]
    fires: list[Fire]
    holders: list[Holder]
    sessions: list[Session]


@remembered
def _schedule(row: Row) -> tuple[Schedule, Json]:
    (schedule,) = rows.schedules_from([row])
    return schedule, translate.schedule_json(schedule)


@remembered
def _fire(row: Row) -> tuple[Fire, Json]:
    (fire,) = rows.fires_from([row], {row[0]: cast(Schedule, SimpleNamespace(id=row[0]))})
    return fire, translate.fire_json(fire)


@remembered
def _session(row: Row) -> tuple[Session, Json]:
    return Session(*row), translate.session_json(Session(*row))


@remembered
def _event(row: Row) -> Json:
    return translate.event_json(rows.event_from(row))


def _select(columns: rows.Columns, table: str) -> str:
    return f"SELECT {columns.listed} FROM {table} ORDER BY id"


_SCHEDULES = _select(rows.SCHEDULE, "schedules")
_FIRES = _select(rows.FIRE, "fires")
_SESSIONS = _select(rows.SESSION, "sessions")
_EVENTS = _select(rows.EVENT, "events")


def take(transaction: Transaction) -> Snapshot:
    def decoded(decode: Any, sql: str) -> tuple[list[Any], list[Json]]:
        pairs = list(map(decode, transaction.query(sql)))
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]

    state = translate.header_json(transaction.limits, transaction.mark_ms, transaction.last_ids())
    schedules, state["schedules"] = decoded(_schedule, _SCHEDULES)
    fires, state["fires"] = decoded(_fire, _FIRES)
    sessions, state["sessions"] = decoded(_session, _SESSIONS)
    state["sessions"].sort(key=lambda session: session["id"])  # a server may order text by its locale
    holders = sorted(transaction.holders, key=lambda holder: holder.id)
    state["holders"] = [translate.holder_json(holder) for holder in holders]
    state["events"] = list(map(_event, transaction.query(_EVENTS)))
    return Snapshot(state, schedules, fires, holders, sessions)
