"""Schedules, fires and events as users see them: attributes for Python, `to_json` for every other front door."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING, Any

from duebook import options
from duebook.core import records
from duebook.core.plan import UNREADABLE, Action, Terms
from duebook.core.words import AddResult, FireEnd, FireKind, FireState, Handling, RuleKind, ScheduleState, Way
from duebook.errors import Refused
from duebook.report.times import coming
from duebook.time.instants import AT_BOOT_MS, format_human, format_instant, to_datetime
from duebook.values import session_name
from duebook.work.kinds import stored_work

if TYPE_CHECKING:
    from duebook.engine.reading import Reading

NAME_CHARACTERS = 120


def _moment(ms: int | None) -> datetime | None:
    return None if ms is None else to_datetime(ms)


def instant_json(ms: int | None) -> str | None:
    return None if ms is None else format_instant(ms)


def _loaded(text: str | None) -> Any:
    """Stored JSON. Text that is not JSON, such as a check's output or a damaged row, is shown as it is."""
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError):
        return text


def action_json(action: Action, payload: str) -> dict[str, Any]:
    try:
        work = stored_work(action, payload)
    except Refused:
        return {"action": UNREADABLE}
    return (
        {"action": "task", "task": work, "arguments": _loaded(payload)}
        if isinstance(work, str)
        else work.to_json()
    )


def action_words(action: Action, payload: str) -> str:
    """One line that says what is done. It holds users' text, so escape it where it is shown."""
    shown = action_json(action, payload)
    if shown["action"] == "task":
        arguments = shown["arguments"] if isinstance(shown["arguments"], dict) else {}
        return f"{action.target}({', '.join(f'{name}={value!r}' for name, value in arguments.items())})"
    if shown["action"] == "job":
        return shlex.join(map(str, shown["command"] or ()))
    return f"prompt {shown['session']}: {shown['prompt']}" if shown["action"] == "prompt" else UNREADABLE


def rule_words(terms: Terms, anchor: int) -> str:
    if terms.kind == UNREADABLE:
        return UNREADABLE
    if terms.kind == "once":
        return "at each boot" if anchor == AT_BOOT_MS else f"once at {format_human(anchor, terms.zone)}"
    from duebook.time.describe import describe_rule

    return describe_rule(
        terms.zone, anchor, cron=terms.cron, every_ms=terms.every_ms, days=terms.days, months=terms.months
    )


class Schedule:
    """A schedule as it was when it was read. `change` is set by `add`: `created`, `edited` or `unchanged`."""

    __slots__ = ("_engine", "change", "record")

    def __init__(
        self, record: records.Schedule, engine: Reading | None = None, change: AddResult | None = None
    ) -> None:
        self.record = record
        self.change = change
        self._engine = engine

    @property
    def id(self) -> int:
        return self.record.id

    @property
    def state(self) -> ScheduleState:
        return self.record.state

    @property
    def key(self) -> str | None:
        return self.record.key

    @property
    def owner(self) -> str | None:
        return self.record.owner

    @property
    def label(self) -> str | None:
        return self.record.terms.label

    @property
    def ended(self) -> bool:
        return self.record.ended

    @property
    def kind(self) -> RuleKind:
        return self.record.terms.kind

    @property
    def creator(self) -> str | None:
        """The session that made it."""
        return self.record.creator and session_name(self.record.creator)

    @property
    def session(self) -> str | None:
        """The session that it prompts."""
        return self.record.session and session_name(self.record.session)

    @property
    def surface(self) -> str | None:
        return self.record.terms.surface

    @property
    def created_at(self) -> datetime:
        return to_datetime(self.record.created)

    @property
    def start(self) -> datetime | None:
        return _moment(self.record.terms.start)

    @property
    def failures_in_a_row(self) -> int:
        return self.record.streak

    @property
    def zone(self) -> str:
        return self.record.terms.zone

    @property
    def next_fire(self) -> datetime | None:
        """With its jitter. None while it is paused, and when it has no occurrence left."""
        return _moment(self.next_ms)

    @property
    def next_ms(self) -> int | None:
        return None if self.record.next == AT_BOOT_MS else self.record.next_due

    def next_fires(self, n: int = 4) -> list[datetime]:
        """Up to `n` of the times at which its next fires will be due."""
        return [to_datetime(ms) for ms in self.coming_ms(n)]

    def coming_ms(self, n: int = 4) -> list[int]:
        return list(islice(coming(self.record), n))

    @property
    def until(self) -> datetime | None:
        return _moment(self.record.end)

    @property
    def paused_until_ms(self) -> int | None:
        return self.record.resume_at if self.state == "paused" else None

    @property
    def paused_until(self) -> datetime | None:
        """When a pause will end by itself."""
        return _moment(self.paused_until_ms)

    @property
    def approved(self) -> bool:
        """False while an agent's command waits for the user's approval."""
        return self.record.terms.action.approved

    @property
    def last_success(self) -> datetime | None:
        return _moment(self.record.succeeded)

    @property
    def last_outcome(self) -> FireEnd | None:
        return self.record.outcome

    @property
    def rule(self) -> str:
        """The rule in words."""
        return rule_words(self.record.terms, self.record.anchor)

    @property
    def action(self) -> str:
        """The action in words."""
        return action_words(self.record.terms.action, self.record.payload)

    @property
    def work(self) -> dict[str, Any]:
        """The action as data: `action` is its kind, and the other keys depend on that."""
        return action_json(self.record.terms.action, self.record.payload)

    @property
    def on_failure(self) -> dict[str, Any] | None:
        """As `work`."""
        terms = self.record.terms
        return None if terms.on_failure is None else action_json(terms.on_failure, terms.on_failure_payload)

    @property
    def name(self) -> str:
        """Its label or key, or else the start of its action."""
        return self.label or self.key or _brief(self)

    def particulars(self) -> list[tuple[str, str]]:
        """A heading and some words for each thing that is set, beyond the rule, the window and the action."""
        terms, work, alarm = self.record.terms, self.work, self.record.terms.on_failure
        check = work.get("check")
        found = [
            ("Check", check and f"{shlex.join(check['command'])} (wakes on {check['wake']})"),
            ("Folder", work.get("cwd") and f"{work['cwd']}{' (sandbox)' if work['sandbox'] else ''}"),
            ("Session", self.session),
            ("Delivery", work.get("delivery")),
            ("Machine", terms.action.machine),
            *options.in_words(self.record),
            ("On failure", alarm and action_words(alarm, terms.on_failure_payload)),
            ("Created by", self.creator and f"session {self.creator}"),
        ]
        return [(heading, words) for heading, words in found if words]

    @property
    def absence(self) -> str | None:
        """Why nobody would act on its fires now. Reads the store."""
        return next(iter(absences([self])), None)

    @property
    def warnings(self) -> list[str]:
        """What may surprise its user, such as that no worker is running. Reads the store."""
        from duebook.report.coverage import warnings_for

        return [] if self._engine is None else warnings_for(self._engine, self.record)

    def to_json(self) -> dict[str, Any]:
        record, terms = self.record, self.record.terms
        return {
            "id": record.id,
            "state": record.state,
            "next_fire": instant_json(self.next_ms),
            "rule": terms.kind,
            "rule_human": self.rule,
            "at": format_instant(record.anchor)
            if terms.kind == "once" and record.anchor != AT_BOOT_MS
            else None,
            "every_seconds": options.DURATION.to_json(terms.every_ms) or None,
            "every_days": terms.days or None,
            "every_months": terms.months or None,
            "cron": terms.cron,
            **options.to_json(record),
            **self.work,
            "machine": terms.action.machine or None,
            "on_failure": self.on_failure,
            "created_by": self.creator,
            "created_at": format_instant(record.created),
            "fires_made": record.made,
            "open_fires": record.open + record.asides,
            "failures_in_a_row": record.streak,
            "last_outcome": record.outcome,
            "last_success": instant_json(record.succeeded),
            "paused_until": instant_json(self.paused_until_ms),
            "approved": self.approved,
        }

    def __repr__(self) -> str:
        return f"<Schedule {self.id} {self.state}: {self.rule}>"


def _brief(view: Schedule | Fire) -> str:
    return str(view.work.get("prompt") or view.action)[:NAME_CHARACTERS]


def absences(schedules: Iterable[Schedule]) -> list[str]:
    """Each different reason why nobody would act on some of these now. Reads the store once."""
    from duebook.report.coverage import NO_WORKER, gaps

    given = list(schedules)
    engine = given[0]._engine if given else None
    found = [] if engine is None else gaps(engine, [each.record for each in given])
    return [str(gap._replace(message="No worker is running.") if gap is NO_WORKER else gap) for gap in found]


class Fire:
    """A fire as it was when it was read."""

    __slots__ = ("_engine", "record")

    def __init__(self, record: records.Fire, engine: Reading | None = None) -> None:
        self.record = record
        self._engine = engine

    @property
    def id(self) -> int:
        return self.record.id

    @property
    def schedule_id(self) -> int:
        return self.record.schedule.id

    @property
    def state(self) -> FireState:
        return self.record.state

    @property
    def kind(self) -> FireKind:
        return self.record.kind

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.record.schedule, self._engine)

    @property
    def action(self) -> str:
        """Its work and arguments in words."""
        return action_words(self.record.action, self.record.payload)

    @property
    def work(self) -> dict[str, Any]:
        """As `Schedule.work`."""
        return action_json(self.record.action, self.record.payload)

    @property
    def name(self) -> str:
        """The start of its action."""
        return _brief(self)

    @property
    def queue(self) -> str:
        return self.record.action.queue

    @property
    def way(self) -> Way | None:
        """How its latest attempt was made."""
        return self.record.way

    @property
    def failed_fire_id(self) -> int | None:
        """Of an alarm or a rerun: the fire that it follows from."""
        return self.record.cause

    @property
    def due_ms(self) -> int:
        return self.record.due

    @property
    def handled(self) -> Handling | None:
        """Whether it has been `retried` or `dismissed`."""
        return self.record.handled

    @property
    def can_retry(self) -> bool:
        record = self.record
        ended_badly = record.state in ("failed", "missed", "cancelled") and not record.aside
        return ended_badly and record.handled != "retried" and not record.schedule.sealed

    @property
    def waits_for(self) -> str | None:
        """What keeps it from starting, in words that can follow "It waits for". Reads the store."""
        from duebook.report.waits import waits_for

        if self.state != "waiting" or self._engine is None:
            return None
        found = self._engine.store.read(lambda transaction: waits_for(transaction, self.id))
        return found and found[1]

    @property
    def took_ms(self) -> int | None:
        """How long its last attempt took, unless the clock was set back meanwhile."""
        started, ended = self.record.started, self.record.ended
        return None if started is None or ended is None or ended < started else ended - started

    @property
    def due_at(self) -> datetime:
        return to_datetime(self.record.due)

    @property
    def started_at(self) -> datetime | None:
        return _moment(self.record.started)

    @property
    def ended_at(self) -> datetime | None:
        return _moment(self.record.ended)

    @property
    def attempt(self) -> int:
        return self.record.attempt

    @property
    def coalesced(self) -> int:
        """The occurrences that it stands for: 1 unless some were merged."""
        return max(self.record.count, 1)

    @property
    def exit_code(self) -> int | None:
        return self.record.exit_code

    @property
    def result(self) -> Any:
        """What a task returned, or the end of a check's output."""
        return _loaded(self.record.result) if self.record.action.kind == "task" else self.record.result

    @property
    def error(self) -> str | None:
        return self.record.error

    @property
    def report(self) -> Any:
        """What an agent reported of a delivered prompt."""
        return _loaded(self.record.report)

    def to_json(self) -> dict[str, Any]:
        record = self.record
        return {
            "id": record.id,
            "schedule_id": record.schedule.id,
            "state": record.state,
            "kind": record.kind,
            **self.work,
            "queue": self.queue,
            "due_at": format_instant(record.due),
            "occurrence_at": instant_json(record.occurrence),
            "started_at": instant_json(record.started),
            "ended_at": instant_json(record.ended),
            "retry_at": format_instant(record.ready)
            if record.state == "waiting" and (record.failures or record.postponements)
            else None,
            "attempt": record.attempt,
            "coalesced": self.coalesced,
            "failures": record.failures,
            "losses": record.losses,
            "exit_code": record.exit_code,
            "result": self.result,
            "error": record.error,
            "report": self.report,
            "failed_fire_id": record.cause,
            "handled": record.handled,
            "killed": bool(record.killed),
        }

    def __repr__(self) -> str:
        return f"<Fire {self.id} of schedule {self.schedule_id} {self.state}, due {format_instant(self.record.due)}>"
