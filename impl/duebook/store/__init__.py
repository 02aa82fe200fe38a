"""Load, lock and save rows. No policy lives here."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from duebook.store.location import Location, is_postgres, resolved

if TYPE_CHECKING:
    from duebook.store.base import Store
    from duebook.time.clock import Clock

_START_OF_2026_MS = 1_767_225_600_000


def fresh_id(last: int, now_ms: int) -> int:
    """Where a restored store's ids go on from: above any that the original, or another copy, can have reached.

    It is the time in microseconds, which grows faster than any store gives out ids and stays below 2**53 for
    centuries. If the clock is behind, a long step of random length has to do.
    """
    by_time = (now_ms - _START_OF_2026_MS) * 1000
    return by_time if last < by_time < 2**52 else last + 2**32 + int.from_bytes(os.urandom(5))


def open_store(location: Location | None = None, *, clock: Clock | None = None, create: bool = True) -> Store:
    """Open a SQLite file or a `postgresql://` URL. A store that is not there is made, or without `create` refused.

    `clock` replaces the machine's clocks, or the server's.
    """
    location = resolved(location)
    if is_postgres(location):
        from duebook.store.postgres.store import PostgresStore

        return PostgresStore(location, clock, create=create)
    from duebook.store.sqlite.store import SqliteStore

    return SqliteStore(location, clock, create=create)
