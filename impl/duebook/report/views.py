"""Schedules, fires and events as users see them: attributes for Python, `to_json` for every other front door."""

from __future__ import annotations

import json
from collections.abc import Callable
from datetime import datetime
from typing import Any

from duebook.core import records
from duebook.core.plan import UNREADABLE, Action
from duebook.time.durations import format_duration
from duebook.time.instants import format_human, format_instant, to_datetime


def _moment(ms: int | None) -> datetime | None:
    return None if ms is None else to_datetime(ms)


def instant_json(ms: int | None) -> str | None:
    return None if ms is None else format_instant(ms)


def _seconds(ms: int | None) -> float | None:
    return None if ms is None else ms // 1000 if ms % 1000 == 0 else ms / 1000


def _loaded(text: str | None) -> Any:
    """Stored JSON. Text that is not JSON, such as a check's output or a damaged row, is shown as it is."""
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError):
        return text


def action_json(action: Action, payload: str) -> dict[str, Any]:
    body = _loaded(payload)
    if action.kind == "task":
        return {"action": "task", "task": action.target, "arguments": body}
    if action.kind == UNREADABLE or not isinstance(body, dict):
        return {"action": UNREADABLE}
    if action.kind == "job":
        return {
            "action": "job",
            "command": body.get("argv"),
            "cwd": body.get("cwd"),
            "sandbox": body.get("sandbox"),
        }
    shown = {
        "action": "prompt",
        "session": action.target,
        "prompt": body.get("text"),
        "delivery": action.delivery,
    }
    if action.check is None:
        return shown
    check = {"command": (body.get("check") or {}).get("argv"), "wake": action.check}
    return shown | {"check": check | {"until_success": action.until_success}}


def action_words(action: Action, payload: str) -> str:
    """One line that says what is done. It holds users' text, so escape it where it is shown."""
    import shlex

    shown = action_json(action, payload)
    if shown["action"] == "task":
        arguments = shown["arguments"] if isinstance(shown["arguments"], dict) else {}
        return f"{action.target}({', '.join(f'{name}={value!r}' for name, value in arguments.items())})"
    if shown["action"] == "job":
        return shlex.join(map(str, shown["command"] or ()))
    return f"prompt {action.target}: {shown['prompt']}" if shown["action"] == "prompt" else UNREADABLE


class Schedule:
    """A schedule as it was when it was read. `change` is set by `add`: `created`, `edited` or `unchanged`."""

    __slots__ = ("_advise", "change", "record")

    def __init__(
        self,
        record: records.Schedule,
        advise: Callable[[records.Schedule], list[str]],
        change: str | None = None,
    ) -> None:
        self.record = record
        self.change = change
        self._advise = advise

    @property
    def id(self) -> int:
        return self.record.id

    @property
    def state(self) -> str:
        return self.record.state

    @property
    def key(self) -> str | None:
        return self.record.key

    @property
    def owner(self) -> str | None:
        return self.record.owner

    @property
    def zone(self) -> str:
        return self.record.terms.zone

    @property
    def next_fire(self) -> datetime | None:
        """With its jitter. None while it is paused, and when it has no occurrence left."""
        return _moment(self.record.next_due)

    @property
    def until(self) -> datetime | None:
        return _moment(self.record.end)

    @property
    def last_outcome(self) -> str | None:
        return self.record.outcome

    @property
    def rule(self) -> str:
        """The rule in words."""
        terms = self.record.terms
        if terms.rule is not None:
            from duebook.time.describe import describe_cron

            return f"{describe_cron(terms.rule)} ({terms.zone})"
        if terms.kind == "every":
            return f"every {format_duration(terms.every_ms)}"
        return (
            f"once at {format_human(self.record.anchor, terms.zone)}" if terms.kind == "once" else UNREADABLE
        )

    @property
    def action(self) -> str:
        """The action in words."""
        return action_words(self.record.terms.action, self.record.payload)

    @property
    def warnings(self) -> list[str]:
        """What may surprise its user, such as that no worker is running. Reads the store."""
        return self._advise(self.record)

    def to_json(self) -> dict[str, Any]:
        record, terms = self.record, self.record.terms
        alarm = terms.on_failure
        return {
            "id": record.id,
            "state": record.state,
            "next_fire": instant_json(record.next_due),
            "rule": terms.kind,
            "rule_human": self.rule,
            "at": format_instant(record.anchor) if terms.kind == "once" else None,
            "every_seconds": _seconds(terms.every_ms or None),
            "cron": terms.cron,
            "zone": terms.zone,
            "start": instant_json(terms.start),
            "until": instant_json(record.end),
            "times": terms.times,
            "missed": terms.missed,
            "overlap": terms.overlap,
            "jitter_seconds": _seconds(terms.jitter_ms),
            "pause_after": terms.pause_after,
            **action_json(terms.action, record.payload),
            "queue": terms.action.queue,
            "machine": terms.action.machine or None,
            "retries": terms.action.retries,
            "timeout_seconds": _seconds(terms.action.timeout_ms),
            "principal": terms.action.principal,
            "on_failure": None if alarm is None else action_json(alarm, terms.on_failure_payload),
            "key": record.key,
            "owner": record.owner,
            "label": terms.label,
            "created_by": record.creator,
            "created_at": format_instant(record.created),
            "fires_made": record.made,
            "open_fires": record.open + record.asides,
            "failures_in_a_row": record.streak,
            "last_outcome": record.outcome,
        }

    def __repr__(self) -> str:
        return f"<Schedule {self.id} {self.state}: {self.rule}>"


class Fire:
    """A fire as it was when it was read."""

    __slots__ = ("record",)

    def __init__(self, record: records.Fire) -> None:
        self.record = record

    @property
    def id(self) -> int:
        return self.record.id

    @property
    def schedule_id(self) -> int:
        return self.record.schedule.id

    @property
    def state(self) -> str:
        return self.record.state

    @property
    def kind(self) -> str:
        return self.record.kind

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
            "action": record.action.kind,
            "due_at": format_instant(record.due),
            "occurrence_at": instant_json(record.occurrence),
            "started_at": instant_json(record.started),
            "ended_at": instant_json(record.ended),
            "retry_at": format_instant(record.ready)
            if record.state == "waiting" and record.failures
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
        }

    def __repr__(self) -> str:
        return f"<Fire {self.id} of schedule {self.schedule_id} {self.state}, due {format_instant(self.record.due)}>"


def event_json(event: records.Event) -> dict[str, Any]:
    return {
        "id": event.id,
        "at": format_instant(event.at),
        "kind": event.kind,
        "schedule_id": event.schedule,
        "fire_id": event.fire,
        "attempt": event.attempt,
        "first": instant_json(event.first),
        "last": instant_json(event.last),
        "count": event.occurrences,
        "reason": event.reason,
        "subject": event.subject,
        "error": event.error,
    }
