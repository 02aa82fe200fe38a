"""The one seam through which Duebook reads the time."""

import time
from typing import Protocol


class Clock(Protocol):
    def read(self) -> tuple[int, int]:
        """The wall and the steady reading, in milliseconds."""


class SystemClock:
    """The machine's clocks. Every process on the machine shares the steady one."""

    def read(self) -> tuple[int, int]:
        return time.time_ns() // 1_000_000, time.monotonic_ns() // 1_000_000
