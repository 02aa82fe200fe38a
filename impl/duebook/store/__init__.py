"""Load, lock and save rows. No policy lives here."""

from __future__ import annotations

from typing import TYPE_CHECKING

from duebook.store.location import Location, is_postgres, resolved
from duebook.store.location import default_location as default_location

if TYPE_CHECKING:
    from duebook.store.base import Store
    from duebook.time.clock import Clock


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
