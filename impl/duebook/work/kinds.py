"""The three kinds of work as one: from what a user gives to an action and a payload, and back."""

from typing import Any

from duebook import values
from duebook.core.plan import UNREADABLE, Action
from duebook.errors import Refused, quoted
from duebook.work.encoding import arguments_text
from duebook.work.job import Job
from duebook.work.prompt import Prompt
from duebook.work.task import DEFAULT_RETRIES, DEFAULT_TIMEOUT_MS, Task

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
    if isinstance(work, str):
        return "{}" if arguments is None else arguments_text(arguments, field)
    return work.payload(arguments, field)


def stored_work(action: Action, payload: str) -> Job | Prompt | str:
    """The work that a schedule or a fire holds. A task comes back as its name."""
    if action.kind == UNREADABLE:
        raise Refused(UNREADABLE, "The stored action is unreadable.")
    if action.kind == "task":
        return action.target
    return Job.stored(action, payload) if action.kind == "job" else Prompt.stored(action, payload)


def job_of(work: object) -> Job | None:
    """The command that the work runs: a job, or a prompt's check."""
    return work if isinstance(work, Job) else work.check if isinstance(work, Prompt) else None
