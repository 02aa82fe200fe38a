"""A PostgreSQL store's schema: made if missing, upgraded if old, and left untouched unless it is ours."""

import os
import re
from functools import cache

from duebook.errors import Refused, StoreError
from duebook.store.base import FORMAT_VERSION
from duebook.store.postgres import origin
from duebook.store.postgres.connections import GREETING_S, ColumnTypes, damaged
from duebook.store.postgres.url import Address
from duebook.store.postgres.wire import Wire

UPGRADE_S = 3600.0

_COLUMNS = """
    SELECT relname::text, attname::text, atttypid::bigint
    FROM pg_namespace n JOIN pg_class c ON relnamespace = n.oid JOIN pg_attribute ON attrelid = c.oid
    WHERE nspname = ?1::name AND relkind NOT IN ('i', 'I') AND attnum > 0"""


def open_schema(wire: Wire, address: Address, create: bool) -> ColumnTypes:
    """Check that the schema holds a store that this version reads, making one if it holds nothing."""
    columns = wire.query(_COLUMNS, address.schema)
    if not columns and not create:
        raise Refused(
            "store_not_found", f"There is no store in the schema {address.schema} of {address.shown}."
        )
    if not columns:
        wire.send("BEGIN ISOLATION LEVEL READ COMMITTED")
        wire.send("SELECT pg_advisory_xact_lock(?1)", address.lock_key("setup"))
        if not wire.query(_COLUMNS, address.schema):
            _initialise(wire, address)
        wire.send("COMMIT")
        columns = wire.query(_COLUMNS, address.schema)
    types = {(table, column): oid for table, column, oid in columns}
    if ("store", "duebook_format") not in types:
        raise StoreError(
            "not_a_store",
            f"The schema {address.schema} of {address.shown} is not a Duebook store. It is untouched; "
            "name another with ?schema=NAME.",
        )
    wire.patience_s = UPGRADE_S if wire.prepares else GREETING_S * 6  # an upgrade has the table locked
    version = _format(wire, address)
    if version is not None and version > FORMAT_VERSION:
        raise StoreError(
            "store_too_new",
            f"{address.shown} has format {version}, and this Duebook reads up to {FORMAT_VERSION}. Upgrade Duebook.",
        )
    if version is not None and version < FORMAT_VERSION:
        _upgrade(wire, address)
    if _missing(types):  # they were read before an upgrade, by this process or another
        types = {(table, column): oid for table, column, oid in wire.query(_COLUMNS, address.schema)}
    if missing := _missing(types):
        raise damaged(address.shown, f"the table {min(missing)} is missing")
    origin.skip_ids_if_restored(wire, address)
    return types


def _missing(types: ColumnTypes) -> set[str]:
    return set(re.findall(r"CREATE (?:UNLOGGED )?TABLE (\w+)", _schema())) - {table for table, _ in types}


def _format(wire: Wire, address: Address) -> int | None:
    version: int | None = wire.query(f'SELECT max(duebook_format) FROM "{address.schema}".store')[0][0]
    return version


def _upgrade(wire: Wire, address: Address) -> None:
    """In one transaction, so a kill leaves the old format whole. Of many that try at once, the first does it."""
    from duebook.store.postgres.upgrade import upgrade

    wire.patience_s = UPGRADE_S
    wire.send("BEGIN ISOLATION LEVEL READ COMMITTED")
    wire.send("SELECT set_config('statement_timeout', '0', true), set_config('lock_timeout', '0', true)")
    wire.send("SELECT pg_advisory_xact_lock(?1)", address.lock_key("setup"))
    wire.send("SELECT set_config('search_path', ?1, true)", address.search_path)
    if _format(wire, address) != FORMAT_VERSION:
        upgrade(wire, address)
        origin.adopt(wire, address)
    wire.query("COMMIT")


def _initialise(wire: Wire, address: Address) -> None:
    # IF NOT EXISTS would need the right to make schemas even when an administrator has made this one.
    if not wire.query("SELECT 1 FROM pg_namespace WHERE nspname = ?1::name", address.schema):
        wire.send(f'CREATE SCHEMA "{address.schema}"')
    wire.send("SELECT set_config('search_path', ?1, true)", address.search_path)
    for statement in _schema().split(";\n")[:-1]:
        wire.send(statement)
    origin.adopt(wire, address)


@cache
def _schema() -> str:
    with open(os.path.join(os.path.dirname(__file__), "schema.sql"), encoding="utf-8") as schema:
        return schema.read()
