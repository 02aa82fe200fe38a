"""Rules and dates as people and other programs write them."""

import re
from datetime import UTC, date, datetime, timedelta

import pytest

from duebook.errors import Refused
from duebook.options import OPTIONS
from duebook.time.dates import parse_exclusions
from duebook.time.describe import describe_exclusions, describe_rule
from duebook.time.durations import HOUR_MS, format_interval
from duebook.time.instants import format_instant, parse_end, parse_instant
from duebook.time.written import WrittenRule, parse_every, parse_rule


@pytest.mark.parametrize(
    ("values", "rule"),
    [
        (["1d", "day", "Every Day", "daily", "P1D", " 1 day\r\n"], WrittenRule("calendar", days=1)),
        (["2w", "14d", "1w7d", "fortnight", "other week"], WrittenRule("calendar", days=14)),
        (["1mo", "1 month", "monthly", "P1M"], WrittenRule("calendar", months=1)),
        (["1y6mo", "1.5y", "18 months"], WrittenRule("calendar", months=18)),
        (
            ["24h", "86400", 86_400, timedelta(days=1), "PT24H", "rate(1 day)"],
            WrittenRule("every", 24 * HOUR_MS),
        ),
        (["1d12h", "1.5d", "@every 36h"], WrittenRule("every", 36 * HOUR_MS)),
    ],
)
def test_whole_days_and_months_keep_local_time_and_all_else_is_real_time(values, rule):
    assert {parse_every(value) for value in values} == {rule}
    assert parse_every(format_interval(rule.every_ms, rule.days, rule.months)) == rule


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ("day at 9am", "the cron rule '0 9 * * *'"),
        ("Tuesday 7:30 pm", "the cron rule '30 19 * * tue'"),
        ("mon, wed and fri at 8", "'0 8 * * mon,wed,fri'"),
        ("weekday", "'0 9 * * mon-fri' (for 09:00)"),
        ("last Friday of the month at noon", "'0 12 * * friL'"),
        ("last day of the month at 5pm", "'0 17 L * *'"),
        ("other tuesday", "the interval 2w, and give the first date and time as its start"),
        ("night at 9", "write a cron rule such as"),
        ("*/5 * * * *", "Give '*/5 * * * *' as the cron rule"),
        ("1M", "1m for minutes, or 1mo for months"),
        ("1mo15d", "whole number of months"),
        ("0d", "too short"),
    ],
)
def test_what_is_no_interval_is_refused_with_what_to_write(value, advice):
    with pytest.raises(Refused, match=f"^--every .*{re.escape(advice)}"):
        parse_every(value, "--every")


@pytest.mark.parametrize(
    ("text", "cron", "zone"),
    [
        ("CRON_TZ=asia/tokyo 0 9 * * 1-5", "0 9 * * 1-5", "Asia/Tokyo"),
        ('TZ="Europe/Paris"  @daily', "0 0 * * *", "Europe/Paris"),
        ("'0 9 * * *'", "0 9 * * *", None),
        ("0 9 ? * MON-FRI", "0 9 * * MON-FRI", None),
        ("0 9 ? * mon#2", "0 9 * * mon#2", None),
        ("0 0 L * ?", "0 0 L * *", None),
        ("cron(15 7 ? * 2-6 *)", "15 7 * * mon-fri", "UTC"),
        ("cron(0 9 ? * 6L,2#1 *)", "0 9 * * friL,mon#1", "UTC"),
        ("cron(0 9 ? * 2/2 *)", "0 9 * * mon-sat/2", "UTC"),
        ("CRON(0/30 20-2 ? * 7-1 *)", "0/30 20-23,0-2 * * sat,sun", "UTC"),
    ],
)
def test_a_dialect_with_one_meaning_is_read(text, cron, zone):
    assert parse_rule(text) == WrittenRule("cron", cron=cron, zone=zone)


def test_a_dialects_interval_is_an_interval():
    assert parse_rule("@every 20s") == WrittenRule("every", 20_000)
    assert parse_rule("rate(20 minutes)") == WrittenRule("every", 1_200_000)


def test_a_given_zone_replaces_the_one_that_aws_assumes_but_not_one_that_is_written():
    assert parse_rule("cron(0 9 * * ? *)", zone="Asia/Tokyo").zone is None
    with pytest.raises(Refused, match="has the zone UTC, but Asia/Tokyo was given too"):
        parse_rule("TZ=UTC 0 9 * * *", zone="Asia/Tokyo")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (
            "15 7 ? * 2-6",
            ["'15 7 * * mon-fri' if it is from Quartz", "'15 7 * * tue-sat' if it is from Spring"],
        ),
        (
            "cron(0 7 * * 1-5)",
            ["'0 7 * * sun-thu' if it is from AWS", "'0 7 * * mon-fri' if it is from cron"],
        ),
        ("0 30 4 * * ?", ["Quartz", "Write '30 4 * * *'."]),
        ("0 0 12 * * 0-7", ["Spring", "'0 12 * * sun-sat'"]),
        ("0 15 10 ? * 6L 2030", ["Quartz", "'15 10 * * friL'", "keep to 2030"]),
        ("0 12 ? * 2 *", ["AWS", "'0 12 * * mon'"]),
        ("*/10 * * * * *", ["every 10s", "year, write '*/10 * * * *'"]),
        ("cron(0 9 1 1 ? 2031)", ["'0 9 1 1 *'", "keep to 2031"]),
        ("H H(0-7) * * 1-5", ["Jenkins", "'0 0 * * 1-5', with jitter 8h"]),
        ("H/15 * * * *", ["'*/15 * * * *', with jitter 15m"]),
        ("0 */72 * * *", ["'0 0 * * *'", "every 72h"]),
        ("0 0 */45 * mon", ["'0 0 */31 * mon'", "every 45d"]),
        ("0 0 27-L * *", ["'0 0 27-31 * *'"]),
        ("0 0 * * L5", ["'0 0 * * 5L'"]),
        ("every monday at 9 am", ["'0 9 * * mon'"]),
        ("0 25 ? * MON", ["'25' in its hour field"]),
    ],
)
def test_any_other_dialect_is_named_with_the_rule_to_write(text, advice):
    with pytest.raises(Refused) as caught:
        parse_rule(text, "--cron")
    assert [words for words in advice if words not in caught.value.message] == []


@pytest.mark.parametrize(
    "value",
    [
        "2030-12-24..2030-12-26,2031-01-01",
        "2031-01-01; 2030/12/24 - 2030/12/26\r\n",
        "Dec 24, 2030 to Thu, 26 Dec 2030 and 1 JAN 2031",
        "2030-12-24/2030-12-26 2031-01-01",
        ["2030-12-26", "2030-12-24", " ", "20301225", date(2031, 1, 1), "2030-12-25"],
        [(date(2030, 12, 24), "2030-12-26"), "2031-01-01"],
        {date(2030, 12, day): "Christmas" for day in (24, 25, 26)} | {date(2031, 1, 1): "New Year"},
    ],
)
def test_exclusions_are_sorted_and_merged_however_they_are_written(value):
    exclude = parse_exclusions(value)
    assert exclude == (("2030-12-24", "2030-12-26"), ("2031-01-01", "2031-01-01"))
    assert parse_exclusions(OPTIONS["exclude"].kind.to_json(exclude)) == parse_exclusions(exclude) == exclude
    assert describe_exclusions(exclude) == "2030-12-24 to 2030-12-26 and 2031-01-01"


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("25 Dec", "with its year"),
        ("01/02/2030", "either order"),
        ("2030-12-26..2030-12-24", "ends before it starts"),
        ("2030-12-25 10:00", "more than a date"),
        (datetime(2030, 12, 25, tzinfo=UTC), "time of day"),
        ("saturday", "cron rule"),
        ("2030-02-30", "no such date"),
        (5, "not a date"),
        ([date(2030, 1, 1) + timedelta(days=2 * n) for n in range(1001)], "more than 1,000"),
    ],
)
def test_an_unclear_exclusion_is_refused_with_the_cause(value, cause):
    with pytest.raises(Refused, match=f"^--exclude .*{cause}"):
        parse_exclusions(value, "--exclude")


@pytest.mark.parametrize(
    ("value", "end"),
    [
        ("2030-03-08", "2030-03-09T05:00:00Z"),
        (date(2030, 3, 8), "2030-03-09T05:00:00Z"),
        ("Friday", "2030-03-09T05:00:00Z"),
        ("Mar 6", "2030-03-07T05:00:00Z"),
        ("2030-03-08 00:00", "2030-03-08T05:00:00Z"),
        ("2030-03-08 UTC", "2030-03-09T00:00:00Z"),
        # Havana's clocks skip the first of these midnights, and repeat the second.
        ("2030-03-09", "2030-03-10T05:00:00Z"),
        ("2030-11-02", "2030-11-03T04:00:00Z"),
    ],
)
def test_a_bare_date_as_the_end_includes_that_day(value, end):
    now_ms = parse_instant("2030-03-06 12:00", "UTC", "now")
    assert format_instant(parse_end(value, "America/Havana", "until", now_ms)) == end


@pytest.mark.parametrize(
    ("start", "rule", "words"),
    [
        ("2030-03-12 10:00", {"days": 14}, "every 2 weeks on Tuesday at 10:00"),
        ("2030-03-12 10:00:30", {"days": 1}, "every day at 10:00:30"),
        (
            "2030-01-31",
            {"months": 1},
            "every month on the 31st (or the last day of a shorter month) at 00:00",
        ),
        ("2030-07-04 09:00", {"months": 24}, "every 2 years on 4 July at 09:00"),
        ("2030-01-01", {"cron": "0 9 1,L * *"}, "at 09:00 on the 1st and the last day of every month"),
        (
            "2030-01-01",
            {"cron": "0 9 L-3 * *"},
            "at 09:00 on the day 3 days before the last day of every month",
        ),
        ("2030-01-01", {"cron": "0 9 LW 6 *"}, "at 09:00 on the last weekday of June"),
        ("2030-01-01", {"cron": "0 9 15W * *"}, "at 09:00 on the weekday nearest the 15th of every month"),
        (
            "2030-01-01",
            {"cron": "0 9 * * 5L,1#1"},
            "at 09:00 on the first Monday and the last Friday of every month",
        ),
    ],
)
def test_each_form_is_described(start, rule, words):
    anchor = parse_instant(start, "Europe/London", "start")
    assert describe_rule("Europe/London", anchor, **rule) == f"{words} (Europe/London)"
