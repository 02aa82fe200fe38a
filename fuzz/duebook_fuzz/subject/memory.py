"""A SQLite store whose database is in memory, with one connection for all its processes.

Its transactions and statements are those of a store in a file. It leaves out the file's locks, log and side files,
which cost as much as all else that a small command does.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar, cast

import apsw

from duebook.store.base import FORMAT_VERSION
from duebook.store.sqlite import file
from duebook.store.sqlite.connection import Connection
from duebook.store.sqlite.origin import Origin
from duebook.store.sqlite.store import AnyConnection, SqliteStore, _Line, _use
from duebook.time.clock import Clock

T = TypeVar("T")


class _Original:
    """A database in memory is never a restored copy."""

    def is_restored(self, *_: int) -> bool:
        return False

    def note(self, *_: int) -> None:
        pass


class Memory(Connection):
    origin = cast(Origin, _Original())

    def __init__(self) -> None:
        apsw.Connection.__init__(self, ":memory:", statementcachesize=512)
        self.path, self._guard, self._schema_seen = ":memory:", None, None
        file.configure(self, self.path)
        file.make_durable(self)
        self.execute(file._schema())
        self.pragma("application_id", file.APPLICATION_ID)
        self.pragma("user_version", FORMAT_VERSION)
        self._first_rows = {
            name: self.execute(f"SELECT * FROM {name}").fetchall() for name in file.own_tables()
        }
        self._touched: defaultdict[str, set[int]] = defaultdict(set)
        self.preupdate_hook(self._note)

    def _note(self, update: apsw.PreUpdate) -> None:
        self._touched[update.table_name].update((update.rowid, update.rowid_new))

    def take_touched(self) -> dict[str, set[int]]:
        """The rowids that SQLite has inserted, updated or deleted in each table, since this was last called."""
        touched, self._touched = self._touched, defaultdict(set)
        return touched

    def is_locked(self) -> bool:
        return self.txn_state() == apsw.SQLITE_TXN_WRITE

    def is_current(self) -> bool:
        return True

    def empty(self) -> None:
        for name, rows in self._first_rows.items():
            self.execute(f"DELETE FROM {name}")
            for row in rows:
                self.execute(f"INSERT INTO {name} VALUES ({','.join('?' * len(row))})", row)


_spare: list[Memory] = []


@contextmanager
def database() -> Iterator[Memory]:
    """An empty one. It is used again afterwards, so that its statements stay prepared."""
    memory = _spare.pop() if _spare else Memory()
    yield memory
    memory.empty()
    _spare.append(memory)


class MemoryStore(SqliteStore):
    def __init__(self, memory: Memory, clock: Clock) -> None:
        self.location = self.shown = memory.path
        self.clock, self._memory = clock, memory
        self._writer, self._reader = _Line(writes=True), _Line(writes=False)

    def _run(self, line: _Line, work: Callable[[AnyConnection], T]) -> T:
        return _use(self._memory, line.writes, work)
