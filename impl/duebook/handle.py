"""`Handle`: what `defer` returns."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from duebook.errors import Error, Refused
from duebook.options import Duration
from duebook.report.views import Fire, Schedule
from duebook.time.durations import parse_duration

if TYPE_CHECKING:
    from duebook.book import Book
    from duebook.work.waiting import Waiting

_FEW = 10


class NoResult(Error):
    """Its `code` says why: the status, such as `failed`, or `timeout`, `result_not_kept`, `no_room` or `pruned`."""


class Handle:
    """Follows one deferred task. `Book.handle(id)` gives it back in another process."""

    def __init__(self, book: Book, schedule_id: int) -> None:
        self._book = book
        self.id = schedule_id

    def __repr__(self) -> str:
        return f"<Handle {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[str, int]:
        return self._book.location, self.id

    def _look(self) -> tuple[Schedule, Fire | None]:
        schedule = self._book.schedule(self.id)  # first, so that an ended schedule's fire is seen ended
        for limit in (_FEW, None):
            fires = self._book.fires(self.id, limit=limit)
            own = next(filter(_is_the_call, fires), None)
            if own is not None or len(fires) < _FEW:
                break
        return schedule, own

    def status(self) -> str:
        """`scheduled`, `waiting`, `running`, then `completed`, `failed`, `cancelled`, `missed` or `expired`."""
        return _status(*self._look())

    def result(self, timeout: Duration | None = None) -> Any:
        """Wait for the task to end, and return what it returned."""
        from duebook.work.waiting import Waiting  # which imports logging

        with Waiting() as waiting:
            watch = self._watch(timeout, waiting)
            while True:
                pause_s, result = next(watch)
                if not pause_s:
                    return result
                time.sleep(pause_s)

    async def result_async(self, timeout: Duration | None = None) -> Any:
        """`result` for an event loop, which may itself have to run the task."""
        import asyncio

        from duebook.work.waiting import Waiting

        with Waiting() as waiting:
            watch = self._watch(timeout, waiting)
            while True:
                pause_s, result = await asyncio.to_thread(next, watch)
                if not pause_s:
                    return result
                await asyncio.sleep(pause_s)

    def _watch(self, timeout: Duration | None, waiting: Waiting) -> Iterator[tuple[float, Any]]:
        """How long to pause before each next look, and at last no pause and the result."""
        deadline = None if timeout is None else time.monotonic() + parse_duration(timeout, "timeout") / 1000
        pause_s = 0.001
        while True:
            try:
                schedule, fire = self._look()
            except Refused:
                raise self._pruned() from None
            status = _status(schedule, fire)
            if fire is not None and status in ("completed", "delivered"):
                yield 0, self._result_of(fire)
                return
            if status in ("completed", "delivered"):
                raise self._pruned()
            if status not in ("scheduled", "waiting", "running"):
                why = f"\n{fire.error}" if fire is not None and fire.error else ""
                raise NoResult(status, f"Schedule {self.id} has no result: it ended as {status}.{why}")
            if deadline is not None and time.monotonic() >= deadline:
                reasons = ["It is paused."] if schedule.state == "paused" else schedule.warnings
                advice = "".join(f" {reason}" for reason in reasons)
                raise NoResult("timeout", f"Schedule {self.id} is still {status}.{advice}")
            if hopeless := waiting.hopeless(fire.record if fire else None):
                raise NoResult("no_room", f"Schedule {self.id} cannot be waited for. {hopeless}")
            yield pause_s, None
            pause_s = min(pause_s * 1.5, 0.1)

    def _pruned(self) -> NoResult:
        message = (
            f"Schedule {self.id} has left the history, or the transaction that added it has not committed."
        )
        return NoResult("pruned", f"{message} duebook history says how long results are kept.")

    def _result_of(self, fire: Fire) -> Any:
        """As the task's annotation says, if this process has its code."""
        if fire.record.action.kind == "task" and fire.error:
            raise NoResult("result_not_kept", fire.error)
        task = self._book.tasks.find(fire.record.action)
        return fire.result if task is None else task.annotations.result_of(fire.result)

    def cancel(self) -> bool:
        """Returns whether it will now never start. A task that is running finishes."""
        return self._book.delete(self.id) and self.status() == "cancelled"


def _is_the_call(fire: Fire) -> bool:
    """A retry of it is. An extra fire made by hand is not, nor one that was withdrawn when the call was moved."""
    was_withdrawn = (fire.kind, fire.record.occurrence, fire.state) == ("occurrence", None, "cancelled")
    return fire.record.count > 0 and fire.kind != "backfill" and not was_withdrawn


def _status(schedule: Schedule, fire: Fire | None) -> str:
    if fire is not None:
        return fire.state
    if not schedule.ended:
        return "scheduled"
    return (schedule.last_outcome or "completed") if schedule.state == "done" else schedule.state
