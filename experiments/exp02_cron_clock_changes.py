"""EXP-2: cron rules are right at real clock changes.

Compares CronRule.after, newest and count with a minute-by-minute reading of the rule. The reading shares no
code with the product: it draws each field together with its values, so it parses nothing, and it finds the
clock changes in the zone files' own tables. Control: cronsim, handed aware times, must disagree somewhere.
"""

import argparse
import random
import struct
import sys
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache
from importlib.resources import files
from itertools import pairwise
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from duebook.errors import Refused
from duebook.time.cron.rule import parse_cron
from duebook.time.zones import zone_names

MINUTE_S, HOUR_S, DAY_S = 60, 3600, 86_400
REACH_S = 26 * HOUR_S
# Until January 1972 Liberia was 44.5 minutes behind UTC, so its minutes did not start on UTC's.
FIRST_S = 64 * 10**6
FAR_YEARS = (2027, 2038, 2100, 2101, 2400, 5555, 9998)


@dataclass(frozen=True)
class Change:
    zone: str
    at_s: int
    step_s: int


@dataclass(frozen=True)
class Rule:
    texts: tuple[str, ...]
    values: tuple[set[int], ...]

    def matches(self, wall: datetime) -> bool:
        minutes, hours, days, months, weekdays = self.values
        if wall.minute not in minutes or wall.hour not in hours or wall.month not in months:
            return False
        day, weekday = wall.day in days, wall.isoweekday() % 7 in weekdays
        return (day and weekday) if "*" in (self.texts[2][0], self.texts[4][0]) else (day or weekday)


@dataclass
class Tally:
    rules: int = 0
    answers: int = 0
    control_answers: int = 0
    control_wrong: int = 0
    wrong: list[str] = field(default_factory=list)


@cache
def load_zone(zone: str) -> ZoneInfo:
    with files("tzdata").joinpath("zoneinfo", zone).open("rb") as file:
        return ZoneInfo.from_file(file, key=zone)


def offset_s(zone: str, at_s: int) -> int:
    return int((datetime.fromtimestamp(at_s, load_zone(zone)).utcoffset() or timedelta()).total_seconds())


def listed_instants(data: bytes) -> tuple[int, ...]:
    """The transition times in the 64-bit block of a TZif file (RFC 8536)."""
    ut, std, leaps, times, types, chars = struct.unpack_from(">6l", data, 20)
    header = 44 + times * 5 + types * 6 + chars + leaps * 8 + std + ut
    return struct.unpack_from(f">{struct.unpack_from('>6l', data, header + 20)[3]}q", data, header + 44)


def ruled_instants(zone: str, year: int) -> Iterator[int]:
    """Changes past the table follow a yearly rule, and are found by stepping through the year."""
    start_s = (datetime(year, 1, 1) - datetime(1970, 1, 1)).days * DAY_S
    for day_s, next_day_s in pairwise(range(start_s, start_s + 364 * DAY_S, DAY_S)):
        if (old_s := offset_s(zone, day_s)) != offset_s(zone, next_day_s):
            yield next(s for s in range(day_s, next_day_s + 1, 15 * MINUTE_S) if offset_s(zone, s) != old_s)


def clock_changes(far_years: tuple[int, ...] = FAR_YEARS) -> list[Change]:
    """The changes of every distinct zone: all those listed since 1972, and those of the given years."""
    distinct = {files("tzdata").joinpath("zoneinfo", zone).read_bytes(): zone for zone in zone_names()}
    changes = []
    for data, zone in distinct.items():
        instants = {at_s for at_s in listed_instants(data) if at_s > FIRST_S}
        if b"," in data.rsplit(b"\n", 2)[1]:
            instants.update(at_s for year in far_years for at_s in ruled_instants(zone, year))
        steps = ((at_s, offset_s(zone, at_s) - offset_s(zone, at_s - 1)) for at_s in sorted(instants))
        changes += [Change(zone, at_s, step_s) for at_s, step_s in steps if step_s]
    return changes


def choose_changes(changes: list[Change], count: int, rng: random.Random) -> list[Change]:
    """One of each size of step first, so that the rare sizes are never left out."""
    shuffled = rng.sample(changes, len(changes))
    by_size = list({change.step_s: change for change in shuffled}.values())
    return by_size + [change for change in shuffled if change not in by_size][: max(count - len(by_size), 0)]


def draw_field(rng: random.Random, low: int, high: int, near: int, star_share: float) -> tuple[str, set[int]]:
    if rng.random() < star_share:
        return "*", set(range(low, high + 1))
    step, other = rng.randint(2, min(high, 20)), rng.randint(low, high)
    first, last = sorted((near, other))
    return rng.choice(
        [
            (f"{near}", {near}),
            (f"{near}", {near}),
            (f"{near},{other}", {near, other}),
            (f"{first}-{last}", set(range(first, last + 1))),
            (f"{low}-{high}", set(range(low, high + 1))),
            (f"{first}-{last}/{step}", set(range(first, last + 1, step))),
            (f"{first}/{step}", set(range(first, high + 1, step))),
            (f"*/{step}", set(range(low, high + 1, step))),
        ]
    )


def draw_rule(rng: random.Random, change: Change) -> Rule:
    """A rule aimed at the wall times that the change skips or repeats, and at their edges."""
    into_s = rng.choice([0, change.step_s, int(change.step_s * rng.random()), rng.randint(-HOUR_S, HOUR_S)])
    wall_s = change.at_s + offset_s(change.zone, change.at_s - 1) + into_s - rng.choice([0, 0, MINUTE_S])
    near = datetime(1970, 1, 1) + timedelta(seconds=wall_s)
    texts, values = zip(
        draw_field(rng, 0, 59, near.minute, 0.1),
        draw_field(rng, 0, 23, near.hour, 0.15),
        draw_field(rng, 1, 31, near.day, 0.7),
        draw_field(rng, 1, 12, near.month, 0.8),
        draw_field(rng, 0, 7, near.isoweekday() % 7, 0.7),
        strict=True,
    )
    return Rule(texts, (*values[:4], {weekday % 7 for weekday in values[4]}))


def wall_clock(zone: str, start_s: int, end_s: int) -> list[tuple[int, datetime]]:
    """What the zone's clock shows at each real minute."""
    instants = range(start_s - start_s % MINUTE_S, end_s, MINUTE_S)
    return [(at_s, datetime.fromtimestamp(at_s, load_zone(zone)).replace(tzinfo=None)) for at_s in instants]


def read_minute_by_minute(rule: Rule, clock: list[tuple[int, datetime]]) -> list[int]:
    """The rule as the specification words it. The first minute only sets the clock."""
    minute, found = timedelta(minutes=1), []
    fixed_time = "*" not in (rule.texts[0][0], rule.texts[1][0])
    highest = clock[0][1]
    for (_, previous), (at_s, wall) in pairwise(clock):
        fires = rule.matches(wall)
        if fixed_time:
            skipped = (wall - previous) // minute - 1
            made_up = 0 < skipped < 180 and any(rule.matches(wall - minute * (n + 1)) for n in range(skipped))
            fires = (fires and wall > highest) or made_up
            highest = max(highest, wall)
        if fires:
            found.append(at_s * 1000)
    return found


class BoundedCronSim(CronSim):
    """On aware times cronsim can search for ever. A right answer here is under 3,200 minutes away."""

    rounds = 0

    def advance_month(self) -> None:
        self.rounds += 1
        if self.rounds > 5000:
            raise CronSimError("no answer")
        super().advance_month()


def cronsim_after(expression: str, zone: str, ms: int) -> int | None:
    try:
        found = next(BoundedCronSim(expression, datetime.fromtimestamp(ms // 1000, load_zone(zone))), None)
    except CronSimError:
        return None
    return found and int(found.timestamp()) * 1000


def compare(rule: Rule, change: Change, clock: list, rng: random.Random, tally: Tally) -> None:
    expression, expected = " ".join(rule.texts), read_minute_by_minute(rule, clock)
    start_ms, end_ms, change_ms = clock[0][0] * 1000, clock[-1][0] * 1000, change.at_s * 1000
    tally.rules += 1

    def check(question: str, got: object, wanted: object) -> None:
        tally.answers += 1
        if got != wanted:
            tally.wrong.append(f"{expression!r} in {change.zone}: {question} gave {got}, not {wanted}")

    try:
        product = parse_cron(expression, change.zone)
    except Refused:
        check("a refusal", [], expected)
        return
    middle = bisect_right(expected, change_ms)
    edges = [change_ms, change_ms + abs(change.step_s) * 1000, *expected[max(middle - 2, 0) : middle + 2]]
    points = [start_ms, *(ms + nudge for ms in edges for nudge in (-1, 0))]
    points += [change_ms + rng.randint(-2 * HOUR_S, 2 * HOUR_S) * 1000 for _ in range(4)]
    for ms in points:
        index = bisect_right(expected, ms)
        got = product.after(ms)
        if index < len(expected):
            check(f"after({ms})", got, expected[index])
            tally.control_answers += 1
            tally.control_wrong += cronsim_after(expression, change.zone, ms) != expected[index]
        else:
            check(f"after({ms}) lying past the window", got is None or got > end_ms, True)
    for low_ms, high_ms in [(start_ms, end_ms), *(sorted(rng.sample(points, 2)) for _ in range(5))]:
        inside = expected[bisect_right(expected, low_ms) : bisect_right(expected, high_ms)]
        n = rng.choice([1, 3, 100, 20_000])
        check(f"newest({low_ms}, {high_ms}, {n})", product.newest(low_ms, high_ms, n), inside[-n:])
        check(f"count({low_ms}, {high_ms}, {n})", product.count(low_ms, high_ms, n), min(len(inside), n))


def run(changes: list[Change], rules_each: int, rng: random.Random) -> Tally:
    tally = Tally()
    for change in changes:
        clock = wall_clock(change.zone, change.at_s - REACH_S, change.at_s + REACH_S)
        for _ in range(rules_each):
            compare(draw_rule(rng, change), change, clock, rng, tally)
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    known = clock_changes(FAR_YEARS[:1] if options.quick else FAR_YEARS)
    changes = choose_changes(known, 100 if options.quick else 2000, rng)
    tally = run(changes, 6, rng)
    zones, sizes = {change.zone for change in changes}, {change.step_s for change in changes}
    print(f"{len(changes):,} of {len(known):,} clock changes, in {len(zones)} zones, of {len(sizes)} sizes")
    print(f"Duebook: {len(tally.wrong):,} wrong of {tally.answers:,} answers on {tally.rules:,} rules")
    print(f"Control, cronsim on aware times: {tally.control_wrong:,} wrong of {tally.control_answers:,}")
    for line in tally.wrong[:10]:
        print(line)
    return 0 if tally.control_wrong and not tally.wrong else 1


if __name__ == "__main__":
    sys.exit(main())
