"""`Plan`: a schedule that has been checked and not yet stored."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from duebook.core import plan as core
from duebook.core import values
from duebook.errors import Refused
from duebook.options import ADD_OPTIONS, Options
from duebook.time.instants import from_datetime
from duebook.work.kinds import Work, action_of, payload_of
from duebook.work.task import Task

_PLAIN = frozenset((str, int, float, timedelta, type(None)))
"""Options of these types can key a cache. Two datetimes in a fold are equal, yet an hour apart."""


class Plan(core.Plan):
    """Takes what `Book.add` takes; docs/python.md lists the options.

    `creator`, `surface` and `fields` are for other front doors: the session that asks, which door it is, and the
    names by which its users know the options.
    """

    __slots__ = ("alarm", "work")

    def __init__(
        self,
        work: Work,
        /,
        *,
        arguments: dict[str, Any] | None = None,
        at: datetime | str | None = None,
        key: str | None = None,
        owner: str | None = None,
        creator: str | None = None,
        surface: str | None = None,
        fields: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        self.work = work
        self.alarm = options.get("on_failure")
        self.creator = creator
        # Plans in bulk differ in their times and arguments, and share the rest.
        types = tuple(map(type, options.values())) if options else ()
        plain = fields is None and surface is None and _PLAIN.issuperset(types)
        if plain and type(work) is Task and not isinstance(at, str):
            self.terms, self.end = _shared_terms(work, at is not None, types, *options.items())
            self.at = None if at is None else from_datetime(at, "at")
        else:
            read = Options({**options, "at": at}, ADD_OPTIONS, fields)
            self.terms, self.end = _terms(work, read, surface)
            self.at = read.instant("at")
        self.payload = payload_of(work, arguments)
        self.key = (
            None if key is None else values.optional_name(key, fields.get("key", "key") if fields else "key")
        )
        self.owner = None if owner is None else values.name(owner, "owner")


@lru_cache(maxsize=16384)
def _shared_terms(
    task: Task[..., Any], has_at: bool, types: tuple[type, ...], *options: tuple[str, Any]
) -> tuple[core.Terms, int | None]:
    """`types` is in the cache's key because True equals 1, and only one of them is a count."""
    return _terms(task, Options({**dict(options), "at": has_at or None}, ADD_OPTIONS, None), None)


def _terms(work: Work, options: Options, surface: str | None) -> tuple[core.Terms, int | None]:
    action = options.adjusted(action_of(work))
    rule = options.rule(options.rule_name(required=True) or "", options.zone or "UTC")
    if rule["kind"] == "once" and action.check == "change" and not action.until_success:
        advice = "Give a rule that recurs, or wake on success."
        raise Refused(
            "invalid_action", f"A check that runs once has no earlier output to differ from. {advice}"
        )
    terms = core.Terms(
        action=action, start=options.instant("start"), surface=surface, **rule, **options.policies()
    )
    return terms, options.instant("until")
