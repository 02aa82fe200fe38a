"""A transaction on PostgreSQL, and the row locks that let writers work side by side.

Locks are taken in this order: the gate, which only a correction takes for itself; the writer's own holder; sessions;
schedules; the guards of fires' locks. Another holder's record, due work and a queue that has a limit are taken only
if they are free.

An application's transaction may keep its locks for as long as it likes, so a worker waits only a moment for one. It
then runs its step again, and *passes over* each schedule that it could not deal with without waiting.
"""

import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from duebook.core.change import Change
from duebook.core.records import Fire, Holder, Queue, Schedule, Session, readings_from, readings_text
from duebook.errors import StoreUnavailable
from duebook.store import rows
from duebook.store.postgres import batches
from duebook.store.postgres.connections import ColumnTypes, damaged
from duebook.store.postgres.queries import ReadQueries, WriteQueries, with_arrays
from duebook.store.postgres.url import Address
from duebook.store.postgres.values import INT8, TEXT, Parameter, array
from duebook.store.postgres.wire import Conflict, Wire
from duebook.store.rows import Columns, Row
from duebook.store.scopes import served
from duebook.store.transaction import Transaction
from duebook.time.clock import Clock

# The tables' statistics are always behind a queue, so the planner is left no choice but the indexes. Only a plain
# index scan marks dead entries for the next one to skip.
READ_SETTINGS = {"jit": "off", "enable_seqscan": "off", "enable_bitmapscan": "off"}
PLANNER_SETTINGS = READ_SETTINGS | {
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_memoize": "off",
    "plan_cache_mode": "force_generic_plan",
}
WRITE_SETTINGS = PLANNER_SETTINGS | {
    "lock_timeout": "30s",
    "idle_in_transaction_session_timeout": "15s",  # a frozen process loses its locks well inside its lease
}

IMPATIENT = "SELECT set_config('lock_timeout', '200ms', true)"

UPDATED_AT_ONCE = 250
"""Few enough that the server starts early, and that rows which were settled and rows which were started, whose
columns differ, mostly go apart."""

LOCK_GUARDS = 2048
"""Fires' locks share so many of the server's, whose number is limited."""

_HEADER = """SELECT settings, mark, steady_mark, age, peaks, retries, retried,
    (SELECT min(first_used) FROM server_runs WHERE started = pg_postmaster_start_time()),
    floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint,
    ARRAY[pg_relation_size('schedules'), pg_relation_size('fires'), pg_relation_size('log')],
    EXISTS (SELECT FROM queues),
    (SELECT id FROM fires WHERE killed = 1 AND state = 'running' ORDER BY killed, id LIMIT 1) IS NOT NULL
    FROM store,
        (SELECT mark, steady_mark, age, peaks FROM marks ORDER BY mark DESC LIMIT 1) AS highest,
        (SELECT retries, retried FROM marks ORDER BY retries DESC LIMIT 1) AS latest"""


def settings_sql(settings: dict[str, str]) -> str:
    """They last for one transaction, as a pooler needs. The search path is the parameter."""
    calls = [f"set_config('{name}', '{value}', true)" for name, value in settings.items()]
    return f"SELECT set_config('search_path', ?1, true), {', '.join(calls)}"


class Locks:
    """What a write locks before it starts. A try that met an obstacle adds to it for the next."""

    def __init__(self, holder: str | None, beside: bool = False) -> None:
        self.holder = holder
        self.beside = beside
        self.exclusive = False
        self.impatient = False
        self.sessions: set[str] = set()


class ReadTransaction(Transaction):
    sql: type[ReadQueries] = ReadQueries

    def __init__(self, wire: Wire, clock: Clock | None) -> None:
        self.wire = wire
        wire.send(self.sql.holders)
        wire.send(_HEADER)  # after the holders, so that no lease seems to be granted in the future
        holders, header = wire.collect(2)
        self._note_holders(holders)
        try:
            ((limits, self.mark_ms, self.steady_mark_ms, self.age_ms, peaks, *rest),) = header
            self._retries, self.retried_ms, first_used_ms, now_ms, sizes, self.has_queues, self.has_kills = (
                rest
            )
            self.limits, self.peaks = rows.limits_from(limits), readings_from(peaks)
        except (ValueError, TypeError):
            raise damaged(wire.shown, "its header row is unreadable") from None
        wire.replan_if_grown(sizes)
        self.server_ms: int = now_ms
        self.first_used_ms: int | None = first_used_ms
        self.wall_ms, self.steady_ms = (now_ms, now_ms) if clock is None else clock.read()

    def query(self, sql: str, *parameters: Any) -> list[Row]:
        return self.wire.query(with_arrays(sql), *parameters)

    def id_list(self, values: Collection[int] | Collection[str]) -> Parameter:
        listed = list(values)
        return array(TEXT if listed and isinstance(listed[0], str) else INT8, listed)

    def last_ids(self) -> tuple[int, int, int]:
        schedule, fire, event = self.query(self.sql.last_ids)[0]
        return schedule, fire, event

    def _read_only(*_: Any, **__: Any) -> Any:
        raise RuntimeError("a read cannot write or lock")

    insert = update = take_ids = skip_ids = seize = exclude_others = _read_only


class WriteTransaction(ReadTransaction):
    sql: type[WriteQueries] = WriteQueries

    def __init__(
        self, wire: Wire, clock: Clock | None, address: Address, types: ColumnTypes, locks: Locks
    ) -> None:
        self._address, self._types, self._locks = address, types, locks
        self._sessions = set(locks.sessions)  # those that are locked
        self._has_schedules = False
        self._passing = False
        self._free_sessions: dict[str, bool] = {}
        self.passed_over: set[int] = set()
        self._taken: list[Sequence[int]] = [[], [], []]  # the first and last id of each kind
        self._counts = [0, 0, 0]
        self._event_range: tuple[int, int] | None = None
        self.xid = 0
        self.newest_event: tuple[int, int] | None = None  # its id and time
        gate = "pg_advisory_xact_lock" if locks.exclusive else "pg_advisory_xact_lock_shared"
        wire.send(f"SELECT {gate}(?1)", address.lock_key("gate"))
        if locks.holder is not None:
            if not locks.beside:  # its own turn
                wire.send("SELECT pg_advisory_xact_lock(?1)", address.lock_key("holder/" + locks.holder))
            wire.send("SELECT FROM holders WHERE id = ?1 FOR KEY SHARE", locks.holder)  # so nobody seizes it
        if locks.impatient:
            wire.send(IMPATIENT)
        for session in sorted(locks.sessions):
            wire.send(self.sql.session, session)
        super().__init__(wire, clock)
        self._stored_mark_ms, self._stored_retried_ms = self.mark_ms, self.retried_ms

    def execute(self, sql: str, *parameters: Any) -> None:
        self.wire.send(with_arrays(sql), *parameters)

    def insert(self, table: str, columns: Columns, values: Iterable[Row]) -> None:
        self._batch(batches.insert_sql, table, columns, list(values))

    def update(self, table: str, columns: Columns, values: Iterable[Row]) -> None:
        remaining = iter(values)
        while some := list(islice(remaining, UPDATED_AT_ONCE)):
            self._batch(batches.update_sql, table, columns, some)

    def _batch(self, statement: batches.Statement, table: str, columns: Columns, values: list[Row]) -> None:
        for sql, parameters in batches.batch(statement, self._types, table, columns, values):
            self.wire.send(sql, parameters)
        if len(values) >= batches.SHAPED_FROM:  # a small one costs less to do than to send by itself
            self.wire.push()

    def take_ids(self, schedules: int, fires: int, events: int) -> tuple[Sequence[int], ...]:
        if not events:
            return (), (), ()
        ((self.xid, oldest, *ids),) = self.query(self.sql.take_ids, schedules, fires, events)
        self._event_range = oldest or ids[2][0], ids[2][-1]
        self._counts = [count + len(taken) for count, taken in zip(self._counts, ids, strict=True)]
        self._taken = [before or taken[:1] for before, taken in zip(self._taken, ids, strict=True)]
        return tuple(ids)

    def skip_ids(self, schedule: int, fire: int, event: int) -> None:
        self.wire.send(self.sql.set_ids, schedule, fire, event)
        ((self.xid,),) = self.query(self.sql.xid)

    def ids_to_return(self, last_ids: Sequence[int]) -> list[int]:
        """The last ids as they were before this transaction, for each kind that nobody else has taken since."""
        return [
            last - count if first and first[0] == last - count + 1 else last
            for last, count, first in zip(last_ids, self._counts, self._taken, strict=True)
        ]

    def schedules(self, ids: Collection[int]) -> list[Schedule]:
        self._has_schedules = True
        found = super().schedules(ids)
        self.load_payloads(
            found
        )  # only now: a statement that waited for a row sees nothing else that came with it
        return found

    def bare_schedules(self, ids: Collection[int]) -> list[Schedule]:
        self._has_schedules = True
        return super().bare_schedules(ids)

    def _due(self, sql: str, page: Callable[[], int], *values: str) -> Iterator[Schedule]:
        self._has_schedules = True
        return super()._due(sql, page, *values)

    def _workable(self, due: list[Schedule]) -> list[Schedule]:
        return list(filter(self._is_free, due)) if self._passing else due

    def open_in_scope(self, host: Holder) -> list[Schedule]:
        """A host of many sessions is coming or going. Their locks keep others from judging them live meanwhile."""
        self._count_served(host, "FOR UPDATE")
        return super().open_in_scope(host)

    def _count_served(self, host: Holder, locking: str) -> int:
        scope, values = served(host, ["id"], 1)
        return int(self.query(self.sql.count_served.format(scope=scope, locking=locking), *values)[0][0])

    def keyed(self, keys: Collection[tuple[str | None, str]], lock: bool) -> list[Schedule]:
        self._has_schedules |= lock
        return self._keyed(self.sql.keyed if lock else ReadQueries.keyed, keys)

    def scope(self, session: str) -> list[Schedule]:
        if session not in self._sessions:
            self._lock_session(session)  # so that no schedule can join the scope meanwhile
        self._has_schedules = True
        return super().scope(session)

    def bare_fires(self, ids: Collection[int], known: dict[int, Schedule]) -> list[Fire]:
        self._has_schedules = True
        if self._passing:
            self.passed_over |= (busy := self._busy_fires(ids))
            ids = set(ids) - busy
        listed = self.id_list(ids)
        self.wire.send(self.sql.schedules_of_fires, listed)
        self.execute(self.sql.fires, listed)
        schedule_rows, fire_rows = self.wire.collect(2)
        for schedule in rows.schedules_from(schedule_rows):
            known.setdefault(schedule.id, schedule)
        return rows.fires_from(fire_rows, known)

    def be_impatient(self, pass_over: bool) -> None:
        self._locks.impatient, self._passing = True, pass_over
        self.wire.send(IMPATIENT)

    def _takeable(self, ready: list[Row]) -> list[Row]:
        busy = self._busy_fires([row[1] for row in ready]) if self._passing else ()
        return [row for row in ready if row[1] not in busy] if busy else ready

    def _busy_fires(self, ids: Collection[int]) -> set[int]:
        """Those that cannot be changed without waiting. What the others need is then locked."""
        found = self.query(self.sql.what_fires_need, self.id_list(ids))
        locked = self.query(self.sql.free_schedules, self.id_list({schedule for _, schedule, _ in found}))
        free = {schedule.id for schedule in rows.schedules_from(locked) if self._is_free(schedule)}
        return {
            fire for fire, schedule, lock in found if schedule not in free or not self._is_lock_free(lock)
        }

    def _is_free(self, schedule: Schedule) -> bool:
        """Lock what a change of this locked schedule may spread to, if nobody else has any of it."""
        alarm = schedule.terms.on_failure
        locks = (schedule.terms.action.lock, None if alarm is None else alarm.lock)
        sessions = (schedule.session, schedule.creator if schedule.asides or alarm is not None else None)
        return all(map(self._is_lock_free, locks)) and all(map(self._is_session_free, filter(None, sessions)))

    def _is_lock_free(self, lock: str | None) -> bool:
        return lock is None or self.query("SELECT pg_try_advisory_xact_lock(?1)", self._guard(lock))[0][0]

    def guard_locks(self, names: Collection[str]) -> None:
        self.wire.send(self.sql.guard_locks, self.id_list(sorted(set(map(self._guard, names)))))

    def _guard(self, lock: str) -> int:
        return self._address.lock_key(f"lock/{zlib.crc32(lock.encode()) % LOCK_GUARDS}")

    def reserve(self, queue: Queue) -> bool:
        found = self.query(self.sql.reserve, queue.id)
        return found == [(queue.concurrency, queue.rate, queue.per_ms)]

    def _is_session_free(self, session: str) -> bool:
        if session not in self._free_sessions:
            self.wire.send(self.sql.free_session, session)
            self.wire.send(self.sql.free_scope, session)
            self.wire.send(ReadQueries.session, session)
            self.wire.send(ReadQueries.scope, session)
            locked, locked_scope, there, scope = self.wire.collect(4)
            self._free_sessions[session] = len(locked) == len(there) and len(locked_scope) == len(scope)
        return self._free_sessions[session]

    def still_current(self, schedules: Sequence[Schedule]) -> bool:
        if self._passing:
            return False
        self._has_schedules = True
        return super().still_current(schedules)

    def session(self, session: str) -> Session | None:
        found = self._lock_session(session)
        # The row of a new session is made at once, since it is the lock that a rival must wait for.
        if not found and not self.query(self.sql.new_session, session):
            found = self.query(self.sql.session, session)
        return Session(*found[0]) if found else None

    def _lock_session(self, session: str) -> list[Row]:
        """A host locks its session and then its schedules. To wait here holding one would invite a deadlock."""
        may_wait = not self._has_schedules or session in self._sessions
        self._sessions.add(session)
        self.wire.send(self.sql.session if may_wait else self.sql.free_session, session)
        self.wire.send(self.sql.hosts_of_many)
        found, hosts = self.wire.collect(2)
        if {id for (id,) in hosts} != {id for id, row in self._stored_holders.items() if row[-1] is not None}:
            raise Conflict(self.wire.shown, "a host of many sessions has come or gone")
        if not found and not may_wait and self.query(ReadQueries.session, session):
            self._locks.sessions |= self._sessions
            raise Conflict(self.wire.shown, "it holds a session")
        return found

    def seize(self, holder: Holder) -> bool:
        if self._passing:
            if self._busy_fires(self.held_by(holder.id)):
                return False
            if holder.session is not None and not self._is_session_free(holder.session):
                return False
            count = self._count_served
            if holder.patterns and count(holder, "FOR UPDATE SKIP LOCKED") < count(holder, ""):
                return False
        return bool(self.query(self.sql.seize, holder.id, holder.granted, holder.until))

    def exclude_others(self) -> bool:
        if not self._locks.exclusive:
            # Two that waited for the gate while sharing it would deadlock. The next try reads the mark afresh.
            self._locks.exclusive = True
            raise Conflict(self.wire.shown, "a correction must run alone")
        return True

    def event_range(self) -> tuple[int, int] | None:
        """Known since the ids were taken, so that the commit can follow the writes with no pause."""
        return self._event_range or super().event_range()

    def prune(self, through_event: int, most: int, is_live: Callable[[Session], bool]) -> None:
        """Left for a later step if another worker is at it, or if a row that would go is locked."""
        if self.query("SELECT pg_try_advisory_xact_lock(?1)", self._address.lock_key("prune"))[0][0]:
            self.wire.send("SAVEPOINT pruning")
            self.wire.send("SELECT set_config('lock_timeout', '10ms', true)")
            try:
                super().prune(through_event, most, is_live)
                self.wire.send("SELECT set_config('lock_timeout', ?1, true)", WRITE_SETTINGS["lock_timeout"])
                self.wire.collect()
            except StoreUnavailable as problem:
                if problem.code != "store_busy":
                    raise
                self.wire.query("ROLLBACK TO pruning")

    def save(self, change: Change, event_ids: Sequence[int], events: list[Row]) -> None:
        super().save(change, event_ids, events)
        if event_ids:
            self.newest_event = event_ids[-1], change.wall

    def save_holder(self, holder: Holder) -> None:
        """A write beside a step leaves the lease to that, or each would wait for the other's commit."""
        if self._locks.beside and (stored := self._stored_holders.get(holder.id)) is not None:
            was = rows.holder_from(stored)
            holder.granted, holder.until = was.granted, was.until
        super().save_holder(holder)

    def save_mark(self, slack_ms: int = 0) -> None:
        marks = self.mark_ms, self.steady_mark_ms, self.age_ms, readings_text(self.peaks)
        if self.mark_ms < self._stored_mark_ms:
            self.wire.send(self.sql.set_marks, *marks)
        elif self.mark_ms > self._stored_mark_ms + slack_ms:
            self.wire.send(self.sql.raise_mark, *marks)
        if self.retried_ms != self._stored_retried_ms:
            self.wire.send(self.sql.note_retry, self._retries + 1, self.retried_ms)
