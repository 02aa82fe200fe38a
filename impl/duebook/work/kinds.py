"""What a schedule can do besides call a task: run a `Job`, or send a `Prompt`."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from duebook.core import values
from duebook.core.plan import Action
from duebook.engine.presence import machine_name
from duebook.errors import Refused, quoted
from duebook.work.command import Command
from duebook.work.task import DEFAULT_RETRIES, DEFAULT_TIMEOUT_MS, Task

JOB_TIMEOUT_MS = 86_400_000
CHECK_TIMEOUT_MS = 600_000
PROMPT_RETRIES = 5
PROMPT_BACKOFF_MS = 5000
DELIVERIES = ("followup", "steer", "interrupt")


class Job:
    """A command: a list of words, or one string for the shell. It runs in `cwd`, by default the current folder.

    On PostgreSQL it runs on `machine`, by default this one; a job that names a `queue` instead runs anywhere.
    """

    def __init__(
        self,
        command: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | None = None,
        sandbox: bool = False,
        queue: str | None = None,
        machine: str | None = None,
    ) -> None:
        if not isinstance(cwd, str | os.PathLike | None):
            raise Refused("invalid_command", f"cwd {quoted(cwd)} must be a folder's path, such as /srv/app.")
        words: Any = command
        if isinstance(command, str):
            shell = ("cmd", "/c") if sys.platform == "win32" else ("/bin/sh", "-c")
            words = (*shell, command) if command.strip() else ()
        elif isinstance(command, os.PathLike):
            words = [os.fspath(command)]
        elif isinstance(command, list | tuple):
            words = [os.fspath(word) if isinstance(word, os.PathLike) else word for word in command]
        folder = os.path.abspath(os.path.expanduser(cwd or os.curdir))
        self.command = Command(words, folder, env or {}, stdin, sandbox)
        self.payload = json.dumps(self.command.to_json())
        self.names_queue = bool(queue)
        self.action = Action(
            "job",
            queue=values.queue_name(queue or "default"),
            machine=values.optional_name(machine, "machine") or ("" if queue else machine_name()),
            timeout_ms=JOB_TIMEOUT_MS,
        )


class Prompt:
    """Text for an agent's session.

    With a `check`, that command runs first, and the session is woken only on its `success`, or on a `change` of
    its output. `until_success` ends the schedule at the first success. `mode` is `self`, or `sub-agent` to ask
    the agent to hand the work on and report.
    """

    def __init__(
        self,
        session: str,
        text: str,
        *,
        delivery: str = "followup",
        mode: str = "self",
        check: Job | None = None,
        wake: str = "success",
        until_success: bool = False,
    ) -> None:
        if not isinstance(check, Job | None):
            raise Refused("invalid_action", f"check {quoted(check)} must be a duebook.Job.")
        if until_success and check is None:
            raise Refused("invalid_action", "until_success needs a check, whose success it waits for.")
        self.payload = json.dumps(
            {
                "text": prompt_text(text),
                "mode": values.choice(mode, "mode", ("self", "sub-agent")),
                "check": None if check is None else check.command.to_json(),
            }
        )
        self.action = Action(
            "prompt",
            values.name(session, "session"),
            machine="" if check is None else check.action.machine,
            retries=PROMPT_RETRIES,
            backoff_ms=PROMPT_BACKOFF_MS,
            delivery=values.choice(delivery, "delivery", DELIVERIES),
            check=None if check is None else values.choice(wake, "wake", ("success", "change")),
            until_success=bool(until_success),
            timeout_ms=JOB_TIMEOUT_MS if check is None else CHECK_TIMEOUT_MS,
        )


def prompt_text(text: object, field: str = "prompt") -> str:
    if not isinstance(text, str) or not text.strip():
        raise Refused("invalid_prompt", f"{field} {quoted(text)} must be text that says what to do.")
    if len(text) > values.MAX_PROMPT:
        limit = f"The most is {values.MAX_PROMPT:,}; put the detail in a file and name it."
        raise Refused("invalid_prompt", f"{field} is {len(text):,} characters long. {limit}")
    return text


Work = Task[..., Any] | Job | Prompt | str
"""A string is the name of a task whose code only the workers have."""


def action_of(work: object) -> Action:
    if isinstance(work, Task | Job | Prompt):
        return work.action
    if isinstance(work, str):
        if any(character.isspace() for character in work):
            raise Refused(
                "invalid_task", f"{quoted(work)} is no task's name. For a command, pass duebook.Job(...)."
            )
        return Action(
            "task", values.name(work, "task"), retries=DEFAULT_RETRIES, timeout_ms=DEFAULT_TIMEOUT_MS
        )
    advice = (
        "Put @duebook.task above it." if callable(work) else "Give a task, a duebook.Job or a duebook.Prompt."
    )
    raise Refused("invalid_task", f"{quoted(work)} is not a task. {advice}")


def payload_of(work: Work, arguments: object, field: str = "arguments") -> str:
    if isinstance(work, (Job, Prompt)):  # a union would be made anew for each of a million plans
        if arguments:
            raise Refused("invalid_arguments", f"Only a task takes {field}.")
        return work.payload
    text = "{}" if arguments is None else values.arguments_text(arguments, field)
    if not isinstance(work, str):
        work.require_fit(arguments if isinstance(arguments, dict) else (), field)
    return text
