from datetime import UTC, datetime
from itertools import chain, islice

import pytest
from croniter import croniter

from duebook_model import cron
from duebook_model.records import LAST_INSTANT


def upcoming(expression, zone, after, count):
    """Times are UTC."""
    low = int(datetime.fromisoformat(after).replace(tzinfo=UTC).timestamp() * 1000)
    instants = chain.from_iterable(cron.by_day(cron.parse(expression, zone), low, LAST_INSTANT))
    return [f"{datetime.fromtimestamp(ms / 1000, UTC):%m-%d %H:%M}" for ms in islice(instants, count)]


def test_a_fixed_time_fires_in_the_first_pass_of_a_fold_only():
    assert upcoming("30 1 * * *", "America/New_York", "2027-11-07", 2) == ["11-07 05:30", "11-08 06:30"]


def test_a_starred_time_fires_in_both_passes_of_a_fold():
    assert upcoming("*/60 1 * * *", "America/New_York", "2027-11-07", 2) == ["11-07 05:00", "11-07 06:00"]


def test_fixed_times_in_a_gap_fire_once_at_its_end():
    assert upcoming("10,40 2 * * *", "America/New_York", "2027-03-14", 2) == ["03-14 07:00", "03-15 06:10"]


def test_a_starred_time_in_a_gap_is_not_made_up():
    assert upcoming("*/30 2 * * *", "America/New_York", "2027-03-14", 1) == ["03-15 06:00"]


def test_a_day_that_a_zone_left_out_is_not_made_up():
    assert upcoming("0 12 * * *", "Pacific/Apia", "2011-12-29", 2) == ["12-29 22:00", "12-30 22:00"]


def test_the_day_fields_are_ored_unless_one_starts_with_a_star():
    assert upcoming("0 0 2 * mon", "UTC", "2027-01-01", 2) == ["01-02 00:00", "01-04 00:00"]
    assert upcoming("0 0 */2 * mon", "UTC", "2027-01-01", 2) == ["01-11 00:00", "01-25 00:00"]


@pytest.mark.parametrize("weekdays", ["5-0", "5-7", "Fri-Sunday", "5/1"])
def test_a_weekday_range_may_end_in_sunday(weekdays):
    days = ["01-08 00:00", "01-09 00:00", "01-10 00:00", "01-15 00:00"]
    assert upcoming(f"0 0 * * {weekdays}", "UTC", "2027-01-04", 4) == days


@pytest.mark.parametrize(
    ("ours", "croniters"),
    [
        ("L * *", "L * *"),
        ("1W * *", "1W * *"),
        ("28W * *", "28W * *"),
        ("* * friL", "* * L5"),
        ("* * 0#5", "* * 0#5"),
    ],
)
def test_days_that_move_agree_with_croniter(ours, croniters):
    peer = croniter(f"0 0 {croniters}", datetime(2027, 1, 1))
    expected = [f"{peer.get_next(datetime):%m-%d %H:%M}" for _ in range(60)]
    assert upcoming(f"0 0 {ours}", "UTC", "2027-01-01", 60) == expected


@pytest.mark.parametrize(
    "expression",
    [
        "* * * *",
        "* * * * * *",
        "5-1 * * * *",
        "*/0 * * * *",
        "*/61 * * * *",
        "0 0 L-31 * *",
        "0 0 * * L",
        "0 0 * * 1#6",
        "0 0 1-5W * *",
        "0 0 30W 2 *",
        "0 0 31 4 *",
        "0 0 * * mo",
    ],
)
def test_what_the_specification_does_not_allow_is_invalid(expression):
    assert cron.parse(expression, "UTC") is None
