"""A store's state at a glance, read from one snapshot at a cost that does not grow with the store."""

import json
from typing import Any

import attrs

from duebook.core.records import Event, Holder, Schedule
from duebook.engine.presence import Prober
from duebook.engine.reading import Reading
from duebook.report.coverage import can_take
from duebook.report.views import event_json, instant_json
from duebook.store import health
from duebook.store.base import Store
from duebook.store.transaction import Transaction

CAP = 1000
"""Where counting stops."""
NAMED = 10
"""How many schedules or events of one sort are named."""
RECENT_EVENTS = 2000
NEWS_MS = 7 * 86_400_000
"""For how long something that is over is still mentioned."""
CLOCK_SLACK_MS = 2000


def counted(count: int, cap: int = CAP) -> str:
    return f"{cap:,}+" if count >= cap else f"{count:,}"


def size_words(size_bytes: int) -> str:
    unit, scale = ("GB", 10**9) if size_bytes >= 10**9 else ("MB", 10**6)
    return f"{size_bytes / scale:,.1f} {unit}"


@attrs.frozen
class Worker:
    """`clock_step_ms` is how far the wall clock has moved against the steady one since the worker started."""

    holder: Holder
    pid: int | None
    tasks: list[str]
    queues: list[str] | None
    started: int | None
    clock_step_ms: int
    seen_ago_ms: int
    running: int

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.holder.id,
            "machine": self.holder.machine,
            "pid": self.pid,
            "started_at": instant_json(self.started),
            "seen_seconds_ago": self.seen_ago_ms / 1000,
            "queues": self.queues,
            "tasks": self.tasks,
            "running": self.running,
        }


@attrs.frozen
class Session:
    """One that is live, or has prompts waiting for it."""

    id: str
    live: bool
    waiting: int = 0
    since: int | None = None

    def to_json(self) -> dict[str, Any]:
        state = "live" if self.live else "cold"
        return {"id": self.id, "state": state, "waiting": self.waiting, "since": instant_json(self.since)}


@attrs.frozen
class Backlog:
    """The ready fires of one lane. `where` is a task's name, or the machine that a job asks for."""

    action: str
    queue: str
    where: str
    lane: health.Lane
    served: bool

    def to_json(self) -> dict[str, Any]:
        return {
            "action": self.action,
            "queue": self.queue,
            "task" if self.action == "task" else "machine": self.where or None,
            "fires": self.lane.fires,
            "since": instant_json(self.lane.since),
            "first_fire_id": self.lane.first_fire,
        }


@attrs.frozen
class Overdue:
    since: int
    schedule: int
    fire: int | None = None


@attrs.frozen
class Failing:
    """A schedule whose latest fires failed, with the last of them if it is still in the history."""

    schedule: Schedule
    fire: int | None = None
    at: int | None = None
    error: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.schedule.id,
            "state": self.schedule.state,
            "label": self.schedule.terms.label,
            "failures_in_a_row": self.schedule.streak,
            "fire_id": self.fire,
            "failed_at": instant_json(self.at),
            "error": self.error,
        }


@attrs.frozen
class Status:
    """Every count stops at `cap`."""

    now: int
    cap: int
    grace_ms: int
    store: str
    size_bytes: int
    log_bytes: int
    workers: list[Worker]
    sessions: list[Session]
    needs_worker: bool
    schedules: int
    paused: int
    due: int
    running: int
    first_due: tuple[int, int] | None
    backlog: list[Backlog]
    failing: list[Failing]
    failing_count: int
    unreadable: list[int]
    mishaps: list[Event]
    clock_behind_ms: int

    @property
    def waiting(self) -> int:
        return min(sum(each.lane.fires for each in self.backlog), self.cap)

    @property
    def clock_step_ms(self) -> int:
        return max((worker.clock_step_ms for worker in self.workers), key=abs, default=0)

    @property
    def corrections(self) -> list[Event]:
        return [event for event in self.mishaps if event.kind == "corrected"]

    def overdue(self, *, served_only: bool = False) -> Overdue | None:
        """The oldest work that is due and has not started. Prompts that wait for a host are not counted."""
        found = [
            Overdue(each.lane.since, each.lane.first_schedule, each.lane.first_fire)
            for each in self.backlog
            if each.served or not served_only
        ]
        if self.first_due is not None and self.first_due[0] <= self.now:
            found.append(Overdue(*self.first_due))
        return min(found, key=lambda work: work.since, default=None)

    def to_json(self) -> dict[str, Any]:
        overdue = self.overdue()
        return {
            "now": instant_json(self.now),
            "store": {"location": self.store, "bytes": self.size_bytes, "log_bytes": self.log_bytes},
            "workers": [worker.to_json() for worker in self.workers],
            "sessions": [session.to_json() for session in self.sessions],
            "counts": {
                "schedules": self.schedules,
                "paused": self.paused,
                "failing": self.failing_count,
                "due": self.due,
                "waiting": self.waiting,
                "running": self.running,
                "stop_at": self.cap,
            },
            "oldest_overdue": overdue
            and {
                "schedule_id": overdue.schedule,
                "fire_id": overdue.fire,
                "since": instant_json(overdue.since),
                "seconds": (self.now - overdue.since) / 1000,
            },
            "unserved": [each.to_json() for each in self.backlog if not each.served],
            "failing": [each.to_json() for each in self.failing],
            "unreadable": self.unreadable,
            "clock": {
                "behind_seconds": self.clock_behind_ms / 1000,
                "corrections": [event_json(event) for event in self.corrections],
                "step_seconds": self.clock_step_ms / 1000,
            },
        }


def read_status(book: Reading, cap: int = CAP) -> Status:
    return book.store.read(lambda transaction: status_in(book.store, transaction, cap))


def status_in(store: Store, transaction: Transaction, cap: int = CAP) -> Status:
    now = transaction.wall_ms
    holders = _live(store, transaction)
    workers = [holder for holder in holders if holder.kind == "worker"]
    hosted = {holder.session for holder in holders if holder.session is not None}
    sessions = {name: Session(name, True) for name in sorted(hosted)}
    for name, waiting, since in health.waiting_prompts(transaction, cap):
        sessions[name] = Session(name, name in hosted, waiting, since)
    behind_ms = transaction.mark_ms - now
    mishaps = health.recent_mishaps(transaction, RECENT_EVENTS, NAMED)
    return Status(
        now,
        cap,
        transaction.limits.grace_ms,
        store.shown,
        *health.size_bytes(store, transaction),
        workers=[_worker(transaction, holder, cap) for holder in workers],
        sessions=list(sessions.values()),
        needs_worker=bool(workers) or _needs_worker(transaction, hosted),
        schedules=health.current_schedules(transaction, cap),
        paused=health.count_paused(transaction, cap),
        due=health.due_schedules(transaction, cap),
        running=health.running_fires(transaction, cap),
        first_due=health.first_due(transaction),
        backlog=[_backlog(store, lane, workers) for lane in health.ready_lanes(transaction, cap)],
        failing=_failing(transaction),
        failing_count=min(cap, sum(health.count_failing(transaction, s, cap) for s in ("active", "paused"))),
        unreadable=health.unreadable(transaction, cap),
        mishaps=[event for event in mishaps if now - event.at < NEWS_MS],
        clock_behind_ms=behind_ms if behind_ms > CLOCK_SLACK_MS else 0,
    )


def _live(store: Store, transaction: Transaction) -> list[Holder]:
    probe = Prober(store)
    held = [h for h in transaction.holders if h.holds(transaction.steady_ms) and probe(h) != "dead"]
    return sorted(held, key=lambda holder: (holder.machine, holder.id))


def _worker(transaction: Transaction, holder: Holder, cap: int) -> Worker:
    about, started, step_ms = json.loads(holder.about), None, 0
    if "started" in about:
        wall_then, steady_then = about["started"]
        started = transaction.wall_ms - (transaction.steady_ms - steady_then)
        step_ms = started - wall_then
    tasks = dict.fromkeys(about.get("tasks", ()))  # a folder's task is there twice, also as FOLDER/NAME
    return Worker(
        holder,
        about.get("pid"),
        [name for name in tasks if "/" not in name or name.partition("/")[2] not in tasks],
        about.get("queues"),
        started,
        step_ms if abs(step_ms) > CLOCK_SLACK_MS else 0,
        transaction.steady_ms - holder.granted,
        health.fires_held_by(transaction, holder.id, cap),
    )


def _needs_worker(transaction: Transaction, hosted: set[str]) -> bool:
    """False only for a store that is used by sessions alone, whose hosts make their own fires."""
    users = health.who_is_served(transaction, CAP)
    return not (users or hosted) or not all(
        session in hosted or creator in hosted or (session is not None and not resumable)
        for session, creator, resumable in users
    )


def _backlog(store: Store, lane: health.Lane, workers: list[Holder]) -> Backlog:
    action, _, rest = lane.name.partition("/")
    queue, _, where = rest.partition("/")
    served = any(can_take(worker, lane.name, store.single_machine) for worker in workers)
    return Backlog(action, queue, "" if action == "job" and store.single_machine else where, lane, served)


def _failing(transaction: Transaction) -> list[Failing]:
    def in_state(state: str) -> list[Failing]:
        return [
            Failing(schedule, *health.last_failure(transaction, schedule.id, NAMED) or ())
            for schedule in health.failing(transaction, state, NAMED)
        ]

    ended = [each for state in ("failed", "done", "expired") for each in in_state(state)]
    news = [each for each in ended if each.at is not None and transaction.wall_ms - each.at < NEWS_MS]
    return in_state("paused") + in_state("active") + sorted(news, key=lambda each: -(each.at or 0))[:NAMED]
