"""The calendars that people live by, from the words that they write to the fires that they get."""

from datetime import UTC, date

import pytest

import duebook
from support.cli import Cli


@duebook.task
def meet(): ...


CASES = {
    "fortnightly": (
        {"every": "2w", "start": "2030-03-12 10:00", "tz": "Europe/London", "until": "2030-04-09"},
        ["2030-03-12T10:00", "2030-03-26T10:00", "2030-04-09T09:00"],
    ),
    "monthly": (
        {"every": "1mo", "start": "2030-01-31 09:00", "tz": "UTC", "until": "2030-03-31"},
        ["2030-01-31T09:00", "2030-02-28T09:00", "2030-03-31T09:00"],
    ),
    "real time": (
        {"every": "24h", "start": "2030-03-30 10:00", "tz": "Europe/London", "until": "2030-03-31"},
        ["2030-03-30T10:00", "2030-03-31T10:00"],
    ),
    "last Fridays but one": (
        {
            "cron": "CRON_TZ=Asia/Tokyo 0 8 * * friL",
            "exclude": "2030-02-20..2030-02-22",
            "until": "2030-03-29",
        },
        ["2030-01-24T23:00", "2030-03-28T23:00"],
    ),
    "from AWS": (
        {"cron": "cron(15 7 ? * 5-6 *)", "until": "2030-01-06"},
        ["2030-01-03T07:15", "2030-01-04T07:15"],
    ),
}
NOW = "2030-01-01T00:00:00Z"


def minutes(moments):
    return [f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M}" for moment in moments]


@pytest.mark.parametrize("case", CASES)
def test_next_upcoming_and_the_fires_agree(case, tmp_path):
    options, expected = CASES[case]
    assert minutes(duebook.upcoming(**options, after=NOW)) == expected
    flags = [
        word for name, value in options.items() for word in (f"--{name.replace('start', 'from')}", value)
    ]
    printed = Cli(tmp_path / "none.db", tmp_path, TZ="America/Lima").json("next", *flags, "--after", NOW)
    assert [text[:16] for text in printed] == expected
    with duebook.open(tmp_path / "app.db", clock=duebook.ManualClock(NOW)) as book:
        schedule = book.add(meet, **options)
        book.advance("100d")
        assert minutes(fire.due_at for fire in reversed(book.fires(schedule))) == expected


@pytest.mark.parametrize("rule", [{"every": "1d"}, {"cron": "0 0 * * *"}, {"every": "24h"}])
def test_ten_years_down_make_one_fire_that_counts_no_holiday(rule, tmp_path):
    clock, holidays = duebook.ManualClock(NOW), [date(year, 12, 25) for year in range(2030, 2040)]
    with duebook.open(tmp_path / "app.db", clock=clock) as book:
        schedule = book.add(meet, exclude=holidays, **rule)
        clock.set("2040-01-01T00:00:00Z")
        book.run_due()
        assert [fire.coalesced for fire in book.fires(schedule)] == [3652 - 10]


def test_a_rule_with_nothing_left_has_no_next_times():
    assert duebook.upcoming(every="1d", until="2029-12-31", after=NOW) == []
