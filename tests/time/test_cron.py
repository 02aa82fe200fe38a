import random
import re
from datetime import datetime

import pytest
from cronsim import CronSim

from duebook.errors import Refused
from duebook.time.cron.rule import parse_cron
from duebook.time.instants import MAX_INSTANT_MS, format_local, parse_instant


def ms(text):
    return parse_instant(text, "UTC", "t")


def walk(rule, instant, n):
    found = []
    while len(found) < n and (instant := rule.after(instant)) is not None:
        found.append(instant)
    return found


@pytest.mark.parametrize(
    ("expression", "zone", "after", "expected"),
    [
        # A gap is made up once, and only for a fixed time.
        ("10,40 2 * * *", "Europe/Paris", "2030-03-31", ["03-31T03:00+02", "04-01T02:10+02"]),
        ("0 2,3 * * *", "Europe/Paris", "2030-03-31", ["03-31T03:00+02", "04-01T02:00+02"]),
        ("*/40 2 * * *", "Europe/Paris", "2030-03-31", ["04-01T02:00+02", "04-01T02:40+02"]),
        ("0 12 * * *", "Pacific/Fakaofo", "2011-12-29", ["12-29T12:00-11", "12-31T12:00+13"]),
        # A fixed time takes a fold's first pass, and a star takes both.
        ("30 2 * * *", "Europe/Paris", "2030-10-27", ["10-27T02:30+02", "10-28T02:30+01"]),
        ("30 2 * * *", "Europe/Paris", "2030-10-27 01:10", ["10-28T02:30+01", "10-29T02:30+01"]),
        ("30 * * * *", "Europe/Paris", "2030-10-27", ["10-27T02:30+02", "10-27T02:30+01"]),
        ("*/30 23 * * *", "America/St_Johns", "2006-10-29 02:15", ["10-28T23:30-03", "10-29T23:00-03"]),
        # The day fields are ORed unless one starts with a star.
        ("0 0 5 * 1", "UTC", "2030-06-01", ["06-03T00:00+00", "06-05T00:00+00"]),
        ("0 0 */4 * 1", "UTC", "2030-06-01", ["06-17T00:00+00", "07-01T00:00+00"]),
        ("0 0 * * 6-0", "UTC", "2030-06-01", ["06-02T00:00+00", "06-08T00:00+00"]),
        ("0 0 * * sun-sun", "UTC", "2030-06-01", ["06-02T00:00+00", "06-09T00:00+00"]),
        # The days that move. June 2030 starts on a Saturday and ends on a Sunday.
        ("0 0 L,l-3 * *", "UTC", "2030-06-01", ["06-27T00:00+00", "06-30T00:00+00"]),
        ("0 0 1W,LW * *", "UTC", "2030-06-01", ["06-03T00:00+00", "06-28T00:00+00"]),
        ("0 0 15W,16W * *", "UTC", "2030-06-01", ["06-14T00:00+00", "06-17T00:00+00"]),
        ("0 0 31W * *", "UTC", "2030-06-01", ["07-31T00:00+00", "08-30T00:00+00"]),
        ("0 0 * * 5L,mon#1", "UTC", "2030-06-01", ["06-03T00:00+00", "06-28T00:00+00"]),
        ("0 0 * * 7#5", "UTC", "2030-06-01", ["06-30T00:00+00", "09-29T00:00+00"]),
        ("20/25 0 * June Monday", "UTC", "2030-06-01", ["06-03T00:20+00", "06-03T00:45+00"]),
    ],
)
def test_rule_follows_debian(expression, zone, after, expected):
    rule = parse_cron(expression, zone)
    found = walk(rule, ms(after), 2)
    shown = [format_local(instant, zone) for instant in found]
    assert [text[5:16] + text[19:22] for text in shown] == expected
    assert rule.newest(ms(after), found[-1], 10) == found
    assert rule.count(ms(after), found[-1], 10) == 2


@pytest.mark.parametrize(
    ("expression", "why"),
    [
        ("0 20-3 * * *", "20-23,0-3"),
        ("0 20-3/3 * * *", "20,23,2"),
        ("0 0 * * sat-tue", "sat,sun,mon,tue"),
        ("0 0 * nov-feb *", "nov,dec,jan,feb"),
        ("*/10 * * * * *", "6 fields"),
        ("*/120 * * * *", "use an interval"),
        ("? 0 1 * *", "Write * or a value"),
        ("0 0 L-31 * *", "L-1 to L-30"),
        ("0 0 1-5W * *", "L, L-3, LW and 15W"),
        ("0 0 * * 1#6", "1#1 to 1#5, or 1L"),
        ("0 0 * * L", "friL and mon#1"),
        ("0 0 L-29 2 *", "never fires"),
        ("0 0 */31 * mon#2", "never fires"),
        ("0 0 31 4,6 *", "never fires"),
        ("*/2/2 * * * *", "minute field"),
        ("0 \u0669 * * *", "hour field"),
        ("@sometimes", "@daily"),
        ("1," * 600 + "1 * * * *", "at most 1000"),
    ],
)
def test_refused_rule_gives_the_way_out(expression, why):
    with pytest.raises(Refused, match=f"^--cron .*{re.escape(why)}") as caught:
        parse_cron(expression, "UTC", "--cron")
    assert caught.value.code == "invalid_rule"


def test_expression_is_kept_as_written_but_for_spacing_and_macros():
    assert parse_cron(" 05\t9  * * Mon-FRI\r\n", "utc").expression == "05 9 * * Mon-FRI"
    assert parse_cron("@Weekly", "asia/tokyo") == parse_cron("0 0 * * 0", "Asia/Tokyo")


def test_occurrences_stay_inside_the_range_of_instants():
    for zone in ("Pacific/Kiritimati", "Etc/GMT+12"):
        rule = parse_cron("* * * * *", zone)
        assert walk(rule, -(10**20), 1) == [0]
        assert walk(rule, MAX_INSTANT_MS - 60_000, 5) == [MAX_INSTANT_MS - 59_999]
        assert rule.after(10**20) is None
        assert rule.newest(-(10**20), 10**20, 1) == [MAX_INSTANT_MS - 59_999]
        assert rule.count(-(10**20), 10**20, 20_000) == 20_000
        assert (rule.newest(60_000, 0, 5), rule.count(60_000, 0, 5)) == ([], 0)


def test_rule_that_always_falls_in_a_gap_has_no_occurrence():
    assert parse_cron("* 2 25-31 3 */7", "Europe/Paris").after(ms("2030-01-01")) is None


@pytest.mark.parametrize("expression", ["0 0 29 2 */7", "30 2 25-31 3 *", "*/30 2 31 3,10,12 *", "0 0 1 1 *"])
@pytest.mark.parametrize("zone", ["Europe/Paris", "Pacific/Auckland"])
def test_centuries_are_counted_as_they_are_walked(expression, zone):
    rule, start_ms, end_ms = parse_cron(expression, zone), ms("1990-07-01"), ms("2450-07-01")
    found = [instant for instant in walk(rule, start_ms, 4000) if instant <= end_ms]
    assert 10 < len(found) < 4000
    assert rule.count(start_ms, end_ms, 20_000) == len(found)
    assert rule.newest(start_ms, end_ms, 20_000) == found
    assert rule.count(start_ms, end_ms, 7) == 7


def test_calendar_agrees_with_cronsim_in_utc():
    rng = random.Random(4)
    choices = [
        ["*", "0", "7,59", "*/25"],
        ["*", "0", "23", "3-9/2"],
        ["*", "1", "29", "*/10", "28-31", "L", "LW"],
        ["*", "2", "12", "*/5"],
        ["*", "0", "7", "*/3", "2-4", "3/2"],
    ]
    for _ in range(300):
        expression = " ".join(map(rng.choice, choices))
        start = rng.randrange(MAX_INSTANT_MS // 1000 - 400 * 365 * 86_400) * 1000
        peer = CronSim(expression, datetime.fromisoformat(format_local(start, "UTC")))
        expected = [int(next(peer).timestamp()) * 1000 for _ in range(4)]
        assert walk(parse_cron(expression, "UTC"), start, 4) == expected, expression
