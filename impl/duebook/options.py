"""The options of `add` and `edit`, read once for every front door.

`fields` maps an option to the name that the user typed, such as `after` to `--in`, for messages.
"""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import attrs

from duebook.core import values
from duebook.core.plan import MISSED_POLICIES, OVERLAP_POLICIES, Action
from duebook.core.planning import MAX_JITTER_MS, MIN_INTERVAL_MS
from duebook.core.records import Schedule
from duebook.errors import Refused, quoted
from duebook.time.durations import parse_duration
from duebook.time.instants import from_datetime, parse_instant
from duebook.time.zones import parse_zone
from duebook.work.kinds import DELIVERIES, Job, action_of, payload_of, prompt_text
from duebook.work.task import Task, refuse_unknown, timeout_ms

RULES = ("at", "after", "every", "cron")
_POLICIES = (
    "tz",
    "until",
    "duration",
    "times",
    "missed",
    "overlap",
    "jitter",
    "pause_after",
    "on_failure",
    "label",
)
_OF_ACTION = ("queue", "max_retries", "backoff", "timeout", "principal")
ADD_OPTIONS = (*RULES, "start", *_POLICIES, *_OF_ACTION, "arguments", "key", "owner")
EDIT_OPTIONS = (*RULES, *_POLICIES, *_OF_ACTION, "action", "arguments", "prompt", "delivery")


class Options:
    def __init__(
        self, given: Mapping[str, Any], known: tuple[str, ...], fields: Mapping[str, str] | None
    ) -> None:
        self.given = given
        self._fields = fields or {}
        refuse_unknown(given, known)
        self.zone = parse_zone(given["tz"], self.field("tz")) if self.has("tz") else None

    def field(self, name: str) -> str:
        return self._fields.get(name, name)

    def has(self, name: str) -> bool:
        """None and blank stand for unused."""
        value = self.given.get(name)
        return value is not None and not (isinstance(value, str) and not value.strip())

    def rule_name(self, *, required: bool) -> str | None:
        named = [name for name in RULES if self.has(name)]
        if len(named) > 1 or (required and not named):
            got = f"{' and '.join(map(self.field, named))} were given" if named else "No time was given"
            raise Refused(
                "invalid_selector", f"{got}. Give exactly one of {', '.join(map(self.field, RULES))}."
            )
        return named[0] if named else None

    def instant(self, name: str, zone: str | None = None) -> int | None:
        if not self.has(name):
            return None
        value = self.given[name]
        if isinstance(value, datetime):
            return from_datetime(value, self.field(name))
        return parse_instant(value, self.zone or zone, self.field(name))

    def duration(self, name: str) -> int | None:
        return parse_duration(self.given[name], self.field(name)) if self.has(name) else None

    def rule(self, name: str, zone: str) -> dict[str, Any]:
        """The fields of `Terms` for the rule. A `once`'s own instant belongs to the plan."""
        if name == "cron":
            from duebook.time.cron.rule import parse_cron

            return {
                "kind": "cron",
                "cron": parse_cron(self.given["cron"], zone, self.field("cron")).expression,
            }
        if name == "every":
            every_ms = self.duration("every") or 0
            if every_ms < MIN_INTERVAL_MS:
                message = (
                    f"{self.field('every')} {quoted(self.given['every'])} is too short. Give 1s or more."
                )
                raise Refused("frequency_too_high", message)
            return {"kind": "every", "every_ms": every_ms}
        return {"kind": "once", "after_ms": self.duration("after")}

    def policies(self, missed: str | None = None) -> dict[str, Any]:
        """The fields of `Terms` for the policies that are named. One that is named but unused is cleared.

        `missed` is the policy of a schedule that is being edited.
        """
        given, field, found = self.given, self.field, dict[str, Any]()
        if self.zone is not None:
            found["zone"] = self.zone
        if self.has("until") and self.has("duration"):
            message = f"{field('until')} and {field('duration')} both end the window. Give one of them."
            raise Refused("invalid_window", message)
        if "duration" in given:
            found["for_ms"] = self.duration("duration")
        for name in ("times", "pause_after"):
            if name in given:
                found[name] = values.count(given[name], field(name), 1) if self.has(name) else None
        for name, choices in (("missed", MISSED_POLICIES), ("overlap", OVERLAP_POLICIES)):
            if self.has(name):
                found[name] = values.choice(given[name], field(name), choices)
        if (found.get("missed", missed), found.get("overlap")) == ("all", "coalesce"):
            message = (
                f"{field('missed')} all makes a fire each, which {field('overlap')} coalesce would merge."
            )
            advice = f"Leave {field('overlap')} out, or give {field('missed')} latest or skip."
            raise Refused("invalid_policy", f"{message} {advice}")
        if "jitter" in given:
            found["jitter_ms"] = self.duration("jitter") or 0
            if found["jitter_ms"] > MAX_JITTER_MS:
                raise Refused("invalid_policy", f"{field('jitter')} {quoted(given['jitter'])} is over 24h.")
        if "label" in given:
            found["label"] = values.optional_name(given["label"], field("label"))
        if "on_failure" in given:
            alarm = given["on_failure"] if self.has("on_failure") else None
            found["on_failure"] = None if alarm is None else action_of(alarm)
            found["on_failure_payload"] = (
                "" if alarm is None else payload_of(alarm, None, "on_failure's arguments")
            )
        return found

    def adjusted(self, action: Action) -> Action:
        """The action with the options that belong to it."""
        given, field, found = self.given, self.field, dict[str, Any]()
        if self.has("queue"):
            found["queue"] = values.queue_name(given["queue"], field("queue"))
        if self.has("max_retries"):
            found["retries"] = values.count(given["max_retries"], field("max_retries"), 0)
        if self.has("backoff"):
            found["backoff_ms"] = self.duration("backoff")
        if self.has("timeout"):
            found["timeout_ms"] = timeout_ms(given["timeout"], field("timeout"))
        if "principal" in given:
            found["principal"] = values.optional_name(given["principal"], field("principal"))
        if self.has("delivery"):
            found["delivery"] = values.choice(given["delivery"], field("delivery"), DELIVERIES)
        return attrs.evolve(action, **found) if found else action

    def changes(self, schedule: Schedule, tasks: Mapping[str, Any]) -> dict[str, Any]:
        """What `edit` changes. Local times are read in the schedule's zone unless another is given."""
        zone, old = self.zone or schedule.terms.zone, schedule.terms.action
        changes = self.policies(schedule.terms.missed)
        if schedule.terms.missed == "all" and changes.get("missed", "all") != "all":
            changes.setdefault("overlap", "coalesce")  # `allow` came with the policy, and goes with it
        if (name := self.rule_name(required=False)) is not None:
            changes |= self.rule(name, zone) | {"at": self.instant("at", zone)}
        if "until" in self.given:
            changes["end"] = self.instant("until", zone)
        for name, kind in (("prompt", "prompt"), ("delivery", "prompt"), ("arguments", "task")):
            if self.has(name) and old.kind != kind and not self.has("action"):
                raise Refused(
                    "invalid_action", f"Schedule {schedule.id} is a {old.kind}: it has no {self.field(name)}."
                )
        action, arguments = old, self.given.get("arguments")
        if self.has("action"):
            work = self.given["action"]
            action = _succeeding(work, old)
            if "arguments" not in self.given and action.kind == old.kind == "task":
                arguments = json.loads(schedule.payload)
            changes["payload"] = payload_of(work, arguments, self.field("arguments"))
        elif arguments is not None:
            changes["payload"] = payload_of(
                tasks.get(old.target, old.target), arguments, self.field("arguments")
            )
        elif self.has("prompt"):
            text = prompt_text(self.given["prompt"], self.field("prompt"))
            changes["payload"] = json.dumps(json.loads(schedule.payload) | {"text": text})
        if "timeout" in self.given and not self.has("timeout"):
            action = attrs.evolve(action, timeout_ms=None)
        return changes | {"action": self.adjusted(action)}


def _succeeding(work: object, old: Action) -> Action:
    """The action of `work`, with what the old one had and `work` does not say. A decorated task says more."""
    action, kept = action_of(work), ["principal"]
    if action.kind == old.kind and not isinstance(work, Task):
        kept += ["retries", "backoff_ms", "timeout_ms"]
    if not isinstance(work, Task) and not (isinstance(work, Job) and work.names_queue):
        kept.append("queue")
    return attrs.evolve(action, **{name: getattr(old, name) for name in kept})
