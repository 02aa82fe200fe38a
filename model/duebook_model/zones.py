"""O7: the instants that a local time stands for. A local time is milliseconds since 1970 on the zone's clocks."""

from bisect import bisect_left
from datetime import datetime, timedelta
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

DAY_MS = 86_400_000
EPOCH = datetime(1970, 1, 1)
LONG_GAP_MS = 3 * 3_600_000
MILLISECOND = timedelta(milliseconds=1)


@cache
def load_zone(name: str) -> ZoneInfo:
    """From the tzdata package, so that the answers do not depend on the system's files."""
    if name not in files("tzdata").joinpath("zones").read_text().split():
        raise ValueError(name)
    with files("tzdata.zoneinfo").joinpath(name).open("rb") as data:
        return ZoneInfo.from_file(data, name)


def offsets_ms(zone: ZoneInfo, local_ms: int) -> tuple[int, int]:
    """The zone's offsets before and after the fold or gap that a local time is in. Outside one they are equal."""
    local = EPOCH + local_ms * MILLISECOND
    before, after = zone.utcoffset(local), zone.utcoffset(local.replace(fold=1))
    assert before is not None and after is not None
    return before // MILLISECOND, after // MILLISECOND


def instants_of(zone: ZoneInfo, local_ms: int, fixed_time: bool) -> tuple[int, ...]:
    """O7: what one matching local time yields."""
    before, after = offsets_ms(zone, local_ms)
    if before == after:
        return (local_ms - before,)
    if before > after:  # a fold: the clocks go back, and pass this time twice
        return (local_ms - before,) if fixed_time else (local_ms - before, local_ms - after)
    if fixed_time and after - before < LONG_GAP_MS:  # a gap: the clocks leap over it
        return (_end_of_gap(zone, local_ms - after, local_ms - before, after),)
    return ()


def _end_of_gap(zone: ZoneInfo, earliest: int, latest: int, new_offset_ms: int) -> int:
    """The instant, between two others, from which the zone has its new offset. It is a whole second."""

    def has_changed(second: int) -> bool:
        return datetime.fromtimestamp(second, zone).utcoffset() == new_offset_ms * MILLISECOND

    seconds = range(earliest // 1000, latest // 1000 + 1)
    return seconds[bisect_left(seconds, True, key=has_changed)] * 1000
