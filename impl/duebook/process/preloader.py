"""The preloader: a process that loads the application's code once, and is the parent of every child that runs it.

It runs none of that code's tasks, so it is free to end a child with all that the child started, and it ends them
all when its own starter dies. They share its session, among which Linux divides the processor first, so that many
children which compute do not crowd the starter out.
"""

import contextlib
import gc
import os
import selectors
import signal
import socket
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from duebook import errors
from duebook.process import offspring
from duebook.process.channel import Channel, ring
from duebook.process.kinship import adopt_orphans, die_with_parent
from duebook.process.start import KILL_AFTER_S

if sys.platform == "win32":
    from duebook.process.strays_windows import Strays, kill_family, kill_orphans
else:
    from duebook.process.strays_posix import Strays, kill_family, kill_orphans

_LOOK_AGAIN_S = 0.02


class Loaded(NamedTuple):
    """`main` runs in each child, with its own socket and the bell. `about` goes back to the starter."""

    about: object
    main: offspring.Main
    fork: bool


class Preloader:
    """The starter's side. Each event rings `bell`. The preloader holds `lock` until the last child is gone."""

    def __init__(
        self, load: Callable[[], Loaded], bell: socket.socket, lock: int | None, *, fork: bool
    ) -> None:
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours)
        kept = [] if lock is None else [os.dup(lock)]
        try:
            main = partial(_serve, load, kept)
            self.pid = offspring.start_process(main, (theirs, bell), fork=fork, keep=kept, session=True)
        finally:
            theirs.close()
            for descriptor in kept:
                os.close(descriptor)
        self.children: dict[int, int | None] = {}  # each one's process, once that is known

    def start(self, number: int) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                self.channel.send_socket(("start", number), theirs, self.pid)
            except OSError:
                ours.close()
                raise
        self.children[number] = None
        return ours

    def kill(self, number: int) -> None:
        with contextlib.suppress(OSError):
            self.channel.send(("kill", number))

    def events(self) -> list[tuple[Any, ...]]:
        """`loaded` with the `about`, or `failed` with an error; `gone` or `unstarted` with a child's number."""
        events: list[tuple[Any, ...]] = []
        for event in self.channel.receive():
            if event[0] == "started":
                self.children[event[1]] = event[2]
            elif event[0] == "failed":
                events.append(("failed", getattr(errors, event[1], errors.Error)(*event[2:])))
            else:
                events.append(event)
                if event[0] != "loaded":
                    del self.children[event[1]]
        if self.channel.has_ended:
            for number, pid in self.children.items():
                if pid is not None:
                    kill_family(pid)
                events.append(("gone", number, None))
            if started := [pid for pid in self.children.values() if pid is not None]:
                kill_orphans(started)
            self.children = {}
        return events

    def close(self, patience_s: float = KILL_AFTER_S) -> int:
        """Returns its exit code, once it and all its children are gone."""
        self.channel.close()
        deadline = time.monotonic() + patience_s
        while (code := offspring.exit_code(self.pid)) is None:
            if time.monotonic() >= deadline:
                kill_family(self.pid)
            time.sleep(0.002)
        return code


def _serve(load: Callable[[], Loaded], kept: list[int], end: socket.socket, bell: socket.socket) -> None:
    channel = Channel(end)
    bell.setblocking(False)
    die_with_parent(True)  # until it has loaded, it cannot watch for that
    try:
        loaded = load()
    except BaseException as problem:
        channel.send(("failed", *_as_error(problem)))
        ring(bell)
        return
    die_with_parent(False)
    if sys.platform == "win32":
        Strays.mark_this_process()  # so that a child which is only half started ends with this process too
    _Parent(channel, bell, loaded, kept).serve()


def _as_error(problem: BaseException) -> tuple[str, str, str]:
    if isinstance(problem, errors.Error):
        return type(problem).__name__, problem.code, problem.message
    import traceback

    return "Refused", "invalid_task", f"The tasks could not be loaded.\n{traceback.format_exc().rstrip()}"


class _Parent:
    def __init__(self, channel: Channel, bell: socket.socket, loaded: Loaded, kept: list[int]) -> None:
        self._channel, self._bell, self._loaded, self._kept = channel, bell, loaded, kept
        self._living: dict[int, int] = {}  # each child's number, by its process
        self._dead: list[tuple[int, int]] = []  # numbers and exit codes, kept until what they started is gone
        self._signals, self._wake = socket.socketpair()
        self._selector = selectors.DefaultSelector()
        adopt_orphans()
        self._strays = Strays()

    def serve(self) -> None:
        for each in (self._signals, self._wake):
            each.setblocking(False)
        signal.set_wakeup_fd(self._wake.fileno(), warn_on_full_buffer=False)
        # A service manager may signal every process at once. Only the starter knows when to stop.
        for name in ("SIGCHLD", "SIGHUP", "SIGINT", "SIGTERM"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), lambda *_: None)
        self._selector.register(self._channel.end, selectors.EVENT_READ)
        self._selector.register(self._signals, selectors.EVENT_READ)
        gc.freeze()  # a collection in a child would copy every page that it looked at
        try:
            with contextlib.suppress(ConnectionError):
                self._tell("loaded", self._loaded.about)
                while not self._channel.has_ended:
                    self._turn()
        finally:
            self._kill_all()

    def _turn(self) -> None:
        must_poll = self._dead or (self._living and sys.platform == "win32")
        self._selector.select(_LOOK_AGAIN_S if must_poll else None)
        with contextlib.suppress(BlockingIOError):
            self._signals.recv(4096)
        for command, number, *token in self._channel.receive(sockets=True):
            if command == "start":
                self._start(number, *token)
            else:
                self._kill(number)
        self._reap()
        if self._dead and self._strays.end(self._living):
            while self._dead:
                self._tell("gone", *self._dead.pop())

    def _start(self, number: int, token: object) -> None:
        try:
            with self._channel.take_socket(token) as end:
                main = self._in_fork if self._loaded.fork else partial(_in_child, self._loaded.main)
                pid = offspring.start_process(main, (end, self._bell), fork=self._loaded.fork)
        except (OSError, MemoryError) as problem:
            self._tell("unstarted", number, f"was refused ({problem})")
        else:
            self._living[pid] = number
            self._channel.send(("started", number, pid))

    def _in_fork(self, end: socket.socket, bell: socket.socket) -> None:
        for each in (self._selector, self._signals, self._wake):
            each.close()
        for descriptor in self._kept:
            os.close(descriptor)
        for name in ("SIGCHLD", "SIGHUP"):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
        _in_child(self._loaded.main, end, bell)

    def _kill(self, number: int) -> None:
        for pid, each in self._living.items():
            if each == number:
                kill_family(pid)
        self._strays.hurry()

    def _reap(self) -> None:
        for pid, code in self._strays.reap(self._living).items():
            self._dead.append((self._living.pop(pid), code))

    def _kill_all(self) -> None:
        for pid in self._living:
            kill_family(pid)
        deadline = time.monotonic() + KILL_AFTER_S
        while time.monotonic() < deadline:
            self._reap()
            self._strays.hurry()
            if self._strays.end(self._living) and not self._living:
                return
            time.sleep(0.002)

    def _tell(self, *event: object) -> None:
        self._channel.send(event, self._bell)
        ring(self._bell)


def _in_child(main: offspring.Main, end: socket.socket, bell: socket.socket) -> None:
    die_with_parent(True)
    Strays.mark_this_process()
    bell.setblocking(False)
    main(end, bell)
