"""The runner: a detached process that holds a worker's command fires, runs them, and records how they went.

It outlives its worker for as long as it has commands. However many it runs, it is one holder with one connection.
"""

import contextlib
import hashlib
import json
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable
from itertools import count
from math import inf
from typing import Any

from duebook.core.records import Fire, Holder, Outcome
from duebook.engine.operations import Operations
from duebook.engine.presence import Presence
from duebook.errors import Error, StoreError, StoreUnavailable
from duebook.process import detach
from duebook.process.start import Ending
from duebook.process.trees import Trees
from duebook.store import open_store
from duebook.work.assignment import outcome_of, start_for
from duebook.work.output import Capture, Outputs

Key = tuple[int, int]  # a fire, and its attempt

IDLE_S = 90.0
"""How long it stays with no command. A job that runs every minute does not wait for a new interpreter."""

KILLS_EVERY_S = 0.5
ADOPT_AT_ONCE = 100
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 2.0
_ATTEMPT_BITS = 20


class _WorkersClock:
    """A manual clock, as the worker last read it."""

    def __init__(self, readings: list[int]) -> None:
        self.readings = readings

    def read(self) -> tuple[int, int]:
        return self.readings[0], self.readings[1]


class _Command:
    """An adopted fire. It is its tree's `Listener`, so three of its methods are called from another thread."""

    def __init__(self, runner: "Runner", number: int, fire: Fire) -> None:
        self._runner, self.number, self.fire = runner, number, fire
        self.key = fire.id, fire.attempt
        self.capture = Capture()
        self.is_started = self.is_stopped = False

    def began(self) -> None:
        if self.fire.metered:
            self._runner.begun.append(self.key)
            self._runner.news.set()

    def wrote(self, data: bytes) -> None:
        self.capture.add(data)
        if self._runner.outputs.write(*self.key, data):
            self._runner.news.set()

    def ended(self, ending: Ending) -> None:
        self._runner.endings.append((self, ending))
        self._runner.news.set()


class Runner:
    def __init__(
        self, engine: Operations, me: Holder, lease_ms: int, trees: Trees, requests: "_Requests"
    ) -> None:
        self._engine, self._me, self._lease_ms, self._trees = engine, me, lease_ms, trees
        self._requests, self.news = requests, requests.news
        self.outputs = Outputs(engine)
        self.begun: list[Key] = []
        self.endings: deque[tuple[_Command, Ending]] = deque()
        self._numbers = count()
        self._commands: dict[Key, _Command] = {}  # until they have ended
        self._outcomes: list[Outcome] = []  # kept until a commit is known to hold them
        self._over: list[Key] = []  # those, and the ones that have no outcome
        self._adopting: list[Key] = []  # a commit may have adopted these without a reply
        self._renew_at = self._kills_at = inf
        self._busy_at = time.monotonic()

    def run(self) -> None:
        pause_s = _FIRST_PAUSE_S
        while True:
            self.news.clear()
            try:
                again = self._turn()
                pause_s = _FIRST_PAUSE_S
            except StoreError as problem:  # commands go on whatever ails the store
                if not (self._commands or _may_pass(problem)):
                    raise
                time.sleep(pause_s)
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
                continue
            now, is_broken = time.monotonic(), self._trees.is_broken
            is_wanted = not (is_broken or self._requests.has_ended or now >= self._busy_at + IDLE_S)
            if self._commands or self._over or (self._requests.keys and not is_broken):
                self._busy_at = now
            elif not is_wanted:
                return
            self.news.wait(min(again, self._busy_at + IDLE_S) - time.monotonic())

    def _turn(self) -> float:
        """Returns when it is next needed, if there is no news."""
        while self.endings:
            self._end(*self.endings.popleft())
        try:
            self.outputs.save(self._outcomes)
        except StoreError as problem:  # an outcome matters more
            if _may_pass(problem):
                raise
        now = time.monotonic()
        if self._over or self.begun or now >= self._renew_at:
            self._settle(now)
        elif now >= self._kills_at:
            self._stop(self._engine.killed(self._me.id), now)
        if not self._trees.is_broken:
            self._adopt()
        for command in [each for each in self._commands.values() if not each.is_started]:
            self._start(command)
        return now if self._requests.keys else min(self._renew_at, self._kills_at, self.outputs.due_at())

    def _end(self, command: _Command, ending: Ending) -> None:
        """Leaving with no outcome loses a fire (L4), which then runs again."""
        del self._commands[command.key]
        self._over.append(command.key)
        if not ending.lost:
            self._outcomes.append(_noting_strays(outcome_of(command.fire, ending, command.capture), ending))
        elif command.is_stopped:
            self._outcomes.append(Outcome(*command.key, "returned"))

    def _settle(self, now: float) -> None:
        leave, begun = not (self._commands or self._adopting), self.begun[:]
        settled = self._engine.settle(self._me.id, self._lease_ms, self._outcomes, begun=begun, leave=leave)
        _reply("over", self._over)
        self._outcomes, self._over = [], []
        del self.begun[: len(begun)]
        self._renew_at = inf if leave else now + self._lease_ms / 3000
        self._stop(settled.killed if settled.held else [fire_id for fire_id, _ in self._commands], now)

    def _stop(self, fire_ids: Iterable[int], now: float) -> None:
        self._kills_at = now + KILLS_EVERY_S if self._commands else inf
        if asked := set(fire_ids):
            for command in self._commands.values():
                if command.fire.id in asked and not command.is_stopped:
                    command.is_stopped = True
                    self._trees.stop(command.number)

    def _adopt(self) -> None:
        """H2."""
        is_repeat, waiting, now = bool(self._adopting), self._requests.keys, time.monotonic()
        if not is_repeat:
            self._adopting = [waiting.popleft() for _ in range(min(len(waiting), ADOPT_AT_ONCE))]
        if not (keys := self._adopting):
            return
        fires = self._engine.adopt_all(self._me, self._lease_ms, keys)
        if is_repeat:
            fires = [fire for fire in self._engine.held_by(self._me.id) if (fire.id, fire.attempt) in keys]
        self._adopting = []
        if again := [fire.id for fire in fires if fire.attempt > 1]:  # an earlier attempt here was taken away
            self._stop(again, now)
        for fire in fires:
            self._commands[fire.id, fire.attempt] = _Command(self, next(self._numbers), fire)
        _reply("adopted", [key for key in keys if key in self._commands])
        _reply("over", [key for key in keys if key not in self._commands])
        if self._commands:
            self._renew_at = min(self._renew_at, now + self._lease_ms / 3000)
            self._kills_at = now + KILLS_EVERY_S if self._kills_at == inf else self._kills_at

    def _start(self, command: _Command) -> None:
        fire = command.fire
        # With the schedule's age, the mark differs from that of any fire of a store that was here before.
        name = f"{self._engine.store.shown} {fire.id} {fire.schedule.created}"
        first = int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:5]) << _ATTEMPT_BITS | 1 << 61
        mark = first + fire.attempt % (1 << _ATTEMPT_BITS)
        try:
            if command.is_stopped:
                command.ended(Ending(lost=True))
            else:
                start = start_for(self._engine, fire)
                self._trees.start(
                    command.number, start, mark, range(first, mark if fire.losses else 0), command
                )
        except Exception as problem:
            if isinstance(problem, StoreError) and _may_pass(problem):
                raise
            command.ended(Ending(problem=_described(problem)))
        command.is_started = True


def _noting_strays(outcome: Outcome, ending: Ending) -> Outcome:
    if ending.ended:
        which = (
            "a process running, which was"
            if ending.ended == 1
            else f"{ending.ended} processes running, which were"
        )
        advice = (
            " Wait for them in the command, or add it with --leave-running."
            if outcome.outcome == "ok"
            else ""
        )
        outcome.error = f"{outcome.error or ''} The command left {which} ended.{advice}".strip()
    return outcome


def _may_pass(problem: StoreError) -> bool:
    return isinstance(problem, StoreUnavailable) or problem.code == "commit_unknown"


def _described(error: Exception) -> str:
    return error.message if isinstance(error, Error) else repr(error)


def _reply(word: str, said: object) -> None:
    if said:
        with contextlib.suppress(OSError):  # the worker may be gone
            sys.stdout.buffer.write(json.dumps([word, said]).encode() + b"\n")
            sys.stdout.buffer.flush()


class _Requests:
    """The attempts that the worker has asked for. The first line that it sends is the setting of them all."""

    def __init__(self) -> None:
        self.setting: dict[str, Any] = json.loads(sys.stdin.buffer.readline())
        self.keys: deque[Key] = deque()
        self.clock: _WorkersClock | None = None
        self.has_ended = False
        self.news = threading.Event()
        self._read()

    def follow(self) -> None:
        while not self.has_ended:
            self._read()

    def _read(self) -> None:
        line = sys.stdin.buffer.readline()
        if (request := json.loads(line) if line.endswith(b"\n") else None) is None:
            self.has_ended = True
        else:
            if request[2]:
                self.clock = self.clock or _WorkersClock(request[2])
                self.clock.readings = request[2]
            self.keys.append((request[0], request[1]))
        self.news.set()


def _open(requests: _Requests) -> tuple[Operations, Presence]:
    while True:
        try:
            with contextlib.ExitStack() as unless_opened:
                engine = Operations(open_store(requests.setting["location"], clock=requests.clock))
                unless_opened.callback(engine.close)
                presence = Presence(engine.store, "runner")
                unless_opened.pop_all()
                return engine, presence
        except StoreUnavailable:
            time.sleep(_LONGEST_PAUSE_S / 4)


def main() -> None:
    detach.settle_in()
    try:
        trees = Trees()
        requests = _Requests()
        os.environ.update(requests.setting["environ"])  # with the store's password, which no command may see
        threading.Thread(target=requests.follow, daemon=True).start()
        engine, presence = _open(requests)
        # After an error the lock's file stays: it proves this holder dead, which frees its fires at once.
        Runner(engine, presence.holder, requests.setting["lease_ms"], trees, requests).run()
    except Exception as error:
        _reply("problem", f"The job's runner could not start: {_described(error)}")
    else:
        presence.close()
        engine.close()
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
