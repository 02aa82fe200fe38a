"""The product as the subject of a run: a fresh store, a connection for each process, and the faults between."""

import json
import os
import tempfile
import uuid
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import copy
from typing import TYPE_CHECKING, Any, cast
from unittest.mock import patch

import apsw

from duebook.core import change, clocks, payloads, planning
from duebook.core.change import Change
from duebook.report.audit.whole import audit
from duebook.store import transaction
from duebook.store.sqlite import store as sqlite_store
from duebook.store.transaction import Transaction
from duebook_fuzz.comparison import Subject
from duebook_fuzz.subject import tables
from duebook_fuzz.subject.adapter import Adapter, GivenClock
from duebook_fuzz.subject.derived import check_derived
from duebook_fuzz.subject.details import Details, check_caller, try_edits_beside_the_specification
from duebook_fuzz.subject.memory import Memory, database
from duebook_fuzz.subject.outbox import Outbox
from duebook_fuzz.subject.rings import check_ports, check_rings
from duebook_fuzz.subject.snapshot import Snapshot
from duebook_fuzz.trace import Failure, Json, Move
from duebook_model import State

if TYPE_CHECKING:
    from duebook.store.postgres.store import PostgresStore

SMALL_BATCH = 10
ONE_FILE_IN = 10


class Crash(BaseException):
    """Not an `Exception`, so that the product cannot handle its own death."""


class WatchfulClock(GivenClock):
    """Gives the readings from before the wait for the write lock to a store that does not hold it yet."""

    def __init__(self, locked: Callable[[], bool]) -> None:
        super().__init__()
        self.early: list[int] | None = None
        self._locked = locked

    def read(self) -> tuple[int, int]:
        return (self.early[0], self.early[1]) if self.early and not self._locked() else self.readings


class Connection(Adapter):
    """An adapter whose process can die inside a transaction, when all but the commit is done."""

    def __init__(self, place: str | Memory, clock: GivenClock, counts: Counter[str]) -> None:
        super().__init__(place, clock)
        self._counts = counts
        self.commits_to_crash = 0
        self.announced: list[Change] = []  # by its latest command
        self.rung: list[int] = []  # the ports that SQLite would have rung for it. Nothing is sent.
        self._may_add_alone = False
        write, announce = self.engine.store.write, self.engine.store.announce

        def noted_announce(made: Change, sender: str | None) -> None:
            self.announced.append(made)
            ring_ports, vars(sqlite_store)["ring_ports"] = vars(sqlite_store)["ring_ports"], self.rung.extend
            try:
                announce(made, sender)
            finally:
                vars(sqlite_store)["ring_ports"] = ring_ports

        def mortal_write(work: Callable[[Transaction], Any], *holder: Any, **named: Any) -> Any:
            def mortal_work(opened: Transaction) -> Any:
                result = work(opened)
                self.commits_to_crash -= 1
                if self.commits_to_crash == 0:
                    raise Crash
                return result

            if self._may_add_alone and (added := self._add_alone(work, write)):
                return added[0]
            return write(mortal_work, *holder, **named)

        self.engine.store.write = mortal_write  # type: ignore[method-assign]
        self.engine.store.announce = noted_announce  # type: ignore[method-assign, assignment]

    def play(self, move: Move) -> Json:
        self.announced, self.rung, self.commits_to_crash = [], [], move.crash_at_commit
        on_a_server = not self.engine.store.single_machine
        self._may_add_alone = on_a_server and "holder" not in move.command and not move.crash_at_commit
        return self.call(move.command, move.wall, move.steady)

    def _add_alone(self, work: Callable[[Transaction], Any], write: Callable[..., Any]) -> list[Any]:
        """PostgreSQL's add in one round trip, which the store tries by itself only on the server's own clock.

        It may leave the mark behind, for a worker's next step to raise. Here that is done at once, as in the model.
        """
        store, wall = cast("PostgresStore", self.engine.store), self.clock.readings[0]

        def rehearsed(transaction: Transaction) -> Any:
            reply, made = work(transaction)
            hinted.append(copy(made))  # its ring goes with its statement
            return reply, made

        hinted: list[Change] = []
        # Its statement reads the server's clock, which here is to agree with the estimate, its third parameter.
        server_clock = patch("duebook.store.postgres.lone_add._NOW", "?3::bigint")
        with server_clock, patch.object(store, "_estimate_ms", lambda: wall):
            added = store._add_alone(rehearsed)
        if added:
            self.announced.append(hinted[0])
            self._counts["add in one trip"] += 1
            write(lambda transaction: clocks.read_clock(Change(transaction)))
        return added


class Product(Subject):
    def __init__(self, limits: dict[str, int], url: str | None = None, in_memory: bool = False) -> None:
        """With a PostgreSQL URL, the store is a new schema on that server. Otherwise it is a new SQLite database."""
        self.counts: Counter[str] = Counter()
        self._connections: dict[str, Connection] = {}
        self._snapshot = Snapshot()
        self._outbox = Outbox()
        self._place: str | Memory
        with ExitStack() as stack:
            if in_memory:
                self._place = memory = stack.enter_context(database())
                locked: Callable[[], bool] = memory.is_locked
            else:
                self._place, locked = stack.enter_context(_schema(url) if url else _file())
            if "prune_batch" in limits and limits["prune_batch"] < SMALL_BATCH:
                # Under small limits the product's pages are small too, so that they turn, and most payloads are long.
                for module in (change, clocks, planning, transaction):
                    stack.enter_context(patch.object(module, "PAGE", limits["prune_batch"]))
                stack.enter_context(patch.object(payloads, "LONGEST_IN_ROW", limits["prune_batch"]))
            self._clock = WatchfulClock(locked)
            self._observer = stack.enter_context(closing(Connection(self._place, GivenClock(), self.counts)))
            self._observer.configure(limits)
            self._details = Details(self._observer.engine)
            self._observer.engine.store.write(tables.add_target)
            self._cleanup = stack.pop_all()

    def close(self) -> None:
        with self._cleanup:
            for connection in self._connections.values():
                connection.close()

    def _connection(self, process: str) -> Connection:
        if process not in self._connections:
            self._connections[process] = Connection(self._place, self._clock, self.counts)
        return self._connections[process]

    def apply(self, move: Move) -> Json | None:
        if move.reopen and move.process in self._connections:
            self._connections.pop(move.process).close()
        connection = self._connection(move.process)
        self._clock.early = move.early
        try:
            return connection.play(move)
        except Crash:
            return None
        finally:
            self._clock.early = None

    def peek(self, move: Move) -> int:
        return self._connection(move.process).peek(move.command, move.wall, move.steady)

    def state(self) -> Json:
        touched = self._place.take_touched() if isinstance(self._place, Memory) else None
        return self._observer.engine.store.read(lambda transaction: self._snapshot.read(transaction, touched))

    def inspect(self, move: Move, reply: Json, state: State) -> None:
        snapshot, connection = self._snapshot, self._connection(move.process)
        self.counts["step read whole"] += not isinstance(self._place, Memory)
        if "error" not in reply and not move.crash_at_commit:
            check_caller(move, connection.given, snapshot)
        if connection.wait_ms:
            self._check_sleep(connection, move, reply)
        if connection.engine.store.single_machine:
            check_ports(connection.announced, connection.rung, move.command.get("holder"), snapshot)
        if snapshot.changed:
            check_derived(snapshot, state, whole=not isinstance(self._place, Memory))
            self._details.check(move, reply, snapshot)
            self._outbox.check(snapshot, state)
            check_rings(connection.announced, move.command.get("holder"), snapshot)

    def _check_sleep(self, connection: Connection, move: Move, reply: Json) -> None:
        """A step may tell its worker to sleep, but no longer than a peek would with the room that is left."""
        offer = move.command.get("offer")
        if offer and reply["started"]:
            rooms = dict(offer.get("rooms", {}))
            for action in [self._snapshot.fires.records[each["fire"]].action for each in reply["started"]]:
                cost = (
                    offer["tasks"][action.target] if action.kind == "task" else offer.get("command_cost", 1)
                )
                rooms[action.queue] = max(0, rooms.get(action.queue, offer.get("other_room", 0)) - cost)
            offer = offer | {"rooms": rooms}
        most_ms = connection.peek(move.command | {"offer": offer}, move.wall, move.steady)
        self.counts["step sleep"] += 1
        if not 0 < connection.wait_ms <= most_ms:
            raise Failure("peek", f"a step says to sleep {connection.wait_ms} ms, and a peek {most_ms} ms")

    def audit(self, state: State) -> None:
        """Every row is read afresh, so nothing rests on SQLite's word of which rows were touched."""
        self._observer.clock.readings = self._clock.readings
        if self._observer.state() != self.state():
            raise Failure("audit", "dump() differs from the rows")
        check_derived(self._snapshot, state, whole=True)
        self._details.check_output(self._snapshot)
        if breaches := audit(self._observer.engine):
            raise Failure("audit", str(breaches[0]))

    def outlive(self, state: State) -> None:
        if zoned := [each.id for each in state.schedules if each.plan.rule.zone or each.plan.exclude]:
            self._change_zone_data(state, zoned)
        try_edits_beside_the_specification(self._observer.engine, state)

    def _change_zone_data(self, state: State, zoned: list[int]) -> None:
        """Next times that older zone data gave are worked out again when newer data comes, and only then."""
        observer, engine = self._observer, self._observer.engine
        engine.use_zone_data("2000b")
        engine.store.write(lambda transaction: tables.put_an_hour_out(transaction, zoned))
        self.state()
        for version in ("2000a", "2000b"):
            engine.use_zone_data(version)
            self.state()
            if self._snapshot.changed:
                raise Failure("details", f"the zone data {version} changed a store that had seen 2000b")
        observer.announced = []
        engine.use_zone_data("2000c")
        self.state()
        check_derived(self._snapshot, state, whole=True)
        check_rings(observer.announced, None, self._snapshot)


def mixed_product(limits: dict[str, int], url: str | None = None) -> Product:
    """Most SQLite runs are in memory, which is twice as quick. The limits decide, so a replay is like its run."""
    on_disk = url or zlib.crc32(json.dumps(limits, sort_keys=True).encode()) % ONE_FILE_IN == 0
    return Product(limits, url, in_memory=not on_disk)


@contextmanager
def _file() -> Iterator[tuple[str, Callable[[], bool]]]:
    """A new file's path, and a test of whether anyone holds its write lock."""
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="duebook-fuzz-", dir=in_memory) as folder:
        path = os.path.join(folder, "store.db")
        with closing(apsw.Connection(path)) as rival:

            def locked() -> bool:
                with suppress(apsw.BusyError):
                    rival.execute("BEGIN IMMEDIATE; ROLLBACK")
                    return False
                return True

            yield path, locked


@contextmanager
def _schema(url: str) -> Iterator[tuple[str, Callable[[], bool]]]:
    """A new schema's URL, and a test of whether anyone holds a lock that a writer takes."""
    import psycopg
    from psycopg import sql

    name = f"duebook_fuzz_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as server:

        def locked() -> bool:
            held = "SELECT 1 FROM pg_locks WHERE granted AND locktype IN ('advisory', 'transactionid')"
            return server.execute(held).fetchone() is not None

        try:
            yield f"{url}{'&' if '?' in url else '?'}schema={name}", locked
        finally:
            server.execute(sql.SQL("DROP SCHEMA IF EXISTS {} CASCADE").format(sql.Identifier(name)))
