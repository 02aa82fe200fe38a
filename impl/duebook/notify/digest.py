"""Any number of notices as one message of bounded size."""

import json
from collections import Counter
from typing import Any, NamedTuple

import attrs

from duebook.core.records import Fire, Schedule
from duebook.errors import Refused
from duebook.time.durations import format_duration
from duebook.time.instants import format_human
from duebook.values import session_name
from duebook.work.job import Job
from duebook.work.prompt import Prompt

LINES = 20
"""Of each kind. Further notices are only counted."""
CAUSE_CHARACTERS, FINDING_CHARACTERS = 300, 2000

# What one notice of each kind is called, and several.
_KINDS = {
    "failed": ("fire failed", "fires failed"),
    "paused": ("schedule paused itself", "schedules paused themselves"),
    "stranded": ("prompt cannot be delivered", "prompts cannot be delivered"),
    "overdue": ("schedule has had no success", "schedules have had no success"),
    "throttled": ("prompt was put off", "prompts were put off"),
    "found": ("report from an agent", "reports from agents"),
}


class Notice(NamedTuple):
    """Notices with the same `likeness` share a line, which has the `text` of the first."""

    kind: str
    likeness: str
    text: str


@attrs.define
class Digest:
    """`lines` has each line's kind, text and count, by its likeness. `counts` is of all notices, by kind."""

    lines: dict[str, list[Any]] = attrs.field(factory=dict)
    counts: dict[str, int] = attrs.field(factory=dict)

    def __len__(self) -> int:
        return sum(self.counts.values())

    def add(self, notice: Notice) -> None:
        self.take_in(Digest({notice.likeness: [notice.kind, notice.text, 1]}, {notice.kind: 1}))

    def take_in(self, later: "Digest") -> None:
        self.counts = dict(Counter(self.counts) + Counter(later.counts))
        for likeness, (kind, text, count) in later.lines.items():
            if likeness in self.lines:
                self.lines[likeness][2] += count
            elif sum(line[0] == kind for line in self.lines.values()) < LINES:
                self.lines[likeness] = [kind, text, count]

    @property
    def is_alarm(self) -> bool:
        return any(kind != "found" for kind in self.counts)

    def title(self) -> str:
        return "Duebook: " + ", ".join(f"{n:,} {_KINDS[kind][n > 1]}" for kind, n in self.counts.items())

    def body(self) -> str:
        parts = []
        for kind, total in self.counts.items():
            lines = [(text, count) for of, text, count in self.lines.values() if of == kind]
            parts += [
                text + (f" (and {count - 1:,} more like it)" if count > 1 else "") for text, count in lines
            ]
            if rest := total - sum(count for _, count in lines):
                parts.append(f"And {rest:,} more {_KINDS[kind][rest > 1]}.")
        return "\n\n".join([*parts, "For what to do, run: duebook status"] if self.is_alarm else parts)


def notice_of(kind: str, reason: str | None, schedule: Schedule, fire: Fire | None) -> Notice | None:
    """For one row of the outbox, unless it is an agent's finding that nobody asked to hear."""
    terms, who = schedule.terms, f"Schedule {schedule.id} ({_name(schedule)})"
    cause = _cause(fire)
    if kind == "failed":
        which = "" if fire is None else f" in fire {fire.id}"
        is_a_call = terms.kind == "once" and terms.action.kind == "task"  # which its task's name describes
        same = f"of {terms.action.target}" if is_a_call else schedule.id
        return Notice(kind, f"{kind} {same} {cause}", f"{who} failed{which}: {cause}")
    if kind == "paused":
        count, what = (
            ("several", "failed reports") if reason == "reports" else (terms.pause_after, "failures")
        )
        text = f"paused itself after {count} {what} in a row. Let it go on with: duebook resume {schedule.id}"
    elif kind == "stranded":
        text = f"cannot deliver its prompt until its session is opened: {cause}"
    elif kind == "overdue":
        last = (
            ""
            if schedule.succeeded is None
            else f" Its last was at {format_human(schedule.succeeded, terms.zone)}."
        )
        text = f"has had no success within {format_duration(terms.alert_after_ms or 0)}.{last}"
    elif kind == "throttled":
        text = "has had a prompt put off, because its session has been woken as often as the limit allows."
    else:
        found = None if fire is None else _finding(kind, fire)
        return (
            Notice("found", f"found {fire.id}", f"{who}: {found[:FINDING_CHARACTERS]}")
            if fire and found
            else None
        )
    return Notice(kind, f"{kind} {schedule.id}", f"{who} {text}")


def _work(schedule: Schedule) -> str:
    """Arguments and commands may hold secrets, so they stay out of a message, which others carry."""
    action = schedule.terms.action
    if action.kind == "job":
        try:
            return f"a command in {Job.stored(action, schedule.payload).command.cwd}"
        except Refused:
            return "a command"
    return f"a prompt to {session_name(action.target)}" if action.kind == "prompt" else action.target


def _name(schedule: Schedule) -> str:
    return ", ".join(filter(None, (schedule.terms.label or schedule.key, _work(schedule))))


def _cause(fire: Fire | None) -> str:
    """The line of a traceback that says what went wrong."""
    last = ((fire and fire.error) or "").strip().rpartition("\n")[2]
    return last[:CAUSE_CHARACTERS] or "no cause was recorded."


def _finding(kind: str, fire: Fire) -> str | None:
    """What an agent reported, or else the last words of its run, if the prompt or the report asks to tell."""
    try:
        asked = Prompt.stored(fire.action, fire.payload).notify
        report = json.loads(fire.report or "{}")
    except (Refused, ValueError, RecursionError):
        return None
    report = report if isinstance(report, dict) else {"summary": report}
    if not asked and not report.get("notify"):
        return None
    if kind == "delivered":
        return None if fire.report else fire.result
    return " ".join(str(report[part]) for part in ("summary", "error") if report.get(part)) or report.get(
        "status"
    )
