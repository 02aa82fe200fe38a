"""Valid inputs, and ways to spoil them."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from random import Random
from typing import Any
from zoneinfo import ZoneInfo

CRONS = (
    *("* * * * *", "0 9 * * 1-5", "*/15 0-6,22 1,15 jan-mar SUN", "30 2 29 2 *", "5/15 * * * 5-0"),
    *("@daily", "@YEARLY", "0 0 31 * monday", "1-59/7 */5 */2 */3 */2"),
)
TIMES = (
    *("2031-03-01T09:00:00+08:00", "2030-11-03 01:30 America/New_York", "2030-03-10T02:30[America/New_York]"),
    *(
        "Sat, 1 Mar 2031 09:00:00 GMT",
        "March 1st, 2031 at 9:30pm",
        "20310301T090000.5Z",
        "tomorrow noon",
        "24:00",
    ),
    *(
        "Sat Mar 1 09:00:00 UTC 2031",
        "9998-12-31T23:59:59.999Z",
        "1970-01-01 00:00 +14:00",
        "feb 29",
        "fri 9am",
    ),
)
DURATIONS = (
    "90",
    "1h30m",
    "1.5 hours",
    "2d 4h",
    "PT1H30M",
    "P1DT2S",
    "500ms",
    "1 week",
    "01:30:00",
    "365000d",
)
ZONES = (
    "UTC",
    "Asia/Shanghai",
    "america/new york",
    "Australia/Lord_Howe",
    "Etc/GMT+5",
    "Pacific/Apia",
    "+08:00",
)
CRONTABS = (
    'SHELL=/bin/sh\nMAILTO=""\n# nightly\nCRON_TZ=Europe/Paris\n0 3 * * * backup --all >> log 2>&1\n',
    "@reboot start\r\n*/5 * * * * root cd / && date +\\%F%first line%second\r\n'A B' = \"c\"\n",
    "17 * * * mon-fri\troot\trun-parts /etc/cron.hourly \\\n@hourly www-data curl 'http://localhost/a%20b'",
)

_NUMBERS = "0 1 9 00 13 24 29 31 32 60 99 1969 9999 -1 1e9 1e999 nan inf 0x1 1_0"
_WORDS = (
    r""". .. , - -- + / // * ? : % # @ = \ " ' ( ) [ ] { } {0} %s ../ L W T Z am pm null today sun feb UTC"""
)
_UNSEEN = " \t\n\r\0\x1b\x1c\x85\xa0\u2028\u202e\ufeff\ud800\udcff"
_LOOKALIKES = "\u0663\xb2\xbd\uff11\u2212\u0130\u017f\u212a\xdf\U0001f600"
_PIECES = (*_NUMBERS.split(), *_WORDS.split(), *_UNSEEN, *_LOOKALIKES)


def _nested(depth: int) -> list[Any]:
    value: list[Any] = []
    for _ in range(depth):
        value = [value]
    return value


def _circular() -> dict[str, Any]:
    value: dict[str, Any] = {}
    value["self"] = value
    return value


JSON_ODDITIES: tuple[object, ...] = (
    *(None, True, False, 0, 1, -1, 1.5, -0.0, 1e-320, 1e308, float("nan"), float("inf"), float("-inf")),
    *(2**31, 2**53, 2**63, -(2**63) - 1, 10**400, 253_370_764_799, 31_536_000_000, "9" * 5000),
    *("", " ", "\0", "\ud800", "x" * 100_000, "[" * 100_000, '{"a":' * 5000, '{"id": 1}', '{"id": 1e999}'),
    *([], [1], ["a", None], [[]], {}, {"": {}}, {"date": 1, "time": []}, _nested(100), _nested(5000)),
)
ODDITIES: tuple[object, ...] = (
    *JSON_ODDITIES,
    *(
        b"1h",
        bytearray(b"x"),
        (),
        (1, 2),
        {1},
        {1: 2},
        object(),
        int,
        len,
        range(10**12),
        Path("a"),
        1j,
        10**5000,
    ),
    *(
        Decimal("1.5"),
        Decimal("sNaN"),
        Fraction(1, 3),
        _circular(),
        timedelta.max,
        timedelta.min,
        timedelta(0),
    ),
    *(
        date(2031, 1, 1),
        time(9),
        datetime(2031, 1, 1),
        UTC,
        ZoneInfo("Asia/Tokyo"),
        timezone(timedelta(hours=3)),
    ),
    *(datetime.max.replace(tzinfo=UTC), datetime.min.replace(tzinfo=timezone(timedelta(hours=14)))),
    *(
        datetime.max.replace(tzinfo=ZoneInfo("Pacific/Apia")),
        datetime(2030, 3, 10, 2, 30, tzinfo=ZoneInfo("EST5EDT")),
    ),
)


def mutated_text(text: str, rng: Random, others: Sequence[str] = ()) -> str:
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        parts = re.findall(r"\d+|[A-Za-z]+|.", text, re.DOTALL) if len(text) < 1000 else [text]
        parts = parts or [""]
        at, luck = rng.randrange(len(parts)), rng.random()
        if luck < 0.25:
            parts[at] = rng.choice(_PIECES)
        elif luck < 0.45:
            parts.insert(at, rng.choice(_PIECES))
        elif luck < 0.65:
            parts[at] = (
                str(rng.randrange(10 ** len(parts[at][:9]))) if parts[at].isdigit() else parts[at].swapcase()
            )
        elif luck < 0.8:
            del parts[at : at + rng.choice((1, 1, 3, 99))]
        elif luck < 0.9:
            other = rng.choice(others or [text])
            parts[at:] = other[rng.randint(0, len(other)) :]
        else:  # a long run is what makes a careless pattern slow
            run = rng.choice(("".join(parts[at : at + rng.randint(1, 3)]), rng.choice(_PIECES)))
            parts.insert(at, (run * rng.choice((2, 30, 150, 900, 30_000)))[:100_000])
        text = "".join(parts)
    return text


def mutated(value: object, rng: Random, oddities: Sequence[object]) -> object:
    luck = rng.random()
    if isinstance(value, str) and luck < 0.6:
        return mutated_text(value, rng)
    if isinstance(value, dict) and luck < 0.6:
        return mutated_options(value, {}, rng, oddities)
    if isinstance(value, int) and luck < 0.4:
        return rng.choice((str(value), float(value), -value, value * 10 ** rng.randrange(16)))
    return rng.choice(oddities)


def mutated_options(
    options: Mapping[str, Any], valid: Mapping[str, Sequence[object]], rng: Random, oddities: Sequence[object]
) -> dict[str, Any]:
    """Add some valid options, whether or not they go together, and then spoil, drop or misname a few."""
    found = dict(options)
    for name in rng.sample(list(valid), min(len(valid), rng.choice((0, 1, 1, 2, 3)))):
        found[name] = rng.choice(valid[name])
    for name in rng.sample(list(found), min(len(found), rng.choice((0, 1, 1, 1, 2)))):
        value, luck = found.pop(name), rng.random()
        if luck < 0.85:
            found[name] = mutated(value, rng, oddities)
        elif luck < 0.92:
            found[mutated_text(name, rng)] = value
    return found
