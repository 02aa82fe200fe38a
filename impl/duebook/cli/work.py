"""The options of `add` and `edit` that say what is done, read into a `Job`, a `Prompt` or a task's name."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from typing import Any, NamedTuple

from duebook.cli.options import json_object
from duebook.core import values
from duebook.core.plan import Action
from duebook.core.records import Schedule
from duebook.errors import Refused, quoted
from duebook.work.command import Command
from duebook.work.kinds import Job, Prompt, Work, prompt_text

_SHELL_SYNTAX = re.compile(r"""^~|[\s|&;<>()$`*?'"]""")
_OPERATORS = frozenset(("|", "||", "&&", ">", ">>", "2>&1"))
_NAMED_BY = {"job": "command", "task": "task", "prompt": "prompt"}
_ONLY_FOR = {
    "task": ("arguments",),
    "prompt": ("session", "steer", "check", "wake", "until_success"),
}
_OF_COMMANDS = ("cwd", "env", "sandbox", "machine")


class _Stored(NamedTuple):
    command: Command
    action: Action


def flag(name: str) -> str:
    return "a command" if name == "command" else "--" + name.replace("_", "-")


class WorkOptions:
    """`given` holds the options that were used; `old` is the schedule that is being edited."""

    def __init__(self, given: Mapping[str, Any], old: Schedule | None = None, cleared: tuple[str, ...] = ()):
        self._given, self._cleared = given, cleared
        self._kind = self._named_kind(None if old is None else old.terms.action.kind)
        self._old = None if old is None or old.terms.action.kind != self._kind else old.terms.action
        self._stored: dict[str, Any] = json.loads(old.payload) if old and self._old else {}
        stored_command = {"job": self._stored, "prompt": self._stored.get("check")}.get(self._kind)
        self._old_command = self._old_alarm = None
        if self._old is not None and stored_command:
            self._old_command = _Stored(Command.from_json(stored_command), self._old)
        if old and (alarm := old.terms.on_failure) and alarm.kind == "job" and "on_failure" not in cleared:
            self._old_alarm = _Stored(Command.from_json(json.loads(old.terms.on_failure_payload)), alarm)
        self._has_command = False
        self.warnings: list[str] = []

    def _named_kind(self, old_kind: str | None) -> str:
        kinds = [kind for kind, name in _NAMED_BY.items() if name in self._given]
        if len(kinds) > 1 or not (kinds or old_kind):
            got = (
                f"Both {' and '.join(flag(_NAMED_BY[k]) for k in kinds[:2])} were"
                if kinds
                else "No command was"
            )
            advice = "Give one of: -- COMMAND, --task NAME, or --session ID with --prompt TEXT."
            raise Refused("invalid_action", f"{got} given. {advice}")
        kind = kinds[0] if kinds else str(old_kind)
        for other, names in _ONLY_FOR.items():
            if other != kind and (stray := [name for name in names if name in self._given]):
                raise Refused(
                    "invalid_action", f"{flag(stray[0])} goes only with --{other}. This is a {kind}."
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
                (given["on_failure"],), self._old_alarm or self._old_command
            )
        elif self._old_alarm is not None and self._changes(*_OF_COMMANDS):
            options["on_failure"] = self._command(None, self._old_alarm)
        if not self._has_command and (stray := [name for name in _OF_COMMANDS if name in given]):
            message = (
                f"{flag(stray[0])} goes only with a command, --check or --on-failure. This is a {self._kind}."
            )
            raise Refused("invalid_action", message)
        return options

    def _changes(self, *names: str) -> bool:
        return any(name in self._given or name in self._cleared for name in names)

    def _job(self) -> dict[str, Any]:
        if not self._changes("command", *_OF_COMMANDS):
            return {}
        return {"action": self._command(self._given.get("command"), self._old_command, keep_input=True)}

    def _task(self) -> dict[str, Any]:
        given, options = self._given, dict[str, Any]()
        if "task" in given:
            options["action"] = _task_name(given["task"], "--task")
        if "arguments" in given:
            options["arguments"] = json_object(given["arguments"], "--arguments")
        return options

    def _prompt(self) -> dict[str, Any]:
        given, old = self._given, self._old
        if old is None and "session" not in given:
            raise Refused("invalid_action", "--prompt needs --session ID, the session that receives it.")
        base = None if "check" in self._cleared else self._old_command
        check = None
        if "check" in given or base is not None:
            check = self._command((given["check"],) if "check" in given else None, base)
        elif stray := [name for name in ("wake", "until_success") if given.get(name)]:
            raise Refused("invalid_action", f"{flag(stray[0])} needs --check COMMAND.")
        delivery = {True: "steer", False: "followup", None: old.delivery if old else "followup"}[
            given.get("steer")
        ]
        prompt = Prompt(
            old.target if old else values.name(given["session"], "--session"),
            prompt_text(given.get("prompt", self._stored.get("text")), "--prompt"),
            delivery=delivery,
            mode=self._stored.get("mode", "self"),
            check=check,
            wake=values.choice(
                given.get("wake", (old and old.check) or "success"), "--wake", ("success", "change")
            ),
            until_success=check is not None and given.get("until_success", bool(old and old.until_success)),
        )
        if old is not None and (old.check is None) != (check is None):  # a check has a shorter timeout
            return {"action": prompt, "timeout": (prompt.action.timeout_ms or 0) / 1000}
        return {"action": prompt}

    def _command(
        self, words: tuple[str, ...] | None, old: _Stored | None, *, keep_input: bool = False
    ) -> Job:
        """`old` gives what the options leave unsaid."""
        base = old.command if old else None
        stdin = base.stdin if base and (keep_input or words is None) else None
        given, self._has_command = self._given, True
        queue = values.queue_name(given["queue"], "--queue") if "queue" in given else None
        machine = values.optional_name(given.get("machine"), "--machine")
        if old is not None:
            queue = queue or old.action.queue
            machine = machine or (None if "machine" in self._cleared else old.action.machine)
        cwd = os.path.expanduser(given["cwd"]) if "cwd" in given else base.cwd if base else os.curdir
        here = "machine" not in given
        if "cwd" in given and here and not os.path.isdir(cwd):
            raise Refused("invalid_command", f"--cwd {quoted(cwd)} is not a folder. Give one that exists.")
        env = (base.env if base and "env" not in self._cleared else {}) | _settings(given.get("env", ()))
        command: str | tuple[str, ...] = words or (base.argv if base else ())
        if words is not None:
            found = _is_program(words[0], cwd, env)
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
        sandbox = given.get("sandbox", bool(base and base.sandbox))
        return Job(command, cwd=cwd, env=env, stdin=stdin, sandbox=sandbox, queue=queue, machine=machine)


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
