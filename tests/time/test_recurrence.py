"""Intervals, cron's moving days and exclusions, against the model's reading of the same rules."""

import random
from datetime import date, timedelta
from itertools import chain

import pytest

from duebook.errors import Refused
from duebook.time import spans
from duebook.time.durations import DAY_MS
from duebook.time.instants import MAX_INSTANT_MS, format_local, parse_instant
from duebook.time.recurrence import recurrence
from duebook_model import calendars, cron

# Each has an awkward change: a lost day, a fold over midnight, a gap at midnight, half an hour, two hours.
PLACES = [
    ("Pacific/Apia", "2011-12-30"),
    ("Pacific/Kiritimati", "1994-12-31"),
    ("America/St_Johns", "2006-10-29"),
    ("America/Havana", "2030-03-10"),
    ("America/Santiago", "2030-04-07"),
    ("Australia/Lord_Howe", "2030-10-06"),
    ("Antarctica/Troll", "2030-10-27"),
    ("Europe/London", "2400-03-26"),
    ("Etc/GMT+12", "1970-01-02"),
    ("Pacific/Auckland", "9998-12-30"),
]


def walk(zone, start, n, **rule):
    anchor = parse_instant(start, zone, "start")
    found, instant = [], anchor - 1
    while len(found) < n:
        found.append(instant := recurrence(zone, **rule).after(instant, anchor))
    return [format_local(instant, zone)[:16] for instant in found]


def test_a_fortnightly_meeting_keeps_its_local_time():
    assert walk("Europe/London", "2030-03-12 10:00", 3, days=14)[1:] == [
        "2030-03-26T10:00",
        "2030-04-09T10:00",
    ]


def test_a_short_month_does_not_move_the_months_after_it():
    assert walk("UTC", "2030-01-31 09:00", 3, months=1)[1:] == ["2030-02-28T09:00", "2030-03-31T09:00"]
    assert walk("UTC", "2028-02-29 09:00", 5, months=12)[3:] == ["2031-02-28T09:00", "2032-02-29T09:00"]


def test_a_step_in_a_gap_fires_as_the_gap_ends_and_moves_no_other():
    assert walk("Europe/Paris", "2030-03-30 02:30", 3, days=1)[1:] == ["2030-03-31T03:00", "2030-04-01T02:30"]


def test_an_anchor_in_the_second_pass_of_a_fold_is_an_occurrence():
    anchor = parse_instant("2030-10-27T02:30+01:00", None, "start")
    assert recurrence("Europe/Paris", days=1).after(anchor - DAY_MS // 2, anchor) == anchor


def test_excluded_dates_are_local():
    found = walk("Asia/Tokyo", "2030-12-23 00:30", 2, days=1, exclude=(("2030-12-24", "2030-12-26"),))
    assert found == ["2030-12-23T00:30", "2030-12-27T00:30"]


def draw(rng):
    zone, day = rng.choice(PLACES)
    near = (date.fromisoformat(day) - date(1970, 1, 1)).days * DAY_MS

    def instant(days):
        ms = near + rng.randint(-days * 48, days * 48) * 1_800_000 + rng.choice([0, 0, -1, 1, 60_000])
        return min(max(ms, 0), MAX_INSTANT_MS)

    cuts = (date.fromisoformat(day) + timedelta(days=n) for n in sorted(rng.sample(range(-6, 7), 4)))
    a, b, c, d = (str(each) for each in cuts)
    exclude = rng.choice([(), ((day, day),), ((a, b),), ((a, a), (c, d))])
    exclude = exclude if calendars.is_exclude(exclude) else ()
    anchor, (low, high) = (
        instant(rng.choice([1, 3, 31])),
        sorted(instant(rng.choice([1, 9, 99])) for _ in "ab"),
    )
    days = rng.choice(["*", "L", "L-1", "LW", "1W", "30W,31W", "L-30,2", "*/2"])
    weekdays = rng.choice(["*", "*", "5L", "sunL", "0#1,sat#5", "mon,7#2"])
    rule = rng.choice(
        [
            {"days": rng.choice([1, 1, 2, 7])},
            {"months": rng.choice([1, 2, 12])},
            {"every_ms": rng.choice([600_000, 7_200_001])},
            {"cron": f"{rng.choice(['0', '*/30'])} 0,2,23 {days} * {weekdays}"},
        ]
    )
    return zone, rule, exclude, anchor, low - 1, high


def by_the_model(zone, rule, exclude, anchor, low, high, backward):
    if "cron" in rule:
        runs = cron.by_day(cron.parse(rule["cron"], zone), low, high, backward)
    elif every := rule.get("every_ms"):
        runs = filter(None, [range(low + every - (low - anchor) % every, high + 1, every)])
    else:
        runs = calendars.by_step(rule.get("days"), rule.get("months"), zone, anchor, low, high, backward)
    runs = list(calendars.without(runs, exclude, zone, backward))
    return list(chain.from_iterable(runs[::-1] if backward else runs))


def test_the_product_and_the_model_agree():
    rng = random.Random(14)
    for _ in range(1500):
        case = zone, rule, exclude, anchor, low, high = draw(rng)
        expected = by_the_model(*case, backward=rng.random() < 0.5)
        product, n = recurrence(zone, exclude=exclude, **rule), rng.choice([1, 3, 50_000])
        first = product.after(low, anchor)
        assert first == expected[0] if expected else first is None or first > high, case
        assert list(product.newest(low, high, n, anchor)) == expected[-n:], case
        exact = len(expected)
        assert product.count(low, high, n, anchor) == (exact if "every_ms" in rule else min(exact, n)), case


@pytest.mark.parametrize("rule", [{"days": 1}, {"months": 1}, {"every_ms": 1000}, {"cron": "0 9 LW * *"}])
def test_an_exclusion_to_the_end_of_time_is_passed_in_one_step(rule):
    product = recurrence("Europe/London", exclude=(("2031-01-01", "9998-12-31"),), **rule)
    new_year = parse_instant("2031-01-01", "UTC", "t")
    assert product.after(new_year - 1, 0) is None
    assert new_year - 32 * DAY_MS < product.newest(0, MAX_INSTANT_MS, 1, 0)[0] < new_year


def test_counting_a_calendar_interval_does_not_walk_it(monkeypatch):
    rule, asked = recurrence("Pacific/Apia", days=1), []
    monkeypatch.setattr(spans, "spans", lambda *year, real=spans.spans: asked.append(year) or real(*year))
    anchor = parse_instant("2005-01-01 12:00", "Pacific/Apia", "t")
    assert rule.count(anchor, parse_instant("2015-01-01 12:00", "Pacific/Apia", "t"), 20_000, anchor) == 3651
    assert len(asked) < 50


@pytest.mark.parametrize(
    "exclude",
    [
        (("2030-01-02", "2030-01-01"),),
        (("2030-01-01", "2030-01-01"), ("2030-01-02", "2030-01-02")),
        (("20300101", "2030-01-01"),),
        (("1969-12-31", "2030-01-01"),),
        (("2030-02-30", "2030-03-01"),),
    ],
)
def test_exclusions_that_are_not_in_their_stored_form_are_invalid(exclude):
    assert not calendars.is_exclude(exclude)
    with pytest.raises(Refused, match="exclude has"):
        recurrence("UTC", days=1, exclude=exclude)
