"""Simulated time. Each actor is a thread, but only one runs at once, and time passes only while all of them sleep.

So code that blocks runs unchanged, a minute costs milliseconds, and the same seed gives the same interleaving.
"""

from __future__ import annotations

import heapq
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from math import inf
from typing import Any

START_S = 1000.0
WALL_MS = 1_893_456_000_000 - int(START_S * 1000)
TICK_S = 0.00002
"""The least that a wait takes, so that a loop which never sleeps still lets time pass."""


class Ended(BaseException):
    """Raised in an actor whose process is dead, wherever it next waits."""


class Actor:
    def __init__(self, place: Any) -> None:
        self.place = place  # the simulated process that it belongs to
        self.is_killed = self.is_done = False
        self.ticket = 0  # of its one entry in the heap that counts
        self.thread = threading.current_thread()
        self.baton = threading.Lock()
        self.baton.acquire()


class Turns:
    """The thread that makes it is the first actor. It is also the stores' clock."""

    def __init__(self) -> None:
        self.now = START_S
        self.current = Actor(None)
        self.errors: list[Exception] = []
        self._actors: list[Actor] = []
        self._heap: list[tuple[float, int, Actor]] = []
        self._tickets = count(1)

    def monotonic(self) -> float:
        return self.now

    def read(self) -> tuple[int, int]:
        return WALL_MS + int(self.now * 1000), int(self.now * 1000)

    def is_actor(self) -> bool:
        return threading.current_thread() is self.current.thread

    def spawn(self, place: Any, body: Callable[[], object], after_s: float = 0.0) -> Actor:
        actor = Actor(place)

        def live() -> None:
            actor.baton.acquire()
            try:
                with suppress(Ended):
                    if not actor.is_killed:
                        body()
            except Exception as problem:
                self.errors.append(problem)
            finally:
                actor.is_done = True
                self._pass_on()

        actor.thread = threading.Thread(target=live, daemon=True)
        self._actors.append(actor)
        self._wake_at(actor, self.now + after_s)
        actor.thread.start()
        return actor

    def doze(self, seconds: float) -> None:
        """Sleep, unless `wake` cuts it short."""
        me = self.current
        if not me.is_killed:
            self._wake_at(me, self.now + max(seconds, TICK_S))
            self._pass_on()
            try:
                me.baton.acquire()
            except KeyboardInterrupt:  # the others can be ended only from its own turn
                me.baton.acquire()
                raise
        if me.is_killed:
            raise Ended

    def sleep(self, seconds: float) -> None:
        until = self.now + seconds
        self.doze(seconds)
        while self.now < until:
            self.doze(until - self.now)

    def wake(self, actor: Actor) -> None:
        if actor is not self.current and not actor.is_done:
            self._wake_at(actor, self.now)

    def kill(self, place: Any) -> None:
        self._actors = [actor for actor in self._actors if not actor.is_done]
        for actor in self._actors:
            if actor.place is place:
                actor.is_killed = True
                self.wake(actor)

    def close(self) -> None:
        while alive := [actor for actor in self._actors if not actor.is_done]:
            for place in {actor.place: None for actor in alive}:
                self.kill(place)
            self.doze(0)

    def _wake_at(self, actor: Actor, at: float) -> None:
        actor.ticket = next(self._tickets)
        if at != inf:
            heapq.heappush(self._heap, (at, actor.ticket, actor))

    def _pass_on(self) -> None:
        while True:
            at, ticket, actor = heapq.heappop(self._heap)
            if ticket == actor.ticket and not actor.is_done:
                self.now, self.current = at, actor
                return actor.baton.release()


class Bell:
    """Stands in for a `Doorbell`, and for its button."""

    port = 0
    has_news = False

    def __init__(self, turns: Turns) -> None:
        self._turns, self.button = turns, self
        self._is_rung = False
        self._waiter: Actor | None = None

    def ring(self) -> None:
        self.has_news = True
        self.send(b"\0")

    def send(self, data: bytes) -> None:
        self._is_rung = True
        if self._waiter is not None:
            self._turns.wake(self._waiter)

    def wait(self, seconds: float, *, outside: bool = True) -> bool:
        self._waiter = None if self._is_rung or seconds <= 0 else self._turns.current
        self._turns.doze(0 if self._is_rung else seconds)
        was_rung, self._is_rung, self._waiter = self._is_rung, False, None
        return was_rung

    def close(self) -> None:
        pass
