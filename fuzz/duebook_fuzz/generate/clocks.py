"""True time on the simulated machine, and the clocks that its processes read."""

from attrs import define

from duebook_fuzz.generate.config import YEAR_MS

# Steps keep the wall clock between about 2006 and 2050, where every zone in use keeps to quarter hours.
LOWEST_WALL, HIGHEST_WALL = 36 * YEAR_MS, 80 * YEAR_MS


@define
class Skew:
    """How one process's wall clock differs from the machine's."""

    offset_ms: int = 0
    drift_ppm: int = 0
    drifting_since: int = 0


@define
class SimulatedTime:
    wall_at_start: int
    steady_at_start: int
    one_clock: bool = False
    now: int = 0  # true milliseconds awake
    boot: int = 0

    def wall(self, skew: Skew) -> int:
        drift_ms = (self.now - skew.drifting_since) * skew.drift_ppm // 1_000_000
        return max(0, self.wall_at_start + self.now + skew.offset_ms + drift_ms)

    @property
    def steady(self) -> int:
        return self.wall(Skew()) if self.one_clock else self.steady_at_start + self.now

    def step_wall(self, by_ms: int) -> int:
        """Step the machine's wall clock, and return how far it went. A suspend looks like a step forward."""
        wall = self.wall(Skew())
        by_ms = min(max(wall + by_ms, min(wall, LOWEST_WALL)), max(wall, HIGHEST_WALL)) - wall
        self.set_wall_at_start(self.wall_at_start + by_ms)
        return by_ms

    def set_wall_at_start(self, wall_ms: int) -> None:
        """With one clock, a step breaks the steady clock's count just as a reboot does."""
        self.boot += self.one_clock and wall_ms != self.wall_at_start
        self.wall_at_start = wall_ms

    def reboot(self, steady_ms: int) -> None:
        self.boot += 1
        self.steady_at_start = steady_ms - self.now
