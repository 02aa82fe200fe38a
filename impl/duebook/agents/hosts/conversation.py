"""An open conversation of a host that has hooks: whether it is idle, and how its prompts are passed to a hook."""

import contextlib
import socket
import time

import psutil

from duebook.agents.hosts.launch import Launch
from duebook.agents.hosts.line import receive, send
from duebook.agents.hosts.live import LiveSession
from duebook.book import Book

STEPS = {"PostToolUse", "PostToolUseFailure"}
TURN_GOES_ON = {"UserPromptSubmit", *STEPS}
_TURN_ENDS = {"Stop", "StopFailure", "Interrupt"}

RECEIPT_S = 30
_WAKE_S = 30
"""A host that was woken counts as busy for this long, or until a hook says how it is."""


def tell(line: socket.socket, text: str) -> bool:
    """Give text to a hook. Returns whether the hook passed it on to its host."""
    try:
        line.settimeout(RECEIPT_S)
        send(line, {"text": text})
        return bool(receive(line)["handed_over"])
    except (OSError, EOFError):
        return False


def dismiss(line: socket.socket) -> None:
    """Tell a hook that there is nothing for it."""
    with line, contextlib.suppress(OSError):
        send(line, {})


class Conversation:
    """What the hooks have said of one conversation. A subclass knows how its host is woken."""

    def __init__(self, book: Book, launch: Launch, host: psutil.Process, name: str) -> None:
        self.name, self.launch, self.host = name, launch, host
        self.witness: psutil.Process | None = None  # a process whose end is also the conversation's
        self.busy_since: float | None = None
        self.woken_until = 0.0
        self.can_wake = not self.ends_with_its_turn(host.cmdline()[1:])
        self.session = LiveSession(book, launch, name, True, self._attend)

    def hear(self, event: str) -> None:
        if event in TURN_GOES_ON | _TURN_ENDS:
            self.busy_since, self.woken_until = time.time() if event in TURN_GOES_ON else None, 0.0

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
        """A waiter is a hook that stays until it is given a prompt with which to wake its host."""
        dismiss(waiter)

    def ends_with_its_turn(self, options: list[str]) -> bool:
        raise NotImplementedError

    def is_idle(self) -> bool:
        raise NotImplementedError

    def wake(self, text: str) -> bool:
        raise NotImplementedError
