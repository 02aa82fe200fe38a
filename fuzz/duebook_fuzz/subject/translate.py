"""The JSON of SPEC.md as the product's records, and back."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from duebook.core.plan import Action, Plan, Terms
from duebook.core.records import Limits, Offer
from duebook.engine.reading import Dump
from duebook_fuzz.trace import Json

ACTION_FIELDS = (
    "kind target queue priority lock approved machine retries backoff_ms delivery check until_success"
)
POLICY_FIELDS = "start for_ms times missed overlap max_late_ms jitter_ms pause_after alert_after_ms"
PLAN_FIELDS = ("payload", "at", "end", "key", "owner", "creator")
BESIDE_ACTION: dict[str, Json] = {"task": {}, "job": {"timeout_ms": 5_000}, "prompt": {"principal": "ann"}}
"""Parts that no rule reads, and that the store must carry all the same. By the kind of action."""
EMPTY_OFFER: Json = {
    "tasks": {},
    "machine": None,
    "command_cost": 1,
    "rooms": {},
    "other_room": 0,
    "most": None,
}


def _picker(names: str, flags: str = "", **others: str) -> Callable[[Any], Json]:
    """Reads the fields that have the same name on both sides, the flags that the store keeps as numbers, and others.

    It is written out as one expression of the record `r`, which is four times as quick as a loop.
    """
    fields = {name: f"r.{name}" for name in names.split()} | {
        name: f"bool(r.{name})" for name in flags.split()
    }
    listed = ", ".join(f"{name!r}: {value}" for name, value in (fields | others).items())
    function: Callable[[Any], Json] = eval(f"lambda r: {{{listed}}}")
    return function


def _action(data: Json) -> tuple[Action, str]:
    fields = dict(data)
    payload = fields.pop("payload", "")
    return Action(**fields, **BESIDE_ACTION[fields["kind"]]), payload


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


def notes_for(owner: str | None) -> Json:
    return {} if owner is None else {"label": f"for {owner}"}


def plan_from(data: Json, trace: str | None = None) -> Plan:
    fields = flat_fields(data)
    own = {name: fields.pop(name) for name in PLAN_FIELDS if name in fields}
    return Plan(Terms(**fields, notes=notes_for(own.get("owner"))), **own, trace=trace)


def offer_from(data: Json | None) -> Offer | None:
    return None if data is None else Offer(**EMPTY_OFFER | data)


@lru_cache(maxsize=512)
def _action_json(action: Action, payload: str) -> Json:
    return _of_action(action) | {"payload": payload}


def _plan_json(plan: Plan) -> Json:
    terms = plan.terms
    rule: Json = {"at": plan.at} if terms.after_ms is None else {"after_ms": terms.after_ms}
    if terms.kind == "every":
        rule = {"every_ms": terms.every_ms}
    elif terms.kind != "once":
        rule = {name: value for name, value in _of_rule(terms).items() if value}
    return {
        "rule": {"kind": terms.kind, **rule},
        "action": _action_json(terms.action, plan.payload),
        "exclude": {"zone": terms.zone, "dates": list(map(list, terms.exclude))} if terms.exclude else None,
        "on_failure": terms.on_failure and _action_json(terms.on_failure, terms.on_failure_payload),
        **_of_policy(terms),
        **_of_plan(plan),
    }


_of_action = _picker(ACTION_FIELDS)
_of_rule = _picker("cron days months zone")
_of_policy = _picker(POLICY_FIELDS)
_of_plan = _picker("end key owner creator")
schedule_json = _picker(
    "id created state before anchor end cursor began former made streak bad_reports "
    "outcome succeeded alert_at resume_at digest keep",
    flags="satisfied",
    plan="_plan_json(r.plan)",
)
fire_json = _picker(
    "id kind state occurrence first last count due ready attempt failures losses postponements "
    "holder way cause handled result report freed keep",
    flags="checking news metered killed unlogged",
    schedule="r.schedule.id",
    action="_action_json(r.action, r.payload)",
)
holder_json = _picker(
    "id kind session granted until",
    sweep="None if r.sweep_since is None else {'since': r.sweep_since, 'seen': r.sweep_seen}",
    patterns="[{'prefix': prefix, 'suffix': suffix} for prefix, suffix in r.patterns] if r.patterns else []",
)
session_json = _picker("id resume machine wakes keep", flags="child stopped")
queue_json = _picker("id concurrency rate per_ms starts", flags="held")
event_json = _picker("id at kind schedule fire attempt first last reason subject", count="r.occurrences")
_limits_json = lru_cache(maxsize=4)(Limits._asdict)


def header_json(limits: Limits, mark: int, clock: Sequence[Any], last_ids: tuple[int, int, int]) -> Json:
    (steady_mark, age, peaks, retried), (schedule, fire, event) = clock, last_ids
    return {
        "limits": _limits_json(limits),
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
