"""EXP-2: rules are right at real clock changes, at month ends and in leap years.

Compares a rule's after, newest and count with a minute-by-minute reading of it. The reading shares no code with
the product: it draws each field together with its meaning, so it parses nothing, and it finds the clock changes
in the zone files' own tables. Controls: cronsim, handed aware times, must disagree somewhere, and so must a
calendar interval that is taken for a fixed length of time.
"""

import argparse
import random
import struct
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from functools import cache
from importlib.resources import files
from itertools import pairwise
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from duebook.errors import Refused
from duebook.time.recurrence import recurrence
from duebook.time.zones import zone_names

MINUTE_S, HOUR_S, DAY_S = 60, 3600, 86_400
REACH_S = 26 * HOUR_S
# Until January 1972 Liberia was 44.5 minutes behind UTC, so its minutes did not start on UTC's.
FIRST_S = 64 * 10**6
FAR_YEARS = (2027, 2038, 2100, 2101, 2400, 5555, 9998)
EPOCH = datetime(1970, 1, 1)
DAY, MINUTE = timedelta(days=1), timedelta(minutes=1)
NAMES = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
FORMS = ("L", "L-n", "LW", "nW", "dL", "d#n", "days", "months", "short month", "real time", "exclude")


@dataclass(frozen=True)
class Change:
    """A moment to look at: a clock change, or with a step of 0 a midnight at which the clocks stay."""

    zone: str
    at_s: int
    step_s: int


@dataclass
class Rule:
    """`written` is what the product is given. The rest is what that means."""

    written: dict
    matches: Callable[[datetime], bool] | None = None  # of a wall time; None for an interval in real time
    fixed_time: bool = True
    anchor_s: int = 0
    excluded: frozenset[date] = frozenset()
    forms: set[str] = field(default_factory=set)


@dataclass
class Tally:
    rules: int = 0
    answers: int = 0
    control_answers: Counter = field(default_factory=Counter)
    control_wrong: Counter = field(default_factory=Counter)
    fired: Counter = field(default_factory=Counter)  # for each form, the rules that had an occurrence
    wrong: list[str] = field(default_factory=list)

    def holds(self) -> bool:
        """No answer was wrong, every form was seen to fire, and both controls failed."""
        return not self.wrong and all(self.fired[form] for form in FORMS) and len(+self.control_wrong) == 2


@cache
def load_zone(zone: str) -> ZoneInfo:
    with files("tzdata").joinpath("zoneinfo", zone).open("rb") as file:
        return ZoneInfo.from_file(file, key=zone)


def local(zone: str, at_s: int) -> datetime:
    """Windows has no `fromtimestamp` past the year 3000."""
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=at_s)).astimezone(load_zone(zone))


def offset_s(zone: str, at_s: int) -> int:
    return int((local(zone, at_s).utcoffset() or timedelta()).total_seconds())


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


def month_ends(zones: list[str], count: int, rng: random.Random) -> list[Change]:
    """Midnights round the end of a month: half of them February's, and half in a year that tests the leap rule."""
    found = []
    for _ in range(count):
        year = rng.choice([rng.randint(1973, 2099), rng.choice([2000, 2028, 2096, 2100, 2400, 9996])])
        wall = (
            datetime(year, rng.choice([3, rng.randint(1, 12)]), 1)
            + rng.choice([-2, -1, -1, -1, 0, 0, 1]) * DAY
        )
        zone = rng.choice(zones)
        found.append(Change(zone, int(wall.replace(tzinfo=load_zone(zone)).timestamp()), 0))
    return found


@cache
def month_of(day: date) -> list[date]:
    return [each for n in range(-31, 32) if (each := day + n * DAY).month == day.month and abs(n) < 31]


def draw_moving_day(rng: random.Random, near: date) -> tuple[str, str, Callable[[date], bool]]:
    """A term of the day field: its form, its text and its meaning."""
    back = min(max(len(month_of(near)) - near.day + rng.randint(-1, 1), 1), 30)
    n = min(max(near.day + rng.randint(-2, 2), 1), 31)

    def working(day: date) -> list[date]:
        return [each for each in month_of(day) if each.weekday() < 5]

    def nearest(day: date) -> bool:
        return n <= len(month_of(day)) and all(abs(each.day - n) >= abs(day.day - n) for each in working(day))

    return rng.choice(
        [
            ("L", "L", lambda day: (day + DAY).day == 1),
            ("L-n", f"L-{back}", lambda day: month_of(day)[::-1].index(day) == back),
            ("LW", "LW", lambda day: day == working(day)[-1]),
            ("nW", f"{n}W", lambda day: day.weekday() < 5 and nearest(day)),
        ]
    )


def draw_moving_weekday(rng: random.Random, near: date) -> tuple[str, str, Callable[[date], bool]]:
    weekday, n = near.isoweekday() % 7, rng.choice([(near.day + 6) // 7, rng.randint(1, 5)])
    name = rng.choice([weekday, weekday or 7, NAMES[weekday]])

    def all_such(day: date) -> list[date]:
        return [each for each in month_of(day) if each.isoweekday() % 7 == weekday]

    return rng.choice(
        [
            ("dL", f"{name}L", lambda day: day == all_such(day)[-1]),
            ("d#n", f"{name}#{n}", lambda day: day in all_such(day)[n - 1 : n]),
        ]
    )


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


def draw_cron(rng: random.Random, near: datetime) -> Rule:
    (minute, minutes), (hour, hours), (day, days), (month, months), (weekday, weekdays) = (
        draw_field(rng, 0, 59, near.minute, 0.1),
        draw_field(rng, 0, 23, near.hour, 0.15),
        draw_field(rng, 1, 31, near.day, 0.7),
        draw_field(rng, 1, 12, near.month, 0.8),
        draw_field(rng, 0, 7, near.isoweekday() % 7, 0.7),
    )
    texts, forms = [day, weekday], set()
    tests = [[lambda day: day.day in days], [lambda day: day.isoweekday() % 7 in {n % 7 for n in weekdays}]]
    for index, draw in enumerate((draw_moving_day, draw_moving_weekday)):
        for _ in range(rng.choice([0, 0, 0, 1, 1, 2])):
            form, text, test = draw(rng, near.date())
            alone = texts[index] == "*"
            texts[index] = text if alone else f"{texts[index]},{text}"
            tests[index] = [test] if alone else [*tests[index], test]
            forms.add(form)

    @cache
    def on(day: date) -> bool:
        found = [any(test(day) for test in each) for each in tests]
        return day.month in months and (all(found) if "*" in (texts[0][0], texts[1][0]) else any(found))

    return Rule(
        {"cron": f"{minute} {hour} {texts[0]} {month} {texts[1]}"},
        lambda wall: wall.minute in minutes and wall.hour in hours and on(wall.date()),
        fixed_time="*" not in (minute[0], hour[0]),
        forms=forms,
    )


def draw_calendar(rng: random.Random, near: datetime, zone: str) -> Rule:
    """Its anchor is some whole steps before or after the wall time, or is that time itself, in either pass."""
    unit, step = rng.choice(
        [("days", 1), ("days", 14), ("days", 45), ("months", 1), ("months", 3), ("months", 12)]
    )
    steps = rng.randint(-4 if near.year > 1980 else 0, 4 if near.year < 9990 else 0) * step
    if unit == "days":
        start = near + steps * DAY
    else:
        year, month = divmod(near.year * 12 + near.month - 1 + steps, 12)
        wanted = rng.choice([near.day, 30, 31, 31]) if (near + DAY).day == 1 else near.day
        start = near.replace(year, month + 1, min(wanted, len(month_of(date(year, month + 1, 1)))))
    anchor_s = int(start.replace(tzinfo=load_zone(zone), fold=rng.randint(0, 1)).timestamp())
    origin = local(zone, anchor_s).replace(tzinfo=None)

    def matches(wall: datetime) -> bool:
        if wall.time() != origin.time() or wall.date() == origin.date():
            return False
        if unit == "days":
            return (wall - origin).days % step == 0
        on_day = wall.day == origin.day or (wall.day < origin.day and (wall + DAY).day == 1)
        return on_day and ((wall.year - origin.year) * 12 + wall.month - origin.month) % step == 0

    short = unit == "months" and origin.day > len(month_of(near.date()))
    return Rule({unit: step}, matches, anchor_s=anchor_s, forms={"short month" if short else unit})


def draw_rule(rng: random.Random, change: Change) -> Rule:
    """A rule aimed at the wall times that the change skips or repeats, and at their edges."""
    into_s = rng.choice([0, change.step_s, int(change.step_s * rng.random()), rng.randint(-HOUR_S, HOUR_S)])
    wall_s = change.at_s + offset_s(change.zone, change.at_s - 1) + into_s - rng.choice([0, 0, MINUTE_S])
    near = EPOCH + wall_s // MINUTE_S * MINUTE
    kind = rng.random()
    if kind < 0.6:
        rule = draw_cron(rng, near)
    elif kind < 0.9:
        rule = draw_calendar(rng, near, change.zone)
    else:
        every_s = rng.choice([1, 7, 90]) * MINUTE_S
        rule = Rule(
            {"every_ms": every_s * 1000}, anchor_s=rng.randrange(10**8) * MINUTE_S, forms={"real time"}
        )
    if rng.random() < 0.3:
        ranges = rng.choice([[(0, 0)], [(1, 1)], [(-1, -1)], [(-1, -1), (1, 9)], [(-40, -1)], [(0, 1)]])
        rule.written["exclude"] = tuple(tuple(str(near.date() + n * DAY) for n in each) for each in ranges)
        rule.excluded = frozenset(
            near.date() + n * DAY for first, last in ranges for n in range(first, last + 1)
        )
        rule.forms.add("exclude")
    return rule


def wall_clock(zone: str, start_s: int, end_s: int) -> list[tuple[int, datetime]]:
    """What the zone's clock shows at each real minute."""
    instants = range(start_s - start_s % MINUTE_S, end_s, MINUTE_S)
    return [(at_s, local(zone, at_s).replace(tzinfo=None)) for at_s in instants]


def read_minute_by_minute(rule: Rule, clock: list[tuple[int, datetime]]) -> list[int]:
    """The rule as the specification words it. The first minute only sets the clock."""
    found, highest = [], clock[0][1]
    for (_, previous), (at_s, wall) in pairwise(clock):
        if rule.matches is None:
            fires = (at_s - rule.anchor_s) * 1000 % rule.written["every_ms"] == 0
        elif rule.fixed_time:
            skipped = (wall - previous) // MINUTE - 1
            made_up = 0 < skipped < 180 and any(rule.matches(wall - MINUTE * (n + 1)) for n in range(skipped))
            fires = (wall > highest and rule.matches(wall)) or made_up or at_s == rule.anchor_s
            highest = max(highest, wall)
        else:
            fires = rule.matches(wall)
        if fires and wall.date() not in rule.excluded:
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
        found = next(BoundedCronSim(expression, local(zone, ms // 1000)), None)
    except CronSimError:
        return None
    return found and int(found.timestamp()) * 1000


def control(rule: Rule, zone: str, ms: int) -> tuple[str, int | None] | None:
    """What a simpler way gives for the next occurrence, where one applies."""
    if "cron" in rule.written and not rule.forms:
        return "cronsim on aware times", cronsim_after(rule.written["cron"], zone, ms)
    if rule.forms == {"days"}:
        every_ms = rule.written["days"] * DAY_S * 1000
        return "days of 24 hours", ms + every_ms - (ms - rule.anchor_s * 1000) % every_ms
    return None


def compare(rule: Rule, change: Change, clock: list, rng: random.Random, tally: Tally) -> None:
    anchor, expected = rule.anchor_s * 1000, read_minute_by_minute(rule, clock)
    start_ms, end_ms, change_ms = clock[0][0] * 1000, clock[-1][0] * 1000, change.at_s * 1000
    tally.rules += 1
    tally.fired.update(rule.forms if expected else ())

    def check(question: str, got: object, wanted: object) -> None:
        tally.answers += 1
        if got != wanted:
            tally.wrong.append(
                f"{rule.written} from {anchor} in {change.zone}: {question} gave {got}, not {wanted}"
            )

    try:
        product = recurrence(change.zone, **rule.written)
    except Refused:
        check("a refusal", [], expected)
        return
    middle = bisect_right(expected, change_ms)
    edges = [change_ms, change_ms + abs(change.step_s) * 1000, *expected[max(middle - 2, 0) : middle + 2]]
    points = [start_ms, *(ms + nudge for ms in edges for nudge in (-1, 0))]
    points += [change_ms + rng.randint(-2 * HOUR_S, 2 * HOUR_S) * 1000 for _ in range(4)]
    for ms in points:
        index = bisect_right(expected, ms)
        got = product.after(ms, anchor)
        if index < len(expected):
            check(f"after({ms})", got, expected[index])
            if simpler := control(rule, change.zone, ms):
                tally.control_answers[simpler[0]] += 1
                tally.control_wrong[simpler[0]] += simpler[1] != expected[index]
        else:
            check(f"after({ms}) lying past the window", got is None or got > end_ms, True)
    for low_ms, high_ms in [(start_ms, end_ms), *(sorted(rng.sample(points, 2)) for _ in range(5))]:
        inside = expected[bisect_right(expected, low_ms) : bisect_right(expected, high_ms)]
        n = rng.choice([1, 3, 100, 20_000])
        check(
            f"newest({low_ms}, {high_ms}, {n})", list(product.newest(low_ms, high_ms, n, anchor)), inside[-n:]
        )
        counted = min(len(inside), n) if rule.matches else len(inside)
        check(f"count({low_ms}, {high_ms}, {n})", product.count(low_ms, high_ms, n, anchor), counted)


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
    ends = month_ends(zone_names(), len(changes) // 2, rng)
    tally = run(changes + ends, 10, rng)
    zones, sizes = {change.zone for change in changes}, {change.step_s for change in changes}
    print(f"{len(changes):,} of {len(known):,} clock changes, in {len(zones)} zones, of {len(sizes)} sizes")
    print(f"{len(ends):,} month ends")
    print(f"Duebook: {len(tally.wrong):,} wrong of {tally.answers:,} answers on {tally.rules:,} rules")
    print("Rules that fired, by form: " + ", ".join(f"{form} {tally.fired[form]:,}" for form in FORMS))
    for name, answers in sorted(tally.control_answers.items()):
        print(f"Control, {name}: {tally.control_wrong[name]:,} wrong of {answers:,}")
    for line in tally.wrong[:10]:
        print(line)
    return 0 if tally.holds() else 1


if __name__ == "__main__":
    sys.exit(main())
