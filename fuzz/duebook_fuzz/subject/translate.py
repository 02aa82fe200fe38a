"""The JSON of SPEC.md as the product's records, and back."""

from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

from duebook.core.plan import Action, Plan, Terms
from duebook.core.records import Event, Fire, Holder, Offer, Queue, Schedule, Session
from duebook.engine.reading import Dump
from duebook_fuzz.trace import Json

ACTION_FIELDS = (
    "kind target queue priority lock approved machine retries backoff_ms delivery check until_success"
)
POLICY_FIELDS = "start for_ms times missed overlap max_late_ms jitter_ms pause_after alert_after_ms"
PLAN_FIELDS = ("payload", "at", "end", "key", "owner", "creator")
EMPTY_OFFER: Json = {
    "tasks": {},
    "machine": None,
    "command_cost": 1,
    "rooms": {},
    "other_room": 0,
    "most": None,
}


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


def flat_fields(data: Json, old: Plan | None = None) -> Json:
    """A plan, or the changes to the `old` one, under the names of `Plan` and `Terms`."""
    fields = dict(data)
    fields.update(fields.pop("rule", {}))
    if "action" in fields:
        fields["action"], fields["payload"] = _action(fields["action"])
    if "on_failure" in fields:
        alarm = fields["on_failure"]
        fields["on_failure"], fields["on_failure_payload"] = _action(alarm) if alarm else (None, "")
    if "exclude" in fields:
        fields["exclude"] = tuple(map(tuple, fields["exclude"]["dates"])) if fields["exclude"] else ()
    # The product has one zone, and keeps it for showing times even where the specification has none.
    whole = data if old is None else _plan_json(old) | data
    return fields | {"zone": whole["rule"].get("zone") or (whole.get("exclude") or {}).get("zone", "UTC")}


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
    if terms.kind == "every":
        rule = {"every_ms": terms.every_ms}
    elif terms.kind != "once":
        rule = {name: value for name, value in _pick(terms, "cron days months zone").items() if value}
    return {
        "rule": {"kind": terms.kind, **rule},
        "action": _action_json(terms.action, plan.payload),
        "exclude": {"zone": terms.zone, "dates": list(map(list, terms.exclude))} if terms.exclude else None,
        "on_failure": terms.on_failure and _action_json(terms.on_failure, terms.on_failure_payload),
        **_pick(terms, POLICY_FIELDS),
        **_pick(plan, "end key owner creator"),
    }


def _flags(record: object, names: str) -> Json:
    """The store keeps these as numbers."""
    return {name: bool(getattr(record, name)) for name in names.split()}


def schedule_json(schedule: Schedule) -> Json:
    return {
        **_pick(schedule, "id created state before anchor end cursor began former made streak bad_reports"),
        **_pick(schedule, "outcome succeeded alert_at resume_at digest keep"),
        **_flags(schedule, "satisfied"),
        "plan": _plan_json(schedule.plan),
    }


def fire_json(fire: Fire) -> Json:
    return {
        **_pick(
            fire, "id kind state occurrence first last count due ready attempt failures losses postponements"
        ),
        **_pick(fire, "holder way cause handled result report keep"),
        **_flags(fire, "checking news metered killed unlogged"),
        "schedule": fire.schedule.id,
        "action": _action_json(fire.action, fire.payload),
    }


def holder_json(holder: Holder) -> Json:
    sweep = None if holder.sweep_since is None else {"since": holder.sweep_since, "seen": holder.sweep_seen}
    patterns = [{"prefix": prefix, "suffix": suffix} for prefix, suffix in holder.patterns]
    return _pick(holder, "id kind session granted until") | {"sweep": sweep, "patterns": patterns}


def session_json(session: Session) -> Json:
    return _pick(session, "id resume machine wakes keep") | _flags(session, "child stopped")


def queue_json(queue: Queue) -> Json:
    return _pick(queue, "id concurrency rate per_ms starts") | _flags(queue, "held")


def event_json(event: Event) -> Json:
    return _pick(event, "id at kind schedule fire attempt first last reason subject") | {
        "count": event.occurrences
    }


def header_json(limits: Any, mark: int, clock: Sequence[Any], last_ids: tuple[int, int, int]) -> Json:
    (steady_mark, age, peaks, retried), (schedule, fire, event) = clock, last_ids
    return {
        "limits": limits._asdict(),
        "mark": mark,
        "steady_mark": steady_mark,
        "age": age,
        "peaks": list(peaks),
        "retried": retried,
        "last_schedule": schedule,
        "last_fire": fire,
        "last_event": event,
    }


def state_json(dump: Dump) -> Json:
    return header_json(dump.limits, dump.mark, dump.clock, dump.last_ids) | {
        "schedules": [schedule_json(each) for each in dump.schedules],
        "fires": [fire_json(each) for each in dump.fires],
        "holders": [holder_json(each) for each in dump.holders],
        "sessions": [session_json(each) for each in dump.sessions],
        "queues": [queue_json(each) for each in dump.queues],
        "events": [event_json(each) for each in dump.events],
    }
