"""A schedule as it was asked for.

What many schedules have in common (`Terms`, `Action`) is kept apart from what differs (`Plan`), is stored as one
short text, and is parsed once.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable
from functools import cache, lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Final, get_args

import attrs

from duebook.core.lanes import lane_for as lane_for
from duebook.core.words import ActionKind, CheckKind, Delivery, MissedPolicy, OverlapPolicy, RuleKind
from duebook.errors import Error

if TYPE_CHECKING:
    from duebook.time.cron.rule import CronRule
    from duebook.time.recurrence import Recurrence

MAX_PRIORITY = 1000
UNREADABLE: Final = "unreadable"
MISSED_POLICIES: tuple[MissedPolicy, ...] = get_args(MissedPolicy)
OVERLAP_POLICIES: tuple[OverlapPolicy, ...] = get_args(OverlapPolicy)


_encode = json.JSONEncoder(separators=(",", ":"), default=lambda action: _given(action)).encode
_decode = json.JSONDecoder().decode


def _given(record: Action | Terms) -> dict[str, Any]:
    """The fields that differ from their defaults."""
    names, defaults, read = _FIELDS[type(record)]
    return {name: v for name, default, v in zip(names, defaults, read(record), strict=True) if v != default}


def search_key(name: str) -> int:
    """A short stand-in for the name of a queue, or of a task less its folder, in an index. Two may share one."""
    return zlib.crc32(name.rpartition("/")[2].encode(errors="replace")) >> 17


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
    priority: int = 0
    lock: str | None = None
    approved: bool = True
    address: str = attrs.field(init=False, eq=False, repr=False)
    text: str = attrs.field(init=False, eq=False, repr=False)
    session: str | None = attrs.field(init=False, eq=False, repr=False)
    lane: str = attrs.field(init=False, eq=False, repr=False)
    goes_straight: bool = attrs.field(
        init=False, eq=False, repr=False
    )  # to `lane`, unless its schedule holds it
    line: str = attrs.field(init=False, eq=False, repr=False)
    """Due schedules are swept by line: the queue, and then the priority in a form that sorts the highest first."""
    task_key: int | None = attrs.field(init=False, eq=False, repr=False)
    queue_key: int = attrs.field(init=False, eq=False, repr=False)

    def __attrs_post_init__(self) -> None:
        address = f"{self.target} in {self.home}" if self.home else self.target
        object.__setattr__(self, "address", address)
        object.__setattr__(self, "text", _encode(_given(self)))
        object.__setattr__(self, "session", self.target if self.kind == "prompt" else None)
        object.__setattr__(self, "lane", self.lane_after(0))
        object.__setattr__(
            self, "goes_straight", self.approved and self.lock is None and self.kind != "prompt"
        )
        object.__setattr__(self, "line", f"{self.queue}/{MAX_PRIORITY - self.priority:04}")
        object.__setattr__(self, "task_key", search_key(self.target) if self.kind == "task" else None)
        object.__setattr__(self, "queue_key", search_key(self.queue))

    def lane_after(self, losses: int) -> str:
        """The lane in which it waits for a worker, to be run as a task or a command, after so many losses."""
        if self.kind == "task":
            return lane_for("task", self.queue, self.address, self.priority, losses)
        return lane_for("job", self.queue, self.machine, self.priority)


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
    days: int = 0
    months: int = 0
    exclude: tuple[tuple[str, str], ...] = ()
    max_late_ms: int | None = None
    alert_after_ms: int | None = None
    notes: dict[str, Any] = attrs.field(factory=dict)
    recurrence: Recurrence | None = attrs.field(init=False, eq=False, repr=False, default=None)
    perishable: bool = attrs.field(init=False, eq=False, repr=False, default=False)
    """Whether its waiting fires can turn stale (A2)."""
    sound: bool = attrs.field(
        init=False, eq=False, repr=False, default=False
    )  # any plan that has them passes V1
    stored: str = attrs.field(init=False, eq=False, repr=False, default="")

    def __attrs_post_init__(self) -> None:
        if self.kind in ("every", "calendar", "cron") or self.exclude:
            # A one-shot with exclusions, or too short an interval, is refused later and for that reason.
            every_ms = 0 if self.kind in ("calendar", "cron") else max(1, self.every_ms)
            recurrence = _recurrence()(
                self.zone,
                cron=self.cron,
                every_ms=every_ms,
                days=self.days,
                months=self.months,
                exclude=self.exclude,
            )
            self.recurrence = None if self.kind == "once" else recurrence
        self.perishable = self.max_late_ms is not None or (
            self.missed == "skip" and self.action.session is not None
        )
        if self.missed == "all":
            self.overlap = "allow"

    @property
    def text(self) -> str:
        self.stored = self.stored or _encode(_given(self) | dict(sorted(self.notes.items())))
        return self.stored

    @property
    def rule(self) -> CronRule | None:
        """The parsed cron expression, for describing it."""
        if self.cron is None:
            return None
        from duebook.time.cron.rule import parse_cron  # as in `_recurrence`

        return parse_cron(self.cron, self.zone)

    @property
    def follows_zone(self) -> bool:
        """Whether its occurrences depend on the zone's data."""
        return self.kind in ("cron", "calendar") or bool(self.exclude)

    @property
    def label(self) -> str | None:
        """A name for people."""
        return self.notes.get("label")

    @property
    def surface(self) -> str | None:
        """The front door that made it, where that changes how it is shown."""
        return self.notes.get("surface")


@cache
def _recurrence() -> Callable[..., Recurrence]:
    from duebook.time.recurrence import recurrence  # a program that has only one-shots does not pay for it

    return recurrence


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

    def same_as(self, other: Plan) -> bool:
        return self.payload == other.payload and self.same_but_for_payload(other)

    def same_but_for_payload(self, other: Plan) -> bool:
        return bool(_BESIDE_PAYLOAD(self) == _BESIDE_PAYLOAD(other))

    def rule(self) -> tuple[object, ...]:
        terms = self.terms
        zone = terms.zone if terms.kind in ("cron", "calendar") else None
        return terms.kind, self.at, terms.after_ms, terms.every_ms, terms.days, terms.months, terms.cron, zone

    def timing(self) -> tuple[object, ...]:
        return self.rule(), self.terms.start, self.end, self.terms.for_ms, self.terms.times

    def with_timing_of(self, other: Plan) -> Plan:
        """Both rules are in one zone, if they have any."""
        terms = attrs.evolve(self.terms, **{name: getattr(other.terms, name) for name in _TIMING})
        return Plan(terms, self.payload, other.at, other.end, self.key, self.owner, self.creator)

    def changed(self, changes: dict[str, Any]) -> Plan:
        """This plan with some of its fields, or of its terms' fields, replaced."""
        if "kind" in changes:
            changes = {
                "at": None,
                "after_ms": None,
                "every_ms": 0,
                "days": 0,
                "months": 0,
                "cron": None,
                **changes,
            }
        if "end" in changes or "for_ms" in changes:
            changes = {"end": None, "for_ms": None, **changes}
        own = {name: changes[name] for name in ("payload", "at", "end") if name in changes}
        terms = attrs.evolve(self.terms, **{k: v for k, v in changes.items() if k not in own})
        return attrs.evolve(self, terms=terms, **own)


_TIMING = ("kind", "after_ms", "every_ms", "days", "months", "cron", "start", "for_ms", "times")
_BESIDE_PAYLOAD = attrgetter("terms", "at", "end", "key", "owner", "creator")


def _layout(record: type) -> tuple[list[str], list[Any], Callable[[Any], Any]]:
    fields = [field for field in attrs.fields(record) if field.init and field.name != "notes"]
    return [f.name for f in fields], [f.default for f in fields], attrgetter(*[f.name for f in fields])


_FIELDS = {record: _layout(record) for record in (Action, Terms)}
_TYPES = {
    f.name: str(f.type).split()[0].partition("[")[0]
    for record in (Action, Terms)
    for f in attrs.fields(record)
}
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
        if "exclude" in fields:
            fields["exclude"] = tuple(map(tuple, fields["exclude"]))
        notes = {name: fields.pop(name) for name in fields.keys() - _FIELDS[Terms][0]}
        terms = Terms(**_typed(fields), notes=notes)
        given = {"cron": terms.cron, "every": terms.every_ms > 0, "calendar": terms.days or terms.months}
        if ([kind for kind in given if given[kind]] or ["once"]) != [terms.kind]:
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
