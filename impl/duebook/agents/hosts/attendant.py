"""The attendant of one Claude Code or Codex process: `... FOLDER HOST_PID`, listening on its standard input.

Hooks come and go, so this holds the leases of the host's open conversations, and knows which are idle.
It ends with the host.
"""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import time
from typing import Any

import psutil

from duebook.agents.hosts import claude_code
from duebook.agents.hosts.adapter import Adapter
from duebook.agents.hosts.launch import Launch
from duebook.agents.hosts.line import address, receive, send
from duebook.agents.hosts.live import POLL_S, LiveSession, log
from duebook.agents.hosts.resume import queue_command
from duebook.engine.operations import Operations
from duebook.errors import Refused

_STEPS = {"PostToolUse", "PostToolUseFailure"}
_TURN_GOES_ON = {"UserPromptSubmit", *_STEPS}
_TURN_ENDS = {"Stop", "StopFailure", "Interrupt"}
_OPENS = {"SessionStart", "ToolCall"}

_STEP_BYTES = 10_000
"""Claude Code moves what a hook says beyond this into a file."""
_RECEIPT_S = 30
_WAKE_S = 30
"""A host that was woken counts as busy for this long, or until a hook says how it is."""
_SILENCE_S = 600
"""No hook of Codex reports a turn that failed. After this much silence its queue is left to judge."""


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _is_piped(options: list[str]) -> bool:
    """Editors and the Agent SDK send Claude Code its turns through a pipe."""
    return "--input-format stream-json" in " ".join(options).replace("=", " ")


def _tell(line: socket.socket, text: str) -> bool:
    try:
        line.settimeout(_RECEIPT_S)
        send(line, {"text": text})
        return bool(receive(line)["handed_over"])
    except (OSError, EOFError):
        return False


def _dismiss(line: socket.socket | None) -> None:
    if line:
        with line, contextlib.suppress(OSError):
            send(line, {})


class Conversation:
    """What the hooks have said of one conversation. A subclass knows how its host is woken."""

    def __init__(self, book: Operations, launch: Launch, host: psutil.Process, name: str) -> None:
        self.name, self.launch, self.host = name, launch, host
        self.witness: psutil.Process | None = None
        self.busy_since: float | None = None
        self.woken_until = 0.0
        self.can_wake = not self.ends_with_its_turn(host.cmdline()[1:])
        self.session = LiveSession(book, launch, name, True, self._attend)

    def hear(self, event: str) -> None:
        if event in _TURN_GOES_ON | _TURN_ENDS:
            self.busy_since, self.woken_until = time.time() if event in _TURN_GOES_ON else None, 0.0

    def _attend(self) -> None:
        if self.can_wake and time.monotonic() >= self.woken_until and self.is_idle():
            self.session.hand_over("idle", self._wake)

    def _wake(self, text: str) -> bool:
        if not self.is_idle():  # A turn began while the store was asked.
            return False
        self.woken_until = time.monotonic() + _WAKE_S
        return self.wake(text)

    def close(self) -> None:
        self.session.close()

    def park(self, waiter: socket.socket) -> None:
        _dismiss(waiter)

    def ends_with_its_turn(self, options: list[str]) -> bool:
        raise NotImplementedError

    def is_idle(self) -> bool:
        raise NotImplementedError

    def wake(self, text: str) -> bool:
        raise NotImplementedError


class ClaudeConversation(Conversation):
    def __init__(self, book: Operations, launch: Launch, host: psutil.Process, name: str) -> None:
        super().__init__(book, launch, host, name)
        self._book = book
        self._is_piped = _is_piped(host.cmdline())
        self._waiters: list[socket.socket] = []
        self._news = threading.Event()
        self._lock = threading.Lock()

    def hear(self, event: str) -> None:
        super().hear(event)
        if event in _TURN_GOES_ON:
            self._news.set()

    def park(self, waiter: socket.socket) -> None:
        """Keep the newest, whose timeout is furthest off."""
        # When its input ends, a piped host stays 30 s for a waiter. Spare those that scheduled nothing.
        is_wanted = self.can_wake and (not self._is_piped or self._expects_a_prompt())
        (self._swap if is_wanted else _dismiss)(waiter)

    def _expects_a_prompt(self) -> bool:
        """A schedule that has ended may still owe its notice."""
        return bool(self._book.schedules(session=self.session.id, ended=True, limit=1))

    def close(self) -> None:
        self._swap(None)
        self._news.set()
        super().close()

    def _swap(self, waiter: socket.socket | None) -> None:
        with self._lock:
            old, self._waiters = self._waiters, [waiter] if waiter else []
        for line in old:
            _dismiss(line)

    def ends_with_its_turn(self, options: list[str]) -> bool:
        if _is_piped(options):
            return False
        is_print = (
            "-p" in options or "--print" in options or os.environ.get("CLAUDE_CODE_ENTRYPOINT") == "sdk-cli"
        )
        return is_print or not self.host.terminal()

    def is_idle(self) -> bool:
        state = claude_code.state_of(self.launch.adapter.folder.parent, self.host.pid)
        if not self._waiters or state.get("sessionId", self.name) != self.name:
            return False
        if "status" not in state:
            return self.busy_since is None
        # The file lags a hook by a moment. "shell" is idle with a command in the background.
        is_fresh = state.get("statusUpdatedAt", 0) >= (self.busy_since or 0) * 1000
        return state["status"] in ("idle", "shell") and bool(is_fresh)

    def wake(self, text: str) -> bool:
        with self._lock:
            if not self._waiters:
                return False
            waiter = self._waiters.pop()
            self._news.clear()
        # A host that is on its way out reads a waiter's text and drops it. Only a turn shows that it was taken.
        with waiter:
            return _tell(waiter, text) and self._news.wait(_RECEIPT_S) and not self.woken_until


class CodexConversation(Conversation):
    _was_interrupted = False

    def hear(self, event: str) -> None:
        super().hear(event)
        if event == "UserPromptSubmit":
            self._was_interrupted = False
        elif event == "Interrupt":
            # Codex now holds its queue until the user's next turn. Fires that wait here can still coalesce.
            self._was_interrupted = True

    def ends_with_its_turn(self, options: list[str]) -> bool:
        return not {"exec", "e", "review"}.isdisjoint(options)

    def is_idle(self) -> bool:
        is_quiet = self.busy_since is None or time.time() - self.busy_since > _SILENCE_S
        return is_quiet and not self._was_interrupted

    def wake(self, text: str) -> bool:
        command = queue_command(list(self.launch.program), self.name, text)
        env = {**os.environ, "CODEX_HOME": str(self.launch.adapter.folder.parent)}
        quiet = subprocess.DEVNULL
        return subprocess.run(command, stdin=quiet, stdout=quiet, env=env, timeout=_RECEIPT_S).returncode == 0


class Attendant:
    def __init__(self, book: Operations, adapter: Adapter, host: psutil.Process) -> None:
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
                if request["event"] in _STEPS:
                    conversation.session.hand_over("step", lambda text: _tell(line, text), _STEP_BYTES)
                elif request["event"] in _OPENS:
                    conversation.session.join()
        except Exception as error:
            log.warning("duebook: %r", error)
        return _dismiss(line)

    def _conversation(self, request: dict[str, Any]) -> Conversation | None:
        name = request["conversation"]
        with self._lock:
            # A hook that was slow to start must not bring an ended conversation back.
            if name not in self._open and (request["event"] in _OPENS or name not in self._ended):
                kind = CodexConversation if self._adapter.host == "codex" else ClaudeConversation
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
    with contextlib.closing(adapter.open_book()) as book:
        Attendant(book, adapter, psutil.Process(int(host_pid))).serve(listener)


if __name__ == "__main__" and not os.fork():  # Orphaned, so that a host which kills a hook's tree spares it.
    main(*sys.argv[1:])
