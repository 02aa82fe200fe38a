"""Bringing a SQLite store of format 1 to format 2."""

from pathlib import Path

import apsw

from duebook.store.base import FORMAT_VERSION
from duebook.store.sqlite.transaction import SqliteTransaction
from duebook.store.upgrading import RENAME, additions, fill_in
from duebook.time.clock import SystemClock

_COLUMNS = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'"


def upgrade(connection: apsw.Connection) -> None:
    """The caller has begun a write transaction, and commits it."""
    connection.execute(RENAME)
    schema = Path(__file__).with_name("schema.sql").read_text(encoding="utf-8")
    for statement in additions(schema, set(connection.execute(_COLUMNS))):
        connection.execute(statement)
    transaction = SqliteTransaction(connection, SystemClock())
    fill_in(transaction)
    transaction.query("UPDATE store SET steady_mark = ?1", transaction.steady_ms)
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
