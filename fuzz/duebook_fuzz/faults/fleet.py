"""The running actors, and the things that can be done to them and to their store."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import apsw
import psutil
from attrs import define

from duebook_fuzz.faults import actors
from duebook_fuzz.faults.actors import NOTES, STORE, note


@define(eq=False)
class Actor:
    """A place that one process after another fills. It keeps its wall clock."""

    role: str
    clock_file: Path
    process: "subprocess.Popen[bytes]"


class Fleet:
    """Use it only inside `isolation`, where no pid can be a stranger's. The current folder is the run's."""

    def __init__(self, roles: list[str], offsets_s: list[int], faketime: str, defect: str | None) -> None:
        self._faketime, self._defect = faketime, defect
        self._store = apsw.Connection(STORE, flags=apsw.SQLITE_OPEN_READWRITE)
        self._store.set_busy_timeout(100)
        self._stopped: dict[int, float] = {}  # until when, by pid
        self.crashes = 0
        self.actors: list[Actor] = []
        for number, (role, offset_s) in enumerate(zip(roles, offsets_s, strict=True)):
            clock_file = Path(f"clock-{number}").absolute()
            set_clock(clock_file, offset_s)
            self.actors.append(Actor(role, clock_file, self._start(role, clock_file)))

    def _start(self, role: str, clock_file: Path) -> "subprocess.Popen[bytes]":
        settings = {
            "LD_PRELOAD": self._faketime,
            "FAKETIME_TIMESTAMP_FILE": str(clock_file),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        }
        command = [sys.executable, "-m", actors.__name__, os.getcwd(), role, *filter(None, [self._defect])]
        with open("log", "ab") as log:
            return subprocess.Popen(command, env=os.environ | settings, stdout=log, stderr=log)

    def serving(self) -> list[Actor]:
        """Those that have joined the store and are not stopped."""
        notes = Path(NOTES).read_text()
        return [
            a
            for a in self.actors
            if a.process.pid not in self._stopped and f"ready {a.process.pid} " in notes
        ]

    def runners(self) -> list[int]:
        with suppress(apsw.BusyError):
            found = self._store.execute("SELECT about ->> 'pid' FROM holders WHERE kind = 'runner'")
            return [pid for (pid,) in found if pid not in self._stopped and psutil.pid_exists(pid)]
        return []

    def kill(self, actor: Actor) -> None:
        with suppress(apsw.BusyError):
            last_event = self._store.execute("SELECT last_event FROM store").get
            if actor.process.poll() is None:
                note("alive", actor.process.pid, last_event)
        self.crashes += actor.process.poll() is not None
        actor.process.kill()
        actor.process.wait()
        self._stopped.pop(actor.process.pid, None)
        actor.process = self._start(actor.role, actor.clock_file)

    def kill_runner(self, pid: int, with_keeper: bool) -> bool:
        """False if it had just ended."""
        try:
            runner = psutil.Process(pid)
            victims = [runner, *(runner.children() if with_keeper else [])]
            for victim in victims:  # so that neither can clean up after the other
                victim.suspend()
        except psutil.NoSuchProcess:
            victims = []
        for each in {pid, *(victim.pid for victim in victims)}:
            _send(each, signal.SIGKILL)
        return bool(victims)

    def stop(self, pid: int, seconds: float) -> bool:
        self._stopped[pid] = time.monotonic() + seconds
        return _send(pid, signal.SIGSTOP)

    def tend(self) -> None:
        """Continue those whose stop is over, and replace any that has ended by itself."""
        for pid, until in list(self._stopped.items()):
            if time.monotonic() >= until:
                del self._stopped[pid]
                _send(pid, signal.SIGCONT)
        for actor in self.actors:
            if actor.process.poll() is not None:
                self.kill(actor)

    def pause(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left_s := deadline - time.monotonic()) > 0:
            time.sleep(min(left_s, 0.1))
            self.tend()

    @contextmanager
    def write_lock_held(self) -> Iterator[None]:
        while not self._store.in_transaction:
            self.tend()  # a stopped process may have the lock
            with suppress(apsw.BusyError):
                self._store.execute("BEGIN IMMEDIATE")
        yield
        self._store.execute("ROLLBACK")

    @contextmanager
    def disk_full(self) -> Iterator[None]:
        # SQLite writes over its old log without asking for room, so the log is emptied first.
        with suppress(apsw.BusyError):
            self._store.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
        filler = Path(STORE).with_name("filler")
        with filler.open("wb", buffering=0) as file, suppress(OSError):
            while True:
                file.write(bytes(1 << 20))
        yield
        filler.unlink()

    def close(self) -> None:
        for actor in self.actors:
            self.crashes += actor.process.poll() is not None
            actor.process.kill()
            actor.process.wait()
        self._store.close()


def set_clock(clock_file: Path, offset_s: int) -> None:
    """libfaketime reads the file again within two seconds."""
    draft = clock_file.with_suffix(".draft")
    draft.write_text(f"{offset_s:+d}\n")
    draft.replace(clock_file)


def _send(pid: int, number: signal.Signals) -> bool:
    with suppress(ProcessLookupError):
        os.kill(pid, number)
        return True
    return False
