"""`Job`: work that is a command, and how it is stored."""

import copy
import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import attrs

from duebook import values
from duebook.core.plan import UNREADABLE, Action
from duebook.engine.presence import machine_name
from duebook.errors import Refused, quoted
from duebook.process.paths import as_typed, bounded
from duebook.work.command import Command

JOB_TIMEOUT_MS = 86_400_000
ANY_MACHINE = ""

Path = str | os.PathLike[str]


class Job:
    """A command: a list of words, or one string for the shell. It runs in `cwd`, by default the current folder.

    On PostgreSQL it runs on `machine`, by default this one; a job that names a `queue` instead runs anywhere.
    What it leaves running when it exits is ended, unless `leave_running` is set.
    """

    def __init__(
        self,
        command: Path | Sequence[Path],
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | None = None,
        sandbox: bool | Literal["strict"] = False,
        queue: str | None = None,
        machine: str | None = None,
        leave_running: bool = False,
    ) -> None:
        self.command = Command(_words(command), _folder(cwd), env or {}, stdin, sandbox, bool(leave_running))
        self.queue = None if values.is_blank(queue) else values.queue_name(queue)
        self.machine = values.optional_name(machine, "machine")

    def __repr__(self) -> str:
        return f"<duebook.Job {quoted(list(self.command.argv))}>"

    @classmethod
    def stored(cls, action: Action, payload: str) -> Self:
        """The job that a schedule or a fire holds."""
        try:
            return cls.of(Command.from_json(json.loads(payload)), action)
        except (ValueError, RecursionError, Refused) as problem:
            raise Refused(UNREADABLE, f"The stored command is unreadable: {problem}") from None

    @classmethod
    def of(cls, command: Command, action: Action) -> Self:
        """A job that runs `command` where `action` runs."""
        job = cls.__new__(cls)
        job.command, job.queue, job.machine = command, action.queue, action.machine
        return job

    def replace(self, **changes: Any) -> Self:
        """This job with other values for some arguments of `Job`. `machine=ANY_MACHINE` lets it run anywhere."""
        job = copy.copy(self)
        job.queue, job.machine = changes.pop("queue", self.queue), changes.pop("machine", self.machine)
        if "command" in changes:
            changes["argv"] = _words(changes.pop("command"))
        if "leave_running" in changes:
            changes["leaves"] = changes.pop("leave_running")
        if "cwd" in changes:
            changes["cwd"] = _folder(changes["cwd"])
        job.command = attrs.evolve(self.command, **changes)
        return job

    @property
    def action(self) -> Action:
        unnamed = ANY_MACHINE if self.queue else machine_name()
        machine = unnamed if self.machine is None else self.machine
        return Action("job", queue=self.queue or "default", machine=machine, timeout_ms=JOB_TIMEOUT_MS)

    @property
    def payload(self) -> str:
        return json.dumps(self.command.to_json())

    def to_json(self) -> dict[str, Any]:
        """What may be shown of it. Its settings and its input often hold secrets."""
        command = self.command
        return {
            "action": "job",
            "command": list(command.argv),
            "cwd": command.cwd,
            "sandbox": command.sandbox,
            "leave_running": command.leaves,
        }


def _words(command: Any) -> Any:
    """Anything that is no command is left for `Command` to refuse."""
    if isinstance(command, str):
        shell = ("cmd", "/c") if sys.platform == "win32" else ("/bin/sh", "-c")
        return (*shell, command) if command.strip() else ()
    if isinstance(command, os.PathLike):
        return [os.fspath(command)]
    if isinstance(command, list | tuple):
        return [os.fspath(word) if isinstance(word, os.PathLike) else word for word in command]
    return command


def _folder(cwd: Path | None) -> str:
    if not isinstance(cwd, str | os.PathLike | None):
        raise Refused("invalid_command", f"cwd {quoted(cwd)} must be a folder's path, such as /srv/app.")
    return as_typed(bounded(cwd or os.curdir, "invalid_command", "cwd"))
