"""The states, kinds, ways and policies of the specification, as types, so that a misspelt one fails the type check."""

from typing import Literal

RuleKind = Literal["once", "every", "calendar", "cron", "unreadable"]
ActionKind = Literal["task", "job", "prompt", "unreadable"]
"""`unreadable` stands for stored text that has been damaged."""

MissedPolicy = Literal["skip", "latest", "all"]
OverlapPolicy = Literal["coalesce", "allow"]

Delivery = Literal["followup", "steer", "interrupt"]
Boundary = Literal["idle", "step", "tool"]
"""Where a session's turn stands when its host asks for prompts."""
CheckKind = Literal["success", "change"]
"""What a prompt's check must show for the prompt to be delivered."""

ScheduleEnd = Literal["done", "expired", "cancelled", "missed", "failed"]
ScheduleState = Literal["active", "paused", ScheduleEnd]

FireKind = Literal["occurrence", "triggered", "rerun", "backfill", "notice", "alarm"]
FireEnd = Literal["delivered", "completed", "failed", "missed", "cancelled"]
FireState = Literal["waiting", "running", FireEnd]
Handling = Literal["dismissed", "retried"]

Way = Literal["task", "job", "check", "resume", "handover"]
"""How an attempt is carried out. A `handover` gives a prompt to its session's host."""
Verdict = Literal["ok", "failed", "fatal", "postponed", "returned", "lost", "checked"]
"""What a holder says of an attempt."""

HolderKind = Literal["worker", "host", "runner"]
AddResult = Literal["created", "edited", "unchanged"]
