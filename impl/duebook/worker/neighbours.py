"""Renewing the lease of an embedded worker on this machine, which a task is keeping from renewing it itself.

A call into C that holds the interpreter's lock stops every thread of its process. Released, that worker's task would
run to its end and be run again, here and then in the next worker.
"""

import json
from contextlib import suppress
from math import inf
from time import monotonic

from duebook.core.records import Holder
from duebook.engine.operations import Operations
from duebook.engine.presence import Prober
from duebook.work.task import DEFAULT_TIMEOUT_MS

OVERDUE = 0.5
"""A worker renews after a third of its lease, so one that has used this share is held up."""


class StandIn:
    """It stands in only while the other has a task within its timeout, and not for one that has been suspended."""

    def __init__(self, engine: Operations, holder_id: str, probe: Prober) -> None:
        self._engine, self._holder_id, self._probe = engine, holder_id, probe
        self._looked_at = -inf

    def look(self) -> float:
        """Call it before stepping. Returns when to call it again."""
        every_s = self._probe.shortest_lease_ms / 6000
        if (now := monotonic()) >= self._looked_at + min(every_s, 1e9):
            self._looked_at, self._probe.shortest_lease_ms = now, inf
            store = self._engine.store
            if store.clock is None:
                wall_ms, steady_ms = store.read(
                    lambda transaction: (transaction.wall_ms, transaction.steady_ms)
                )
                for other in self._engine.holders():
                    if (
                        other.id != self._holder_id
                        and other.kind == "worker"
                        and self._probe(other) == "alive"
                    ):
                        self._stand_in(other, wall_ms, steady_ms)
        return self._looked_at + self._probe.shortest_lease_ms / 6000

    def _stand_in(self, other: Holder, wall_ms: int, steady_ms: int) -> None:
        lease_ms = other.until - other.granted
        if steady_ms - other.granted < OVERDUE * lease_ms:
            return
        about = json.loads(other.about)
        if about.get("processes") or not _is_running(about.get("pid"), other.id):
            return
        for fire in self._engine.held_by(other.id):
            if fire.way == "task" and wall_ms < (fire.started or 0) + (
                fire.action.timeout_ms or DEFAULT_TIMEOUT_MS
            ):
                self._engine.settle(other.id, lease_ms)
                return


def _is_running(pid: int | None, holder_id: str) -> bool:
    """The number may be that of another container's process, so the holder's lock must be among its files."""
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        is_suspended = process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        return not is_suspended and any(holder_id in file.path for file in process.open_files())
    return False
