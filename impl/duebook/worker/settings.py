"""The options of a worker, checked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import inf
from typing import Literal, TypedDict, cast

from duebook import values
from duebook.errors import Refused, quoted
from duebook.time.durations import parse_duration
from duebook.work.around import Around, listed
from duebook.work.task import Duration, refuse_unknown
from duebook.worker.costs import Limits
from duebook.worker.loop import DEFAULT_CONCURRENCY, DEFAULT_GRACE_S

MAX_CONCURRENCY = 10_000
MIN_LEASE_MS = 1000

LEAST_PROCESSES, MOST_PROCESSES = 64, 256
LEAST_THREADS = 256
"""Unless it is given, the bound on all executors is the concurrency that was asked for, within these."""

StartMethod = Literal["fork", "spawn"]


class ServeOptions(TypedDict, total=False):
    """docs/workers.md explains each."""

    concurrency: int
    queues: Mapping[str, int] | Iterable[str] | None
    lease: Duration
    grace: Duration
    around: Around | Iterable[Around] | None
    heartbeat: str | None
    processes: int | bool | None
    max_tasks_per_child: int | None
    max_memory_per_child: int | None
    start_method: StartMethod | None


def parse_lease(lease: object, field: str = "lease") -> int:
    if (lease_ms := parse_duration(lease, field)) < MIN_LEASE_MS:
        raise Refused("invalid_duration", f"{field} {quoted(lease)} is too short to renew. Give 1s or more.")
    return lease_ms


class Settings:
    def __init__(self, options: ServeOptions) -> None:
        refuse_unknown(options, tuple(ServeOptions.__annotations__))
        self.lease_ms = parse_lease(options.get("lease", 60))
        self.grace_s = parse_duration(options.get("grace", DEFAULT_GRACE_S), "grace") / 1000
        self.around = listed(options.get("around"))
        self.heartbeat = options.get("heartbeat")
        self.max_memory_mb = _optional_count(options, "max_memory_per_child")
        self.start_method: StartMethod | None = None
        if (method := options.get("start_method")) is not None:
            self.start_method = cast(StartMethod, values.choice(method, "start_method", ("fork", "spawn")))
        self.limits = _limits(options)
        for name in ("max_tasks_per_child", "max_memory_per_child", "start_method"):
            if options.get(name) is not None and not self.limits.isolated:
                raise Refused("invalid_policy", f"{name} is for child processes. Give processes= too.")


def _optional_count(options: Mapping[str, object], name: str) -> int | None:
    return None if options.get(name) is None else values.count(options[name], name, 1)


def _limits(options: ServeOptions) -> Limits:
    concurrency = values.count(
        options.get("concurrency", DEFAULT_CONCURRENCY), "concurrency", 1, MAX_CONCURRENCY
    )
    queues = _queues(options.get("queues"), concurrency)
    others, asked = (0, sum(queues.values())) if queues else (concurrency, concurrency)
    processes, calls = options.get("processes"), _optional_count(options, "max_tasks_per_child") or inf
    if processes is None or processes is False:
        return Limits(others, queues, max(LEAST_THREADS, asked), LEAST_THREADS)
    if processes is True:
        bound = min(max(LEAST_PROCESSES, asked), MOST_PROCESSES)
        return Limits(others, queues, bound, LEAST_PROCESSES, True, calls)
    return Limits(others, queues, values.count(processes, "processes", 1, MAX_CONCURRENCY), 0, True, calls)


def _queues(queues: Mapping[str, int] | Iterable[str] | None, concurrency: int) -> dict[str, int]:
    if queues is None:
        return {}
    if not isinstance(queues, Mapping):
        names = [queues] if isinstance(queues, str) or not isinstance(queues, Iterable) else queues
        queues = {values.queue_name(queue, "queues"): concurrency for queue in names}
    if not queues:
        raise Refused("invalid_name", "queues is empty. Name a queue, or leave it out to serve them all.")
    return {
        values.queue_name(queue): values.count(slots, f"The concurrency of queue {queue}", 1, MAX_CONCURRENCY)
        for queue, slots in queues.items()
    }
