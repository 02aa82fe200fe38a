"""The attendant of one Claude Code or Codex process: `... FOLDER HOST_PID`, listening on its standard input.

Hooks come and go, so this holds the leases of the host's open conversations, and knows which are idle.
It ends with the host.
"""

import contextlib
import os
import socket
import sys
import threading
from typing import Any

import psutil

from duebook.agents.hosts.adapter import Adapter
from duebook.agents.hosts.conversation import STEPS, Conversation, dismiss, tell
from duebook.agents.hosts.host import hooked_host_of
from duebook.agents.hosts.launch import Launch
from duebook.agents.hosts.line import address, receive
from duebook.agents.hosts.live import POLL_S, log
from duebook.book import Book
from duebook.errors import Refused

_OPENS = {"SessionStart", "ToolCall"}
_STEP_BYTES = 10_000
"""Claude Code moves what a hook says beyond this into a file."""


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


class Attendant:
    def __init__(self, book: Book, adapter: Adapter, host: psutil.Process) -> None:
        self._book, self._adapter, self._host = book, adapter, host
        self._open: dict[str, Conversation] = {}
        self._ended: set[str] = set()
        self._lock = threading.Lock()

    def serve(self, listener: socket.socket) -> None:
        listener.settimeout(POLL_S)
        try:
            while _is_alive(self._host) and self._is_current():
                with contextlib.suppress(TimeoutError):
                    threading.Thread(target=self._answer, args=(listener.accept()[0],), daemon=True).start()
                for conversation in list(self._open.values()):
                    if conversation.witness and not _is_alive(conversation.witness):
                        self._end(conversation.name)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(address(self._host.pid))
            for name in list(self._open):
                self._end(name)

    def _is_current(self) -> bool:
        """Codex's background server outlives a restart of its window, and so may outlive a run of setup."""
        try:
            return Adapter.read(self._adapter.folder).store == self._adapter.store and os.path.exists(
                address(self._host.pid)
            )
        except Refused:
            return False

    def _answer(self, line: socket.socket) -> None:
        try:
            request = receive(line)
            if request["event"] == "SessionEnd":
                self._end(request["conversation"])
            elif conversation := self._conversation(request):
                if request.get("mode") == "wait":
                    return conversation.park(line)
                conversation.hear(request["event"])
                if request["event"] in STEPS:
                    conversation.session.hand_over("step", lambda text: tell(line, text), _STEP_BYTES)
                elif request["event"] in _OPENS:
                    conversation.session.join()
                if request["event"] == "SessionStart":
                    conversation.session.tell_unread(lambda text: tell(line, text))
        except Exception as error:
            log.warning("duebook: %r", error)
        return dismiss(line)

    def _conversation(self, request: dict[str, Any]) -> Conversation | None:
        name = request["conversation"]
        with self._lock:
            # A hook that was slow to start must not bring an ended conversation back.
            if name not in self._open and (request["event"] in _OPENS or name not in self._ended):
                kind = hooked_host_of(self._adapter).conversation
                launch = Launch.of_process(self._adapter, self._host, request["cwd"])
                self._open[name] = conversation = kind(self._book, launch, self._host, name)
                # Codex runs no hook until it is trusted. The conversation then lasts as its tool server does.
                conversation.witness = psutil.Process(request["witness"]) if "witness" in request else None
                conversation.hear(request["event"])
                conversation.session.start()
            return self._open.get(name)

    def _end(self, name: str) -> None:
        with self._lock:
            self._ended.add(name)
            conversation = self._open.pop(name, None)
        if conversation:
            conversation.close()


def main(folder: str, host_pid: str) -> None:
    adapter = Adapter.read(folder)
    listener = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with adapter.open_book() as book:
        Attendant(book, adapter, psutil.Process(int(host_pid))).serve(listener)


if __name__ == "__main__" and not os.fork():  # Orphaned, so that a host which kills a hook's tree spares it.
    main(*sys.argv[1:])
