"""The JSON of SPEC.md as the product's records, and back."""

from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any

from duebook.core.plan import Action, Plan, Terms
from duebook.core.records import Event, Fire, Holder, Offer, Schedule, Session
from duebook.engine.reading import Dump
from duebook_fuzz.trace import Json

ACTION_FIELDS = "kind target queue machine retries backoff_ms delivery check until_success"
POLICY_FIELDS = "start for_ms times missed overlap jitter_ms pause_after"
PLAN_FIELDS = ("payload", "at", "end", "key", "owner", "creator")
EMPTY_OFFER: Json = {"tasks": {}, "machine": None, "command_cost": 1, "rooms": {}, "other_room": 0}


@cache
def _picker(names: str) -> tuple[list[str], Callable[[object], Any]]:
    return names.split(), attrgetter(*names.split())


def _pick(record: object, names: str) -> Json:
    """Two or more fields that have the same name on both sides."""
    keys, values = _picker(names)
    return dict(zip(keys, values(record)))  # noqa: B905 (a keyword makes zip much slower)


def _action(data: Json) -> tuple[Action, str]:
    fields = dict(data)
    payload = fields.pop("payload", "")
    return Action(**fields), payload


def flat_fields(data: Json) -> Json:
    """A plan, or the changes to one, under the names of `Plan` and `Terms`."""
    fields = dict(data)
    fields.update(fields.pop("rule", {}))
    if "action" in fields:
        fields["action"], fields["payload"] = _action(fields["action"])
    if "on_failure" in fields:
        alarm = fields["on_failure"]
        fields["on_failure"], fields["on_failure_payload"] = _action(alarm) if alarm else (None, "")
    if fields.get("kind") in ("once", "every"):
        fields["zone"] = "UTC"  # the product keeps a zone for showing times, where the specification has none
    return fields


def plan_from(data: Json) -> Plan:
    fields = flat_fields(data)
    own = {name: fields.pop(name) for name in PLAN_FIELDS if name in fields}
    return Plan(Terms(**fields), **own)


def offer_from(data: Json | None) -> Offer | None:
    return None if data is None else Offer(**EMPTY_OFFER | data)


def _action_json(action: Action, payload: str) -> Json:
    return _pick(action, ACTION_FIELDS) | {"payload": payload}


def _plan_json(plan: Plan) -> Json:
    terms = plan.terms
    rule: Json = {"at": plan.at} if terms.after_ms is None else {"after_ms": terms.after_ms}
    if terms.kind != "once":
        rule = {"every_ms": terms.every_ms} if terms.kind == "every" else _pick(terms, "cron zone")
    return {
        "rule": {"kind": terms.kind, **rule},
        "action": _action_json(terms.action, plan.payload),
        "on_failure": terms.on_failure and _action_json(terms.on_failure, terms.on_failure_payload),
        **_pick(terms, POLICY_FIELDS),
        **_pick(plan, "end key owner creator"),
    }


def schedule_json(schedule: Schedule) -> Json:
    data = _pick(schedule, "id created state anchor end cursor made streak outcome digest")
    return data | {"plan": _plan_json(schedule.plan), "satisfied": bool(schedule.satisfied)}


def fire_json(fire: Fire) -> Json:
    data = _pick(
        fire,
        "id kind state occurrence count due ready attempt failures losses holder way cause result report",
    )
    action = _action_json(fire.action, fire.payload)
    return data | {"schedule": fire.schedule.id, "action": action, "checking": bool(fire.checking)}


def holder_json(holder: Holder) -> Json:
    sweep = None if holder.sweep_since is None else {"since": holder.sweep_since, "seen": holder.sweep_seen}
    return _pick(holder, "id kind session granted until") | {"sweep": sweep}


def session_json(session: Session) -> Json:
    return _pick(session, "id resume machine") | {
        "child": bool(session.child),
        "stopped": bool(session.stopped),
    }


def event_json(event: Event) -> Json:
    return _pick(event, "id at kind schedule fire attempt first last reason subject") | {
        "count": event.occurrences
    }


def header_json(limits: Any, mark: int, last_ids: tuple[int, int, int]) -> Json:
    schedule, fire, event = last_ids
    return {
        "limits": limits._asdict(),
        "mark": mark,
        "last_schedule": schedule,
        "last_fire": fire,
        "last_event": event,
    }


def state_json(dump: Dump) -> Json:
    return header_json(dump.limits, dump.mark, dump.last_ids) | {
        "schedules": [schedule_json(each) for each in dump.schedules],
        "fires": [fire_json(each) for each in dump.fires],
        "holders": [holder_json(each) for each in dump.holders],
        "sessions": [session_json(each) for each in dump.sessions],
        "events": [event_json(each) for each in dump.events],
    }
