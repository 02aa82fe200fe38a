"""Adding one schedule in one round trip, where an ordinary write takes three: for its clock, its ids and its commit.

The same transitions are *rehearsed* with no server, on an estimate of its clock and with stand-ins for the ids. If
all that they do is insert one schedule, a single statement checks the estimate, takes the ids and inserts the rows.
The transitions are then run once more, with the real ids, for their reply. In any other case nothing has happened, and
the write is made in the ordinary way.
"""

import os
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from duebook.core.change import Change
from duebook.core.records import Limits
from duebook.store import rows
from duebook.store.postgres.url import Address
from duebook.store.postgres.wire import Wire
from duebook.store.rows import Columns, Row
from duebook.store.transaction import Transaction

EARLY_MS, LATE_MS = 1, 25
"""How far the server's clock may be before, and past, the estimate."""
MARK_SLACK_MS = 60_000
"""Workers keep the mark this fresh, so a write that cannot well raise it leaves it as it is."""

SYNCHRONOUS = """CASE current_setting('synchronous_commit')
    WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"""

_LONGEST_DELAY_MS = 20_000
_SCHEDULE = 2**61 + 1
_STAND_INS = {_SCHEDULE: "ids.schedule", _SCHEDULE + 1: "ids.event"}


class NeedsServer(Exception):
    """The write is more than one new schedule."""


class Insert(NamedTuple):
    table: str
    columns: Columns
    row: Row


class Rehearsal(Transaction):
    def __init__(self, wall_ms: int, limits: Limits, ids: Sequence[int] = tuple(_STAND_INS)) -> None:
        self.wall_ms = self.steady_ms = self.mark_ms = self.steady_mark_ms = wall_ms
        self.limits, self.age_ms, self.retried_ms = limits, 0, None
        self.peaks, self.holders, self.has_queues, self.has_kills = [], [], True, True
        self.inserts: list[Insert] = []
        self.change: Change | None = None
        self._ids = ids

    def take_ids(self, schedules: int, fires: int, events: int) -> tuple[Sequence[int], ...]:
        if (schedules, fires, events) != (1, 0, 1) or self.change is not None:
            raise NeedsServer
        return self._ids[:1], (), self._ids[1:]

    def save(self, change: Change, event_ids: Sequence[int], events: list[Row]) -> None:
        if change.new_schedules[0].terms.jitter_ms:  # which is worked out from the id
            raise NeedsServer
        self.change = change
        if self._ids[0] in _STAND_INS:
            super().save(change, event_ids, events)

    def insert(self, table: str, columns: Columns, values: Iterable[Row]) -> None:
        self.inserts += [Insert(table, columns, row) for row in values]

    def execute(self, sql: str, *parameters: Any) -> None:
        if sql != self.sql.save_payload:
            raise NeedsServer
        self.insert("payloads", rows.PAYLOAD, [parameters])

    def _needs_server(self, *_: Any, **__: Any) -> Any:
        raise NeedsServer

    query = id_list = update = last_ids = skip_ids = _needs_server
    seize = exclude_others = _needs_server


class Reply(NamedTuple):
    now_ms: int
    settings: str
    ids: list[int] | None  # None if nothing was stored


class LoneAdd:
    """The statement for a rehearsal. Its event carries a random receipt, by which a lost reply can be made good."""

    def __init__(self, address: Address, rehearsal: Rehearsal, settings: str) -> None:
        self._schema, self.wall_ms = address.schema, rehearsal.wall_ms
        self._receipt = int.from_bytes(os.urandom(8)) >> 1
        self._values = [self._receipt, address.lock_key("gate"), rehearsal.wall_ms, settings]
        shape = []
        for table, columns, row in rehearsal.inserts:
            cells = ["NULL" if value is None else _STAND_INS.get(value, "?") for value in row]
            self._values += [value for value, cell in zip(row, cells, strict=True) if cell == "?"]
            shape.append((table, columns.listed, tuple(cells)))
        self._sql = _statement(address.schema, tuple(shape))

    def make(self, wire: Wire, channel: str, hint: str) -> Reply:
        wire.send(self._sql, *self._values)
        return Reply(*wire.collect_before("SELECT pg_notify(?1, ?2)", channel, hint)[0])

    def look_up(self, wire: Wire) -> Reply | None:
        """What became of it. None while it could still arrive in time, or if its event may have been pruned."""
        ((now_ms,),) = wire.query(f"SELECT {_NOW}")
        if self.wall_ms - _LONGEST_DELAY_MS <= now_ms <= self.wall_ms + LATE_MS:
            return None
        wire.query("SELECT pg_advisory_xact_lock(?1)", self._receipt)  # which it holds if it is under way
        log = f'"{self._schema}".log'
        mine = f"SELECT CAST(CAST(events AS json) -> 0 ->> 1 AS BIGINT), id FROM {log} WHERE receipt = ?1"
        if found := wire.query(mine, self._receipt):
            return Reply(now_ms, "", list(found[0]))
        oldest = wire.query(f"SELECT first, at FROM {log} ORDER BY id LIMIT 1")
        return (
            None if oldest and oldest[0][0] > 1 and oldest[0][1] > self.wall_ms else Reply(now_ms, "", None)
        )


_NOW = "floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint"


@lru_cache(maxsize=256)
def _statement(schema: str, shape: tuple[tuple[str, str, tuple[str, ...]], ...]) -> str:
    numbers, inserts = iter(range(5, 1000)), []
    for position, (table, listed, cells) in enumerate(shape):
        given = [f"?{next(numbers)}" if cell == "?" else cell for cell in cells]
        if table == "log":  # whose last column is JSON that names the schedule
            given[-1] = f"replace({given[-1]}, '{_SCHEDULE}', ids.schedule::text)"
            listed, given = f"{listed}, receipt", [*given, "?1"]
        values = ", ".join(given)
        inserts.append(
            f'insert_{position} AS (INSERT INTO "{schema}".{table} ({listed}) SELECT {values} FROM ids)'
        )
    return f"""WITH
        locked AS MATERIALIZED (
            SELECT pg_try_advisory_xact_lock(?1) AND pg_try_advisory_xact_lock_shared(?2) AS free, {SYNCHRONOUS}),
        header AS MATERIALIZED (
            SELECT free, {_NOW} AS now, settings, mark, peaks FROM locked,
                (SELECT settings FROM "{schema}".store LIMIT 1) AS store,
                (SELECT mark, peaks FROM "{schema}".marks ORDER BY mark DESC LIMIT 1) AS highest),
        ids AS MATERIALIZED (
            SELECT nextval('"{schema}".schedule_ids') AS schedule, nextval('"{schema}".event_ids') AS event
            FROM header WHERE free AND settings = ?4 AND peaks IS NULL
                AND now - ?3 BETWEEN -{EARLY_MS} AND {LATE_MS}
                AND now - mark BETWEEN -{LATE_MS} AND {MARK_SLACK_MS}),
        {", ".join(inserts)}
        SELECT now, settings, (SELECT ARRAY[schedule, event] FROM ids) FROM header"""
