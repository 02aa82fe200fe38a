"""The flags of `add` and `edit` that say what is done, read into a `Job`, a `Prompt` or a task's name."""

import os
import re
import shutil
from collections.abc import Mapping
from typing import Any

from duebook import values
from duebook.cli.options import json_object
from duebook.errors import Refused, quoted
from duebook.report.views import Schedule
from duebook.work.job import ANY_MACHINE, Job
from duebook.work.kinds import Work, job_of, stored_work
from duebook.work.prompt import MODES, WAKES, Prompt, prompt_text

WORK_FLAGS = [
    (flag.partition("/")[0][2:].replace("-", "_"), flag, metavar, text)
    for flag, metavar, text in [
        ("--on-failure", "COMMAND", "Run this when a fire has failed."),
        ("--on-failure-task", "NAME", "Call this task when a fire has failed."),
        ("--cwd", "FOLDER", "Where commands run. Default: the current folder."),
        ("--env", "NAME=VALUE", "A setting for commands. May be repeated."),
        ("--sandbox/--no-sandbox", "", "Keep commands from reading or altering the store."),
        (
            "--leave-running/--no-leave-running",
            "",
            "Do not end what a command leaves running, such as a daemon.",
        ),
        ("--machine", "NAME", "On PostgreSQL, the machine that runs commands. Default: this one."),
        ("--task", "NAME", "Call a task, in place of a command."),
        ("--arguments", "JSON", "The task's arguments, as an object."),
        ("--session", "ID", "The session that receives --prompt."),
        ("--prompt", "TEXT", "Prompt a session, in place of a command."),
        ("--steer/--no-steer", "", "Deliver at the next step, and not only between turns."),
        ("--mode", "WHO", "Ask the agent to do it (self; the default), or to hand it to a sub-agent."),
        ("--notify/--no-notify", "", "Send what a run in the background finds to the notification targets."),
        ("--check", "COMMAND", "Run this first, and wake the session only as --wake says."),
        ("--wake", "WHEN", "On the check's success (the default), or on a change of its output."),
        ("--until-success/--no-until-success", "", "End at the check's first success."),
    ]
]

_SHELL_SYNTAX = re.compile(r"""^~|[\s|&;<>()$`*?'"]""")
_OPERATORS = frozenset(("|", "||", "&&", ">", ">>", "2>&1"))
_NAMED_BY = {"job": "command", "task": "task", "prompt": "prompt"}
_ONLY_FOR = {
    "task": ("arguments",),
    "prompt": ("session", "steer", "mode", "notify", "check", "wake", "until_success"),
}
_OF_COMMANDS = ("cwd", "env", "sandbox", "leave_running", "machine")


def flag_of(name: str) -> str:
    return "a command" if name == "command" else "--" + name.replace("_", "-")


class WorkOptions:
    """`given` holds the flags that were used; `old` is the schedule that is being edited."""

    def __init__(self, given: Mapping[str, Any], old: Schedule | None = None, cleared: tuple[str, ...] = ()):
        self._given, self._cleared = given, cleared
        self._kind = self._named_kind(None if old is None else old.record.terms.action.kind)
        self._old: Work | None = None
        self._old_alarm: Job | None = None
        if old is not None:
            terms = old.record.terms
            self._old = stored_work(terms.action, old.record.payload)
            if terms.on_failure is not None and "on_failure" not in cleared:
                self._old_alarm = job_of(stored_work(terms.on_failure, terms.on_failure_payload))
        self._has_command = False
        self.warnings: list[str] = []

    def _named_kind(self, old_kind: str | None) -> str:
        kinds = [kind for kind, name in _NAMED_BY.items() if name in self._given]
        if len(kinds) > 1 or not (kinds or old_kind):
            got = (
                f"Both {' and '.join(flag_of(_NAMED_BY[k]) for k in kinds[:2])} were"
                if kinds
                else "No command was"
            )
            advice = "Give one of: -- COMMAND, --task NAME, or --session ID with --prompt TEXT."
            raise Refused("invalid_action", f"{got} given. {advice}")
        kind = kinds[0] if kinds else str(old_kind)
        for other, names in _ONLY_FOR.items():
            if other != kind and (stray := [name for name in names if name in self._given]):
                raise Refused(
                    "invalid_action", f"{flag_of(stray[0])} goes only with --{other}. This is a {kind}."
                )
        if old_kind is not None and (kind == "prompt") != (old_kind == "prompt"):
            raise Refused("invalid_action", f"A {old_kind} cannot become a {kind}. Add a new schedule.")
        return kind

    def read(self) -> dict[str, Any]:
        """Options for the API. The work is under `action`, unless an edit leaves it as it is."""
        given = self._given
        options = {"job": self._job, "task": self._task, "prompt": self._prompt}[self._kind]()
        if "on_failure" in given and "on_failure_task" in given:
            raise Refused("invalid_action", "Give only one of --on-failure and --on-failure-task.")
        if "on_failure_task" in given:
            options["on_failure"] = _task_name(given["on_failure_task"], "--on-failure-task")
        elif "on_failure" in given:
            options["on_failure"] = self._command(
                (given["on_failure"],), self._old_alarm or job_of(self._old)
            )
        elif self._old_alarm is not None and self._changes("queue", *_OF_COMMANDS):
            options["on_failure"] = self._command(None, self._old_alarm)
        if not self._has_command and (stray := [name for name in _OF_COMMANDS if name in given]):
            message = f"{flag_of(stray[0])} goes only with a command, --check or --on-failure. This is a {self._kind}."
            raise Refused("invalid_action", message)
        return options

    def _changes(self, *names: str) -> bool:
        return any(name in self._given or name in self._cleared for name in names)

    def _job(self) -> dict[str, Any]:
        if not self._changes("command", *_OF_COMMANDS):
            return {}
        return {"action": self._command(self._given.get("command"), job_of(self._old), keep_input=True)}

    def _task(self) -> dict[str, Any]:
        given, options = self._given, dict[str, Any]()
        if "task" in given:
            options["action"] = _task_name(given["task"], "--task")
        if "arguments" in given:
            options["arguments"] = json_object(given["arguments"], "--arguments")
        return options

    def _prompt(self) -> dict[str, Any]:
        given, prompt = self._given, self._old
        parts = {name: given[name] for name in ("until_success", "notify") if name in given}
        if "prompt" in given:
            parts["text"] = prompt_text(given["prompt"], "--prompt")
        if not isinstance(prompt, Prompt):
            if "session" not in given:
                raise Refused("invalid_action", "--prompt needs --session ID, the session that receives it.")
            prompt = Prompt(values.name(given["session"], "--session"), parts["text"])
        old_check = None if "check" in self._cleared else prompt.check
        if "check" in given or old_check is not None:
            parts["check"] = self._command((given["check"],) if "check" in given else None, old_check)
        elif stray := [name for name in ("wake", "until_success") if given.get(name)]:
            raise Refused("invalid_action", f"{flag_of(stray[0])} needs --check COMMAND.")
        else:
            parts |= {"check": None, "until_success": False}
        if "steer" in given:
            parts["delivery"] = "steer" if given["steer"] else "followup"
        for name, choices in (("wake", WAKES), ("mode", MODES)):
            if name in given:
                parts[name] = values.choice(given[name], flag_of(name), choices)
        return {"action": prompt.replace(**parts)}

    def _command(self, words: tuple[str, ...] | None, old: Job | None, *, keep_input: bool = False) -> Job:
        """`old` gives what the flags leave unsaid."""
        given, self._has_command = self._given, True
        job = old or Job(words or ())
        parts = {name: given[name] for name in ("cwd", "sandbox", "leave_running") if name in given}
        parts["env"] = ({} if "env" in self._cleared else job.command.env) | _settings(given.get("env", ()))
        if self._changes("queue"):
            parts["queue"] = values.queue_name(given.get("queue", "default"), "--queue")
        if self._changes("machine"):
            parts["machine"] = values.optional_name(given.get("machine"), "--machine") or ANY_MACHINE
        job = job.replace(**parts)
        cwd, here = job.command.cwd, "machine" not in given
        if "cwd" in given and here and not os.path.isdir(cwd):
            raise Refused("invalid_command", f"--cwd {quoted(cwd)} is not a folder. Give one that exists.")
        if words is None:
            return job
        command: str | tuple[str, ...] = words
        found = _is_program(words[0], cwd, job.command.env)
        if len(words) == 1 and not found and _SHELL_SYNTAX.search(words[0]):
            command = words[0]
        elif here and not found:
            self.warnings.append(
                f"No program {quoted(words[0])} can be run from here. Unless the worker has it, its fires fail."
            )
        elif operators := sorted(_OPERATORS.intersection(words)):
            self.warnings.append(
                f"No shell reads the command, so {operators[0]} is a plain argument. "
                "For a shell, put the whole command in one pair of quotes."
            )
        return job.replace(command=command, stdin=job.command.stdin if keep_input else None)


def _is_program(word: str, cwd: str, env: Mapping[str, str]) -> bool:
    return (
        shutil.which(os.path.join(cwd, word) if os.path.dirname(word) else word, path=env.get("PATH"))
        is not None
    )


def _settings(pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if pair.find("=") < 1:
            raise Refused("invalid_command", f"--env {quoted(pair)} must be NAME=VALUE, such as LANG=C.")
    return dict(pair.split("=", 1) for pair in pairs)


def _task_name(text: str, field: str) -> Work:
    if len(text.split()) > 1:
        raise Refused("invalid_task", f"{field} {quoted(text)} must be a task's name, such as build_report.")
    return values.name(text.strip(), field)
