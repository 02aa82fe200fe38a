"""A simulated process that holds a lease, and the faults between it and the store, which is real."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count, pairwise
from math import inf
from random import Random
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import duebook
from duebook.engine import presence
from duebook.hosting import holding
from duebook.worker import loop, rhythm, stepping
from duebook_fuzz.simulate.scenario import Json
from duebook_fuzz.simulate.turns import Actor, Bell, Turns

_OVERLAP_WAIT_S = 0.05
"""In real time: how long one of two overlapping transactions stays open for the other, which may be waiting for it.
It is well below the time for which a worker waits for a lock."""


class Network:
    """What the simulated processes of one run share."""

    def __init__(self, location: str, seed: int, rings_lost: float) -> None:
        self.turns, self.location, self.seed, self.rings_lost = Turns(), location, seed, rings_lost
        self.machines: dict[str, Machine] = {}
        self.overlaps = 0


class Machine:
    """A worker, a host, or the user. `troubles` holds the spans in which it was kept from the store."""

    def __init__(self, network: Network, name: str, settings: Json) -> None:
        self.network, self.turns, self.name, self.settings = network, network.turns, name, settings
        self.machine = self
        self.rng = Random(f"{network.seed} {name}")
        self.lease_s: float = settings.get("lease", inf)
        self.started = self.turns.now
        self.stopped = self.crashed = self.exited = inf
        self.troubles: list[tuple[float, float]] = []
        self.stalls: list[tuple[float, float]] = []
        self.renewals: list[float] = []
        self.calls = self.replies_to_lose = 0
        self.loses_settling = False  # the reply to its next settle beside a step
        self.no_processes_until = self._away_until = 0.0
        self._stall: tuple[float, bool] | None = None
        self._sibling: Sibling | None = None
        self._bells: list[Bell] = []
        self.stop: Callable[[], object] = lambda: None
        self.book = duebook.open(network.location, clock=self.turns)
        store: Any = self.book._engine.store
        self._write, self._read = store.write, store.read
        store.write, store.read, store.announce, store.listen = (
            self.write,
            self.read,
            self.announce,
            self.listen,
        )
        store.vouches_for = lambda holder: False  # the server never restarts here
        network.machines[name] = self

    # Faults

    def stall(self, seconds: float, after_commit: bool) -> None:
        """Its next write hangs, before the commit or after it. Its tasks go on."""
        self._stall = seconds, after_commit

    def lose_store(self, seconds: float) -> None:
        self._away_until = max(self._away_until, self.turns.now + seconds)
        self.troubles.append((self.turns.now, self._away_until + loop.POLL_S))

    def heal(self) -> None:
        self._stall, self.replies_to_lose, self.loses_settling = None, 0, False

    # What the checks ask

    def was_troubled(self, start: float, end: float) -> bool:
        return start <= self.crashed <= end or any(a <= end and start <= b for a, b in self.troubles)

    def was_stalled(self, start: float, end: float) -> bool:
        return any(a <= end and start <= b for a, b in self.stalls)

    def grace_end(self) -> float:
        grace_s: float = 0 if self.settings.get("forced") else self.settings["grace"]
        return self.stopped + grace_s

    def lapses(self) -> list[tuple[float, float]]:
        """The spans without a renewal that were as long as its lease."""
        times = [*self.renewals, min(self.exited, self.crashed, self.turns.now)]
        return [(a, b) for a, b in pairwise(times) if b - a >= self.lease_s - 0.002]

    def lapsed(self, start: float, end: float) -> bool:
        return any(a + self.lease_s - 0.002 <= end and start <= b + 0.1 for a, b in self.lapses())

    # The store, as it is from here

    def read(self, work: Any, *hints: Any) -> Any:
        self._reach()
        return self._read(work, *hints)

    def write(self, work: Any, holder: str | None = None, beside: bool = False, *hints: Any) -> Any:
        if self._sibling is not None:
            return self._sibling.write(self._commit, work, holder, beside, *hints)
        self._hang(after_commit=False)
        self._reach()
        reply = self._commit(work, holder, beside, *hints)
        self._hang(after_commit=True)
        self.turns.sleep(self.rng.uniform(0.0002, 0.003))
        return reply

    def _commit(self, work: Any, holder: str | None, beside: bool, *hints: Any) -> Any:
        try:
            reply = self._write(work, holder, beside, *hints)
        except duebook.StoreUnavailable as problem:
            if self._sibling is not None and problem.code == "store_busy":  # the other was held open too long
                self.troubles.append((self.turns.now, self.turns.now + loop.POLL_S))
            raise
        if holder is not None:
            self.renewals.append(self.turns.now)
        if beside and self.loses_settling:
            self.replies_to_lose, self.loses_settling = self.replies_to_lose + 1, False
        if self.replies_to_lose:
            self.replies_to_lose -= 1
            self.troubles.append((self.turns.now, self.turns.now + 0.2))
            raise duebook.StoreUnavailable("store_unavailable", "The connection broke at the commit.")
        return reply

    def _reach(self) -> None:
        self.calls += 1
        self.turns.sleep(self.rng.uniform(0.00005, 0.0005))
        if self.turns.now < self._away_until:
            raise duebook.StoreUnavailable("store_unavailable", "The store is out of reach.")

    def _hang(self, after_commit: bool) -> None:
        if self._stall is not None and self._stall[1] == after_commit:
            seconds, self._stall = self._stall[0], None
            self.troubles.append((self.turns.now, self.turns.now + seconds + 0.05))
            self.stalls.append(self.troubles[-1])
            self.turns.sleep(seconds)

    def listen(self, bell: Bell, *whose: Any, **named: Any) -> Callable[[], None]:
        self._bells.append(bell)
        return lambda: self._bells.remove(bell)

    def announce(self, change: object, sender: str | None) -> None:
        """It rings every other holder. Whom a change must ring is checked by the differential fuzzer."""
        for other in self.network.machines.values() if self.turns.is_actor() else ():
            if other is not self and other._bells and self.rng.random() >= self.network.rings_lost:
                other._bells[0].ring()


class Sibling:
    """The thread on which a worker settles while it steps. The two transactions are really open at once.

    One of them does its work and stays open, the other runs whole, and then the first commits.
    """

    def __init__(self, turns: Turns, target: Callable[[], None], **unused: object) -> None:
        self._machine: Machine = turns.current.place.machine
        self._thread = threading.Thread(target=target, daemon=True)
        self._outer_is_beside = self._machine.rng.random() < 0.5
        self._outer_is_open, self._inner_is_over = threading.Event(), threading.Event()

    def start(self) -> None:
        self._machine._reach()
        self._machine._sibling = self
        self._thread.start()

    def write(
        self, commit: Callable[..., Any], work: Any, holder: str | None, beside: bool, *hints: Any
    ) -> Any:
        def staying_open(transaction: object) -> Any:
            reply = work(transaction)
            self._outer_is_open.set()
            self._inner_is_over.wait(_OVERLAP_WAIT_S)
            return reply

        if beside == self._outer_is_beside:
            return commit(staying_open, holder, beside, *hints)
        self._machine.network.overlaps += self._outer_is_open.wait(_OVERLAP_WAIT_S)
        try:
            return commit(work, holder, beside, *hints)
        finally:
            self._inner_is_over.set()

    def join(self) -> None:
        self._thread.join()
        self._machine._sibling = None


class _Thread:
    """A thread of the current actor's process."""

    def __init__(self, turns: Turns, target: Callable[[], None], **unused: object) -> None:
        self._turns, self._target = turns, target
        self._actor: Actor | None = None

    def start(self) -> None:
        self._actor = self._turns.spawn(self._turns.current.place, self._target)

    def join(self) -> None:
        while self._actor is not None and not self._actor.is_done:
            self._turns.sleep(0.01)


@contextmanager
def simulated(network: Network) -> Iterator[None]:
    """Give the product simulated clocks, doorbells, threads and OS locks."""
    turns, ids = network.turns, count(1)
    locks: dict[str, Machine] = {}

    def lock(folder: str, holder: str) -> object:
        locks[holder] = turns.current.place.machine
        return SimpleNamespace(close=lambda: None, descriptor=None)

    def probe(folder: str, holder: str) -> str:
        machine = locks[holder]
        is_gone = min(machine.crashed, machine.exited) <= turns.now
        return "unknown" if machine.settings.get("remote") else "dead" if is_gone else "alive"

    system = {"getpid": os.getpid, "environ": os.environ, "urandom": lambda size: next(ids).to_bytes(size)}
    replacements = [
        (loop, "Doorbell", lambda: Bell(turns)),
        (loop, "SPLIT_FROM", 2),
        (rhythm, "LARGE_BATCH", 8),
        (rhythm, "FLOOD", 2),
        (presence, "locks", SimpleNamespace(HolderLock=lock, probe=probe, forget=lambda *what: None)),
        (presence, "os", SimpleNamespace(**system)),
        (presence, "time", turns),
        (stepping, "threading", SimpleNamespace(Thread=lambda **how: Sibling(turns, **how))),
        (
            holding,
            "threading",
            SimpleNamespace(**vars(threading) | {"Thread": lambda **how: _Thread(turns, **how)}),
        ),
    ]
    replacements += [
        (module, "monotonic", turns.monotonic)
        for name, module in sys.modules.items()
        if name.startswith(("duebook.worker.", "duebook.engine.", "duebook.hosting.", "duebook.agents.inbox"))
        and getattr(module, "monotonic", None) is time.monotonic
    ]
    with ExitStack() as stack:
        for module, name, value in replacements:
            stack.enter_context(patch.object(module, name, value))
        yield
