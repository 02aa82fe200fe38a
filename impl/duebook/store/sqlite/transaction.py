"""A transaction on SQLite, whose one write lock covers every row."""

import json
import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache, reduce
from itertools import compress, count, islice
from operator import iadd
from typing import Any

import apsw

from duebook.core.records import Holder, readings_from, readings_text
from duebook.store.rows import Columns, Row, limits_from
from duebook.store.transaction import Transaction
from duebook.time.clock import Clock

_ROWS_AT_ONCE = (125, 25, 5, 1)
"""Many rows to a statement is faster, and gives up the interpreter's lock less often: beside a task that computes,
getting that lock back takes 5 ms each time. A few fixed sizes keep the statements prepared."""
_SHARE_FROM = 25
_encode = json.JSONEncoder(check_circular=False).encode

_HEADER = Columns("mark steady_mark age peaks retried last_schedule last_fire last_event")
_READ_HEADER = f"""SELECT settings, EXISTS (SELECT 1 FROM queues),
    EXISTS (SELECT 1 FROM fires WHERE killed = 1 AND state = 'running'), {_HEADER.listed} FROM store"""
_SAVE_HEADER = f"UPDATE store SET ({_HEADER.listed}) = (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)"


def _values(columns: int, rows: int) -> str:
    return "VALUES " + ",".join([f"({','.join('?' * columns)})"] * rows)


def _sources(columns: Columns, varying: tuple[bool, ...]) -> list[str]:
    """Where each column's value comes from: the list of rows, or a parameter that they all share."""
    numbers = count(1)
    return [f"column{next(numbers)}" if varies else "?" for varies in varying]


# OR FAIL spares SQLite a journal for each statement; any error rolls the whole transaction back.
@lru_cache(maxsize=256)
def _insert(table: str, columns: Columns, varying: tuple[bool, ...], rows: int) -> str:
    if rows == 1:
        return columns.insert(table)
    selected = ", ".join(_sources(columns, varying))
    return f"INSERT OR FAIL INTO {table} ({columns.listed}) SELECT {selected} FROM ({_values(sum(varying), rows)})"


@lru_cache(maxsize=256)
def _update(table: str, columns: Columns, varying: tuple[bool, ...], rows: int) -> str:
    if rows == 1:
        return columns.update(table)
    updates = ", ".join(map("{} = {}".format, columns.names[1:], _sources(columns, varying)[1:]))
    if sum(varying) == 1:  # only the id, so SQLite need not build a table of the new values first
        return f"UPDATE OR FAIL {table} SET {updates} WHERE id IN ({','.join('?' * rows)})"
    return f"UPDATE OR FAIL {table} SET {updates} FROM ({_values(sum(varying), rows)}) WHERE id = column1"


def _shared_first(rows: list[Row]) -> tuple[tuple[bool, ...], list[Any]]:
    """Which columns vary, and the parameters: the value of each other column, and then the rows of those that do.

    In a large batch most columns have one value. The first always counts as varying, to give the rows' number.
    """
    cells, width = reduce(iadd, rows, list[Any]()), len(rows[0])
    first, *others = [cells[number::width] for number in range(width)]  # `zip` would set off the collector
    varying = [values[0] != values[-1] or values.count(values[0]) < len(rows) for values in others]
    shared = [values[0] for values, varies in zip(others, varying, strict=True) if not varies]
    listed = [first, *compress(others, varying)]
    flat: list[Any] = [None] * (len(listed) * len(rows))
    for number, values in enumerate(listed):
        flat[number :: len(listed)] = values
    return (True, *varying), shared + flat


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
        found = self.query(_READ_HEADER)
        try:
            ((limits, self.has_queues, self.has_kills, *self._stored),) = found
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
        return _encode(list(values))

    def insert(self, table: str, columns: Columns, values: Iterable[Row]) -> None:
        self._in_batches(_insert, table, columns, values)

    def update(self, table: str, columns: Columns, values: Iterable[Row]) -> None:
        self._in_batches(_update, table, columns, values)

    def _in_batches(
        self, sql: Callable[..., str], table: str, columns: Columns, values: Iterable[Row]
    ) -> None:
        remaining = iter(values)
        while rows := list(islice(remaining, _ROWS_AT_ONCE[0])):
            if len(rows) == 1:
                self._cursor.execute(sql(table, columns, (), 1), rows[0])
                return
            for size in _ROWS_AT_ONCE:
                while len(rows) >= size:
                    some, rows = rows[:size], rows[size:]
                    if size >= _SHARE_FROM:
                        varying, parameters = _shared_first(some)
                    else:
                        varying, parameters = (True,) * len(columns.names), reduce(iadd, some, [])
                    self._cursor.execute(sql(table, columns, varying, size), parameters)

    def take_ids(self, schedules: int, fires: int, events: int) -> tuple[Sequence[int], ...]:
        s, f, e = self._last_ids
        self._last_ids = [s + schedules, f + fires, e + events]
        return range(s + 1, s + schedules + 1), range(f + 1, f + fires + 1), range(e + 1, e + events + 1)

    def lane_heads(self) -> list[tuple[str, int, int]]:
        """Usually no fire is waiting, which is much quicker to find out."""
        return super().lane_heads() if self.query("SELECT 1 FROM fires WHERE lane >= 'job/' LIMIT 1") else []

    def skip_ids(self, schedule: int, fire: int, event: int) -> None:
        self._last_ids = [schedule, fire, event]

    def last_ids(self) -> tuple[int, int, int]:
        schedule, fire, event = self._last_ids
        return schedule, fire, event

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
