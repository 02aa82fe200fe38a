"""Small durable texts that no rule reads, each under a name."""

from __future__ import annotations

from types import EllipsisType
from typing import TYPE_CHECKING

from duebook.store.scopes import AFTER_EVERY_NAME

if TYPE_CHECKING:
    from duebook.store.transaction import Transaction

_INSERT = "INSERT INTO facts (name, value) VALUES (?1, ?2) ON CONFLICT (name) DO"


def get(transaction: Transaction, name: str) -> str | None:
    found = transaction.query("SELECT value FROM facts WHERE name = ?1", name)
    return found[0][0] if found else None


def starting_with(transaction: Transaction, prefix: str) -> dict[str, str]:
    sql = "SELECT name, value FROM facts WHERE name >= ?1 AND name < ?2 ORDER BY name"
    return dict(transaction.query(sql, prefix, prefix + AFTER_EVERY_NAME))


def put(transaction: Transaction, name: str, value: str | None, expect: str | EllipsisType | None) -> bool:
    """Each case is one statement, so of two writers that expect the same value only one succeeds."""
    query = transaction.query
    if expect is ...:
        if value is None:
            query("DELETE FROM facts WHERE name = ?1", name)
        else:
            query(f"{_INSERT} UPDATE SET value = excluded.value", name, value)
        return True
    if expect is None:
        if value is None:
            return get(transaction, name) is None
        return bool(query(f"{_INSERT} NOTHING RETURNING 1", name, value))
    if value is None:
        return bool(query("DELETE FROM facts WHERE name = ?1 AND value = ?2 RETURNING 1", name, expect))
    return bool(
        query("UPDATE facts SET value = ?3 WHERE name = ?1 AND value = ?2 RETURNING 1", name, expect, value)
    )
