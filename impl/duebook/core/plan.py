"""A schedule as it was asked for.

What many schedules have in common (`Terms`, `Action`) is kept apart from what differs (`Plan`), is stored as one
short text, and is parsed once.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import cache, lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import attrs

from duebook.errors import Error

if TYPE_CHECKING:
    from duebook.time.cron.rule import CronRule

UNREADABLE = "unreadable"
MISSED_POLICIES = ("skip", "latest", "all")
OVERLAP_POLICIES = ("coalesce", "allow")


_encode = json.JSONEncoder(separators=(",", ":"), default=lambda action: _given(action)).encode
_decode = json.JSONDecoder().decode


def _given(record: Action | Terms) -> dict[str, Any]:
    """The fields that differ from their defaults."""
    names, defaults, read = _FIELDS[type(record)]
    return {name: v for name, default, v in zip(names, defaults, read(record), strict=True) if v != default}


def lane_for(kind: str, queue: str, where: str) -> str:
    """Waiting fires that the same workers can take share a lane: `task/QUEUE/NAME` or `job/QUEUE/MACHINE`."""
    return f"{kind}/{queue}/{where}"


@attrs.frozen
class Action:
    """What a fire does, less its payload. No rule reads `timeout_ms` or `principal`."""

    kind: str
    target: str = ""
    queue: str = "default"
    machine: str = ""
    retries: int = 0
    backoff_ms: int = 1000
    delivery: str = "followup"
    check: str | None = None
    until_success: bool = False
    timeout_ms: int | None = None
    principal: str | None = None
    text: str = attrs.field(init=False, eq=False, repr=False)
    session: str | None = attrs.field(init=False, eq=False, repr=False)
    lane: str = attrs.field(init=False, eq=False, repr=False)

    def __attrs_post_init__(self) -> None:
        where = (
            ("task", self.queue, self.target) if self.kind == "task" else ("job", self.queue, self.machine)
        )
        object.__setattr__(self, "text", _encode(_given(self)))
        object.__setattr__(self, "session", self.target if self.kind == "prompt" else None)
        object.__setattr__(self, "lane", lane_for(*where))


@attrs.define(weakref_slot=False)
class Terms:
    """A rule, an action and policies. Shared, so never changed; not frozen, as that makes reading one slower.

    `kind` is `once`, `every` or `cron`. Every kind has a zone, in which its times are shown. No rule reads
    `label` (a name for people) or `surface` (the front door that made it, where that changes how it is shown).
    """

    kind: str
    action: Action
    after_ms: int | None = None
    every_ms: int = 0
    cron: str | None = None
    zone: str = "UTC"
    start: int | None = None
    for_ms: int | None = None
    times: int | None = None
    missed: str = "latest"
    overlap: str = "coalesce"
    jitter_ms: int = 0
    pause_after: int | None = None
    on_failure: Action | None = None
    on_failure_payload: str = ""
    label: str | None = None
    surface: str | None = None
    rule: CronRule | None = attrs.field(init=False, eq=False, repr=False, default=None)
    stored: str = attrs.field(init=False, eq=False, repr=False, default="")

    def __attrs_post_init__(self) -> None:
        if self.cron is not None:
            self.rule = _cron_parser()(self.cron, self.zone)
        if self.missed == "all":
            self.overlap = "allow"

    @property
    def text(self) -> str:
        self.stored = self.stored or _encode(_given(self))
        return self.stored


@cache
def _cron_parser() -> Callable[[str, str], CronRule]:
    from duebook.time.cron.rule import parse_cron  # only stores that hold a cron rule pay for this import

    return parse_cron


@attrs.define(eq=False, weakref_slot=False, getstate_setstate=False)
class Plan:
    terms: Terms
    payload: str = ""
    at: int | None = None
    end: int | None = None
    key: str | None = None
    owner: str | None = None
    creator: str | None = None

    def same_as(self, other: Plan) -> bool:
        return all(getattr(self, field.name) == getattr(other, field.name) for field in attrs.fields(Plan))

    def rule(self) -> tuple[object, ...]:
        terms = self.terms
        return terms.kind, self.at, terms.after_ms, terms.every_ms, terms.cron, terms.cron and terms.zone

    def changed(self, changes: dict[str, Any]) -> Plan:
        """This plan with some of its fields, or of its terms' fields, replaced."""
        if "kind" in changes:
            changes = {"at": None, "after_ms": None, "every_ms": 0, "cron": None, **changes}
        if "end" in changes or "for_ms" in changes:
            changes = {"end": None, "for_ms": None, **changes}
        own = {name: changes[name] for name in ("payload", "at", "end") if name in changes}
        terms = attrs.evolve(self.terms, **{k: v for k, v in changes.items() if k not in own})
        return attrs.evolve(self, terms=terms, **own)


def _layout(record: type) -> tuple[list[str], list[Any], Callable[[Any], Any]]:
    fields = [field for field in attrs.fields(record) if field.init]
    return [f.name for f in fields], [f.default for f in fields], attrgetter(*[f.name for f in fields])


_FIELDS = {record: _layout(record) for record in (Action, Terms)}
_TYPES = {f.name: str(f.type).partition(" ")[0] for record in (Action, Terms) for f in attrs.fields(record)}
_BAD_TEXT = (ValueError, TypeError, KeyError, AttributeError, RecursionError, Error)


@lru_cache(maxsize=4096)
def read_action(text: str) -> Action:
    """The action that a stored text stands for. A damaged one has the kind `unreadable`, and keeps its text."""
    try:
        return _action(*_decode(text).items())
    except _BAD_TEXT:
        action = Action(UNREADABLE)
        object.__setattr__(action, "text", text)
        return action


@lru_cache(maxsize=8192)
def read_terms(text: str) -> Terms:
    """The terms that a stored text stands for. Damaged ones have the kind `unreadable`, and keep their text."""
    try:
        fields = _decode(text)
        fields["action"] = _action(*fields["action"].items())
        if "on_failure" in fields:
            fields["on_failure"] = _action(*fields["on_failure"].items())
        terms = Terms(**_typed(fields))
        kind = "cron" if terms.rule is not None else "every" if terms.every_ms > 0 else "once"
        if kind != terms.kind or terms.missed not in MISSED_POLICIES or terms.overlap not in OVERLAP_POLICIES:
            raise ValueError("its rule or policies make no sense")
    except _BAD_TEXT as problem:
        terms = Terms(UNREADABLE, Action(UNREADABLE), label=f"unreadable: {problem}")
    terms.stored = text
    return terms


@lru_cache(maxsize=4096)
def _action(*fields: tuple[str, Any]) -> Action:
    action = Action(**_typed(dict(fields)))
    if action.kind not in ("task", "job", "prompt"):
        raise ValueError(f"no action is called {action.kind!r}")
    return action


def _typed(fields: dict[str, Any]) -> dict[str, Any]:
    for name, value in fields.items():
        if type(value).__name__ != _TYPES[name]:
            raise TypeError(f"{name} is {value!r}")
    return fields
