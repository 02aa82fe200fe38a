"""The records of a store. Transitions change them in place, inside one `Change`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import attrs

from duebook.core.plan import Action, Plan, Terms
from duebook.core.words import FireEnd, FireKind, FireState, HolderKind, ScheduleState, Verdict, Way

NEVER = 2**53 - 1
"""The wake of a schedule that waits for no instant. One that has ended and has no open fire has None."""

HELD = "held"
INBOX = "inbox"
"""The lanes that no worker takes from. A running fire's lane is `@HOLDER`, and an ended one has none."""


class Limits(NamedTuple):
    grace_ms: int = 30_000
    correction_ms: int = 10_800_000
    catch_up: int = 1000
    count_cap: int = 20_000
    lone_losses: int = 5
    max_backoff_ms: int = 3_600_000
    session_cap: int = 50
    keep_events: int = 1_000_000
    prune_batch: int = 1000


@attrs.define(eq=False, weakref_slot=False)
class Schedule:
    terms: Terms
    id: int
    brief: str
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
    # The rest of this block is derived, and stored so that the hot queries need no join or search.
    next: int | None = None
    wake: int | None = NEVER
    open: int = 0  # open ordinary fires
    asides: int = 0  # open notices and alarms
    open_from: int = 0  # no open fire has a lower id
    last_event: int | None = None  # each event names the one before, so the log needs no index by schedule
    digest: str | None = None
    satisfied: int = 0
    rewound: int = -1  # the highest cursor that a correction took back; later occurrences cannot repeat
    trace: str | None = None
    long_payload: str | None = attrs.field(default=None, repr=False)
    fires: list[Fire] = attrs.field(factory=list, repr=False)  # the open fires that are in memory

    @property
    def payload(self) -> str:
        """A long one is loaded for every record that leaves the engine, but not for the rules (`payloads.py`)."""
        return self.long_payload or self.brief

    @property
    def ended(self) -> bool:
        return self.state != "active" and self.state != "paused"

    @property
    def session(self) -> str | None:
        return self.terms.action.session

    @property
    def offset_ms(self) -> int:
        """O2: how long after each occurrence its fire is due. It is fixed by the id, and at most the jitter."""
        return self.id % 2**20 * 2654435761 % 2**32 % (self.terms.jitter_ms + 1)

    @property
    def next_due(self) -> int | None:
        return None if self.next is None else self.next + self.offset_ms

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
    failures: int = 0
    losses: int = 0
    ended: int | None = None
    result: str | None = None
    error: str | None = None
    exit_code: int | None = None
    report: str | None = None
    long_payload: str | None = attrs.field(default=None, repr=False)

    @property
    def payload(self) -> str:
        return self.long_payload or self.brief

    @property
    def aside(self) -> bool:
        """Whether it tells about its schedule, rather than doing the schedule's work as an *ordinary* fire does."""
        return self.kind == "notice" or self.kind == "alarm"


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
    suspect: int | None = None  # the suspect that it is running

    def holds(self, steady_ms: int) -> bool:
        """L2: a reading from before the grant means that the clock restarted."""
        return self.granted <= steady_ms < self.until


@attrs.define(eq=False, weakref_slot=False)
class Session:
    id: str
    resume: str | None = None
    machine: str = ""
    child: int = 0
    stopped: int = 0
    hosts: int = 0  # its holders; kept here so that one row lock guards whether it is live
    resuming: int = 0  # its fires that are running by way of `resume`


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


class Offer(NamedTuple):
    """W6: what a holder can take now."""

    tasks: Mapping[str, int]  # each task's cost, by its address
    machine: str | None
    command_cost: int
    rooms: Mapping[str, int]
    other_room: int

    def price(self, lane: str) -> tuple[str, int] | None:
        """The queue and the cost of a fire in this lane, if the offer serves it."""
        kind, _, rest = lane.partition("/")
        queue, _, where = rest.partition("/")
        if kind == "task":
            return (queue, self.tasks[where]) if where in self.tasks else None
        if kind == "job" and self.machine is not None and (self.machine in ("*", where) or not where):
            return queue, self.command_cost
        return None

    def room(self, queue: str) -> int:
        return self.rooms.get(queue, self.other_room)
