"""What a process remembers of rows that another transaction keeps locked, such as an application's under `within`.

For a while after meeting one, its workers pass over locked schedules instead of waiting for them. The outcome of a
fire that was passed over is kept here, and goes with its holder's next command.
"""

import math
import threading
from time import monotonic

from duebook.core.records import NEVER, Outcome

DETOUR_S = 2.0
RETRY_S = 0.1


class Detours:
    def __init__(self) -> None:
        self._began = -math.inf
        self._outcomes: dict[str, list[Outcome]] = {}
        self._lock = threading.Lock()

    def begin(self) -> None:
        self._began = monotonic()

    def are_needed(self) -> bool:
        return monotonic() < self._began + DETOUR_S

    def put_off(self, holder: str, outcomes: list[Outcome]) -> None:
        if outcomes:
            self.begin()
            with self._lock:
                self._outcomes[holder] = self._outcomes.get(holder, []) + outcomes

    def take(self, holder: str) -> list[Outcome]:
        if holder not in self._outcomes:
            return []
        with self._lock:
            return self._outcomes.pop(holder, [])

    def attempts_of(self, holder: str) -> set[tuple[int, int]]:
        return {(outcome.fire, outcome.attempt) for outcome in self._outcomes.get(holder, ())}

    def wait_ms(self, holder: str) -> int:
        """Until the holder should try its outcomes again."""
        if holder not in self._outcomes:
            return NEVER
        return max(0, math.ceil((self._began + RETRY_S - monotonic()) * 1000))
