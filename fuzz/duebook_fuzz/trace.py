"""A trace: the limits of a store and the moves made on it. It holds all that a replay needs."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
from attrs import define, field

from duebook_model import Limits, command_from_json, to_json

Json = dict[str, Any]


class Failure(AssertionError):
    """An oracle found a fault.

    The oracle is an invariant (I1), a promise (P2), a difference from the model (`reply`, `state`), a fault of
    the product beside the model's state (`derived`, `details`, `ring`, `outbox`, `peek`, `audit`), or an `error`.
    """

    def __init__(self, oracle: str, detail: str) -> None:
        super().__init__(oracle, detail)
        self.oracle = oracle
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.oracle}: {self.detail}"


def require(holds: object, invariant: str, claim: str, about: object) -> None:
    if not holds:
        raise Failure(invariant, f"{claim}: {shown(about)}")


def guarded(who: str, call: Callable[..., Any], *arguments: Any) -> Any:
    """Any error is a finding, to be shrunk like the others."""
    try:
        return call(*arguments)
    except Failure:
        raise
    except Exception as error:
        raise Failure("error", f"{who} raised {error!r}") from error


def shown(value: object) -> str:
    """As JSON, which is how the specification and every port write it."""
    return json.dumps(
        value, ensure_ascii=False, default=lambda part: to_json(part) if attrs.has(type(part)) else [*part]
    )


@define
class Move:
    """One command by one process, with the readings that it gets and the faults that meet it."""

    process: str
    command: Json
    wall: int
    steady: int
    # True time, which no process can read: milliseconds awake since the run began, and reboots so far.
    now: int = 0
    boot: int = 0
    # The readings from before the wait for the write lock. A store that reads its clock too soon gets these.
    early: list[int] | None = None
    # The process dies just before this commit of the command: 1 is the first, and there should be no second.
    crash_at_commit: int = 0
    reopen: bool = False
    peek: bool = False
    # What happened in the world since the move before. Only the timeline reads it.
    notes: list[str] = field(factory=list)


@define
class Trace:
    limits: dict[str, int]
    moves: list[Move] = field(factory=list)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(attrs.asdict(self), indent=1), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> "Trace":
        data = json.loads(path.read_bytes())
        trace = cls(data["limits"], [Move(**move) for move in data["moves"]])
        # The model's records refuse what is not a limit or a command.
        Limits(**trace.limits)
        if not trace.moves:
            raise ValueError("it has no moves")
        for move in trace.moves:
            command_from_json(move.command)
            if any(type(each) is not int for each in (move.wall, move.steady, move.now, move.boot)):
                raise ValueError("a move's wall, steady, now and boot must be integers")
        return trace
