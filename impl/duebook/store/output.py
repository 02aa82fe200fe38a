"""The output of commands, kept in chunks so that it can be followed from any machine while it grows."""

from typing import NamedTuple

from duebook.store.transaction import Transaction


class Chunk(NamedTuple):
    attempt: int
    position: int
    data: bytes


def append(transaction: Transaction, schedule: int, fire: int, chunk: Chunk) -> None:
    transaction.query(
        "INSERT INTO output (fire_id, attempt, position, data, schedule_id) VALUES (?1, ?2, ?3, ?4, ?5)"
        " ON CONFLICT (fire_id, attempt, position) DO UPDATE SET data = excluded.data",
        fire,
        *chunk,
        schedule,
    )


def drop(transaction: Transaction, fire: int, attempt: int, first: int, end: int) -> None:
    transaction.query(
        "DELETE FROM output WHERE fire_id = ?1 AND attempt = ?2 AND position >= ?3 AND position < ?4",
        fire,
        attempt,
        first,
        end,
    )


def keep_newest(transaction: Transaction, schedule: int, fires: int) -> None:
    transaction.query(
        """DELETE FROM output WHERE schedule_id = ?1 AND fire_id <= (
            SELECT DISTINCT fire_id FROM output WHERE schedule_id = ?1 ORDER BY fire_id DESC LIMIT 1 OFFSET ?2)""",
        schedule,
        fires,
    )


def chunks(transaction: Transaction, fire: int, attempt: int, position: int) -> list[Chunk]:
    """From that attempt and position on, in order."""
    found = transaction.query(
        "SELECT attempt, position, data FROM output WHERE fire_id = ?1 AND (attempt, position) >= (?2, ?3)"
        " ORDER BY attempt, position",
        fire,
        attempt,
        position,
    )
    return [Chunk(*row) for row in found]
