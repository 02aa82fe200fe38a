"""Each way in for what users write, with the valid inputs that mutation starts from.

What a door accepts is also used, since a value that was wrongly let in often fails only later.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any, NamedTuple

from hypothesis import strategies as st

import duebook
from duebook.agents.tools import TOOLS, reply_text
from duebook.options import ADD_OPTIONS, EDIT_OPTIONS
from duebook.sources.crontab.parsing import parse_crontab
from duebook.time.cron.rule import parse_cron
from duebook.time.describe import cron_warnings, describe_cron
from duebook.time.durations import format_duration, parse_duration
from duebook.time.instants import MAX_INSTANT_MS, format_human, format_local, parse_instant
from duebook.time.zones import parse_zone, zone_info
from duebook_fuzz.faults import samples
from duebook_fuzz.faults.samples import CRONS, CRONTABS, DURATIONS, JSON_ODDITIES, ODDITIES, TIMES, ZONES

SESSION = "chat"
_NOW_MS = 1_893_456_000_000
_ZONES = (None, "UTC", "America/New_York", "Pacific/Kiritimati", "Pacific/Pago_Pago")


class Door(NamedTuple):
    """`enter` raises `duebook.Refused` to refuse. `mutate` and `strategy` are the two sources of its input."""

    enter: Callable[[duebook.Book, Any], object]
    mutate: Callable[[Random], object]
    strategy: st.SearchStrategy[object]


def furnish(book: duebook.Book) -> None:
    """Schedules 1 to 6, for the doors that change one."""
    tools = duebook.Tools(book, SESSION, allow_jobs=True)
    for name, arguments in _CALLS[:4]:
        assert tools.call(name, arguments)["ok"]
    book.add("report", cron="0 9 * * *", tz="Asia/Shanghai")
    book.add(duebook.Job("true"), at="2031-01-01T00:00Z")
    book.trigger(1)


def _cron(book: duebook.Book, value: object) -> None:
    rule = parse_cron(value, "Australia/Lord_Howe")
    describe_cron(rule)
    cron_warnings(rule)
    assert (rule.after(_NOW_MS) or 0) > _NOW_MS
    assert parse_cron(rule.expression, rule.zone) == rule


def _time(book: duebook.Book, value: object) -> None:
    refusals = []
    for zone, now_ms in zip(_ZONES, (None, MAX_INSTANT_MS, _NOW_MS, MAX_INSTANT_MS, 0), strict=True):
        try:
            instant = parse_instant(value, zone, "at", now_ms)
        except duebook.Refused as refusal:
            refusals.append(refusal)
        else:
            format_human(instant, zone or "UTC")
            assert parse_instant(format_local(instant, "UTC"), None, "at") == instant
    if len(refusals) == len(_ZONES):
        raise refusals[0]


def _duration(book: duebook.Book, value: object) -> None:
    duration_ms = parse_duration(value, "every")
    assert parse_duration(format_duration(duration_ms), "every") == duration_ms


def _zone(book: duebook.Book, value: object) -> None:
    zone_info(parse_zone(value))


def _crontab(book: duebook.Book, value: Any) -> None:
    errors = [parse_crontab(value, system=system).errors for system in (False, True)]
    if all(errors):
        raise duebook.Refused("invalid_crontab", errors[0][0].why)


def _tool(book: duebook.Book, call: tuple[str, object]) -> None:
    reply = duebook.Tools(book, SESSION, allow_jobs=True).call(*call)
    json.loads(reply_text(reply).encode())
    if not reply["ok"]:
        raise duebook.Refused(reply["code"], reply["error"])


def _show(schedule: duebook.Schedule) -> None:
    json.dumps([schedule.to_json(), schedule.rule, schedule.action, schedule.warnings], allow_nan=False)


def _add(book: duebook.Book, call: tuple[Any, dict[str, Any]]) -> None:
    _show(book.add(call[0], **call[1]))


def _edit(book: duebook.Book, call: tuple[Any, dict[str, Any]]) -> None:
    _show(book.edit(call[0], **call[1]))


def _job(book: duebook.Book, options: dict[str, Any]) -> None:
    _show(book.add(duebook.Job(**options), after=60))


def _prompt(book: duebook.Book, options: dict[str, Any]) -> None:
    _show(book.add(duebook.Prompt(**options), after=60))


_JOB: dict[str, Sequence[object]] = {
    "command": ("make test", ["ls", "-l"]),
    "cwd": ("/srv/app", "logs"),
    "env": ({"LANG": "C"},),
    "stdin": ("line\n",),
    "sandbox": (True, False),
    "queue": ("builds",),
    "machine": ("build-1",),
}
_PROMPT: dict[str, Sequence[object]] = {
    "session": ("one", "two", "three"),
    "text": ("Look.",),
    "delivery": ("steer",),
    "mode": ("self", "sub-agent"),
    "check": (duebook.Job("true"),),
    "wake": ("success", "change"),
    "until_success": (True, False),
}
_WORK = ("report", duebook.Job("true"), duebook.Prompt("other", "Look."))
_WHEN = (*TIMES, datetime(2031, 1, 1, tzinfo=UTC))
_HOW_LONG = (*DURATIONS, 3600, 1.5, timedelta(days=1))
_OPTIONS: dict[str, Sequence[object]] = {
    **dict.fromkeys(("at", "start", "until"), _WHEN),
    **dict.fromkeys(("after", "every", "duration", "jitter", "backoff", "timeout"), _HOW_LONG),
    **dict.fromkeys(("max_late", "alert_after"), _HOW_LONG),
    **dict.fromkeys(("times", "pause_after", "max_retries", "priority"), (1, 5)),
    **dict.fromkeys(("label", "queue", "principal", "key", "owner", "prompt", "lock"), ("nightly", "b")),
    **dict.fromkeys(("on_failure", "action"), _WORK),
    "cron": CRONS,
    "tz": ZONES,
    "missed": ("skip", "latest", "all"),
    "overlap": ("coalesce", "allow"),
    "delivery": ("steer", "followup"),
    "mode": ("self", "sub-agent"),
    "exclude": (["2030-12-25"], "2030-12-24..2030-12-26", [("2031-01-01", "2031-01-03")]),
    "arguments": ({"id": 7, "to": ["a", {"b": None}]},),
}
_RULES = ({"after": "1h"}, {"every": 60}, {"cron": CRONS[1]}, {"at": TIMES[0]})

_CALLS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("cron_create", {"prompt": "Look.", "every_seconds": 600, "max_duration_seconds": 7200}),
    ("cron_create", {"prompt": "Look.", "cron": CRONS[1], "end_at": "2030-06-01T00:00Z", "time_zone": "UTC"}),
    (
        "schedule_create",
        {"prompt": "Look.", "at": {"date": "2031-03-01", "time": "9:00", "time_zone": "UTC"}},
    ),
    (
        "schedule_create",
        {"prompt": "Build.", "after_seconds": 60, "action": "job", "job_spec": {"command": "true"}},
    ),
    ("cron_report", {"task_id": 1, "fire_id": 1, "status": "completed"}),
    *[("schedule_edit", {"id": number}) for number in (1, 2, 3, 4)],
    *[(tool.name, {"id": 4}) for tool in TOOLS if "id" in tool.schema["properties"]],
)
_PARAMETERS: dict[str, Sequence[object]] = {
    **dict.fromkeys(("at", "start_at", "end_at"), (*TIMES, "2030-02-01T09:00Z")),
    "cron": CRONS,
    "every": DURATIONS,
    "time_zone": ZONES,
    "job_spec": ({"command": "true", "label": "build", "kind": "bash"},),
}
_BY_TYPE: dict[str, Sequence[object]] = {
    "integer": (1, 3, 600),
    "boolean": (True, False),
    "string": ("true", "2030-02-01T09:00Z", "2h"),
    "array": ([1, 3], ["2030-12-25"]),
}
_TOOL_OPTIONS = {
    tool.name: {
        name: _PARAMETERS.get(name) or schema.get("enum") or _BY_TYPE[schema["type"]]
        for name, schema in tool.schema["properties"].items()
    }
    for tool in TOOLS
}
_OF_ANY_KIND = (1, "2h", "nightly", True)  # for an option that has no samples of its own
_ADD_OPTIONS = {name: _OPTIONS.get(name, _OF_ANY_KIND) for name in ADD_OPTIONS}
_EDIT_OPTIONS = {name: _OPTIONS.get(name, _OF_ANY_KIND) for name in EDIT_OPTIONS}


def _mutated_call(rng: Random) -> object:
    name, arguments = rng.choice(_CALLS)
    luck = rng.random()
    if luck < 0.1:
        return name, samples.mutated(json.dumps(arguments), rng, JSON_ODDITIES)
    if luck < 0.13:
        return samples.mutated(name, rng, JSON_ODDITIES), arguments
    return name, samples.mutated_options(arguments, _TOOL_OPTIONS[name], rng, JSON_ODDITIES)


def _mutated_add(rng: Random) -> object:
    work = rng.choice(_WORK) if rng.random() < 0.9 else samples.mutated("report", rng, ODDITIES)
    return work, samples.mutated_options(rng.choice(_RULES), _ADD_OPTIONS, rng, ODDITIES)


def _mutated_edit(rng: Random) -> object:
    schedule = rng.randint(1, 6) if rng.random() < 0.9 else samples.mutated("#5", rng, ODDITIES)
    return schedule, samples.mutated_options({}, _EDIT_OPTIONS, rng, ODDITIES)


_TEXT = st.text(st.characters(exclude_categories=()))  # with halves of surrogate pairs
_JSON: st.SearchStrategy[object] = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | _TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=5,
)
_ANYTHING = st.one_of(_JSON, st.binary(), st.timedeltas(), st.datetimes(timezones=st.none() | st.timezones()))


def _options(
    base: Mapping[str, object], valid: Mapping[str, Sequence[object]], values: st.SearchStrategy[object]
) -> st.SearchStrategy[dict[str, object]]:
    pairs = [st.tuples(st.just(name), st.sampled_from(good) | values) for name, good in valid.items()]
    return st.lists(st.one_of(pairs), max_size=3).map(lambda drawn: {**base, **dict(drawn)})


def _text_door(enter: Callable[[duebook.Book, Any], object], valid: Sequence[str]) -> Door:
    def mutate(rng: Random) -> object:
        return (
            rng.choice(ODDITIES)
            if rng.random() < 0.05
            else samples.mutated_text(rng.choice(valid), rng, valid)
        )

    words = st.sampled_from(sorted({word for text in valid for word in text.split(" ")}))
    return Door(
        enter,
        mutate,
        st.one_of(_ANYTHING, st.text("".join(valid)), st.lists(words, max_size=7).map(" ".join)),
    )


def _work_door(enter: Callable[[duebook.Book, Any], object], valid: Mapping[str, Sequence[object]]) -> Door:
    """Only values are spoilt: Python itself refuses a parameter that a class lacks."""

    def mutate(rng: Random) -> object:
        options = {name: rng.choice(good) for name, good in valid.items()}
        name = rng.choice(list(options))
        return options | {name: samples.mutated(options[name], rng, ODDITIES)}

    return Door(enter, mutate, _options({name: good[0] for name, good in valid.items()}, valid, _ANYTHING))


DOORS = {
    "cron": _text_door(_cron, CRONS),
    "time": _text_door(_time, TIMES),
    "duration": _text_door(_duration, DURATIONS),
    "zone": _text_door(_zone, ZONES),
    "crontab": _text_door(_crontab, CRONTABS),
    "tool": Door(
        _tool,
        _mutated_call,
        st.one_of(
            [st.tuples(st.just(name), _options(base, _TOOL_OPTIONS[name], _JSON)) for name, base in _CALLS]
        ),
    ),
    "add": Door(
        _add,
        _mutated_add,
        st.tuples(
            st.sampled_from(_WORK), st.one_of([_options(rule, _ADD_OPTIONS, _ANYTHING) for rule in _RULES])
        ),
    ),
    "job": _work_door(_job, _JOB),
    "prompt": _work_door(_prompt, _PROMPT),
    "edit": Door(_edit, _mutated_edit, st.tuples(st.integers(0, 6), _options({}, _EDIT_OPTIONS, _ANYTHING))),
}
