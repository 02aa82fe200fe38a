"""What the platform is told when it starts a process tree, and what it tells when the tree has ended."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Protocol

import attrs

from duebook.errors import Error, quoted

KILL_AFTER_S = 5.0
"""How long a tree that was asked to end has before it is killed."""

LINGER_S = 0.5
"""How long background children have after their command exits; a `tee` needs a moment to finish."""


class CannotStart(Error):
    """The command was not run."""

    def __init__(self, message: str) -> None:
        super().__init__("cannot_start", message)


class NoSandbox(CannotStart):
    """The command was not run, because it would have run without its sandbox."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The sandbox cannot be applied, so the command was not run: {reason}")
        self.reason = reason


@attrs.frozen
class Guarded:
    """The real, absolute paths that a sandbox keeps from its command."""

    files: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()

    def ancestors(self) -> list[str]:
        """The folders whose renaming would move a guarded path, deepest first."""
        found = set()
        for path in self.files + self.folders:
            while (path := os.path.dirname(path)) != os.path.dirname(path):
                found.add(path)
        return sorted(found, reverse=True)

    def reserve(self) -> None:
        """Put an empty file where one is missing, for a platform that can guard only what exists."""
        for path in self.files:
            # Closing any descriptor on a database drops this process's locks on it, so never open one.
            if not os.path.exists(path):
                os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))


@attrs.frozen
class Start:
    """`env` is the whole environment. With `guarded`, the command runs in a sandbox.

    With `leaves`, the processes that it leaves running when it exits live on.
    """

    argv: tuple[str, ...]
    cwd: str
    env: dict[str, str]
    stdin: bytes | None = None
    timeout_ms: int | None = None
    guarded: Guarded | None = None
    leaves: bool = False

    @contextlib.contextmanager
    def input(self) -> Iterator[IO[bytes]]:
        """The command's standard input."""
        with open(os.devnull, "rb") if self.stdin is None else unnamed_file(self.stdin) as file:
            yield file

    def locate(self) -> str:
        """Enter the command's folder and find its program."""
        try:
            os.chdir(self.cwd)
        except FileNotFoundError:
            raise CannotStart(f"The command's folder {quoted(self.cwd, 400)} is gone.") from None
        except OSError as error:
            raise CannotStart(f"Cannot enter the folder {quoted(self.cwd, 400)}: {error.strerror}.") from None
        name = self.argv[0]
        if program := shutil.which(name, path=self.env.get("PATH", os.defpath)):
            return program
        if os.path.dirname(name) and os.path.exists(name):
            raise CannotStart(f"Command {quoted(name, 400)} is not an executable file.")
        if " " in name:  # the rest is likely to be arguments, which may hold secrets
            hint = "No shell reads a command: for a shell line, run sh -c 'LINE'."
            raise CannotStart(f"Command not found: {quoted(name.partition(' ')[0] + ' ...', 400)}. {hint}")
        raise CannotStart(f"Command not found: {quoted(name, 400)}.")


@attrs.frozen
class Ending:
    """`exit_code` is negative for a signal. It is None if the command never ran; `problem` says why."""

    exit_code: int | None = None
    timed_out: bool = False
    problem: str | None = None
    lost: bool = False
    """The process that watched the command was killed, and took the command with it."""
    ended: int = 0
    """How many processes the command left running, which were then ended."""


class Listener(Protocol):
    """It is told of one command, from another thread. `ended` comes last, and always."""

    def began(self) -> None: ...

    def wrote(self, data: bytes) -> None: ...

    def ended(self, ending: Ending) -> None: ...


@attrs.frozen
class Confined:
    """What to run in a command's place. Once that has ended, `ran` says whether the command was reached."""

    argv: list[str]
    env: dict[str, str]
    descriptors: tuple[int, ...]
    ran: Callable[[], bool]


@contextlib.contextmanager
def unnamed_file(content: bytes) -> Iterator[IO[bytes]]:
    """A file to hand to a child. Unlike a pipe, it cannot block the writer."""
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        yield file
