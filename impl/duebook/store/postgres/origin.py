"""Noticing that a PostgreSQL store has been restored, so that it never gives out an id a second time.

The table `origin` has one row, which names its own table, database and transaction. A dump that is loaded again
gets others. The table is unlogged, so a base backup, a snapshot or a replica has no row at all. Nor has a server that
crashed, which only leaves a gap in the ids.
"""

from duebook.store import fresh_id
from duebook.store.postgres.url import Address
from duebook.store.postgres.wire import Wire

_DATABASE = "(SELECT oid FROM pg_database WHERE datname = current_database())"


def adopt(wire: Wire, address: Address) -> None:
    """In an open transaction: declare that these tables are the originals."""
    table = f'"{address.schema}".origin'
    wire.send(f"DELETE FROM {table}")
    stamp = f"concat_ws('/', ?1::regclass::oid, {_DATABASE}, pg_current_xact_id()::xid)"
    wire.send(f"INSERT INTO {table} VALUES ({stamp})", table)


def skip_ids_if_restored(wire: Wire, address: Address) -> None:
    """A connection that may not write has no ids to give out, and leaves it to one that may."""
    table = f'"{address.schema}".origin'
    restored = f"""SELECT NOT EXISTS (SELECT FROM {table} WHERE stamp = concat_ws('/', tableoid, {_DATABASE}, xmin))
        AND has_table_privilege(?1, 'INSERT') AND current_setting('transaction_read_only') = 'off'"""
    if not wire.query(restored, table)[0][0]:
        return
    wire.send("BEGIN ISOLATION LEVEL READ COMMITTED")
    wire.send("SELECT pg_advisory_xact_lock(?1)", address.lock_key("setup"))
    if wire.query(restored, table)[0][0]:
        for kind in ("schedule", "fire"):
            sequence = f'"{address.schema}".{kind}_ids'
            ((last, now_ms),) = wire.query(
                f"SELECT last_value, (extract(epoch FROM clock_timestamp()) * 1000)::bigint FROM {sequence}"
            )
            wire.send("SELECT setval(?1::regclass, ?2)", sequence, fresh_id(last, now_ms))
        adopt(wire, address)
    wire.query("COMMIT")
