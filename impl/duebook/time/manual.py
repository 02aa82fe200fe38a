"""A clock for users' tests, which moves only when told to."""

from datetime import datetime, timedelta

from duebook.time.durations import parse_duration
from duebook.time.instants import from_datetime, parse_instant, to_datetime


class ManualClock:
    """Pass it to `duebook.open(..., clock=...)`. `Book.advance` moves it and runs what falls due on the way."""

    def __init__(self, start: datetime | str = "2030-01-01T00:00:00Z") -> None:
        self.steady_ms = 0
        self.set(start)

    def read(self) -> tuple[int, int]:
        return self.wall_ms, self.steady_ms

    def now(self) -> datetime:
        return to_datetime(self.wall_ms)

    def advance(self, duration: timedelta | float | str) -> None:
        """Let time pass with nothing running, as in an outage."""
        self.advance_ms(parse_duration(duration, "duration"))

    def advance_ms(self, duration_ms: int) -> None:
        self.wall_ms += duration_ms
        self.steady_ms += duration_ms

    def set(self, instant: datetime | str) -> None:
        """Step the wall clock, either way. No time passes."""
        self.wall_ms: int = (
            parse_instant(instant, None, "time")
            if isinstance(instant, str)
            else from_datetime(instant, "time")
        )
