import random
import re
from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from duebook.errors import Refused
from duebook.time.instants import (
    MAX_INSTANT_MS,
    format_human,
    format_instant,
    format_local,
    from_datetime,
    parse_instant,
    to_datetime,
)
from duebook.time.zones import zone_names


def ms(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


@pytest.mark.parametrize(
    "text",
    [
        "2030-06-05T21:00:00+08:00",
        "2030-06-05t13:00:00z",
        " 2030-06-05   21:00\r\n",
        "2030-06-05T21",
        "2030/6/5 21:00",
        "2030.06.05 9pm",
        "20300605T130000Z",
        "2030-06-05T21:00:00.000000+0800",
        "2030-06-05 21:00 +08",
        "2030-06-05 08:00\N{MINUS SIGN}05:00",
        "2030-06-05 13:00 UTC",
        "2030-06-05 21:00 UTC+8",
        "2030-06-05 21:00:00 +0800 CST",
        "2030-06-05 22:00 asia/tokyo",
        "2030-06-05 09:00 America/New York",
        "2030-06-05 22:00 (Asia/Tokyo)",
        "2030-06-05T22:00+09:00[Asia/Tokyo]",
        "2030-06-05T13:00Z[Asia/Tokyo]",
        "June 5, 2030 at 9:00 PM",
        "June 5th 2030, 9\N{NARROW NO-BREAK SPACE}p.m.",
        "5 jun 2030 21:00",
        "05-Jun-2030 21:00",
        "2030-Jun-05 21:00",
        "9pm on Wednesday, 5th of June 2030",
        "Wed, 05 Jun 2030 13:00:00 GMT",
        "Wed Jun  5 21:00:00 CST 2030",
        "Wed Jun 05 2030 21:00:00 GMT+0800 (China Standard Time)",
        "Wed 2030-06-05 21:00:00 CST",
    ],
)
def test_spellings_of_one_instant_agree(text):
    assert parse_instant(text, "Asia/Shanghai", "--at") == ms("2030-06-05T13:00Z")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2030-06-05", "2030-06-05T00:00-04:00"),
        ("2030-06-05 12am", "2030-06-05T00:00-04:00"),
        ("2030-06-05 12:30 pm", "2030-06-05T12:30-04:00"),
        ("2030-06-05T24:00", "2030-06-06T00:00-04:00"),
        ("2030-06-05T10:00:00.0001", "2030-06-05T10:00:00.001-04:00"),
        ("2030-11-03 01:30 EST", "2030-11-03T01:30-05:00"),
        ("2030-11-03T01:30-04:00[America/Toronto]", "2030-11-03T01:30-04:00"),
        ("2030-11-03 02:00", "2030-11-03T02:00-05:00"),
        ("2030-03-10 03:00", "2030-03-10T03:00-04:00"),
        ("now", "2030-06-05T22:00-04:00"),
        ("23:00", "2030-06-05T23:00-04:00"),
        ("22:00", "2030-06-06T22:00-04:00"),
        ("9am", "2030-06-06T09:00-04:00"),
        ("03:00 UTC", "2030-06-06T03:00Z"),
        ("today 09:00", "2030-06-05T09:00-04:00"),
        ("Tomorrow at 23:00", "2030-06-06T23:00-04:00"),
        ("noon tomorrow", "2030-06-06T12:00-04:00"),
        ("wednesday 9am", "2030-06-12T09:00-04:00"),
        ("Feb 29 9am", "2032-02-29T09:00-05:00"),
    ],
)
def test_local_time_is_read_in_the_zone(text, expected):
    assert parse_instant(text, "America/Toronto", "--at", ms("2030-06-05T22:00-04:00")) == ms(expected)


@pytest.mark.parametrize(
    ("text", "code", "why"),
    [
        ("01/02/2030 09:00", "invalid_time", "either order"),
        ("1.2.2030", "invalid_time", "either order"),
        ("1900000000", "invalid_time", "bare number"),
        ("20300605", "invalid_time", "bare number"),
        ("2030-02-29", "invalid_time", "no such date"),
        ("2030-13-01", "invalid_time", "no such date"),
        ("2030-06-05 25:00", "invalid_time", "no such time"),
        ("2030-06-05 13pm", "invalid_time", "1 to 12"),
        ("2030-06-05 09:00+25:00", "invalid_time", "no such offset"),
        ("2030-06-05 09:00-17:00", "invalid_time", "no such offset"),
        ("2030-06-05-09:00", "invalid_time", "not a date and time"),
        ("Mon 2030-06-05", "invalid_time", "is a Wednesday"),
        ("09:00", "invalid_time", "full date"),
        ("2030-06-05T09:00+01:00[Europe/Paris]", "invalid_time", "2030-06-05T09:00+02:00"),
        ("2030-06-05 09:00 PST", "invalid_time_zone", "America/Los_Angeles"),
        ("2030-06-05 09:00 Europe/Pariss", "invalid_time_zone", "Europe/Paris."),
        ("1969-12-31T23:59:59Z", "time_out_of_range", "1970 to 9998"),
        ("0001-01-01T00:00+14:00", "time_out_of_range", "1970 to 9998"),
        ("9999-12-31T24:00", "time_out_of_range", "1970 to 9998"),
        ("2030-03-31 02:30", "nonexistent_time", "2030-03-31T02:30+02:00 or 2030-03-31T02:30+01:00"),
        ("2030-10-27 02:30", "ambiguous_time", "2030-10-27T02:30+02:00 or 2030-10-27T02:30+01:00"),
    ],
)
def test_refused_time_says_why(text, code, why):
    with pytest.raises(Refused, match=f"^end_at .*{re.escape(why)}") as caught:
        parse_instant(text, "Europe/Paris", "end_at")
    assert caught.value.code == code


def test_local_time_needs_a_zone():
    with pytest.raises(Refused) as caught:
        parse_instant("2030-06-05T09:00", None, "at")
    assert caught.value.code == "invalid_time_zone"
    assert parse_instant("2030-06-05T09:00 Asia/Dubai", None, "at") == ms("2030-06-05T05:00Z")


def test_next_such_time_is_refused_only_while_its_fold_lies_ahead():
    with pytest.raises(Refused, match="happens twice"):
        parse_instant("02:30", "Europe/Paris", "at", ms("2030-10-27T02:45+02:00"))
    assert parse_instant("02:30", "Europe/Paris", "at", ms("2030-10-27T04:00Z")) == ms("2030-10-28T01:30Z")


def test_every_format_reads_back():
    rng = random.Random(3)
    for zone in zone_names():
        for instant in (0, MAX_INSTANT_MS, rng.randrange(MAX_INSTANT_MS)):
            assert parse_instant(format_instant(instant), None, "t") == instant
            assert parse_instant(format_local(instant, zone), None, "t") == instant
            assert parse_instant(format_human(instant, zone), zone, "t") == instant // 1000 * 1000
            assert from_datetime(to_datetime(instant, zone), "t") == instant


def test_formats_are_as_documented():
    instant = ms("2030-06-05T01:00Z")
    assert format_instant(instant) == "2030-06-05T01:00:00Z"
    assert format_instant(instant + 50) == "2030-06-05T01:00:00.050Z"
    assert format_local(instant, "Asia/Kolkata") == "2030-06-05T06:30:00+05:30"
    assert format_human(instant, "Asia/Tokyo") == "Wed 2030-06-05 10:00:00 JST"


def test_datetime_is_never_made_early():
    assert from_datetime(datetime(1970, 1, 1, 0, 0, 1, 1, UTC), "at") == 1001


def test_fold_of_a_datetime_chooses_its_pass():
    first = datetime(2030, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Paris"))
    assert from_datetime(first, "at") == ms("2030-10-27T00:30Z")
    assert from_datetime(first.replace(fold=1), "at") == ms("2030-10-27T01:30Z")


@pytest.mark.parametrize(
    ("value", "code"),
    [
        (datetime(2030, 1, 1), "naive_datetime"),
        (datetime(2030, 3, 31, 2, 30, tzinfo=ZoneInfo("Europe/Paris")), "nonexistent_time"),
        (datetime(2030, 3, 31, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1), "nonexistent_time"),
        (datetime.max.replace(tzinfo=timezone(timedelta(hours=-12))), "time_out_of_range"),
        (datetime.min.replace(tzinfo=ZoneInfo("Asia/Tokyo")), "time_out_of_range"),
        (date(2030, 1, 1), "invalid_time"),
    ],
)
def test_datetime_that_names_no_instant_is_refused(value, code):
    with pytest.raises(Refused) as caught:
        from_datetime(value, "at")
    assert caught.value.code == code
