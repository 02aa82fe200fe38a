"""The commands. A JSON object with free keys is held as a tuple of pairs, so that it can be hashed."""

from typing import Any

from attrs import frozen

from duebook_model.records import Pattern, Plan

Reply = dict[str, Any]


@frozen
class Outcome:
    fire: int
    attempt: int
    outcome: str
    result: str | None = None
    passed: bool = False
    digest: str = ""
    after_ms: int = 0


@frozen
class Begun:
    fire: int
    attempt: int


@frozen
class Offer:
    tasks: tuple[tuple[str, int], ...] = ()
    machine: str | None = None
    command_cost: int = 1
    rooms: tuple[tuple[str, int], ...] = ()
    other_room: int = 0
    most: int | None = None


@frozen
class Scope:
    owner: str | None
    prefix: str


@frozen
class Step:
    holder: str
    lease_ms: int
    session: str | None = None
    outcomes: tuple[Outcome, ...] = ()
    dead: tuple[str, ...] = ()
    alive: tuple[str, ...] = ()
    sweep: int = 0
    offer: Offer | None = None
    boundary: str | None = None
    patterns: tuple[Pattern, ...] = ()
    begun: tuple[Begun, ...] = ()
    busy: tuple[str, ...] = ()


@frozen
class Settle:
    holder: str
    lease_ms: int
    outcomes: tuple[Outcome, ...] = ()
    leave: bool = False
    begun: tuple[Begun, ...] = ()


@frozen
class Adopt:
    holder: str
    lease_ms: int
    fire: int
    attempt: int


@frozen
class Add:
    plans: tuple[Plan, ...]
    scope: Scope | None = None
    deferring: bool = False


@frozen
class Edit:
    id: int
    changes: tuple[tuple[str, Any], ...]


@frozen
class Pause:
    id: int
    until: int | None = None


@frozen
class Resume:
    id: int


@frozen
class Trigger:
    id: int


@frozen
class Delete:
    id: int


@frozen
class Cancel:
    fire: int


@frozen
class Report:
    fire: int
    report: str
    failed: bool = False


@frozen
class SetSession:
    id: str
    resume: str | None = None
    machine: str = ""
    child: bool = False


@frozen
class Stop:
    id: str


@frozen
class Move:
    id: int
    session: str


@frozen
class Kill:
    fire: int


@frozen
class Retry:
    fires: tuple[int, ...]


@frozen
class Dismiss:
    fires: tuple[int, ...]


@frozen
class Backfill:
    id: int
    start: int
    until: int


@frozen
class Hold:
    queue: str
    held: bool


@frozen
class Limit:
    queue: str
    concurrency: int | None = None
    rate: int | None = None
    per_ms: int = 1000


@frozen
class Restore:
    floor: int


Command = (
    Step
    | Settle
    | Adopt
    | Add
    | Edit
    | Pause
    | Resume
    | Trigger
    | Delete
    | Cancel
    | Report
    | SetSession
    | Stop
    | Move
    | Kill
    | Retry
    | Dismiss
    | Backfill
    | Hold
    | Limit
    | Restore
)
