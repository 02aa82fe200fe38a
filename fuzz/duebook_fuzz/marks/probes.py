"""What the probes use. In the model's modules, and so in `places.toml`, this is `probes`."""

import re
from datetime import datetime

from duebook_model.zones import load_zone

reached: list[str] | None = None
"""The marks of the command under way, or None while nobody counts."""


def has_moving_day(expression: str) -> bool:
    """Whether a valid cron expression has a term with L, W or #."""
    fields = expression.lower().split()
    return len(fields) == 5 and bool(re.search("[lw]", fields[2]) or re.search("[l#]", fields[4]))


def near_clock_change(zone: str, instant: int) -> bool:
    """Whether the offset changes within an hour of an instant."""
    before, after = (
        datetime.fromtimestamp(instant / 1000 + seconds, load_zone(zone)) for seconds in (-3600, 3600)
    )
    return before.utcoffset() != after.utcoffset()
