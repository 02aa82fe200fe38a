"""The event log, stored in *packs*: one row holds several events that have the same time and consecutive ids.

A row for each event would cost a backlog more than its schedules and fires do. A pack's `id` is that of its last event,
so the first pack at or past an id is the one that may hold it. Its `events` is a JSON list, with a list for each:

    [kind, schedule, fire, previous, attempt, last, reason, rare]

`previous` is the same schedule's event before this one, and `rare` is JSON text for the fields that few events have.
The last two are left out if both are null. Readers are given *event rows*: the id, the time and those eight.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import index
from typing import TYPE_CHECKING, Any

from duebook.store.rows import Columns, Row

if TYPE_CHECKING:
    from duebook.store.transaction import Transaction

PACK = Columns("id first at events")
PACK_EVENTS = 20
"""Enough to make a row's own cost small, and few enough that packs fill their pages and one event is quickly read."""

EVERYTHING = 2**62
UNREADABLE = "unreadable"

_PAGE = 500
_PACKS = f"SELECT {PACK.listed} FROM log"
# A correction is the first thing that its command logs. This is the condition of the index `log_corrected`.
_CORRECTIONS = f"""{_PACKS} WHERE substr(events, 1, 13) = '[["corrected"' ORDER BY id DESC LIMIT ?1"""
_ENDS_A_FIRE = frozenset(["completed", "delivered", "failed", "missed", "cancelled"])


def packed(ids: Sequence[int], at: int, events: Sequence[Row]) -> list[Row]:
    """The packs for events that have these ascending ids. Writers that work side by side leave each other gaps."""
    import orjson

    packs, start = [], 0
    while start < len(ids):
        end = min(start + PACK_EVENTS, len(ids))
        while ids[end - 1] - ids[start] >= end - start:
            end -= 1
        short = [each[:6] if each[6] is None and each[7] is None else each for each in events[start:end]]
        packs.append((ids[end - 1], ids[start], at, orjson.dumps(short).decode()))
        start = end
    return packs


def _decoded(text: str | bytes | None) -> Any:
    import orjson

    try:
        return orjson.loads(text or "")
    except orjson.JSONDecodeError:
        return None


def _event_row(id: int, at: int, event: Any) -> Row:
    """A damaged event must not hide the others, so it is one of the kind `unreadable`."""
    match event:
        case [str(), int() | None, int() | None, int() | None, _, _, *rest] if len(rest) in (0, 2):
            return id, at, *event[:6], *(rest or (None, None))
    return id, at, UNREADABLE, *[None] * 7


def unpacked(pack: Row) -> list[Row]:
    """Its event rows, oldest first."""
    last, first, at, text = pack
    events, ids = _decoded(text), range(max(first, last - PACK_EVENTS + 1), last + 1)
    if not isinstance(events, list) or len(events) != len(ids):
        events = [None] * len(ids)
    return [_event_row(id, at, event) for id, event in zip(ids, events, strict=True)]


def between(transaction: Transaction, after: int = 0, through: int = EVERYTHING) -> Iterator[Row]:
    """Oldest first, read as they are asked for."""
    while after < through:
        limit = min(_PAGE, through - after)
        packs = transaction.query(f"{_PACKS} WHERE id > ?1 ORDER BY id LIMIT ?2", after, limit)
        for pack in packs:
            if pack[1] > through:
                return
            yield from (row for row in unpacked(pack) if after < row[0] <= through)
        if len(packs) < limit:
            return
        after = packs[-1][0]


def newest(transaction: Transaction, before: int = EVERYTHING, limit: int = EVERYTHING) -> list[Row]:
    """Newest first."""
    # The pack that `before` falls into, if any, is the first at or past it.
    top = "coalesce((SELECT id FROM log WHERE id >= ?1 ORDER BY id LIMIT 1), ?1)"
    found: list[Row] = []
    in_a_pack = PACK_EVENTS  # a guess, and then what the last page showed
    while len(found) < limit:
        count = min(_PAGE, (limit - len(found)) // in_a_pack + 2)
        packs = transaction.query(f"{_PACKS} WHERE id <= {top} ORDER BY id DESC LIMIT ?2", before, count)
        page = [row for pack in packs for row in reversed(unpacked(pack)) if row[0] < before]
        found += page
        if len(packs) < count or not page:
            break
        before, in_a_pack = page[-1][0], max(1, len(page) // count)
    return found[:limit]


def corrections(transaction: Transaction, limit: int) -> list[Row]:
    """Newest first."""
    return [unpacked(pack)[0] for pack in transaction.query(_CORRECTIONS, limit)]


def trails(transaction: Transaction, starts: Sequence[int], depth: int = EVERYTHING) -> list[list[Row]]:
    """For each of these events, that one and up to `depth` in all of its schedule's before it, newest first."""
    found: dict[int, list[Row]] = {start: [] for start in starts}
    for start, id, at, text in sorted(
        transaction.query(transaction.sql.trails, transaction.id_list(found), depth), reverse=True
    ):
        found[start].append(_event_row(id, at, _decoded(text)))
    return [found[start] for start in starts]


def first_gap(transaction: Transaction, after: int, within_ms: int) -> int | None:
    """The last event before the first missing id past `after`, counting only gaps that recent events follow."""
    ((past_gap,),) = transaction.query(
        """SELECT min(first) FROM log AS later WHERE id > ?1 + 1 AND first > ?1 + 1 AND abs(at - ?2) < ?3
            AND (SELECT id FROM log WHERE id = later.first - 1) IS NULL""",
        after,
        transaction.wall_ms,
        within_ms,
    )
    if past_gap is None:
        return None
    return max(after, transaction.query("SELECT max(id) FROM log WHERE id < ?1", past_gap)[0][0] or 0)


def drop(transaction: Transaction, through: int) -> tuple[list[int], set[int]]:
    """Delete the oldest events. Returns the fires that they ended, and the schedules that they named."""
    # One statement, so that an old event which commits meanwhile is not deleted without what goes with it.
    packs = transaction.query(transaction.sql.drop_packs, through)
    if packs and (cut := max(packs))[0] > through:
        kept = [row[2:] for row in unpacked(cut) if row[0] > through]
        transaction.insert("log", PACK, packed(range(cut[0] - len(kept) + 1, cut[0] + 1), cut[2], kept))
    try:  # most of what a backlog prunes, so it is first read with no checks
        events = [e for _, first, _, text in packs for e in _decoded(text)[: through - first + 1]]
        return _named(events)
    except (TypeError, ValueError, LookupError):
        sound = [row[2:] for pack in packs for row in unpacked(pack) if row[0] <= through]
        return _named([each for each in sound if each[2] is not None or each[0] not in _ENDS_A_FIRE])


def _named(events: Sequence[Row]) -> tuple[list[int], set[int]]:
    """Raises `TypeError` for an id that is no integer."""
    ended = [index(event[2]) for event in events if event[0] in _ENDS_A_FIRE]
    return ended, set(map(index, {event[1] for event in events} - {None}))
