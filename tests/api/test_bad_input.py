"""Whatever a caller passes, the answer is a result or a duebook.Error, and a refusal stores nothing."""

import functools
from datetime import UTC, date, datetime, timedelta

import pytest

import duebook
from duebook.options import ADD_OPTIONS, EDIT_OPTIONS, RULES

LOOP = []
LOOP.append(LOOP)
DEEP = functools.reduce(lambda inner, _: {"value": inner}, range(5000), {})
NUMBERS = [True, -1, 0, 1.5, 10**30, 10**5000, float("nan"), float("inf")]
TEXTS = ["", " ", "nonsense", "\0", "\ud800", "9" * 5000, "x" * 2_000_000, b"bytes"]
TIMES = [datetime(2031, 1, 1), datetime.max.replace(tzinfo=UTC), datetime.min.replace(tzinfo=UTC), date.max]
OTHERS = [None, [], [None], [[]], {1: 2}, {"value": {3}}, {"value": LOOP}, DEEP, object(), len, timedelta.max]
ODD = [*NUMBERS, *TEXTS, *TIMES, *OTHERS, timedelta(-1)]


@duebook.task
def anything(value=None):
    return value


def crashes(call):
    found = []
    for index, value in enumerate(ODD):
        try:
            call(value)
        except duebook.Error as error:
            assert error.code
        except Exception as problem:
            found.append((index, type(value).__name__, repr(problem)[:150]))
    return found


def test_no_option_crashes_add_or_edit(book):
    found = {}
    for option in ADD_OPTIONS:
        rule = {} if option in RULES else {"every": 60}
        found["add", option] = crashes(lambda v, o=option, rule=rule: book.add(anything, **rule, **{o: v}))
    for option in EDIT_OPTIONS:
        schedule = book.add(anything, every=60)
        found["edit", option] = crashes(lambda v, o=option, s=schedule: book.edit(s, **{o: v}))
    assert {name: problems for name, problems in found.items() if problems} == {}
    assert {s.to_json()["action"] for s in book.schedules()} == {"task"}


def test_no_argument_crashes_any_other_call(book, clock):
    handle = book.defer(anything)
    book.run_due()
    of_book = (
        "schedule fire fires events output pause resume trigger delete cancel handle edit defer add_many"
    )
    calls = {
        name: getattr(book, name) for name in f"{of_book} for_owner keep_history declared serving".split()
    }
    calls |= {
        "add": lambda v: book.add(v, after=1),
        "add_many of": lambda v: book.add_many([v]),
        "declare": lambda v: book.declare(v, []),
        "declare plans": lambda v: book.declare("p", v),
        "result": handle.result,
        "clock": duebook.ManualClock,
        "advance": duebook.ManualClock().advance,
        "task": duebook.task,
        "job": duebook.Job,
        "upcoming": duebook.upcoming,
        "session": lambda v: duebook.Prompt(v, "text"),
        "text": lambda v: duebook.Prompt("s", v),
        "cron": lambda v: duebook.Cron(v, task=anything),
        "cron task": lambda v: duebook.Cron("@daily", task=v),
        "open clock": lambda v: duebook.open(book._engine.store.location, clock=v).close(),
    }
    with_options = {
        "owner key limit all": book.schedules,
        "limit": book.fires,
        "concurrency queues lease grace unknown": book.serving,
        "name queue max_retries backoff timeout unknown": lambda **o: duebook.task(**o)(lambda: None),
        "cwd env stdin sandbox queue machine": functools.partial(duebook.Job, "true"),
        "delivery mode check wake until_success": functools.partial(duebook.Prompt, "s", "text"),
        "tz after n": functools.partial(duebook.upcoming, "@daily"),
        "arguments tz missed queue on_failure every": functools.partial(duebook.Cron, "@daily", anything),
    }
    for names, call in with_options.items():
        calls |= {(names, name): lambda v, c=call, n=name: c(**{n: v}) for name in names.split()}
    found = {name: problems for name, call in calls.items() if (problems := crashes(call))}
    assert not found, str(found)


def test_no_location_crashes_open(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DUEBOOK_STORE", str(tmp_path / "default.db"))
    assert crashes(lambda value: duebook.open(value).close()) == []


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ({}, "invalid_selector", "exactly one of at, after, every, cron"),
        ({"every": 5, "cron": "@daily"}, "invalid_selector", "every and cron"),
        ({"every": 0.5}, "frequency_too_high", "1s or more"),
        ({"at": datetime(2031, 1, 1)}, "naive_datetime", "tzinfo"),
        ({"cron": "0 9 * * *", "tz": "Mars/Base"}, "invalid_time_zone", "Mars/Base"),
        ({"every": 5, "retries": 1}, "unknown_option", "max_retries"),
        ({"every": 5, "arguments": {"valu": 1}}, "invalid_arguments", "valu"),
        ({"every": 5, "arguments": {"value": [date.max]}}, "invalid_arguments", "['value'][0] is a date"),
        ({"every": 5, "on_failure": print}, "invalid_task", "@duebook.task"),
    ],
)
def test_a_refusal_names_the_way_out_and_stores_nothing(live, options, code, words):
    with pytest.raises(duebook.Refused) as caught:
        live.add(anything, **options)
    assert (caught.value.code, words in str(caught.value), live.events()) == (code, True, [])


def test_a_closed_book_says_so(book):
    book.close()
    for call in (book.schedules, lambda: book.add(anything, after=1), book.run_due):
        with pytest.raises(duebook.Error, match="closed"):
            call()
