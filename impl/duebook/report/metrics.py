"""Prometheus metrics. Gauges come from the status, and counters from following the event log.

History is pruned, so a count of its rows could fall. A `Meter` instead counts each event once, as it passes.
"""

import json
import os
import threading
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

import attrs

from duebook.core.change import by_id
from duebook.core.records import Schedule
from duebook.report.census import Census
from duebook.report.problems import problems_of
from duebook.report.status import RECENT_EVENTS, Status, status_in
from duebook.store import health, log, rows
from duebook.store.base import Store
from duebook.store.rows import Row
from duebook.store.transaction import Transaction

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
BOUNDS_MS = (5, 10, 25, 100, 250, 1000, 5000, 30_000, 60_000, 300_000, 3_600_000)
GAUGE_CAP = 10_000
PAGE = 10_000

ACTIONS = ("task", "job", "prompt")
OUTCOMES = ("completed", "delivered", "failed", "missed", "cancelled")
SKIPS = ("missed", "overflow", "window", "times", "repeated")

Sample = tuple[str, Mapping[str, object], float]


def _counter(counts: Mapping[str, int]) -> Counter[str]:
    return Counter(counts)


@attrs.define
class Tally:
    """What has been counted, through which event. That event's time tells whether this is still the same log."""

    through: int
    through_at: int | None
    counts: Counter[str] = attrs.field(factory=Counter, converter=_counter)
    keyed: list[int] | None = None  # the schedules whose last success is given


class Meter:
    """With `kept_in`, the tally is saved in that file, so that separate runs give one rising series."""

    def __init__(self, store: Store, census: Census, kept_in: Path | None = None) -> None:
        self._store, self._census, self._file = store, census, kept_in
        self._lock = threading.Lock()
        self._tally: Tally | None = None
        if kept_in is not None:
            with suppress(FileNotFoundError, ValueError, TypeError):  # to Prometheus, a reset
                self._tally = Tally(**json.loads(kept_in.read_bytes()))

    def text(self) -> str:
        with self._lock:
            self._tally, keyed, status = self._store.read(self._read)
            if self._file is not None:
                _save(self._tally, self._file)
            return "".join([*_counters(self._tally.counts), *_gauges(status), _last_successes(keyed)])

    def _read(self, transaction: Transaction) -> tuple[Tally, list[Schedule], Status]:
        tally = self._counted(transaction)
        keyed: list[Schedule] = []
        unread = tally.keyed or []
        while unread and len(keyed) < GAUGE_CAP:
            found, unread = transaction.bare_schedules(unread[:GAUGE_CAP]), unread[GAUGE_CAP:]
            keyed += sorted((s for s in found if s.key and not s.ended and s.terms.kind != "once"), key=by_id)
        tally.keyed = [schedule.id for schedule in keyed] + unread
        return tally, keyed[:GAUGE_CAP], status_in(self._store, transaction, self._census, GAUGE_CAP)

    def _counted(self, transaction: Transaction) -> Tally:
        oldest, last = transaction.event_range() or (1, 0)
        before = self._tally
        if before is None or (
            before.through >= oldest and health.event_time(transaction, before.through) != before.through_at
        ):
            before = Tally(max(oldest - 1, last - RECENT_EVENTS), None)
        after, counts = max(before.through, oldest - 1), before.counts.copy()
        counts["unseen"] += after - before.through
        if not self._store.single_machine:
            last = health.settled_through(transaction, after, last)
        known = before.keyed if after == before.through else None
        keyed = set(health.keyed_recurring(transaction, None) if known is None else known)
        events = log.between(transaction, after, last)
        while page := list(islice(events, PAGE)):
            _count(transaction, page, counts)
            if changed := [row[3] for row in page if row[2] in ("created", "edited", "reopened")]:
                keyed.update(health.keyed_recurring(transaction, changed))
        return Tally(last, health.event_time(transaction, last), counts, sorted(keyed))


def _count(transaction: Transaction, events: list[Row], counts: Counter[str]) -> None:
    counts.update(row[2] for row in events)
    for skip in [rows.listed_event_from(row) for row in events if row[2] == "skipped"]:
        counts[f"skipped/{skip.reason}"] += skip.occurrences or 1
    began = {
        fire: at for _, at, kind, _, fire, _, attempt, *_ in events if kind == "started" and attempt == 1
    }
    for fire, way, due in health.ways_and_dues(transaction, began) if began else ():
        action, late_ms = way if way in ACTIONS else "prompt", max(0, began[fire] - due)
        counts[f"late/{action}/{bisect_left(BOUNDS_MS, late_ms)}"] += 1
        counts[f"late_ms/{action}"] += late_ms


def _save(tally: Tally, file: Path) -> None:
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    draft = file.with_suffix(f".{os.getpid()}")
    draft.write_text(json.dumps(attrs.asdict(tally, recurse=False)))
    draft.replace(file)


def _family(name: str, kind: str, meaning: str, samples: list[Sample] | float) -> str:
    lines = [f"# HELP duebook_{name} {meaning}", f"# TYPE duebook_{name} {kind}"]
    for suffix, labels, value in samples if isinstance(samples, list) else [("", {}, samples)]:
        pairs = ",".join(f'{label}="{_escaped(str(text))}"' for label, text in labels.items())
        lines.append(f"duebook_{name}{suffix}{pairs and f'{{{pairs}}}'} {value}")
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def _by(label: str, values: Mapping[str, float]) -> list[Sample]:
    return [("", {label: name}, value) for name, value in values.items()]


def _counters(counts: Counter[str]) -> Iterator[str]:
    lateness: list[Sample] = []
    for action in ACTIONS:
        starts = 0
        for bucket, bound in enumerate([*(ms / 1000 for ms in BOUNDS_MS), "+Inf"]):
            starts += counts[f"late/{action}/{bucket}"]
            lateness.append(("_bucket", {"action": action, "le": bound}, starts))
        lateness.append(("_sum", {"action": action}, counts[f"late_ms/{action}"] / 1000))
        lateness.append(("_count", {"action": action}, starts))
    yield _family("lateness_seconds", "histogram", "From a fire's due time to its first attempt.", lateness)
    outcomes = _by("outcome", {outcome: counts[outcome] for outcome in OUTCOMES})
    skips = _by("reason", {reason: counts[f"skipped/{reason}"] for reason in SKIPS})
    counters: list[tuple[str, str, list[Sample] | float]] = [
        ("fires_made", "Fires made.", counts["made"]),
        ("fires_ended", "Fires ended, by outcome.", outcomes),
        ("attempts_started", "Attempts started.", counts["started"]),
        ("attempts_retried", "Attempts that failed and will be tried again.", counts["retry"]),
        ("attempts_lost", "Attempts lost with their holder.", counts["lost"]),
        ("occurrences_skipped", "Occurrences that got no fire, by reason.", skips),
        ("clock_corrections", "Steps of the clock back by over 3 hours.", counts["corrected"]),
        ("events_unseen", "Events that were pruned before they could be counted.", counts["unseen"]),
    ]
    for name, meaning, samples in counters:
        yield _family(f"{name}_total", "counter", meaning, samples)


def _last_successes(schedules: list[Schedule]) -> str:
    samples: list[Sample] = [
        ("", {"key": s.key, "owner": s.owner or ""}, (s.succeeded or 0) / 1000) for s in schedules
    ]
    meaning = "When each recurring schedule with a key last succeeded; 0 if never."
    return _family("last_success_timestamp_seconds", "gauge", meaning, samples)


def _gauges(status: Status) -> Iterator[str]:
    by_queue, overdue = Counter({"default": 0}), status.overdue()
    for each in status.backlog:
        by_queue[each.queue] += each.lane.fires
    unserved = sum(each.lane.fires for each in status.backlog if not each.served)
    step_ms = status.clock_step_ms
    healthy = all(problem.level != "failure" for problem in problems_of(status))
    capped = f"Counting stops at {status.cap}."
    gauges: list[tuple[str, str, list[Sample] | float]] = [
        ("healthy", "1 if status finds no failure in the store.", int(healthy)),
        ("workers", "Live workers.", len(status.workers)),
        ("sessions_live", "Sessions that have a host.", sum(session.live for session in status.sessions)),
        ("backlog_fires", f"Fires that are ready for a worker. {capped}", _by("queue", by_queue)),
        ("backlog_schedules", f"Schedules that are due, with no fire made yet. {capped}", status.due),
        ("backlog_prompts", f"Prompts ready for a host. {capped}", sum(s.waiting for s in status.sessions)),
        (
            "overdue_seconds",
            "The wait of the oldest due work.",
            (status.now - overdue.since) / 1000 if overdue else 0,
        ),
        ("fires_unserved", f"Ready fires that no worker can take. {capped}", unserved),
        ("fires_running", f"Running fires. {capped}", status.running),
        ("schedules_failing", f"Schedules whose latest fire failed. {capped}", status.failing_count),
        (
            "fires_failed",
            f"Failed one-shots that nobody has retried or dismissed. {capped}",
            status.failed_count,
        ),
        ("queues_held", "Queues in maintenance; all together count as one.", len(status.maintenance)),
        (
            "notifications_waiting",
            "Notices that a target has yet to take.",
            sum(t.waiting for t in status.targets),
        ),
        ("schedules_paused", f"Paused schedules. {capped}", status.paused),
        (
            "clock_behind_seconds",
            "How far the clock is below its highest reading.",
            status.clock_behind_ms / 1000,
        ),
        (
            "clock_step_seconds",
            "The net step of the clock, with sleep, since a worker started.",
            step_ms / 1000,
        ),
        ("store_bytes", "The size of the store, with its log.", status.size_bytes + status.log_bytes),
    ]
    for name, meaning, samples in gauges:
        yield _family(name, "gauge", meaning, samples)
