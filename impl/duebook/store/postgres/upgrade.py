"""Bringing a PostgreSQL store of format 1 to format 2."""

from pathlib import Path

from duebook.errors import StoreError
from duebook.store.base import FORMAT_VERSION
from duebook.store.postgres.transaction import Locks, WriteTransaction
from duebook.store.postgres.url import Address
from duebook.store.postgres.wire import Wire
from duebook.store.upgrading import RENAME, additions, fill_in

_OUR_TABLES = (
    "relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'store'::regclass) AND relkind = 'r'"
)
_COLUMNS = f"""SELECT relname::text, attname::text, atttypid::bigint
    FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid WHERE {_OUR_TABLES} AND attnum > 0"""

_VIEWS_OF_EVENTS = """SELECT ev_class::regclass::text FROM pg_depend JOIN pg_rewrite ON pg_rewrite.oid = objid
    WHERE classid = 'pg_rewrite'::regclass AND refobjid = 'events'::regclass"""

# Every reader takes `holders` first, so none holds another of these while it waits for us.
_LOCK = "LOCK holders, store, marks, server_runs, schedules, fires, events, sessions, output"
_KEYS = (
    "ALTER TABLE store ADD PRIMARY KEY (duebook_format)",
    "ALTER TABLE marks ADD PRIMARY KEY (slot)",
    "DELETE FROM server_runs a USING server_runs b WHERE a.ctid > b.ctid AND a.first_used = b.first_used",
    "ALTER TABLE server_runs ADD PRIMARY KEY (started, first_used)",
)

# Each statement that gives a new table the owner and the grants of `schedules`.
_SAME_RIGHTS = """
    SELECT format('ALTER TABLE %I OWNER TO %s', ?1, relowner::regrole) FROM pg_class WHERE oid = 'schedules'::regclass
    UNION ALL
    SELECT format('GRANT %s ON %I TO %s', privilege_type, ?1, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
    FROM pg_class, aclexplode(relacl) WHERE oid = 'schedules'::regclass"""


def upgrade(wire: Wire, address: Address) -> None:
    """The caller has begun a transaction in the store's schema, and commits it."""
    wire.send("SELECT pg_advisory_xact_lock(?1)", address.lock_key("gate"))
    if views := [name for (name,) in wire.query(_VIEWS_OF_EVENTS)]:
        raise StoreError(
            "store_inaccessible",
            f"{address.shown} cannot be upgraded, since the view {views[0]} reads its table `events`, which the new "
            "format does not have. Nothing was changed. Drop the view, and open the store again.",
        )
    for statement in (_LOCK, RENAME, *_KEYS):
        wire.send(statement)
    wire.send("UPDATE store SET duebook_format = ?1", FORMAT_VERSION)
    present = {(table, column) for table, column, _ in wire.query(_COLUMNS)}
    for statement in additions(Path(__file__).with_name("schema.sql").read_text(encoding="utf-8"), present):
        wire.send(statement)
    types = {(table, column): oid for table, column, oid in wire.query(_COLUMNS)}
    for table in sorted({table for table, _ in types} - {table for table, _ in present}):
        for (statement,) in wire.query(_SAME_RIGHTS, table):
            wire.send(statement)
    fill_in(WriteTransaction(wire, None, address, types, Locks(None)))
