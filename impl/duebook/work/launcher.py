"""The worker's side of its commands: hand them to a detached runner, and hear when each is over."""

import contextlib
import errno
import json
import os
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import IO

from duebook.process.detach import start_detached
from duebook.store.location import is_postgres
from duebook.time.clock import Clock
from duebook.work.environment import without_password

OnExit = Callable[[int, int, str | None], None]
Key = tuple[int, int]  # a fire, and its attempt

_TRY_AGAIN_S = 0.2


class Launcher:
    """`on_exit(fire_id, attempt, problem)` is called from another thread when no runner has that attempt any more.

    `problem` says why none adopted it. It is None if one did, or if the attempt was stale.
    """

    def __init__(self, location: str, lease_ms: int, on_exit: OnExit, clock: Clock | None = None) -> None:
        self.location = location if is_postgres(location) else os.path.abspath(location)
        self.lease_ms, self.clock = lease_ms, clock
        self.is_closed = False
        self.lock = threading.RLock()
        self._on_exit = on_exit
        self._shared: _Line | None = None

    def launch(self, fire_id: int, attempt: int, alone: bool = False, *, is_second_try: bool = False) -> None:
        """Return at once. Call this only after the commit that started the attempt.

        With `alone` it gets a runner to itself, since it may be what has been killing them.
        """
        environ = dict(os.environ)
        with self.lock:
            line = self._shared
            if alone or line is None or line.is_over or line.environ != environ:
                try:
                    line = _Line(self, environ)
                except RuntimeError:  # no thread can be had, so the fire goes back to the store for now
                    time.sleep(_TRY_AGAIN_S)
                    self.tell((fire_id, attempt), None)
                    return
                if not alone:
                    self._hang_up()
                    self._shared = line
            line.send((fire_id, attempt), is_second_try)
            if alone:
                line.hang_up()

    def tell(self, key: Key, problem: str | None) -> None:
        if not self.is_closed:
            self._on_exit(*key, problem)

    def close(self) -> None:
        """Runners go on, and `on_exit` is not called again."""
        with self.lock:
            self.is_closed = True
            self._hang_up()

    def _hang_up(self) -> None:
        if self._shared is not None:
            self._shared.hang_up()
            self._shared = None


class _Line:
    """To one runner, whose commands get `environ`. Threads do the talking, so that the worker never waits for it."""

    def __init__(self, launcher: Launcher, environ: dict[str, str]) -> None:
        self._launcher, self.environ = launcher, environ
        self.is_over = False
        self._unsent: SimpleQueue[object] = SimpleQueue()
        self._unadopted: dict[Key, bool] = {}  # each with whether this is its second runner
        self._adopted: set[Key] = set()
        self._unsent.put({"location": launcher.location, "lease_ms": launcher.lease_ms, "environ": environ})
        threading.Thread(target=self._attend, name="duebook-runner", daemon=True).start()

    def send(self, key: Key, is_second_try: bool) -> None:
        self._unadopted[key] = is_second_try
        clock = self._launcher.clock
        self._unsent.put([*key, clock and clock.read()])

    def hang_up(self) -> None:
        """The runner ends when its commands have."""
        self._unsent.put(None)

    def _attend(self) -> None:
        launcher, problem = self._launcher, None
        try:
            env = without_password(self.environ, launcher.location, self.environ)
            process = start_detached("duebook.work.runner", env)
            assert process.stdin and process.stdout
            try:
                threading.Thread(target=self._write, args=(process.stdin,), daemon=True).start()
            except RuntimeError:
                process.stdin.close()
                raise BlockingIOError(errno.EAGAIN, "no thread can be had") from None
            with process.stdout:
                problem = self._read(process.stdout)
            process.wait()
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.ENOMEM, errno.EMFILE):  # it is waited out
                time.sleep(_TRY_AGAIN_S)
                self._give_up(None, passing=True)
                return
            problem = f"The job's runner could not be started: {error}."
        self._give_up(problem, passing=False)

    def _give_up(self, problem: str | None, *, passing: bool) -> None:
        launcher = self._launcher
        with launcher.lock:
            self.is_over = True
            self.hang_up()
        for key in self._adopted:
            launcher.tell(key, None)
        for key, is_second_try in self._unadopted.items():
            if problem is not None or (is_second_try and not passing):
                launcher.tell(key, problem or "The job's runner ended before it could start the command.")
            elif (
                not launcher.is_closed
            ):  # perhaps it had just left for want of work; only one runner can adopt
                launcher.launch(*key, is_second_try=not passing)

    def _write(self, requests: IO[bytes]) -> None:
        with contextlib.suppress(OSError), requests:
            while True:
                request = self._unsent.get()
                requests.write(json.dumps(request).encode() + b"\n")
                if request is None:  # closing would not tell it, if the application has forked
                    return
                if self._unsent.empty():
                    requests.flush()

    def _read(self, replies: IO[bytes]) -> str | None:
        for line in replies:
            if not line.endswith(b"\n"):
                break
            word, said = json.loads(line)
            if word == "problem":
                return str(said)
            for key in map(tuple, said):
                self._unadopted.pop(key, None)
                if word == "adopted":
                    self._adopted.add(key)
                else:
                    self._adopted.discard(key)
                    self._launcher.tell(key, None)
        return None
