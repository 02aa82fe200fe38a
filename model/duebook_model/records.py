"""The state, as the first part of SPEC.md lays it out. Every record is frozen and hashable."""

from attrs import field, frozen

LAST_INSTANT = 253_370_764_799_999


@frozen
class Clocks:
    wall: int
    steady: int


@frozen(cache_hash=True)
class Limits:
    grace_ms: int = 30_000
    correction_ms: int = 10_800_000
    catch_up: int = 1_000
    count_cap: int = 20_000
    batch: int = 2_000
    backfill_cap: int = 10_000
    aside_cap: int = 100
    cost_chars: int = 2_048
    lone_losses: int = 5
    max_backoff_ms: int = 3_600_000
    max_postponements: int = 100
    session_cap: int = 50
    wakes_per_hour: int = 120
    wakes_per_day: int = 0
    report_streak: int = 10
    keep_events: int = 1_000_000
    prune_batch: int = 1_000
    keep_fires: int = 100
    keep_keys_ms: int = 2_592_000_000
    keep_failures_ms: int = 2_592_000_000
    keep_results_ms: int = 86_400_000


@frozen(cache_hash=True)
class Rule:
    kind: str
    at: int | None = None
    after_ms: int | None = None
    every_ms: int | None = None
    days: int | None = None
    months: int | None = None
    cron: str | None = None
    zone: str | None = None


@frozen(cache_hash=True)
class Exclude:
    zone: str
    dates: tuple[tuple[str, str], ...]


@frozen(cache_hash=True)
class Action:
    kind: str
    target: str = ""
    payload: str = ""
    queue: str = "default"
    priority: int = 0
    lock: str | None = None
    approved: bool = True
    machine: str = ""
    retries: int = 0
    backoff_ms: int = 1_000
    delivery: str = "followup"
    check: str | None = None
    until_success: bool = False

    @property
    def session(self) -> str | None:
        return self.target if self.kind == "prompt" else None


@frozen(cache_hash=True)
class Plan:
    rule: Rule
    action: Action
    start: int | None = None
    end: int | None = None
    for_ms: int | None = None
    exclude: Exclude | None = None
    times: int | None = None
    missed: str = "latest"
    overlap: str = "coalesce"
    max_late_ms: int | None = None
    jitter_ms: int = 0
    pause_after: int | None = None
    alert_after_ms: int | None = None
    on_failure: Action | None = None
    key: str | None = None
    owner: str | None = None
    creator: str | None = None


@frozen(cache_hash=True)
class Schedule:
    id: int
    plan: Plan
    created: int
    state: str
    anchor: int
    end: int | None
    cursor: int
    made: int = 0
    streak: int = 0
    outcome: str | None = None
    digest: str | None = None
    satisfied: bool = False
    before: str | None = None
    began: int = -1
    former: tuple[int, ...] = ()
    bad_reports: int = 0
    succeeded: int | None = None
    alert_at: int | None = None
    resume_at: int | None = None
    keep: int | None = None

    @property
    def ended(self) -> bool:
        return self.state not in ("active", "paused")

    @property
    def sealed(self) -> bool:
        return self.ended and self.before is None

    @property
    def once(self) -> bool:
        return self.plan.rule.kind == "once"

    def in_scope_of(self, session: str) -> bool:
        return session in (self.plan.action.session, self.plan.creator)


@frozen(cache_hash=True)
class Fire:
    id: int
    schedule: int
    action: Action
    kind: str
    state: str
    occurrence: int | None
    count: int
    due: int
    ready: int
    attempt: int = 0
    failures: int = 0
    losses: int = 0
    holder: str | None = None
    way: str | None = None
    checking: bool = False
    cause: int | None = None
    result: str | None = None
    report: str | None = None
    first: int | None = None
    last: int | None = None
    postponements: int = 0
    news: bool = False
    metered: bool = False
    killed: bool = False
    handled: str | None = None
    keep: int | None = None
    unlogged: bool = False
    freed: int | None = None

    @property
    def ordinary(self) -> bool:
        return self.kind not in ("notice", "alarm")

    @property
    def bound_by_window(self) -> bool:
        """F12: whether it may start only inside its schedule's window."""
        return self.kind in ("occurrence", "triggered") and not self.news


OPEN = ("waiting", "running")
COMMAND_WAYS = ("job", "check", "resume")


@frozen
class Sweep:
    since: int
    seen: int


@frozen
class Pattern:
    prefix: str
    suffix: str


@frozen
class Holder:
    id: str
    kind: str
    session: str | None
    granted: int
    until: int
    sweep: Sweep | None = None
    patterns: tuple[Pattern, ...] = ()


@frozen
class Session:
    id: str
    resume: str | None = None
    machine: str = ""
    child: bool = False
    stopped: bool = False
    wakes: tuple[int, ...] = ()
    keep: int = 0


@frozen
class Queue:
    id: str
    held: bool = False
    concurrency: int | None = None
    rate: int | None = None
    per_ms: int | None = None
    starts: tuple[int, ...] = ()


@frozen(cache_hash=True)
class Event:
    id: int
    at: int
    kind: str
    schedule: int | None = None
    fire: int | None = None
    attempt: int | None = None
    first: int | None = None
    last: int | None = None
    count: int | None = None
    reason: str | None = None
    subject: str | None = None


@frozen
class Span:
    first: int
    last: int
    count: int


@frozen(cache_hash=True)
class State:
    limits: Limits = field(factory=Limits)
    mark: int = 0
    last_schedule: int = 0
    last_fire: int = 0
    last_event: int = 0
    schedules: tuple[Schedule, ...] = ()
    fires: tuple[Fire, ...] = ()
    holders: tuple[Holder, ...] = ()
    sessions: tuple[Session, ...] = ()
    events: tuple[Event, ...] = ()
    queues: tuple[Queue, ...] = ()
    steady_mark: int = 0
    age: int = 0
    peaks: tuple[int, ...] = ()
    retried: int | None = None
