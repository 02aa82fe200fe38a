"""The watchdog: a small process between a runner and its command, on Linux and macOS.

It is what is left to end the command when the runner is killed. It never touches the store, so a
timeout is enforced also while the store hangs.
"""

import contextlib
import errno
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from typing import IO

import psutil

from duebook.errors import quoted
from duebook.process import descendants, kinship, sandbox
from duebook.process.start import KILL_AFTER_S, LINGER_S, CannotStart, Ending, NoSandbox, Start

assert sys.platform != "win32"

_LOOK_AGAIN_S = 0.05
_LONGEST_WAIT_S = 3600.0

_HINTS = {
    errno.ENOENT: " Its #! line may name a missing interpreter, or end in CRLF.",
    errno.ENOEXEC: " A script must start with a #! line.",
}


class Watchdog:
    """A byte from `runner` asks for the tree to end. The end of that stream kills it at once."""

    def __init__(self, start: Start, runner: socket.socket) -> None:
        self._start = start
        self._runner = runner
        self._mark = None if kinship.ADOPTS_ORPHANS else start.env[descendants.MARK]
        self._leader: subprocess.Popen[bytes] | None = None
        self._exit_code: int | None = None
        self._stopping = self._orphaned = False
        self._signals, self._wake = socket.socketpair()
        self._wake.setblocking(False)
        signal.set_wakeup_fd(self._wake.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._abandon)

    def run(self, output: int) -> Ending:
        """Run the command. Nothing of its tree is left on return, unless it may leave processes running."""
        os.setsid()
        kinship.adopt_orphans()
        start = self._start
        try:
            start.locate()
            with contextlib.ExitStack() as stack:
                stdin = stack.enter_context(start.input())
                if start.guarded is None:
                    self._spawn(list(start.argv), start.env, (), stdin, output)
                    return self._watch()
                confined = stack.enter_context(sandbox.confine(start, start.guarded))
                self._spawn(confined.argv, confined.env, confined.descriptors, stdin, output)
                ending = self._watch()
                if not (ending.timed_out or ending.lost or confined.ran()):
                    raise NoSandbox("the sandbox program could not start it")
                return ending
        except CannotStart as error:
            return Ending(problem=error.message)
        except OSError as error:
            hint = _HINTS.get(error.errno or 0, "")
            return Ending(problem=f"Cannot start {quoted(start.argv[0], 400)}: {error.strerror}.{hint}")

    def _spawn(
        self, argv: list[str], env: dict[str, str], keep: tuple[int, ...], stdin: IO[bytes], output: int
    ) -> None:
        self._leader = subprocess.Popen(
            argv,
            env=env,
            stdin=stdin,
            stdout=output,
            stderr=output,
            pass_fds=keep,
            start_new_session=True,
            preexec_fn=kinship.die_with_parent,
        )

    def _watch(self) -> Ending:
        timeout_ms, is_leaving, asked = self._start.timeout_ms, False, 0
        try:
            in_time = self._wait(self._is_over, timeout_ms / 1000 if timeout_ms else float("inf"))
            exited = self._exit_code is not None
            if exited:
                # A sandbox's own last process is gone in a moment, which spares a search of all processes.
                self._wait(lambda: not self._reap(), _LOOK_AGAIN_S)
                self._wait(lambda: not self._remaining(), LINGER_S, _LOOK_AGAIN_S)
            is_leaving = exited and self._start.leaves and self._start.guarded is None and not self._stopping
            if not self._orphaned and not is_leaving:
                asked = self._ask_to_end()
                self._wait(lambda: not self._remaining(), KILL_AFTER_S, _LOOK_AGAIN_S)
        finally:
            if self._leader and self._exit_code is None:
                with contextlib.suppress(OSError):
                    os.killpg(self._leader.pid, signal.SIGKILL)
            if not is_leaving:
                descendants.kill_all(self._remaining)
        return Ending(self._exit_code, not in_time, lost=self._orphaned and not exited, ended=asked * exited)

    def _ask_to_end(self) -> int:
        processes = self._remaining()
        if self._leader and self._start.guarded and sys.platform == "linux":
            # The leader is bubblewrap, whose end would kill the command with no warning.
            processes = [process for process in processes if process.pid != self._leader.pid]
        descendants.send(processes, signal.SIGTERM)
        descendants.send(processes, signal.SIGCONT)
        return len(processes)

    def _wait(self, done: Callable[[], bool], limit_s: float, poll_s: float = _LONGEST_WAIT_S) -> bool:
        """False if the limit came first."""
        deadline = time.monotonic() + limit_s
        while not self._orphaned and not done():
            left_s = deadline - time.monotonic()
            if left_s <= 0:
                return False
            for source in select.select([self._runner, self._signals], [], [], min(left_s, poll_s))[0]:
                message = source.recv(256)
                if source is self._runner:
                    self._stopping = True
                    self._orphaned = not message
        return True

    def _abandon(self, *_: object) -> None:
        self._orphaned = True

    def _is_over(self) -> bool:
        self._reap()
        return self._stopping or self._exit_code is not None

    def _reap(self) -> bool:
        ended, any_left = descendants.reap()
        if self._leader and self._exit_code is None:
            self._exit_code = ended.get(self._leader.pid)
        return any_left

    def _remaining(self) -> list[psutil.Process]:
        return descendants.find(self._mark) if self._reap() or self._mark else []
