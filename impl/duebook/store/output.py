"""The output of attempts, kept in chunks so that it can be followed from any machine while it grows."""

from collections.abc import Sequence
from typing import NamedTuple

from duebook.store.transaction import Transaction


class Chunk(NamedTuple):
    attempt: int
    position: int
    data: bytes


Piece = tuple[int, int, int, bytes, tuple[int, int] | None]
"""A fire, an attempt, a position, the bytes there, and a half-open range of positions whose chunks are dropped."""

KEPT_FIRES = 100
"""Each schedule keeps the output of this many fires."""

_APPEND = """INSERT INTO output (fire_id, attempt, position, data, schedule_id) VALUES (?1, ?2, ?3, ?4, ?5)
    ON CONFLICT (fire_id, attempt, position) DO UPDATE SET data = excluded.data"""
_DROP = "DELETE FROM output WHERE fire_id = ?1 AND attempt = ?2 AND position >= ?3 AND position < ?4"
KEEP_NEWEST = """DELETE FROM output WHERE schedule_id = ?1 AND fire_id <= (
    SELECT DISTINCT fire_id FROM output WHERE schedule_id = ?1 ORDER BY fire_id DESC LIMIT 1 OFFSET ?2)"""


def append(transaction: Transaction, pieces: Sequence[Piece]) -> list[bool]:
    """Locks no schedule, so that a transaction which has one holds up nobody's output."""
    found = transaction.query(transaction.sql.running_attempts, transaction.id_list({p[0] for p in pieces}))
    schedule_of = {(fire, attempt): schedule for fire, attempt, schedule in found}
    begun = set()
    for fire, attempt, position, data, drop in pieces:
        if (schedule := schedule_of.get((fire, attempt))) is not None:
            transaction.execute(_APPEND, fire, attempt, position, data, schedule)
            if drop is not None:
                transaction.execute(_DROP, fire, attempt, *drop)
            if position == 0:
                begun.add(schedule)
    for schedule in sorted(begun):
        transaction.execute(KEEP_NEWEST, schedule, KEPT_FIRES)
    return [piece[:2] in schedule_of for piece in pieces]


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
