"""A process tree on Linux and macOS: the runner's side of the watchdog.

Each of the two ends the tree if the other is killed. If both are, the next turn ends what is left.
"""

import contextlib
import fcntl
import os
import pickle
import select
import socket
import subprocess
import sys
from typing import NoReturn

import attrs
import psutil

from duebook.process import descendants, kinship, watchdog
from duebook.process.locks import NO_ROOM
from duebook.process.start import Ending, Start

assert sys.platform != "win32"

_MARK_BYTES = 16
_LENGTH_BYTES = 4


class Tree:
    def __init__(self) -> None:
        self._turn: tuple[str, int] | None = None
        self._mark = os.urandom(_MARK_BYTES).hex()
        self._watchdog, runner = socket.socketpair()
        self.output, output_sink = os.pipe()
        kinship.adopt_orphans()
        self._watchdog_pid = os.fork()
        if self._watchdog_pid == 0:
            _watch(runner, output_sink)
        runner.close()
        os.close(output_sink)

    def take_turn(self, path: str) -> bool:
        """False while an earlier tree lives, or the disk has no room for the turn's file."""
        with contextlib.ExitStack() as unless_taken:
            try:
                turn = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
                unless_taken.callback(os.close, turn)
                if not _lock(turn, path):
                    return False
                if earlier := os.read(turn, 2 * _MARK_BYTES).decode():
                    descendants.kill_all(lambda: descendants.marked(earlier))
                os.pwrite(turn, self._mark.encode(), 0)
            except OSError as problem:
                if problem.errno in NO_ROOM:
                    return False
                if os.access(os.path.dirname(path), os.W_OK):
                    raise
                self._turn = (
                    "",
                    os.open(os.devnull, os.O_RDONLY),
                )  # with nowhere to write, turns cannot be kept
                return True
            unless_taken.pop_all()
        self._turn = path, turn
        return True

    def start(self, start: Start) -> None:
        assert self._turn is not None
        order = pickle.dumps(attrs.evolve(start, env={**start.env, descendants.MARK: self._mark}))
        with contextlib.suppress(ConnectionError):  # `wait` reports a watchdog that is gone.
            # The watchdog shares the turn's lock, so that it lasts as long as the tree.
            socket.send_fds(self._watchdog, [len(order).to_bytes(_LENGTH_BYTES)], [self._turn[1]])
            self._watchdog.sendall(order)

    def wait(self, timeout_s: float) -> Ending | None:
        """None until the whole tree has ended."""
        if not select.select([self._watchdog], [], [], timeout_s)[0]:
            return None
        with contextlib.suppress(ConnectionError, EOFError), self._watchdog.makefile("rb") as reports:
            ending: Ending = pickle.load(reports)
            return ending
        descendants.kill_all(self._orphans)
        return Ending(lost=True)

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            self._watchdog.send(b".")

    def discard_output(self) -> None:
        """From now on, and after this process has ended: what was left running would die of a pipe with no reader."""
        subprocess.Popen(["/bin/sh", "-c", "exec cat"], stdin=self.output, stdout=subprocess.DEVNULL, env={})

    def close(self) -> None:
        self._watchdog.close()
        # The turn is not over until the watchdog has ended the tree.
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._watchdog_pid, 0)
        if self._turn is not None:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._turn[0])
            os.close(self._turn[1])

    def _orphans(self) -> list[psutil.Process]:
        descendants.reap()
        return descendants.find(self._mark)


def _lock(turn: int, path: str) -> bool:
    with contextlib.suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Its last owner may have removed the file after it was opened here.
        return os.path.samestat(os.fstat(turn), os.stat(path))
    return False


def _watch(runner: socket.socket, output_sink: int) -> NoReturn:
    try:
        _close_all_but(runner.fileno(), output_sink)
        length, turn, _, _ = socket.recv_fds(runner, _LENGTH_BYTES, 1)
        if turn:
            order = b""
            while (missing := int.from_bytes(length) - len(order)) and (part := runner.recv(missing)):
                order += part
            ending = watchdog.Watchdog(pickle.loads(order), runner).run(output_sink)
            runner.sendall(pickle.dumps(ending))
    finally:
        os._exit(0)


def _close_all_but(*kept: int) -> None:
    os.dup2(2, 0)
    os.dup2(2, 1)
    for name in os.listdir("/dev/fd"):
        if int(name) > 2 and int(name) not in kept:
            with contextlib.suppress(OSError):
                os.close(int(name))
