"""Whatever a parser is given, it returns a sound value or raises Refused with a short, printable message."""

import random
import re
from functools import reduce

import pytest

from duebook.errors import Refused
from duebook.time.cron.fields import cron_fields
from duebook.time.cron.rule import parse_cron
from duebook.time.dates import parse_exclusions
from duebook.time.describe import cron_warnings, describe_cron
from duebook.time.durations import MAX_DURATION_MS, parse_duration
from duebook.time.instants import MAX_INSTANT_MS, from_datetime, parse_end, parse_instant
from duebook.time.recurrence import recurrence
from duebook.time.written import parse_every, parse_rule
from duebook.time.zones import parse_zone, zone_info

STRANGE = {
    "none": None,
    "bool": True,
    "nan": float("nan"),
    "infinity": float("inf"),
    "huge integer": 10**5000,
    "bytes": b"0",
    "mapping": {},
    "deep list": reduce(lambda inner, _: [inner], range(100_000), []),
    "long text": "1" * 1_000_000,
    "nul": "\0",
    "surrogate": "\ud800",
    "other digits": "\u0661\u0662",
}
PARSERS = {
    "zone": parse_zone,
    "duration": lambda value: parse_duration(value, "f"),
    "instant": lambda value: parse_instant(value, "UTC", "f", 0),
    "instant's zone": lambda value: parse_instant("2030-01-01", value, "f"),
    "datetime": lambda value: from_datetime(value, "f"),
    "cron": lambda value: parse_cron(value, "UTC"),
    "rule": parse_rule,
    "interval": parse_every,
    "end": lambda value: parse_end(value, "UTC", "f", 0),
    "exclusion": lambda value: parse_exclusions([("2030-01-01", value)]),
    "cron's zone": lambda value: parse_cron("@daily", value),
}
PIECES = [
    *"0123456789*/-+,:. TZmh[]()@#LWH?~",
    "",
    "\0",
    "\x1b",
    "\ud800",
    "\u00b2",
    "\u017f",
    "9999",
    "0000",
    "pm",
]


@pytest.mark.parametrize("parser", PARSERS)
def test_strange_value_is_refused(parser):
    for name, value in STRANGE.items():
        with pytest.raises(Refused) as caught:
            PARSERS[parser](value)
        assert caught.value.message.isprintable() and len(caught.value.message) < 400, name


def sound_cron(text, rng):
    rule = parse_cron(text, "UTC")
    return describe_cron(rule) and all(cron_warnings(rule)) and rule.after(0) > 0


def sound_rule(parse):
    def sound(text, rng):
        try:
            rule = parse(text)
        except Refused as error:
            for offered in re.findall(r"(?:[Ww]rite|, or|cron rule) '([^']*)'", error.message):
                cron_fields(offered)  # what is offered must itself be sound
            raise
        fields = {name: getattr(rule, name) for name in ("cron", "every_ms", "days", "months")}
        return recurrence(rule.zone or "UTC", **fields).after(0, 0) > 0

    return sound


def sound_instant(text, rng):
    zone = rng.choice([None, "Pacific/Kiritimati", "America/Adak"])
    return 0 <= parse_instant(text, zone, "f", rng.choice([None, 0, MAX_INSTANT_MS])) <= MAX_INSTANT_MS


@pytest.mark.parametrize(
    ("sound", "seeds"),
    [
        (
            sound_cron,
            ["*/5 1-3,7 29 jan-mar 5-0", "0 9 * * mon", "1/7 */5 */2 2/5 */3", "0 0 L-3,15W,LW 2 5L,1#2"],
        ),
        (
            sound_rule(parse_rule),
            [
                "cron(0 22-2 ? * 2-6/2 *)",
                "TZ=UTC 0 9 ? * fri-mon",
                "0/5 0 9 ? * 6L 2030",
                "H(0-9)/3 */72 * * 1",
                "rate(5 days)",
            ],
        ),
        (sound_rule(parse_every), ["1y6mo", "2 weeks", "last fri at 9:30pm", "mon-fri at 8", "P1M"]),
        (
            lambda text, _: recurrence("Asia/Tokyo", days=1, exclude=parse_exclusions(text)),
            ["2030-12-24..2030-12-26, 1970-01-01", "Dec 31, 9998"],
        ),
        (
            lambda text, rng: (
                0 <= parse_end(text, "America/Adak", "f", rng.choice([None, 0])) <= MAX_INSTANT_MS
            ),
            ["9998-12-31", "friday", "Feb 29 UTC", "2030-03-01+09:00"],
        ),
        (
            sound_instant,
            ["9998-12-31T23:59:59.5+09:00[Asia/Tokyo]", "Jan 1, 1970 9am EST", "tomorrow 24:00", "fri 9:00"],
        ),
        (lambda text, _: 0 <= parse_duration(text, "f") <= MAX_DURATION_MS, ["1h 30m", "P1DT2.5S", "90"]),
        (lambda text, _: zone_info(parse_zone(text)), ["Etc/GMT+1", "UTC+0"]),
    ],
)
def test_damaged_text_is_sound_or_refused(sound, seeds):
    rng, accepted = random.Random(7), 0
    for _ in range(1500):
        text = rng.choice(seeds)
        for _ in range(rng.randint(1, 2)):
            at = rng.randint(0, len(text))
            text = text[:at] + rng.choice(PIECES) + text[at + rng.randint(0, 2) :]
        try:
            assert sound(text, rng), text
            accepted += 1
        except Refused as error:
            assert error.message.isprintable(), text
    assert 10 < accepted < 1500
