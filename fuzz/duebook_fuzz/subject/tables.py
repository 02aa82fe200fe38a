"""All that the fuzzer knows of the store's tables and columns."""

from collections.abc import Callable, Collection
from types import SimpleNamespace
from typing import Generic, NamedTuple, TypeVar, cast

from duebook.core.records import Fire, Schedule, Session
from duebook.store import log, rows
from duebook.store.rows import Columns, Row
from duebook.store.transaction import Transaction

R = TypeVar("R")


class Layout(NamedTuple, Generic[R]):
    """A table whose key is the column `id`, and how one of its rows is read."""

    name: str
    columns: Columns
    decode: Callable[[Row], R]
    id_is_rowid: bool = True


def _schedule(row: Row) -> Schedule:
    return rows.schedules_from([row])[0]


def _fire(row: Row) -> Fire:
    """Of its schedule it has the id alone."""
    return rows.fires_from([row], {row[0]: cast(Schedule, SimpleNamespace(id=row[0]))})[0]


SCHEDULES = Layout("schedules", rows.SCHEDULE, _schedule)
FIRES = Layout("fires", rows.FIRE, _fire)
SESSIONS = Layout("sessions", rows.SESSION, lambda row: Session(*row), id_is_rowid=False)
PACKS = Layout("log", log.PACK, lambda pack: list(map(rows.event_from, log.unpacked(pack))))
OUTBOX: Layout[Row] = Layout("outbox", rows.OUTBOX, tuple)
QUEUES = frozenset({"queues", "starts"})
PAYLOADS, OUTPUT = "payloads", "output"


def payloads(transaction: Transaction) -> dict[tuple[int, str], str]:
    """The long ones, by schedule and name."""
    found = transaction.query(f"SELECT {rows.PAYLOAD.listed} FROM {PAYLOADS}")
    return {(id, name): body for id, name, body in found}


def output(transaction: Transaction) -> dict[tuple[int, int], bytes]:
    """By fire and attempt."""
    found = transaction.query(f"SELECT fire_id, attempt, data FROM {OUTPUT}")
    return {(fire, attempt): bytes(data) for fire, attempt, data in found}


def add_target(transaction: Transaction) -> None:
    """The outbox is filled only while notifications have somewhere to go."""
    transaction.query("INSERT INTO targets (id, url, progress) VALUES (1, 'none://', '{}')")


def put_an_hour_out(transaction: Transaction, schedules: Collection[int]) -> None:
    """Leave next times as other zone data might have given them."""
    transaction.query(
        "UPDATE schedules SET next = next + 3600000, wake = wake + 3600000"
        f" WHERE id IN ({', '.join(map(str, schedules))}) AND next IS NOT NULL"
    )
