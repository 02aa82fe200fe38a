import random
from datetime import timedelta

import pytest

from duebook.errors import Refused
from duebook.time.durations import MAX_DURATION_MS, format_duration, format_relative, parse_duration


@pytest.mark.parametrize(
    ("ms", "values"),
    [
        (0, [0, 0.0, "0", "0s", "PT0S", timedelta()]),
        (1, ["1ms", "0.0001", 1e-9, timedelta(microseconds=1)]),
        (300, [0.1 + 0.2, ".3s", "300 ms"]),
        (90_000, [90, 90.0, "90", " 90 s\r\n", "1m30s", "+90s", "in 90 seconds"]),
        (600_000, ["10m", "10 MIN", "PT10M", "pt600s", "every 10 minutes"]),
        (5_400_000, ["1h30m", "1H 30M", "1.5h", "1 hour and 30 minutes", "1 hr, 30 min", "PT1H30M"]),
        (604_800_000, ["1w", "7d", "7 Days", "P1W", "P6DT24H", timedelta(weeks=1)]),
    ],
)
def test_spellings_of_one_duration_agree(ms, values):
    assert [parse_duration(value, "--in") for value in values] == [ms] * len(values)


@pytest.mark.parametrize(
    ("values", "why"),
    [
        (["1mo", "2 months", "1y", "P1M", "P1Y"], "months or years"),
        (["3M"], "minutes or months"),
        (["1m2d", "1h1h"], "largest first"),
        ([-1, -0.5, -1e-9, "-5m", timedelta(seconds=-1)], "negative"),
        ([10**30, 1e300, "9" * 40, timedelta.max], "too long"),
        (["", "soon", "1h30", "1:30", "1,5h", "1e3", "P", "PT", "\u0663s", True, None, float("nan")], "90s"),
    ],
)
def test_refused_duration_says_why(values, why):
    for value in values:
        with pytest.raises(Refused, match=f"^--every .*{why}") as caught:
            parse_duration(value, "--every")
        assert caught.value.code == "invalid_duration"


def test_formatted_duration_reads_back():
    assert [format_duration(ms) for ms in (0, 5_400_000, 86_401_500)] == ["0s", "1h30m", "1d1s500ms"]
    rng = random.Random(1)
    for ms in [MAX_DURATION_MS, *(rng.randrange(10 ** rng.randint(1, 13)) for _ in range(200))]:
        assert parse_duration(format_duration(ms), "d") == ms


def test_relative_time_uses_one_rounded_unit():
    seconds = [0, -5, 59.9, 240, 3599, 5400, -10_800, 3 * 86_400, 3653 * 86_400]
    assert [format_relative(int(s * 1000)) for s in seconds] == [
        *("now", "5 s ago", "in 1 min", "in 4 min", "in 1 h", "in 90 min"),
        *("3 h ago", "in 3 days", "in 10 years"),
    ]
