"""A task that waits for another's result tells its worker, which can then make room for that other."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING, Self

from duebook.work.attempt import Attempt, current_attempt

if TYPE_CHECKING:
    from duebook.core.records import Fire

only_running: dict[int, Attempt] = {}
"""In a process that runs one attempt at a time, that one. A thread that it starts has no context to tell."""


class Waiting:
    """One wait for a result, as a context manager. Outside a task it does nothing."""

    def __init__(self) -> None:
        self._attempt = current_attempt.get() or next(iter(only_running.copy().values()), None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._note(None)

    def hopeless(self, awaited: Fire | None) -> str | None:
        """Call it at each look. It says why the wait would never end, if so."""
        attempt = self._attempt
        if attempt is None or (port := attempt.port) is None:
            return None
        if attempt.cancelled:
            return "The task that waits for it has been asked to stop."
        if (
            awaited is not None
            and attempt.task.is_async
            and _is_on_a_loop()
            and port.is_async(awaited.action.address)
        ):
            return "It needs the event loop, which this wait blocks. Await result_async() instead."
        if awaited is None or awaited.state != "waiting" or awaited.ready > time.time() * 1000 + 1000:
            self._note("")
            return None
        if attempt.call.lock is not None and attempt.call.lock == awaited.action.lock:
            return f"It needs the lock {attempt.call.lock}, which the task that waits for it holds."
        if attempt.starved:
            attempt.starved = False
            return (
                "Tasks that wait for others hold all of this worker's processes, or all of the queue's concurrency, "
                "so none is left for it. Raise that limit, or let the first task end and the second carry on."
            )
        self._note(awaited.action.queue)
        return None

    def _note(self, queue: str | None) -> None:
        attempt = self._attempt
        if attempt is None or (port := attempt.port) is None:
            return
        awaited = attempt.awaited = {} if attempt.awaited is None else attempt.awaited
        if awaited.get(self) != queue:
            if queue is None:
                del awaited[self]
            else:
                awaited[self] = queue
            port.note_waits(attempt, tuple(set(awaited.copy().values())))


def _is_on_a_loop() -> bool:
    try:
        sys.modules["asyncio"].get_running_loop()
    except (KeyError, RuntimeError):
        return False
    return True
