"""The watchdog: a small process between a runner and its commands, on Linux and macOS.

It is what is left to end the commands when the runner is killed. It never touches the store, so a timeout is
enforced also while the store hangs. A command with all its descendants is called a *tree*.
"""

import contextlib
import errno
import os
import pickle
import resource
import selectors
import signal
import socket
import subprocess
import sys
import time
from math import inf
from typing import Literal

import attrs

from duebook.errors import quoted
from duebook.process import descendants, kinship, sandbox
from duebook.process.channel import Channel
from duebook.process.start import KILL_AFTER_S, LINGER_S, CannotStart, Confined, Ending, NoSandbox, Start

assert sys.platform != "win32"

_LOOK_AGAIN_S = 0.05
_TRY_AGAIN_S = 0.5
_GIVE_UP_S = 10.0
_SANDBOXES_IN_FEW_FILES = 40
_LONGEST_WAIT_S = 3600.0

_HINTS = {
    errno.ENOENT: " Its #! line may name a missing interpreter, or end in CRLF.",
    errno.ENOEXEC: " A script must start with a #! line.",
}
_PASSING = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


def allow_many_files() -> None:
    with contextlib.suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = 10_240 if sys.platform == "darwin" else 1 << 20
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most if hard < 0 else min(hard, most)), hard))


@attrs.define(eq=False)
class _Tree:
    """It waits for earlier attempts' processes, runs, lingers for what it left, is asked to end, and is killed."""

    number: int
    start: Start
    mark: int
    earlier: range
    output: int
    phase: Literal["waiting", "running", "lingering", "asked", "killed"] = "waiting"
    until: float = inf
    leader: "subprocess.Popen[bytes] | None" = None
    exit_code: int | None = None
    ending: Ending = attrs.Factory(Ending)
    confined: Confined | None = None
    held: contextlib.ExitStack = attrs.Factory(contextlib.ExitStack)


class Watchdog:
    """The end of the runner's channel kills every tree at once."""

    def __init__(self, runner: Channel) -> None:
        self._runner = runner
        self._trees: dict[int, _Tree] = {}
        self._leaders: dict[int, _Tree] = {}  # those that are still running, by process
        self._outputs: dict[int, int] = {}
        self._is_abandoned = False

    def serve(self) -> None:
        os.setsid()
        kinship.adopt_orphans()
        signals, wake = socket.socketpair()
        signals.setblocking(False)
        wake.setblocking(False)
        signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "_is_abandoned", True))
        selector = selectors.DefaultSelector()
        for source in (self._runner.end, signals):
            selector.register(source, selectors.EVENT_READ)
        try:
            while not (self._is_abandoned or self._runner.has_ended):
                selector.select(min(self._advance() - time.monotonic(), _LONGEST_WAIT_S))
                with contextlib.suppress(BlockingIOError):
                    signals.recv(4096)
                for order in self._runner.receive(sockets=True):
                    self._take(*order)
        finally:
            descendants.kill_all(self._everything)
            for tree in self._trees.values():
                tree.held.close()

    def _take(self, word: str, number: int, *details: object) -> None:
        if word == "output":
            self._outputs[number] = self._runner.take_descriptor()
            if self._outputs[number] > resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2:
                allow_many_files()  # only now, since commands inherit the limit and some expect 1,024
        elif word == "start":
            start, mark, earlier = pickle.loads(details[0])  # type: ignore[arg-type]
            tree = self._trees[number] = _Tree(number, start, mark, earlier, self._outputs.pop(number))
            tree.until = time.monotonic() + 2 * KILL_AFTER_S
        elif (stopped := self._trees.get(number)) is not None:
            if stopped.phase == "waiting":
                self._end(stopped, Ending(lost=True))
            elif stopped.phase in ("running", "lingering"):
                self._ask_to_end(stopped, time.monotonic())

    def _advance(self) -> float:
        """Returns when to be called again, if no child ends and no order comes."""
        self._reap()
        now, again, orphans = time.monotonic(), inf, None
        for tree in list(self._trees.values()):
            if tree.phase == "waiting":
                again = min(again, self._try_to_start(tree, now))
            elif tree.phase == "running" and tree.exit_code is None:
                if now >= tree.until:
                    tree.ending = Ending(timed_out=True)
                    self._ask_to_end(tree, now)
            else:
                orphans = self._orphans() if orphans is None else orphans
                self._wind_up(tree, self._roots(tree, orphans), now)
                again = min(again, now + _LOOK_AGAIN_S if tree.number in self._trees else inf)
            again = min(again, tree.until if tree.number in self._trees else inf)
        return again

    def _try_to_start(self, tree: _Tree, now: float) -> float:
        if tree.earlier and (left := descendants.marked(tree.earlier)):
            if now >= tree.until or not any(map(descendants.is_watched, left)):
                descendants.kill_all(lambda: descendants.families(descendants.marked(tree.earlier)))
            else:
                return now + 2 * _LOOK_AGAIN_S
        tree.earlier = range(0)
        try:
            self._spawn(tree)
        except CannotStart as error:
            self._end(tree, Ending(problem=error.message))
        except OSError as error:
            if error.errno in _PASSING:
                tree.held.close()
                tree.until = inf
                return now + _TRY_AGAIN_S
            hint = _HINTS.get(error.errno or 0, "")
            name = quoted(tree.start.argv[0], 400)
            self._end(tree, Ending(problem=f"Cannot start {name}: {error.strerror}.{hint}"))
        finally:
            os.chdir(os.sep)
        return inf

    def _spawn(self, tree: _Tree) -> None:
        start = attrs.evolve(tree.start, env={**tree.start.env, descendants.MARK: str(tree.mark)})
        start.locate()
        if start.guarded is not None:
            if len(self._trees) > _SANDBOXES_IN_FEW_FILES:
                allow_many_files()
            tree.confined = tree.held.enter_context(sandbox.confine(start, start.guarded))
        confined = tree.confined or Confined(list(start.argv), start.env, (), lambda: True)
        descendants.pass_on(tree.mark)
        with start.input() as stdin:
            tree.leader = subprocess.Popen(
                confined.argv,
                env=confined.env,
                stdin=stdin,
                stdout=tree.output,
                stderr=tree.output,
                pass_fds=confined.descriptors,
                start_new_session=True,
            )
        self._close_output(tree)
        self._leaders[tree.leader.pid] = tree
        tree.phase, tree.until = "running", time.monotonic() + (start.timeout_ms or inf) / 1000
        self._runner.send(("began", tree.number))

    def _wind_up(self, tree: _Tree, roots: list[int], now: float) -> None:
        if not roots or (tree.phase == "killed" and now >= tree.until):
            self._end(tree, attrs.evolve(tree.ending, exit_code=tree.exit_code))
        elif tree.phase == "running":
            tree.phase, tree.until = "lingering", now + LINGER_S
        elif tree.phase == "lingering" and now >= tree.until:
            if tree.start.leaves:
                self._end(tree, Ending(tree.exit_code))
            else:
                tree.ending = Ending(ended=self._ask_to_end(tree, now))
        elif tree.phase == "killed" or (tree.phase == "asked" and now >= tree.until):
            if tree.phase == "asked":
                tree.phase, tree.until = "killed", now + _GIVE_UP_S
            descendants.send(descendants.families(roots), signal.SIGKILL)

    def _ask_to_end(self, tree: _Tree, now: float) -> int:
        pids = descendants.families(self._roots(tree, self._orphans()))
        if tree.leader and tree.confined and sys.platform == "linux":
            # The leader is bubblewrap, whose end would kill the command with no warning.
            pids = [pid for pid in pids if pid != tree.leader.pid]
        descendants.send(pids, signal.SIGTERM)
        descendants.send(pids, signal.SIGCONT)
        tree.phase, tree.until = "asked", now + KILL_AFTER_S
        return len(pids)

    def _end(self, tree: _Tree, ending: Ending) -> None:
        if tree.confined and tree.leader and not (ending.timed_out or tree.confined.ran()):
            ending = Ending(problem=NoSandbox("the sandbox program could not start it").message)
        del self._trees[tree.number]
        self._close_output(tree)
        # A temporary folder that cannot be removed is no other tree's trouble.
        with contextlib.suppress(OSError):
            tree.held.close()
        self._runner.send(("ended", tree.number, attrs.astuple(ending)))

    def _close_output(self, tree: _Tree) -> None:
        if tree.output >= 0:
            os.close(tree.output)
            tree.output = -1

    def _reap(self) -> None:
        for pid, code in descendants.reap().items():
            if (tree := self._leaders.pop(pid, None)) is not None and tree.leader is not None:
                tree.exit_code = tree.leader.returncode = code

    def _orphans(self) -> list[int]:
        return [pid for pid in kinship.own_children() if pid not in self._leaders]

    def _roots(self, tree: _Tree, orphans: list[int]) -> list[int]:
        """The processes from which all that is left of a tree descends."""
        if tree.leader is None:
            return []
        roots = [tree.leader.pid] if tree.exit_code is None else []
        if not kinship.ADOPTS_ORPHANS:
            return roots + descendants.marked([tree.mark], tree.leader.pid)
        own = (pid for pid in orphans if descendants.has_mark(pid, [tree.mark]))
        return roots + [pid for pid in own if not descendants.is_detached(pid)]

    def _everything(self) -> list[int]:
        self._reap()
        orphans = self._orphans()
        return descendants.families(
            pid for tree in self._trees.values() for pid in self._roots(tree, orphans)
        )
