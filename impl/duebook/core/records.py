"""The records of a store. Transitions change them in place, inside one `Change`.

model/SPEC.md says what each field means. The comments here are for the fields that it lacks.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from duebook.core.lanes import HELD as HELD
from duebook.core.lanes import INBOX as INBOX
from duebook.core.lanes import read_lane
from duebook.core.plan import Action, Plan, Terms
from duebook.core.words import FireEnd, FireKind, FireState, Handling, HolderKind, ScheduleState, Verdict, Way

NEVER = 2**53 - 1
"""The wake of a schedule that waits for no instant. One that has ended and has no open fire has None."""

EVERY_QUEUE = "*"


class Limits(NamedTuple):
    grace_ms: int = 30_000
    correction_ms: int = 10_800_000
    catch_up: int = 1000
    count_cap: int = 20_000
    batch: int = 2000
    backfill_cap: int = 10_000
    aside_cap: int = 100
    cost_chars: int = 2048
    lone_losses: int = 5
    max_backoff_ms: int = 3_600_000
    max_postponements: int = 100
    session_cap: int = 50
    wakes_per_hour: int = 120
    wakes_per_day: int = 0
    report_streak: int = 10
    keep_events: int = 1_000_000
    prune_batch: int = 1000
    keep_fires: int = 100
    keep_keys_ms: int = 2_592_000_000
    keep_failures_ms: int = 2_592_000_000
    keep_results_ms: int = 86_400_000


def scatter(number: int) -> int:
    """O2: numbers that are close together give results that are far apart."""
    return number % 2**20 * 2654435761 % 2**32


def readings_text(readings: Sequence[int]) -> str | None:
    """A list of clock readings as a column holds it."""
    return " ".join(map(str, readings)) or None


def readings_from(text: str | None) -> list[int]:
    return list(map(int, text.split())) if text else []


@attrs.define(eq=False, weakref_slot=False)
class Schedule:
    terms: Terms
    id: int
    brief: str  # its payload, or the name of a long one (`payloads.py`)
    anchor: int
    end: int | None
    created: int
    key: str | None
    owner: str | None
    creator: str | None
    cursor: int
    state: ScheduleState = "active"
    made: int = 0
    streak: int = 0
    outcome: FireEnd | None = None
    before: ScheduleState | None = None
    succeeded: int | None = None
    alert_at: int | None = None
    keep: int | None = None
    # This block is derived, and stored so that the hot queries need no join or search.
    next: int | None = None
    wake: int | None = NEVER
    open: int = 0  # open ordinary fires
    asides: int = 0  # open notices and alarms
    open_from: int = 0  # no open fire has a lower id
    last_event: int | None = None  # each event names the one before, so the log needs no index by schedule
    # This block seldom changes. Whoever changes it, or the first block, puts the schedule in `Change.redefined`.
    digest: str | None = None
    satisfied: int = 0
    rewound: int = -1  # the highest cursor that was ever taken back; later occurrences cannot repeat
    began: int = -1
    former_text: str | None = None
    bad_reports: int = 0
    resume_at: int | None = None
    trace: str | None = None
    long_payload: str | None = attrs.field(default=None, repr=False)
    fires: list[Fire] = attrs.field(factory=list, repr=False)  # the open fires that are in memory

    @property
    def payload(self) -> str:
        """A long one is loaded for every record that leaves the engine, but not for the rules."""
        return self.long_payload or self.brief

    @property
    def former(self) -> list[int]:
        return readings_from(self.former_text)

    @property
    def ended(self) -> bool:
        return self.state != "active" and self.state != "paused"

    @property
    def sealed(self) -> bool:
        """Whether it has ended for good, so that neither a retry nor a corrected clock brings it back."""
        return self.before is None and self.ended

    @property
    def session(self) -> str | None:
        return self.terms.action.session

    @property
    def offset_ms(self) -> int:
        """O2: how long after each occurrence its fire is due. It is fixed by the id, and at most the jitter."""
        return scatter(self.id) % (self.terms.jitter_ms + 1)

    @property
    def next_due(self) -> int | None:
        return None if self.next is None else self.next + self.offset_ms

    @property
    def lock_due(self) -> int | None:
        """F9: where its next fire will stand in the line for its lock."""
        action = self.terms.action
        return self.next_due if action.lock is not None and action.approved else None

    @property
    def plan(self) -> Plan:
        terms = self.terms
        at = self.anchor if terms.kind == "once" and terms.after_ms is None else None
        end = self.end if terms.for_ms is None else None
        return Plan(terms, self.payload, at, end, self.key, self.owner, self.creator)


@attrs.define(eq=False, weakref_slot=False)
class Fire:
    schedule: Schedule = attrs.field(repr=False)
    action: Action
    id: int
    brief: str
    kind: FireKind
    occurrence: int | None
    first: int | None
    last: int | None
    count: int
    due: int
    ready: int
    checking: int = 0
    cause: int | None = None
    state: FireState = "waiting"
    lane: str | None = HELD
    attempt: int = 0
    holder: str | None = None
    way: Way | None = None
    started: int | None = None
    metered: int = 0
    failures: int = 0
    losses: int = 0
    ended: int | None = None
    result: str | None = None
    error: str | None = None
    exit_code: int | None = None
    keep: int | None = None
    # Whoever changes this block, the action or the span puts the fire in `Change.revised_fires`.
    report: str | None = None
    postponements: int = 0
    news: int = 0
    killed: int = 0
    handled: Handling | None = None
    outstanding: int = 0  # it is a one-shot's failure that nobody has retried or dismissed
    freed: int | None = None  # when a hold of its queue last ended, if it has a max_late and waited then
    unlogged: int = 0  # only pruning sets it
    long_payload: str | None = attrs.field(default=None, repr=False)

    @property
    def payload(self) -> str:
        return self.long_payload or self.brief

    @property
    def aside(self) -> bool:
        """Whether it tells about its schedule, rather than doing the schedule's work as an *ordinary* fire does."""
        return self.kind == "notice" or self.kind == "alarm"

    @property
    def replay(self) -> bool:
        """Whether it was asked for by hand, to do the work of a past time."""
        return self.kind == "rerun" or self.kind == "backfill"

    @property
    def stranded(self) -> bool:
        """T3: whether it is a prompt whose resumes have all failed, so that it waits for its session to be opened."""
        action = self.action
        waiting_prompt = self.state == "waiting" and action.session is not None and not self.checking
        return waiting_prompt and self.failures > action.retries


Pattern = tuple[str, str]
"""The prefix and the suffix of some sessions' ids."""


@attrs.define(eq=False, weakref_slot=False)
class Holder:
    """`machine`, `port` (of its doorbell) and `about` (JSON, for people) are read by no rule."""

    id: str
    kind: HolderKind = "worker"
    session: str | None = None
    machine: str = ""
    port: int = 0
    about: str = "{}"
    granted: int = 0
    until: int = 0
    sweep_since: int | None = None
    sweep_seen: int | None = None
    suspect: int | None = None  # the suspect that it is running (L6)
    patterns: tuple[Pattern, ...] = ()

    @property
    def patterns_text(self) -> str | None:
        return json.dumps(self.patterns) if self.patterns else None

    @property
    def is_host(self) -> bool:
        return self.session is not None or bool(self.patterns)

    def holds(self, steady_ms: int) -> bool:
        """L2: a reading from before the grant means that the clock restarted."""
        return self.granted <= steady_ms < self.until

    def serves(self, session: str | None) -> bool:
        """S1: whether it is a host of this session."""
        return session is not None and (
            session == self.session
            or any(
                session.startswith(prefix) and session.endswith(suffix, len(prefix))
                for prefix, suffix in self.patterns
            )
        )

    def attends(self, schedule: Schedule) -> bool:
        """S1: whether the schedule is in its scope."""
        return self.serves(schedule.session) or self.serves(schedule.creator)


@attrs.define(eq=False, weakref_slot=False)
class Session:
    id: str
    resume: str | None = None
    machine: str = ""
    child: int = 0
    stopped: int = 0
    hosts: int = (
        0  # the holders whose `session` it is; kept here so that one row lock guards whether it is live
    )
    resuming: int = 0  # its fires that are running by way of `resume`
    wakes_text: str | None = None
    keep: int = 0

    @property
    def wakes(self) -> list[int]:
        return readings_from(self.wakes_text)


@attrs.define(eq=False, weakref_slot=False)
class Queue:
    id: str
    held: int = 0
    concurrency: int | None = None
    rate: int | None = None
    per_ms: int | None = None
    starts: list[int] = attrs.field(factory=list)  # they are rows of their own, and loaded only for readers

    @property
    def limited(self) -> bool:
        return self.concurrency is not None or self.rate is not None


class Event(NamedTuple):
    id: int
    at: int
    kind: str
    schedule: int | None = None
    fire: int | None = None
    attempt: int | None = None
    first: int | None = None
    last: int | None = None
    occurrences: int | None = None  # the specification's `count`
    reason: str | None = None
    subject: str | None = None
    error: str | None = None


@attrs.define(eq=False, weakref_slot=False)
class Outcome:
    """How an attempt went."""

    fire: int
    attempt: int
    outcome: Verdict
    result: str | None = None
    error: str | None = None
    exit_code: int | None = None
    passed: bool = False
    digest: str = ""
    after_ms: int = 0


class Offer(NamedTuple):
    """W6: what a holder can take now."""

    tasks: Mapping[str, int]  # each task's cost, by its address
    machine: str | None
    command_cost: int
    rooms: Mapping[str, int]
    other_room: int
    most: int | None = None

    def price(self, lane: str) -> tuple[str, int] | None:
        """The queue and the least cost of a fire in this lane, if the offer serves it."""
        kind, queue, where, _, _ = read_lane(lane)
        if kind == "task":
            return (queue, self.tasks[where]) if where in self.tasks else None
        if kind == "job" and self.machine is not None and (self.machine in ("*", where) or not where):
            return queue, self.command_cost
        return None

    def room(self, queue: str) -> int:
        return self.rooms.get(queue, self.other_room)
