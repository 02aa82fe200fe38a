"""A transaction on SQLite, whose one write lock covers every row."""

import json
import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, reduce
from operator import iadd
from typing import Any

import apsw

from duebook.core.records import Holder, Schedule, readings_from, readings_text
from duebook.store.queries import ENDS_A_FIRE
from duebook.store.rows import Columns, Row, limits_from
from duebook.store.transaction import Transaction
from duebook.time.clock import Clock

_ROWS_AT_ONCE = (128, 16, 4, 1)
"""Many rows to a statement is faster, and gives up the interpreter's lock less often: beside a task that computes,
getting that lock back takes 5 ms each time. A few fixed sizes keep the statements prepared."""

_HEADER = Columns("mark steady_mark age peaks retried last_schedule last_fire last_event")
_SAVE_HEADER = f"UPDATE store SET ({_HEADER.listed}) = (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)"
_OLD_EVENTS = f"""SELECT json_group_array(fire_id) FILTER (WHERE {ENDS_A_FIRE}),
    json_group_array(schedule_id) FILTER (WHERE schedule_id IS NOT NULL) FROM events WHERE id <= ?1"""


def _values(columns: Columns, rows: int) -> str:
    return "VALUES " + ",".join([f"({','.join('?' * len(columns.names))})"] * rows)


# OR FAIL spares SQLite a journal for each statement; any error rolls the whole transaction back.
@cache
def _insert(table: str, columns: Columns, rows: int) -> str:
    return f"INSERT OR FAIL INTO {table} ({columns.listed}) {_values(columns, rows)}"


@cache
def _update(table: str, columns: Columns, rows: int) -> str:
    if rows == 1:
        return columns.update(table)
    updates = ", ".join(f"{name} = column{number}" for number, name in enumerate(columns.names[1:], 2))
    return f"UPDATE OR FAIL {table} SET {updates} FROM ({_values(columns, rows)}) WHERE id = column1"


def _decoded(value: Any) -> Any:
    """Damaged text is given up whole: with only its bad bytes replaced, a command would run changed."""
    try:
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeDecodeError:
        return f"(damaged {zlib.crc32(value):08x})"


class SqliteTransaction(Transaction):
    def __init__(self, connection: apsw.Connection, clock: Clock) -> None:
        self.connection = connection
        self._cursor = connection.cursor()
        found = self.query(f"SELECT settings, {_HEADER.listed} FROM store")
        try:
            ((limits, *self._stored),) = found
            self.mark_ms, self.steady_mark_ms, self.age_ms, peaks, self.retried_ms, *self._last_ids = (
                self._stored
            )
            self.limits, self.peaks = limits_from(limits), readings_from(peaks)
        except (ValueError, TypeError):
            raise apsw.CorruptError("its header row is unreadable") from None
        self._note_holders(self.query(self.sql.holders))
        self.wall_ms, self.steady_ms = clock.read()  # C1

    def query(self, sql: str, *parameters: Any) -> list[Row]:
        try:
            return self._cursor.execute(sql, parameters).fetchall()
        except UnicodeDecodeError:
            return self._query_damaged(sql, parameters)

    def _query_damaged(self, sql: str, parameters: Row) -> list[Row]:
        """One value that is not UTF-8 fails a whole result, so read the text as bytes and decode each alone."""
        names = [f"c{number}" for number in range(len(self._cursor.get_description()))]
        as_bytes = ", ".join(f"iif(typeof({name}) = 'text', CAST({name} AS BLOB), {name})" for name in names)
        wrapped = f"WITH damaged ({', '.join(names)}) AS ({sql}) SELECT {as_bytes} FROM damaged"
        return [tuple(map(_decoded, row)) for row in self._cursor.execute(wrapped, parameters)]

    def id_list(self, values: Collection[int] | Collection[str]) -> str:
        return json.dumps(list(values))

    def insert(self, table: str, columns: Columns, values: Iterable[Row]) -> None:
        self._in_batches(_insert, table, columns, values)

    def update(self, table: str, columns: Columns, values: Iterable[Row]) -> None:
        self._in_batches(_update, table, columns, values)

    def _in_batches(
        self, sql: Callable[..., str], table: str, columns: Columns, values: Iterable[Row]
    ) -> None:
        flat: list[Any] = reduce(iadd, values, [])
        done = 0
        for rows in _ROWS_AT_ONCE:
            size = rows * len(columns.names)
            while len(flat) - done >= size:
                self._cursor.execute(sql(table, columns, rows), flat[done : done + size])
                done += size

    def take_ids(self, schedules: int, fires: int, events: int) -> tuple[Sequence[int], ...]:
        s, f, e = self._last_ids
        self._last_ids = [s + schedules, f + fires, e + events]
        return range(s + 1, s + schedules + 1), range(f + 1, f + fires + 1), range(e + 1, e + events + 1)

    def skip_ids(self, schedule: int, fire: int, event: int) -> None:
        self._last_ids = [schedule, fire, event]

    def drop_events(self, through_event: int) -> tuple[list[int], set[int]]:
        ((fires, schedules),) = self.query(_OLD_EVENTS, through_event)
        self.query("DELETE FROM events WHERE id <= ?1", through_event)
        return json.loads(fires), set(json.loads(schedules))

    def last_ids(self) -> tuple[int, int, int]:
        schedule, fire, event = self._last_ids
        return schedule, fire, event

    def still_current(self, schedules: Collection[Schedule], last_event: int) -> bool:
        return bool(self._last_ids[2] == last_event)  # every change to them would have logged an event

    def seize(self, holder: Holder) -> bool:
        return True  # the write lock covers everything

    def exclude_others(self) -> bool:
        return True

    def commit(self) -> None:
        peaks = readings_text(self.peaks)
        header = [self.mark_ms, self.steady_mark_ms, self.age_ms, peaks, self.retried_ms, *self._last_ids]
        if header != self._stored:
            self.query(_SAVE_HEADER, *header)
        self._cursor.execute("COMMIT")
