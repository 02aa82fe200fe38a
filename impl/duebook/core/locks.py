"""F9: fires with one lock run one at a time, in order.

Of the fires that have a lock, only the one at its *front* is running or in a worker's lane. The others are `in line`.
A unique index keeps that true, whatever writers do side by side.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

from duebook.core.lanes import IN_LINE
from duebook.core.plan import Action

if TYPE_CHECKING:
    from duebook.core.change import Rows


class Contender(NamedTuple):
    """A fire at the front of its lock, or the first in line. They sort as they stand."""

    place: int  # the earlier of when it is due and when it is ready
    schedule: int
    id: int
    action: Action
    losses: int
    lane: str


def pass_on(rows: Rows, locks: Collection[str]) -> dict[int, str]:
    """Bring the right fire to the front of each lock, by the saved rows. Returns the new lanes by fire."""
    fronts: dict[str | None, Contender] = {}
    firsts: dict[str | None, Contender] = {}
    for contender in rows.contenders(locks):
        (firsts if contender.lane == IN_LINE else fronts)[contender.action.lock] = contender
    back, forward = {}, {}
    for lock, first in firsts.items():
        front = fronts.get(lock)
        if front is None or (not front.lane.startswith("@") and first[:3] < front[:3]):
            forward[first.id] = first.action.lane_after(first.losses)
            if front is not None:
                back[front.id] = IN_LINE
    for lanes in (back, forward):
        if lanes:
            rows.move_waiting(lanes)
    return back | forward
