"""The commands. A JSON object with free keys is held as a tuple of pairs, so that it can be hashed."""

from typing import Any

from attrs import frozen

from duebook_model.records import Plan

Reply = dict[str, Any]


@frozen
class Outcome:
    fire: int
    attempt: int
    outcome: str
    result: str | None = None
    passed: bool = False
    digest: str = ""


@frozen
class Offer:
    tasks: tuple[tuple[str, int], ...] = ()
    machine: str | None = None
    command_cost: int = 1
    rooms: tuple[tuple[str, int], ...] = ()
    other_room: int = 0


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


@frozen
class Settle:
    holder: str
    lease_ms: int
    outcomes: tuple[Outcome, ...] = ()
    leave: bool = False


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


@frozen
class Edit:
    id: int
    changes: tuple[tuple[str, Any], ...]


@frozen
class Pause:
    id: int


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


@frozen
class SetSession:
    id: str
    resume: str | None = None
    machine: str = ""
    child: bool = False


@frozen
class Stop:
    id: str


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
)
