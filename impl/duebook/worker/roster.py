"""Which executors a worker has: when one is started, chosen, retired, dismissed or killed.

It is the dispatcher's, and like that it reads no clock and does no I/O.

    starting -> serving -> retiring -> leaving -> gone
"""

from __future__ import annotations

from itertools import count
from math import inf
from typing import TYPE_CHECKING, Literal

import attrs

from duebook.process.start import KILL_AFTER_S
from duebook.worker.costs import Limits
from duebook.worker.messages import Dismiss, Force, Order, Start

if TYPE_CHECKING:
    from duebook.worker.dispatcher import Run

IDLE_S = 10.0
START_WITHIN_S = 120.0
LEAVE_WITHIN_S = 30.0
MAX_LOOPS = 8
"""Each queue has an event loop to itself, until there are this many."""

_FIRST_PAUSE_S = 0.05
_LOOK_EVERY_S = 0.05


@attrs.define(eq=False)
class Member:
    """An executor, as its dispatcher knows it."""

    id: int
    is_async: bool
    runs: dict[int, Run] = attrs.Factory(dict)
    state: Literal["starting", "serving", "retiring", "leaving"] = "starting"
    is_single: bool = False  # it gets no second run
    is_silent: bool = False  # it did not begin a run in time, and has said nothing since
    calls: int = 0
    blocker: str | None = None
    is_forced: bool = False
    look_at: float = inf


class Roster:
    def __init__(self, limits: Limits, orders: list[Order], warnings: list[str]) -> None:
        self._limits, self._orders, self._warnings = limits, orders, warnings
        self.members: dict[int, Member] = {}
        self.idle: dict[int, Member] = {}  # for sync tasks; the longest idle comes first
        self._loops: dict[str, Member] = {}
        self._numbers = count(1)
        self._spare = 0  # the process that is starting ahead of its work
        self.start_after, self._start_pause_s = 0.0, _FIRST_PAUSE_S
        self.look_at = inf
        self.is_stopping = False

    # Choosing

    def for_sync_task(self, now: float) -> Member | None:
        for member in reversed(self.idle.values()):
            if not member.is_silent:
                return self.idle.pop(member.id)
        return self._start(False, now)

    def for_async_task(self, queue: str, is_suspect: bool, now: float) -> Member | None:
        isolated = self._limits.isolated
        if is_suspect and isolated:
            if (own := self._start(True, now)) is not None:
                own.is_single = True
            return own
        name = queue if isolated else ""
        if (loop := self._loops.get(name)) is not None and (loop.is_silent or loop.is_single):
            self.retire(loop, now)
            self._loops.pop(name, None)
        if name not in self._loops:
            if len(self._loops) >= MAX_LOOPS or (loop := self._start(True, now)) is None:
                return next((each for each in self._loops.values() if not each.is_silent), None)
            self._loops[name] = loop
        return self._loops[name]

    def busy(self) -> int:
        """The executors that could not be had for a sync task, even by sending an idle one away."""
        busy = len(self.members) - len(self.idle)
        return busy - sum(not loop.runs for loop in self._loops.values()) if self._loops else busy

    def most_for_sync_tasks(self) -> int:
        if self._start_pause_s > _FIRST_PAUSE_S:  # the system has refused one more
            return len(self.members) - len(self._loops)
        return self._limits.executors + self._limits.reserve

    # Starting

    def has_one_at_hand(self) -> bool:
        return bool(self.idle) or self._spare in self.members

    def start_spare(self, now: float) -> None:
        if len(self.members) < self._limits.executors and (member := self._start(False, now)):
            self._spare = member.id

    def _start(self, is_async: bool, now: float) -> Member | None:
        if now < self.start_after:
            return None
        limits = self._limits
        counted = len(self.members) - (0 if limits.isolated else len(self._loops))
        if (limits.isolated or not is_async) and counted >= limits.executors + limits.reserve:
            if not any(each.state == "leaving" for each in self.members.values()):
                idle = [*self.idle.values(), *(self._loops.values() if limits.isolated else ())]
                for spare in [each for each in idle if not each.runs][:1]:
                    self.dismiss(spare, now)
            return None
        member = Member(next(self._numbers), is_async)
        self.members[member.id] = member
        self._orders.append(Start(member.id, is_async))
        self._look_later(member, now + START_WITHIN_S)
        return member

    def started(self, member: Member) -> None:
        member.state, member.look_at, self._start_pause_s = "serving", inf, _FIRST_PAUSE_S
        self._spare = 0 if self._spare == member.id else self._spare

    def wait_to_start(self, why: str, now: float) -> None:
        if now >= self.start_after:
            if self._start_pause_s == _FIRST_PAUSE_S:
                what = "process" if self._limits.isolated else "thread"
                self._warnings.append(
                    f"A {what} for tasks could not start: it {why}. Tasks wait until one can."
                )
            self.start_after = now + self._start_pause_s
            self._start_pause_s = min(2 * self._start_pause_s, 2.0)

    # Ending

    def after_run(self, member: Member, now: float) -> None:
        if member.runs or member.id not in self.members or member.state in ("starting", "leaving"):
            return
        if member.state == "retiring" or member.is_single:
            self.dismiss(member, now)
        elif not member.is_async:
            self.idle[member.id] = member
            self._look_later(member, now + IDLE_S)
        elif self._limits.isolated:  # an application's clients are bound to its one loop
            self._look_later(member, now + IDLE_S)

    def retire(self, member: Member, now: float) -> None:
        """Give it no more, and dismiss it when it has done what it has."""
        if member.state == "serving" or (member.state == "starting" and not member.runs):
            member.state = "retiring"
            self._forget(member)
            self.after_run(member, now)

    def dismiss(self, member: Member, now: float) -> None:
        member.state = "leaving"
        self._forget(member)
        self._orders.append(Dismiss(member.id))
        self._look_later(member, now + (KILL_AFTER_S if self.is_stopping else LEAVE_WITHIN_S))

    def force(self, member: Member) -> None:
        if not member.is_forced and self._limits.isolated:
            member.is_forced = True
            self._forget(member)
            self._orders.append(Force(member.id))

    def remove(self, member: Member) -> None:
        self._forget(member)
        del self.members[member.id]

    def _forget(self, member: Member) -> None:
        self.idle.pop(member.id, None)
        if member.is_async:
            self._loops = {name: loop for name, loop in self._loops.items() if loop is not member}

    def _look_later(self, member: Member, at: float) -> None:
        member.look_at = at
        if at < self.look_at:
            self.look_at = at

    def look(self, now: float) -> None:
        """Call it at `look_at`. It ends those that have been idle, or have been starting or leaving, for too long."""
        for member in [each for each in self.members.values() if each.look_at <= now]:
            member.look_at = inf
            if member.state in ("starting", "leaving"):
                self.force(member)
            elif not member.runs:
                self.dismiss(member, now)
        soonest = min((each.look_at for each in self.members.values()), default=inf)
        self.look_at = max(soonest, now + _LOOK_EVERY_S)
