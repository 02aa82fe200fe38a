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
    lone_losses: int = 5
    max_backoff_ms: int = 3_600_000
    session_cap: int = 50
    keep_events: int = 1_000_000
    prune_batch: int = 1_000


@frozen
class Rule:
    kind: str
    at: int | None = None
    after_ms: int | None = None
    every_ms: int | None = None
    cron: str | None = None
    zone: str | None = None


@frozen(cache_hash=True)
class Action:
    kind: str
    target: str = ""
    payload: str = ""
    queue: str = "default"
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
    times: int | None = None
    missed: str = "latest"
    overlap: str = "coalesce"
    jitter_ms: int = 0
    pause_after: int | None = None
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

    @property
    def ended(self) -> bool:
        return self.state not in ("active", "paused")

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

    @property
    def ordinary(self) -> bool:
        return self.kind in ("occurrence", "triggered")


OPEN = ("waiting", "running")
COMMAND_WAYS = ("job", "check", "resume")


@frozen
class Sweep:
    since: int
    seen: int


@frozen
class Holder:
    id: str
    kind: str
    session: str | None
    granted: int
    until: int
    sweep: Sweep | None = None


@frozen
class Session:
    id: str
    resume: str | None = None
    machine: str = ""
    child: bool = False
    stopped: bool = False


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
