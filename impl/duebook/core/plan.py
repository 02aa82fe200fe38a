"""A schedule as it was asked for.

What many schedules have in common (`Terms`, `Action`) is kept apart from what differs (`Plan`), is stored as one
short text, and is parsed once.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import cache, lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Final, get_args

import attrs

from duebook.core.words import ActionKind, CheckKind, Delivery, MissedPolicy, OverlapPolicy, RuleKind
from duebook.errors import Error

if TYPE_CHECKING:
    from duebook.time.cron.rule import CronRule

UNREADABLE: Final = "unreadable"
MISSED_POLICIES: tuple[MissedPolicy, ...] = get_args(MissedPolicy)
OVERLAP_POLICIES: tuple[OverlapPolicy, ...] = get_args(OverlapPolicy)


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
    """What a fire does, less its payload. No rule reads `timeout_ms` or `principal`.

    `home` is the module of a task that was given as a function. Workers know a task by its `address`, so that one
    of the same name in another module is never taken for it.
    """

    kind: ActionKind
    target: str = ""
    queue: str = "default"
    machine: str = ""
    retries: int = 0
    backoff_ms: int = 1000
    delivery: Delivery = "followup"
    check: CheckKind | None = None
    until_success: bool = False
    timeout_ms: int | None = None
    principal: str | None = None
    home: str = ""
    address: str = attrs.field(init=False, eq=False, repr=False)
    text: str = attrs.field(init=False, eq=False, repr=False)
    session: str | None = attrs.field(init=False, eq=False, repr=False)
    lane: str = attrs.field(init=False, eq=False, repr=False)

    def __attrs_post_init__(self) -> None:
        address = f"{self.target} in {self.home}" if self.home else self.target
        where = ("task", self.queue, address) if self.kind == "task" else ("job", self.queue, self.machine)
        object.__setattr__(self, "address", address)
        object.__setattr__(self, "text", _encode(_given(self)))
        object.__setattr__(self, "session", self.target if self.kind == "prompt" else None)
        object.__setattr__(self, "lane", lane_for(*where))


@attrs.define(weakref_slot=False)
class Terms:
    """A rule, an action and policies. Shared, so never changed; not frozen, as that makes reading one slower.

    Every kind of rule has a zone, in which its times are shown. `notes` holds the options that no rule reads, as
    JSON values, each under a name that no field has.
    """

    kind: RuleKind
    action: Action
    after_ms: int | None = None
    every_ms: int = 0
    cron: str | None = None
    zone: str = "UTC"
    start: int | None = None
    for_ms: int | None = None
    times: int | None = None
    missed: MissedPolicy = "latest"
    overlap: OverlapPolicy = "coalesce"
    jitter_ms: int = 0
    pause_after: int | None = None
    on_failure: Action | None = None
    on_failure_payload: str = ""
    notes: dict[str, Any] = attrs.field(factory=dict)
    # Older spellings of two notes.
    _label: Any = attrs.field(default=..., eq=False, repr=False)
    _surface: Any = attrs.field(default=..., eq=False, repr=False)
    rule: CronRule | None = attrs.field(init=False, eq=False, repr=False, default=None)
    stored: str = attrs.field(init=False, eq=False, repr=False, default="")

    def __attrs_post_init__(self) -> None:
        if self._label is not ... or self._surface is not ...:
            given = {n: v for n, v in (("label", self._label), ("surface", self._surface)) if v is not ...}
            self.notes = {n: v for n, v in (self.notes | given).items() if v is not None}
            self._label = self._surface = ...
        if self.cron is not None:
            self.rule = _cron_parser()(self.cron, self.zone)
        if self.missed == "all":
            self.overlap = "allow"

    @property
    def text(self) -> str:
        self.stored = self.stored or _encode(_given(self) | dict(sorted(self.notes.items())))
        return self.stored

    @property
    def label(self) -> str | None:
        """A name for people."""
        return self.notes.get("label")

    @property
    def surface(self) -> str | None:
        """The front door that made it, where that changes how it is shown."""
        return self.notes.get("surface")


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
    trace: str | None = (
        None  # the W3C trace context of the call that adds it, which no rule reads or compares
    )

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> None:
            """For subclasses that do not set `trace`."""
            if name != "trace":
                raise AttributeError(name)

    def same_as(self, other: Plan) -> bool:
        return self.payload == other.payload and self.same_but_for_payload(other)

    def same_but_for_payload(self, other: Plan) -> bool:
        return bool(_BESIDE_PAYLOAD(self) == _BESIDE_PAYLOAD(other))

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


_BESIDE_PAYLOAD = attrgetter("terms", "at", "end", "key", "owner", "creator")


def _layout(record: type) -> tuple[list[str], list[Any], Callable[[Any], Any]]:
    fields = [
        field
        for field in attrs.fields(record)
        if field.init and field.name not in ("notes", "_label", "_surface")
    ]
    return [f.name for f in fields], [f.default for f in fields], attrgetter(*[f.name for f in fields])


_FIELDS = {record: _layout(record) for record in (Action, Terms)}
_TYPES = {f.name: str(f.type).partition(" ")[0] for record in (Action, Terms) for f in attrs.fields(record)}
_WORDS = {
    "kind": (*get_args(ActionKind), *get_args(RuleKind)),
    "delivery": get_args(Delivery),
    "check": get_args(CheckKind),
    "missed": MISSED_POLICIES,
    "overlap": OVERLAP_POLICIES,
}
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
        notes = {name: fields.pop(name) for name in fields.keys() - _FIELDS[Terms][0]}
        terms = Terms(**_typed(fields), notes=notes)
        kind = "cron" if terms.rule is not None else "every" if terms.every_ms > 0 else "once"
        if kind != terms.kind:
            raise ValueError("its rule makes no sense")
    except _BAD_TEXT as problem:
        terms = Terms(UNREADABLE, Action(UNREADABLE), notes={"label": f"unreadable: {problem}"})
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
        if value not in _WORDS[name] if name in _WORDS else type(value).__name__ != _TYPES[name]:
            raise TypeError(f"{name} is {value!r}")
    return fields
