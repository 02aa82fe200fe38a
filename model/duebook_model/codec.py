"""Records to and from the JSON of SPEC.md. A reply is JSON already."""

from typing import Any, TypeVar

from duebook_model import commands as c
from duebook_model import records as r

T = TypeVar("T")

COMMANDS: dict[str, type[c.Command]] = {
    "step": c.Step,
    "settle": c.Settle,
    "adopt": c.Adopt,
    "add": c.Add,
    "edit": c.Edit,
    "pause": c.Pause,
    "resume": c.Resume,
    "trigger": c.Trigger,
    "delete": c.Delete,
    "cancel": c.Cancel,
    "report": c.Report,
    "session": c.SetSession,
    "stop": c.Stop,
    "move": c.Move,
    "kill": c.Kill,
    "retry": c.Retry,
    "dismiss": c.Dismiss,
    "backfill": c.Backfill,
    "hold": c.Hold,
    "limit": c.Limit,
    "restore": c.Restore,
}
_NAMES = {kind: name for name, kind in COMMANDS.items()}

# The record that the objects under each field name stand for.
_RECORDS: dict[str, type] = {
    "action": r.Action,
    "begun": c.Begun,
    "events": r.Event,
    "exclude": r.Exclude,
    "fires": r.Fire,
    "holders": r.Holder,
    "limits": r.Limits,
    "offer": c.Offer,
    "on_failure": r.Action,
    "outcomes": c.Outcome,
    "patterns": r.Pattern,
    "plan": r.Plan,
    "plans": r.Plan,
    "queues": r.Queue,
    "rule": r.Rule,
    "schedules": r.Schedule,
    "scope": c.Scope,
    "sessions": r.Session,
    "sweep": r.Sweep,
}
_PLAIN = {int, str, bool, type(None)}
_PAIRS = ("tasks", "rooms", "changes")


def from_json(kind: type[T], data: dict[str, Any]) -> T:
    return kind(**{name: _value(name, value) for name, value in data.items()})


def _value(name: str, value: Any) -> Any:
    if type(value) is list:
        return tuple([_value(name, item) for item in value])
    if type(value) is not dict:
        return value
    if name in _PAIRS:
        return tuple([(key, _value(key, item)) for key, item in value.items()])
    return from_json(_RECORDS[name], value)


def to_json(value: Any) -> Any:
    if type(value) in _PLAIN:
        return value
    if type(value) is tuple:
        return [to_json(item) for item in value]
    data = {}
    for name in value.__match_args__:  # the names of a record's fields
        part = getattr(value, name)
        if type(part) not in _PLAIN:
            part = {key: to_json(item) for key, item in part} if name in _PAIRS else to_json(part)
        if part is not None or type(value) is not r.Rule:
            data[name] = part
    return data


def command_from_json(data: dict[str, Any]) -> c.Command:
    fields = dict(data)
    return from_json(COMMANDS[fields.pop("command")], fields)


def command_to_json(command: c.Command) -> dict[str, Any]:
    return {"command": _NAMES[type(command)], **to_json(command)}
