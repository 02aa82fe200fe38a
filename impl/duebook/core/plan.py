"""A schedule as it was asked for.

What many schedules have in common (`Terms`, `Action`) is kept apart from what differs (`Plan`), is stored as one
short text, and is parsed once.
"""

from __future__ import annotations

import json
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import attrs

from duebook.errors import Error

if TYPE_CHECKING:
    from duebook.time.cron import CronRule

UNREADABLE = "unreadable"
MISSED_POLICIES = ("skip", "latest", "all")
OVERLAP_POLICIES = ("coalesce", "allow")


def _given(record: Action | Terms) -> dict[str, Any]:
    """The fields that differ from their defaults."""
    values = ((f, getattr(record, f.name)) for f in attrs.fields(type(record)) if f.init)
    return {f.name: _given(v) if isinstance(v, Action) else v for f, v in values if v != f.default}


def _text(record: Action | Terms) -> str:
    return json.dumps(_given(record), separators=(",", ":"))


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
        object.__setattr__(self, "text", _text(self))
        object.__setattr__(self, "session", self.target if self.kind == "prompt" else None)
        object.__setattr__(self, "lane", lane_for(*where))


@attrs.frozen
class Terms:
    """A rule, an action and policies.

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
    text: str = attrs.field(init=False, eq=False, repr=False)
    rule: CronRule | None = attrs.field(init=False, eq=False, repr=False)

    def __attrs_post_init__(self) -> None:
        rule = None
        if self.cron is not None:
            from duebook.time.cron import parse_cron

            rule = parse_cron(self.cron, self.zone)
        if self.missed == "all":
            object.__setattr__(self, "overlap", "allow")
        object.__setattr__(self, "rule", rule)
        object.__setattr__(self, "text", _text(self))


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


_BAD_TEXT = (ValueError, TypeError, KeyError, AttributeError, RecursionError, Error)


@lru_cache(maxsize=4096)
def read_action(text: str) -> Action:
    """The action that a stored text stands for. A damaged one has the kind `unreadable`, and keeps its text."""
    try:
        return _action(json.loads(text))
    except _BAD_TEXT:
        action = Action(UNREADABLE)
        object.__setattr__(action, "text", text)
        return action


@lru_cache(maxsize=16384)
def read_terms(text: str) -> Terms:
    """The terms that a stored text stands for. Damaged ones have the kind `unreadable`, and keep their text."""
    try:
        fields = json.loads(text)
        actions = {name: _action(fields[name]) for name in ("action", "on_failure") if name in fields}
        terms = Terms(**{**fields, **actions})
        _check_types(terms)
        complete = {"once": True, "every": terms.every_ms > 0, "cron": terms.rule is not None}[terms.kind]
        if not complete or terms.missed not in MISSED_POLICIES or terms.overlap not in OVERLAP_POLICIES:
            raise ValueError("its rule or policies make no sense")
    except _BAD_TEXT as problem:
        terms = Terms(UNREADABLE, Action(UNREADABLE), label=f"unreadable: {problem}")
        object.__setattr__(terms, "text", text)
    return terms


def _action(fields: dict[str, Any]) -> Action:
    action = Action(**fields)
    _check_types(action)
    if action.kind not in ("task", "job", "prompt"):
        raise ValueError(f"no action is called {action.kind!r}")
    return action


def _check_types(record: Action | Terms) -> None:
    for field in attrs.fields(type(record)):
        if field.init:
            value = getattr(record, field.name)
            if ("None" if value is None else type(value).__name__) not in str(field.type):
                raise TypeError(f"{field.name} is {value!r}")
