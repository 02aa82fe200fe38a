"""A store's state at a glance, read from one snapshot. Its cost is bounded, however large the store."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import attrs

from duebook.core.change import Change, by_id
from duebook.core.lanes import read_lane
from duebook.core.records import EVERY_QUEUE, NEVER, Event, Fire, Holder, Queue, Schedule
from duebook.core.waiting import what_it_waits_for
from duebook.report.census import Census
from duebook.report.coverage import Coverage, Gap, about
from duebook.report.events import event_json
from duebook.report.views import instant_json
from duebook.store import health
from duebook.store.base import Store
from duebook.store.browsing import soonest
from duebook.store.transaction import Transaction
from duebook.values import session_name

if TYPE_CHECKING:
    from duebook.notify.targets import Target

CAP = 1000
"""Where counting stops."""
NAMED = 10
"""How many schedules or events of one sort are named."""
NAMED_ONE_SHOTS = 3
RECENT_EVENTS = 2000
NEWS_MS = 7 * 86_400_000
"""For how long something that is over is still mentioned."""
CLOCK_SLACK_MS = 2000
STOPPING_MS = 15_000
"""How long after its timeout an attempt may still be running, while it is being stopped."""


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

    @property
    def name(self) -> str:
        return session_name(self.id)

    def to_json(self) -> dict[str, Any]:
        state = "live" if self.live else "cold"
        return {"id": self.name, "state": state, "waiting": self.waiting, "since": instant_json(self.since)}


@attrs.frozen
class Backlog:
    """The ready fires of one lane. `where` is a task's name, or the machine that a job asks for.

    `limit` is what holds the first of them back, if that is its queue's maintenance, concurrency or rate.
    """

    action: str
    queue: str
    where: str
    lane: health.Lane
    gap: Gap | None
    limit: str | None
    is_alarm: bool

    @property
    def served(self) -> bool:
        return self.gap is None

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
class Uncovered:
    """Active schedules that nobody would run, for one reason, and the first of them."""

    gap: Gap
    schedule: Schedule
    count: int


@attrs.frozen
class Hung:
    """A running fire that is past its timeout, or that another of its schedule or its lock has been waiting for."""

    fire: Fire
    overrun_ms: int = 0
    holds_up_since: int | None = None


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
    handled: str | None = None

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
class Missed:
    """A skip or a missed fire that nothing has made up for. `others` counts the other schedules that have one."""

    event: Event
    can_make_up: bool
    others: int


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
    next_fire: tuple[int, int] | None  # when, and of which schedule
    backlog: list[Backlog]
    uncovered: list[Uncovered]
    hung: list[Hung]
    queues: list[Queue]
    failed_count: int  # failures of one-shots that nobody has retried or dismissed
    failed: list[Fire]  # the newest of those
    can_retry: bool  # whether any of them is `still_owed`
    silent: list[Schedule]
    halted: list[Schedule]
    targets: "list[Target]"
    undelivered: list[Fire]
    failing: list[Failing]
    failing_count: int
    unreadable: list[int]
    corrections: list[Event]
    lost: Event | None  # the latest loss of an attempt
    missed: Missed | None
    clock_behind_ms: int
    judged_only: int | None  # how many of the schedules, if not all

    @property
    def waiting(self) -> int:
        return min(sum(each.lane.fires for each in self.backlog), self.cap)

    @property
    def maintenance(self) -> list[str]:
        """The queues that are held. `*` stands for all."""
        held = [queue.id for queue in self.queues if queue.held]
        return [EVERY_QUEUE] if EVERY_QUEUE in held else held

    @property
    def clock_step_ms(self) -> int:
        return max((worker.clock_step_ms for worker in self.workers), key=abs, default=0)

    def overdue(self, *, served_only: bool = False) -> Overdue | None:
        """The oldest work that is due and has not started, but for prompts that wait for a host, and maintenance.

        `served_only` also leaves out work that no worker serves or that waits on a limit.
        """
        found = [
            Overdue(each.lane.since, each.lane.first_schedule, each.lane.first_fire)
            for each in self.backlog
            if each.limit != "maintenance" and ((each.served and not each.limit) or not served_only)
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
                "failed_one_shots": self.failed_count,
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
            "maintenance": self.maintenance,
            "notifications": [target.to_json() for target in self.targets],
            "clock": {
                "behind_seconds": self.clock_behind_ms / 1000,
                "corrections": [event_json(event) for event in self.corrections],
                "step_seconds": self.clock_step_ms / 1000,
            },
        }


def status_in(store: Store, transaction: Transaction, census: Census, cap: int = CAP) -> Status:
    now = transaction.wall_ms
    census.refresh(transaction)
    coverage = Coverage(store, transaction)
    workers, uncovered = coverage.workers, _uncovered(transaction, census, coverage)
    sessions = {name: Session(name, True) for name in sorted(coverage.hosted | coverage.patterns)}
    for name, waiting, since in health.waiting_prompts(transaction, cap):
        sessions[name] = Session(name, coverage.hosts(name), waiting, since)
    failed_count, failed = health.outstanding(transaction, cap, NAMED_ONE_SHOTS)
    behind_ms = transaction.mark_ms - now
    mishaps = [e for e in health.recent_mishaps(transaction, RECENT_EVENTS, NAMED) if now - e.at < NEWS_MS]
    return Status(
        now,
        cap,
        transaction.limits.grace_ms,
        store.shown,
        *health.size_bytes(store, transaction),
        workers=[_worker(transaction, holder, cap) for holder in workers],
        sessions=list(sessions.values()),
        needs_worker=_needs_worker(coverage, uncovered),
        schedules=health.current_schedules(transaction, cap),
        paused=health.count_paused(transaction, cap),
        due=health.due_schedules(transaction, cap),
        running=health.running_fires(transaction, cap),
        first_due=health.first_due(transaction),
        next_fire=next(
            ((s.next_due or 0, s.id) for s in transaction.bare_schedules(soonest(transaction, 1))), None
        ),
        backlog=[
            _backlog(store, transaction, coverage, lane) for lane in health.ready_lanes(transaction, cap)
        ],
        uncovered=uncovered,
        hung=_hung(transaction, workers),
        queues=sorted(transaction.queues(), key=by_id),
        failed_count=failed_count,
        failed=failed,
        can_retry=any(map(still_owed, failed))
        or (
            failed_count > len(failed) and any(map(still_owed, health.outstanding(transaction, cap, cap)[1]))
        ),
        silent=census.silent(transaction)[:NAMED],
        halted=census.halted(transaction)[:NAMED],
        targets=_targets(transaction),
        undelivered=[
            f for f in health.undelivered(transaction, CAP, NAMED) if not coverage.hosts(f.action.session)
        ],
        failing=_failing(transaction),
        failing_count=min(cap, sum(health.count_failing(transaction, s, cap) for s in ("active", "paused"))),
        unreadable=census.unreadable(transaction),
        corrections=[event for event in mishaps if event.kind == "corrected"],
        lost=next((event for event in mishaps if event.kind == "lost"), None),
        missed=_missed(transaction, mishaps),
        clock_behind_ms=behind_ms if behind_ms > CLOCK_SLACK_MS else 0,
        judged_only=census.stopped_at,
    )


def still_owed(failed: Fire) -> bool:
    """Whether a one-shot's work can be run again, and has not been done by a later fire."""
    schedule = failed.schedule
    return not schedule.sealed and (schedule.succeeded or 0) <= (failed.ended or 0)


def _missed(transaction: Transaction, mishaps: list[Event]) -> Missed | None:
    """The latest that is still owed. A window that has had a success is expected to cut off its last fire."""
    if not (events := [event for event in mishaps if event.kind in ("skipped", "missed")]):
        return None
    fires = {f.id: f for f in transaction.bare_fires({event.fire for event in mishaps if event.fire}, {})}
    schedules = {each.id: each for each in transaction.bare_schedules({e.schedule or 0 for e in events})}
    backfilled = defaultdict[int | None, set[int]](set)
    for fire in fires.values():
        if fire.kind == "backfill":
            backfilled[fire.schedule.id].add(fire.due)

    def is_owed(event: Event) -> bool:
        if (schedule := schedules.get(event.schedule or 0)) is None or schedule.sealed:
            return False
        if event.kind == "skipped":
            made_up = sum((event.first or 0) <= due <= (event.last or 0) for due in backfilled[schedule.id])
            return made_up < (event.occurrences or 1)
        fire = fires.get(event.fire or 0)
        expected = event.reason == "window" and schedule.succeeded is not None
        return fire is not None and not (fire.handled or fire.aside or expected)

    if not (owed := list(filter(is_owed, events))):
        return None
    latest, cap = owed[0], transaction.limits.backfill_cap
    fits = latest.kind == "missed" or (latest.occurrences or 1) <= cap
    can_make_up = fits and schedules[latest.schedule or 0].state != "paused"
    return Missed(latest, can_make_up, len({event.schedule for event in owed}) - 1)


def _worker(transaction: Transaction, holder: Holder, cap: int) -> Worker:
    said, started, step_ms = about(holder), None, 0
    if "started" in said:
        wall_then, steady_then = said["started"]
        started = transaction.wall_ms - (transaction.steady_ms - steady_then)
        step_ms = started - wall_then
    # A task is also listed by its longer addresses: NAME in MODULE, and FOLDER/NAME.
    tasks = dict.fromkeys(address.partition(" in ")[0] for address in said.get("tasks", ()))
    return Worker(
        holder,
        said.get("pid"),
        [name for name in tasks if "/" not in name or name.partition("/")[2] not in tasks],
        said.get("queues"),
        started,
        step_ms if abs(step_ms) > CLOCK_SLACK_MS else 0,
        transaction.steady_ms - holder.granted,
        health.fires_held_by(transaction, holder.id, cap),
    )


def _uncovered(transaction: Transaction, census: Census, coverage: Coverage) -> list[Uncovered]:
    found: dict[Gap, Uncovered] = {}
    for schedule, count in census.one_of_each_sort(transaction, coverage.hosts):
        if (gap := coverage.of_schedule(schedule)) is not None:
            first = found.get(gap, Uncovered(gap, schedule, 0))
            found[gap] = attrs.evolve(first, count=first.count + count)
    return list(found.values())


def _needs_worker(coverage: Coverage, uncovered: list[Uncovered]) -> bool:
    """False only for a store that is used by sessions alone, whose hosts make their own fires."""
    used_by_sessions = coverage.hosted or coverage.patterns or uncovered
    return bool(coverage.workers) or not used_by_sessions or any(u.gap.code == "no_worker" for u in uncovered)


def _backlog(store: Store, transaction: Transaction, coverage: Coverage, lane: health.Lane) -> Backlog:
    action, queue, where, *_ = read_lane(lane.name)
    gap = coverage.of_lane(lane.name)
    first = (change := Change(transaction)).fire(lane.first_fire)
    wait = what_it_waits_for(change, first)
    limit = wait.cause if wait is not None and wait.cause in ("maintenance", "concurrency", "rate") else None
    where = "" if action == "job" and store.single_machine else where
    return Backlog(action, queue, where, lane, gap, limit, first.aside)


def _hung(transaction: Transaction, workers: list[Holder]) -> list[Hung]:
    now, found = transaction.wall_ms, dict[int, Hung]()
    admitted = [fire for worker in workers for fire in about(worker).get("overrunning", ())][:NAMED]
    for fire in [*health.oldest_running(transaction, CAP), *transaction.bare_fires(admitted, {})]:
        overrun_ms = now - (fire.started or now) - (fire.action.timeout_ms or NEVER)
        timed = fire.state == "running" and fire.way in ("task", "job", "check")
        if timed and overrun_ms > (0 if fire.id in admitted else STOPPING_MS):
            found[fire.id] = Hung(fire, overrun_ms)
    waited_for = dict(health.held_up(transaction, CAP, NAMED))
    for waiter, since in health.first_in_line(transaction):
        wait = what_it_waits_for(change := Change(transaction), change.fire(waiter))
        if wait is not None and wait.fire is not None:
            waited_for.setdefault(wait.fire, since)
    for fire in transaction.bare_fires(waited_for, {}):
        since = max(waited_for[fire.id], fire.started or now)
        if (
            fire.state == "running"
            and fire.schedule.state != "paused"
            and now - since > transaction.limits.grace_ms
        ):
            found[fire.id] = attrs.evolve(found.get(fire.id, Hung(fire)), holds_up_since=since)
    return [found[fire] for fire in sorted(found)][:NAMED]


def _targets(transaction: Transaction) -> "list[Target]":
    if not transaction.query("SELECT 1 FROM targets LIMIT 1"):
        return []
    from duebook.notify.targets import read

    return read(transaction)


def _failing(transaction: Transaction) -> list[Failing]:
    def in_state(state: str) -> list[Failing]:
        return [
            Failing(schedule, *health.last_failure(transaction, schedule.id, NAMED))
            for schedule in health.failing(transaction, state, NAMED)
        ]

    ended = [
        each
        for state in ("done", "expired")
        for each in in_state(state)
        if each.schedule.terms.kind != "once" and each.handled is None
    ]
    news = [each for each in ended if each.at is not None and transaction.wall_ms - each.at < NEWS_MS]
    return in_state("paused") + in_state("active") + sorted(news, key=lambda each: -(each.at or 0))[:NAMED]
