"""What is drawn afresh for each run: the limits, the pace of time, and how often each thing happens."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from random import Random
from typing import NamedTuple

import attrs
from attrs import frozen

from duebook_fuzz.oracles.occurrences import QUARTER_MS, zone_info
from duebook_model import Limits

DAY_MS = 86_400_000
YEAR_MS = 365 * DAY_MS
# Between them these have gaps and folds of half an hour, one hour, two hours and a day, and changes at midnight.
ZONES = (
    "UTC",
    "America/New_York",
    "Europe/London",
    "Australia/Lord_Howe",
    "America/Santiago",
    "America/Havana",
    "Asia/Kathmandu",
    "Antarctica/Troll",
    "Pacific/Apia",
    "Pacific/Chatham",
)
YEARS = (2011, 2024, 2027)
FEATURES = (
    "prompts",
    "jobs",
    "cron",
    "windows",
    "keys",
    "queues",
    "jitter",
    "auto-pause",
    "alarms",
    "checks",
    "long retries",
    "calendars",
    "lateness",
    "alerts",
    "locks",
    "priorities",
    "approval",
    "limits",
    "patterns",
)


class Theme(NamedTuple):
    """What a run dwells on. Some rules need several rare things at once, which even odds seldom give."""

    features: tuple[str, ...] = ()
    boosts: tuple[tuple[str, float], ...] = ()
    crowd: int = 0
    failure_rate: float = 0
    loss_rate: float = 0


THEMES = {
    "keys": Theme(("keys",), (("add", 5), ("pause", 2)), crowd=6),
    "checks": Theme(("prompts", "checks"), (("run", 3), ("edit", 2), ("trigger", 2)), crowd=2),
    "windows": Theme(("windows", "alarms"), (("land", 2), ("trigger", 2))),
    "failures": Theme(("alarms", "auto-pause"), (("resume", 3), ("pause", 4)), failure_rate=0.7),
    "sessions": Theme(("prompts", "alarms"), (("session", 4), ("leave", 4), ("stop", 3), ("add", 2))),
    "corrections": Theme((), (("land_on_threshold", 10), ("land", 2), ("step_wall", 2)), crowd=3),
    "wrong clocks": Theme(("windows",), (("misread", 8),), crowd=4),
    "deploys": Theme(("queues", "keys"), (("deploy", 5), ("crash", 2)), failure_rate=0.5),
    "crashes": Theme(("queues",), (("crash", 12), ("work", 2)), crowd=5, loss_rate=0.5),
    "calendars": Theme(("calendars",), (("land", 3), ("edit", 2), ("outage", 3)), crowd=3),
    "lateness": Theme(
        ("lateness", "alerts"), (("land", 2), ("stall", 4), ("pause", 4), ("take_back_an_end", 5)), crowd=3
    ),
    "locks": Theme(
        ("locks", "priorities", "queues"),
        (("tick", 1.5), ("work", 1.5), ("edit", 3), ("kill", 3), ("line_up", 3)),
        crowd=5,
    ),
    "limits": Theme(("limits",), (("limit", 3), ("land_on_limit", 5), ("work", 2), ("trigger", 3)), crowd=5),
    "maintenance": Theme(
        ("lateness", "limits", "queues"), (("hold", 10), ("land", 2), ("tick", 1.5)), crowd=4
    ),
    "operators": Theme(
        ("windows",), (("retry", 5), ("backfill", 5), ("dismiss", 3), ("kill", 4)), failure_rate=0.5
    ),
    "chat server": Theme(
        ("prompts", "patterns"), (("host", 2), ("report", 6), ("move", 5), ("land_on_limit", 3)), crowd=6
    ),
    "cold sessions": Theme(
        ("prompts", "alarms"), (("host", 0.1), ("session", 3), ("run", 3)), failure_rate=0.7
    ),
    "retries": Theme(
        ("long retries",), (("land", 3), ("work", 2), ("bad_spell", 12)), crowd=2, failure_rate=0.97
    ),
    # One task in one queue, as a store's short cuts expect. `draw_config` leaves out what would part its fires.
    "one lane": Theme(("limits",), (("work", 2), ("tick", 1.5), ("crash", 3)), crowd=6),
    "backlog": Theme(("queues",), (("tick", 1.5), ("work", 2)), crowd=7),
}


@frozen
class Config:
    limits: dict[str, int]
    weights: dict[str, float]
    features: frozenset[str]
    clock_faults: bool
    zone: str
    start_ms: int
    unit_ms: int  # the scale of intervals, leases and ticks
    crowd: int  # how many schedules users try to keep going
    failure_rate: float
    mishap_rate: float  # of crashes in a transaction, stale outcomes, lost replies and bad input
    loss_rate: float  # of attempts whose process ends under them
    one_clock: bool  # the steady clock is the wall clock, as on PostgreSQL
    themes: tuple[str, ...]
    favoured: frozenset[str]  # the features that the themes dwell on


def draw_config(rng: Random, weights: dict[str, float], faults: Iterable[str], clock_faults: bool) -> Config:
    """Some features and faults are left out of each run, so that the others get deep."""
    unit_ms = rng.choice((1_000, 1_000, 20_000, 60_000, 900_000))
    zone = rng.choice(ZONES)
    drawn = {name: weight * rng.choice((0.3, 1, 1, 3)) for name, weight in weights.items()}
    drawn |= {name: 0 for name in faults if rng.random() < 0.3}
    names = tuple(rng.sample(list(THEMES), rng.choice((0, 1, 2, 2, 2, 2, 3, 3))))
    themes = [THEMES[name] for name in names]
    favoured = frozenset(feature for theme in themes for feature in theme.features)
    drawn |= {name: weights[name] * boost for theme in themes for name, boost in theme.boosts}
    limits, size = _small_limits(rng, unit_ms), rng.random()
    if size < 0.04:
        limits = Limits()
    elif size < 0.16:  # batches of a real size, in a history that is still short enough to be pruned
        keep_events, prune_batch = rng.choice(((10, 20), (30, 60), (100, 100)))
        batches = {"batch": 2_000, "backfill_cap": 200, "catch_up": rng.choice((5, 150))}
        limits = attrs.evolve(limits, keep_events=keep_events, prune_batch=prune_batch, **batches)
    if "corrections" in names:  # fires must still be in the history when their time comes round again
        limits = attrs.evolve(limits, correction_ms=3 * unit_ms, keep_events=64)
    left_out = {"prompts", "jobs", "locks", "priorities"} - favoured if "one lane" in names else set()
    features = frozenset(name for name in FEATURES if name in favoured or rng.random() < 0.7) - left_out
    return Config(
        limits=attrs.asdict(limits),
        weights=drawn,
        features=features,
        clock_faults=clock_faults,
        zone=zone,
        start_ms=rng.choice(clock_changes(zone)) - rng.randrange(60) * unit_ms - rng.choice((0, 0, 137)),
        unit_ms=unit_ms,
        crowd=max((theme.crowd for theme in themes), default=0) or rng.choice((1, 2, 3, 4, 6)),
        failure_rate=max((theme.failure_rate for theme in themes), default=0) or rng.choice((0.05, 0.3, 0.7)),
        mishap_rate=rng.choice((0.005, 0.02, 0.08)),
        loss_rate=max((theme.loss_rate for theme in themes), default=0) or 0.04,
        one_clock=rng.random() < 0.08,
        themes=names,
        favoured=favoured,
    )


def _small_limits(rng: Random, unit_ms: int) -> Limits:
    return Limits(
        grace_ms=rng.choice((0, unit_ms // 2, 2 * unit_ms, 5 * unit_ms, 30_000)),
        correction_ms=rng.choice((3 * unit_ms, 20 * unit_ms, 10_800_000)),
        catch_up=rng.choice((1, 2, 3, 5)),
        count_cap=rng.choice((1, 3, 10, 200)),
        lone_losses=rng.choice((0, 1, 2, 3, 5)),
        max_backoff_ms=rng.choice((unit_ms, 6 * unit_ms, 3_600_000)),
        session_cap=rng.choice((1, 2, 4, 50)),
        keep_events=rng.choice((1, 6, 10, 10, 16, 16, 24, 48)),
        prune_batch=rng.choice((1, 2, 4, 8)),
        batch=rng.choice((1, 2, 3, 6, 2_000, 2_000)),
        backfill_cap=rng.choice((1, 3, 5)),
        aside_cap=rng.choice((1, 2, 100)),
        cost_chars=rng.choice((4, 6, 2_048, 2_048)),
        max_postponements=rng.choice((1, 2, 20, 100)),
        wakes_per_hour=rng.choice((0, 1, 3, 10, 120, 120)),
        wakes_per_day=rng.choice((0, 0, 0, 2, 12)),
        report_streak=rng.choice((1, 2, 10)),
        keep_fires=rng.choice((1, 1, 2, 4)),
        keep_keys_ms=rng.choice((1, 10 * unit_ms, 60 * unit_ms)),
        keep_failures_ms=rng.choice((1, 8 * unit_ms, 40 * unit_ms)),
        keep_results_ms=rng.choice((1, 3 * unit_ms, 15 * unit_ms)),
    )


@cache
def clock_changes(zone: str) -> list[int]:
    """The instants at which a zone's offset changes in `YEARS`, and the ends of February."""

    def offset(instant: int) -> object:
        return datetime.fromtimestamp(instant / 1000, zone_info(zone)).utcoffset()

    found = []
    for year in YEARS:
        march = int(datetime(year, 3, 1, tzinfo=UTC).timestamp() * 1000)
        found.append(march)
        for day in range(march - 59 * DAY_MS, march + 306 * DAY_MS, DAY_MS):
            if offset(day) != offset(day + DAY_MS):
                quarters = range(day, day + DAY_MS + 1, QUARTER_MS)
                found.append(next(at for at in quarters if offset(at) != offset(day)))
    return found
