"""Trees of processes on Linux and macOS: the runner's side of the watchdog.

Each of the two ends the trees if the other is killed. If both are, a fire's next attempt ends what is left of its last.
"""

import contextlib
import os
import pickle
import selectors
import socket
import subprocess
import sys
import threading
from typing import NamedTuple

from duebook.process import descendants, kinship, watchdog
from duebook.process.channel import Channel
from duebook.process.start import Ending, Listener, Start

assert sys.platform != "win32"

_READ_BYTES = 1 << 16
_LAST_READS = 32
"""More than a pipe holds. Whatever was left running may go on writing for ever."""


class _Tree(NamedTuple):
    mark: int
    output: int
    listener: Listener


class Trees:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        self._watchdog = Channel(ours)
        kinship.adopt_orphans()
        if os.fork() == 0:
            try:
                os.dup2(2, 0)
                os.dup2(2, 1)
                watchdog.Watchdog(Channel(theirs)).serve()
            finally:
                os._exit(0)
        theirs.close()
        watchdog.allow_many_files()
        self.is_broken = False
        self._lock = threading.Lock()
        self._trees: dict[int, _Tree] = {}
        self._selector = selectors.DefaultSelector()
        self._selector.register(ours, selectors.EVENT_READ)
        threading.Thread(target=self._listen, daemon=True).start()

    def start(self, number: int, start: Start, mark: int, earlier: range, listener: Listener) -> None:
        with self._lock:
            if self.is_broken:
                listener.ended(Ending(lost=True))
                return
            output, sink = os.pipe()
            os.set_blocking(output, False)
            tree = self._trees[number] = _Tree(mark, output, listener)
            self._selector.register(output, selectors.EVENT_READ, tree)
        with contextlib.suppress(ConnectionError):  # `_listen` reports a watchdog that is gone
            self._watchdog.send_descriptor(("output", number), sink, None)
        os.close(sink)
        with contextlib.suppress(ConnectionError):
            self._watchdog.send(("start", number, pickle.dumps((start, mark, earlier))))

    def stop(self, number: int) -> None:
        with contextlib.suppress(ConnectionError):
            self._watchdog.send(("stop", number))

    def _listen(self) -> None:
        try:
            while not self._watchdog.has_ended:
                for key, _ in self._selector.select():
                    if key.data is not None and not self._read(key.data, 1):
                        with self._lock:
                            self._selector.unregister(key.fd)
                for word, number, *ending in self._watchdog.receive():
                    if word == "began":
                        self._trees[number].listener.began()
                    else:
                        self._end(number, Ending(*ending[0]))
        finally:
            with self._lock:
                self.is_broken = True
            marks = {tree.mark for tree in self._trees.values()}
            descendants.kill_all(lambda: descendants.families(descendants.marked(marks)))
            for number in list(self._trees):
                self._end(number, Ending(lost=True))

    def _read(self, tree: _Tree, most: int) -> bool:
        """Whether more may come."""
        with contextlib.suppress(BlockingIOError):
            for _ in range(most):
                if not (data := os.read(tree.output, _READ_BYTES)):
                    return False
                tree.listener.wrote(data)
        return True

    def _end(self, number: int, ending: Ending) -> None:
        with self._lock:
            tree = self._trees.pop(number)
            with contextlib.suppress(KeyError):
                self._selector.unregister(tree.output)
        if self._read(tree, _LAST_READS):
            # What was left running would die of writing to a pipe with no reader, also after this process has ended.
            os.set_blocking(tree.output, True)
            with contextlib.suppress(OSError):
                subprocess.Popen(
                    ["/bin/sh", "-c", "exec cat"], stdin=tree.output, stdout=subprocess.DEVNULL, env={}
                )
        os.close(tree.output)
        tree.listener.ended(ending)
