"""A process tree on Linux and macOS: the runner's side of the keeper.

Each of the two ends the tree if the other is killed. If both are, the next turn ends what is left.
"""

import contextlib
import fcntl
import gc
import json
import os
import select
import socket
import sys
from typing import NoReturn

import attrs
import psutil

from duebook.system import descendants, keeper
from duebook.system.start import Ending, Start

assert sys.platform != "win32"

_MARK_BYTES = 16


class Tree:
    def __init__(self, turn_path: str) -> None:
        self._turn_path = turn_path
        self._turn: int | None = None
        self._keeper_pid = 0
        self._mark = os.urandom(_MARK_BYTES).hex()
        self._keeper, self._runner = socket.socketpair()
        self.output, self._output_sink = os.pipe()

    def take_turn(self) -> bool:
        """False while an earlier tree lives. The keeper shares this lock, so it lasts as long as the tree."""
        turn = os.open(self._turn_path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Its last owner may have removed the file after it was opened here.
            if os.path.samestat(os.fstat(turn), os.stat(self._turn_path)):
                self._turn = turn
        except (BlockingIOError, FileNotFoundError):
            pass
        if self._turn is None:
            os.close(turn)
            return False
        if earlier := os.read(turn, 2 * _MARK_BYTES).decode():
            _kill_marked(earlier)
        os.pwrite(turn, self._mark.encode(), 0)
        return True

    def start(self, start: Start) -> None:
        """This forks, so call it before starting any thread."""
        descendants.adopt_orphans()
        self._keeper_pid = os.fork()
        if self._keeper_pid == 0:
            self._keep(attrs.evolve(start, env={**start.env, descendants.MARK: self._mark}))
        self._runner.close()
        os.close(self._output_sink)

    def wait(self, timeout_s: float) -> Ending | None:
        """None until the whole tree has ended."""
        if not select.select([self._keeper], [], [], timeout_s)[0]:
            return None
        with contextlib.suppress(ConnectionError), self._keeper.makefile("rb") as reports:
            if report := reports.readline():
                return Ending(**json.loads(report))
        _kill_marked(self._mark)
        return Ending(lost=True)

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            self._keeper.send(b".")

    def close(self) -> None:
        self._keeper.close()
        self._runner.close()
        # The turn is not over until the keeper has ended the tree.
        with contextlib.suppress(ChildProcessError):
            if self._keeper_pid:
                os.waitpid(self._keeper_pid, 0)
        if self._turn is not None:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._turn_path)
            os.close(self._turn)

    def _keep(self, start: Start) -> NoReturn:
        assert self._turn is not None
        try:
            gc.disable()  # No finalizer may touch the store's connection, which is the runner's.
            _close_all_but(self._turn, self._runner.fileno(), self._output_sink)
            ending = keeper.Keeper(start, self._runner).run(self._output_sink)
            self._runner.sendall(json.dumps(attrs.asdict(ending)).encode() + b"\n")
        finally:
            os._exit(0)


def _kill_marked(mark: str) -> None:
    def remaining() -> list[psutil.Process]:
        descendants.reap()
        return descendants.find(mark)

    descendants.kill_all(remaining)


def _close_all_but(*kept: int) -> None:
    os.dup2(2, 0)
    os.dup2(2, 1)
    for name in os.listdir("/dev/fd"):
        if int(name) > 2 and int(name) not in kept:
            with contextlib.suppress(OSError):
                os.close(int(name))
