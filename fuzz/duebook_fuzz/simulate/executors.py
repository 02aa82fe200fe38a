"""Simulated child processes and threads. Inside each, the product's own `Executor` calls a task that acts a part."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from math import inf
from types import SimpleNamespace
from typing import Any

import attrs

import duebook
from duebook.core.plan import Action
from duebook.work.attempt import Attempt
from duebook.worker import messages
from duebook.worker.child import BLOCKED_S
from duebook.worker.costs import Served
from duebook.worker.executor import Executor
from duebook.worker.executors import Failure, Hookup
from duebook.worker.messages import Cancel, Dismiss, Force, Give, Order, Report, Start
from duebook_fuzz.simulate.machines import Machine
from duebook_fuzz.simulate.turns import Actor, Bell, Ended

NAMES = ("quick", "other", "async_quick", "async_other")
_SERVED = {name: Served(name, "default", name.startswith("async")) for name in NAMES}


@attrs.define(eq=False)
class Run:
    """One run of a task's code, as the task itself would have recorded it.

    `how` it ended is its act's name, `stopped` if it had been asked to stop, or `killed` with its process.
    """

    attempt: Attempt
    machine: Machine
    began: float
    was_current: bool  # whether the store then had this attempt running
    ended: float = inf
    asked: float = inf  # to stop
    how: str = "killed"
    was_shot: bool = False  # its process was killed from outside

    @property
    def timeout_s(self) -> float:
        return (self.attempt.timeout_ms or inf) / 1000

    def __str__(self) -> str:
        return f"attempt {self.attempt.attempt} of fire {self.attempt.fire_id} on {self.machine.name}"


class Ledger:
    def __init__(self, is_current: Callable[[Attempt], bool]) -> None:
        self.is_current = is_current
        self.runs: list[Run] = []
        self.by_fire: dict[int, list[Run]] = {}


class Executors:
    def __init__(self, machine: Machine, ledger: Ledger) -> None:
        self.machine, self.turns, self.ledger = machine, machine.turns, ledger
        self.isolated: bool = machine.settings["isolated"]
        self.children: dict[int, Child] = {}
        self.most_children = 0
        self.reports: list[tuple[int, list[Report]]] = []

    def open(self, hookup: Hookup) -> None:
        self.hookup = hookup

    def served(self) -> Mapping[str, Served]:
        return _SERVED

    def carry_out(self, orders: list[Order]) -> None:
        for order in orders:
            if isinstance(order, Start):
                self.children[order.executor] = Child(self, order)
                counted = [each for each in self.children.values() if self.isolated or not each.is_async]
                self.most_children = max(self.most_children, len(counted))
            elif child := self.children.get(order[0]):
                child.take(order)

    def collect(self) -> list[tuple[int, list[Report]]]:
        reports, self.reports = self.reports, []
        return reports

    def outdated(self, executor: int, lacking: str | None) -> None:
        raise AssertionError("simulated code never changes")

    def log_failures(self, failures: list[Failure]) -> None:
        pass

    def close(self) -> None:
        """Children die with their worker, and threads with their application."""
        for child in list(self.children.values()):
            child.die("ended with its parent", False)


class Child:
    """A process or a thread, and its executor's `Link`. An event loop's calls are actors that share `blocker`."""

    def __init__(self, executors: Executors, order: Start) -> None:
        self._executors, self._number, self.is_async = executors, order.executor, order.is_async
        self.machine, self._turns, self._isolated = executors.machine, executors.turns, executors.isolated
        tasks: Any = SimpleNamespace(around=(), by_name=lambda: _TASKS)
        self._executor = Executor(tasks, self)
        self._inbox: deque[Order] = deque()
        self._bell = Bell(self._turns)
        self.running: dict[Run, Actor] = {}
        self._blocker: Run | None = None
        self._on_loop: set[int] = set()  # the runs for whose end a follower waits
        self._is_dead = False
        self._turns.spawn(self, self._serve, self._delay_s(0.03))

    def _delay_s(self, most_s: float) -> float:
        return self.machine.rng.uniform(0, most_s if self._isolated else most_s / 100)

    def _serve(self) -> None:
        if self._turns.now < self.machine.no_processes_until:
            self.send((messages.UNSTARTED, "was refused"))
            return self._vanish()
        self.send((messages.READY,))
        self.ring()
        while True:
            while not self._inbox:
                self._bell.wait(inf)
            self._turns.sleep(self._delay_s(0.001))
            if not isinstance(order := self._inbox.popleft(), Give):
                return self.die("exited", True)
            self._wait_for_loop()
            if self.is_async:
                self._on_loop.add(order.run)
                self._turns.spawn(self, partial(self._run_on_loop, order))
            else:
                self._executor.run(order[1:])

    def _run_on_loop(self, order: Give) -> None:
        while order.after in self._on_loop:
            self._turns.sleep(0.005)
        self._executor.run(order[1:])
        self._on_loop.remove(order.run)

    def take(self, order: Order) -> None:
        if isinstance(order, Give | Dismiss):
            self._inbox.append(order)
            self._bell.ring()
        elif isinstance(order, Cancel):
            self._turns.spawn(self, lambda: self._cancel(order), self._delay_s(0.002))
        elif isinstance(order, Force):
            self._turns.spawn(self, lambda: self.die("was killed", True), self._delay_s(0.005))

    def _cancel(self, order: Cancel) -> None:
        attempt = self._executor.cancel(order.run, order.fire_id)
        for run, actor in list(self.running.items()):
            if run.attempt is attempt:
                run.asked = min(run.asked, self._turns.now)
                self._turns.wake(actor)
                self._turns.sleep(BLOCKED_S)
                if self._isolated and run in self.running and self._blocker not in (None, run):
                    self.send((messages.BLOCKED, self._blocker.attempt.task.name))

    def die(self, how: str, by_itself: bool) -> None:
        if not self._is_dead:
            for run in self.running:
                run.ended = self._turns.now
            self.send((messages.GONE, how, by_itself))
            self._vanish()

    def _vanish(self) -> None:
        self._is_dead = True
        del self._executors.children[self._number]
        self.ring()
        self._turns.kill(self)

    # The task

    def act(self, attempt: Attempt, acts: list[Any]) -> str:
        turns, ledger = self._turns, self._executors.ledger
        earlier = ledger.by_fire.setdefault(attempt.fire_id, [])
        act, seconds = acts[min(len(earlier), len(acts) - 1)]
        run = Run(attempt, self.machine, turns.now, ledger.is_current(attempt))
        earlier.append(run)
        ledger.runs.append(run)
        self.running[run] = turns.current
        if act == "block" and self.is_async and self._blocker is None:
            self._blocker = run
        while turns.now < run.began + seconds and not (attempt.cancelled and act not in ("deaf", "block")):
            turns.doze(run.began + seconds - turns.now)
        self._blocker = None if self._blocker is run else self._blocker
        self._wait_for_loop()
        if act == "crash" and self._isolated:
            run.how = act
            self.die("ended with SIGSEGV", True)
            raise Ended
        del self.running[run]
        act = "raise" if act == "crash" else "work" if act in ("deaf", "block") else act
        run.ended, run.how = turns.now, "stopped" if attempt.cancelled else act
        if act != "work":
            raise {"retry": duebook.Retry(after=0.3), "fail": duebook.Fail("for good")}.get(
                act, ValueError("bad")
            )
        return result_of(attempt.fire_id, attempt.attempt)

    def _wait_for_loop(self) -> None:
        while self._blocker is not None:
            self._turns.sleep(0.05)

    # The link

    def send(self, report: Report) -> None:
        if self._is_dead:
            raise Ended
        self._executors.reports.append((self._number, [report]))

    def ring(self) -> None:
        self._executors.hookup.bell.send(b"\0")

    def write(self, attempt: Attempt, data: bytes) -> None:
        pass

    def is_spent(self) -> bool:
        return False

    def is_stopping(self) -> bool:
        return False

    async def clear_up(self, attempt: Attempt) -> None:
        pass


def result_of(fire_id: int, attempt: int) -> str:
    return f"{fire_id}/{attempt}"


def _task(acts: Any) -> Any:
    attempt = duebook.current()
    executor: Any = attempt.port
    return executor._link.act(attempt, acts)


_TASKS = {name: duebook.Task(_task, Action("task", name)) for name in NAMES}
