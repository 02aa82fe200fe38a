"""Codex: hooks in `hooks.json`, an MCP server in `config.toml`, `codex queue` and `codex exec resume`."""

import json
import mmap
import os
import re
import subprocess
import time
import tomllib
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil

from duebook.agents.hosts.adapter import DEDICATED, Adapter, Permissions
from duebook.agents.hosts.conversation import RECEIPT_S, Conversation
from duebook.agents.hosts.hook import PATIENCE_S
from duebook.agents.hosts.host import (
    Answer,
    Call,
    HookedHost,
    Resume,
    objects_in,
    option_words,
    run_for_events,
)
from duebook.agents.hosts.install import NAME, UNASKED_TOOLS, hook, is_ours, part, set_hooks, set_server
from duebook.agents.hosts.line import connect, receive, send
from duebook.agents.hosts.settings_files import Change, Settings, json_file, toml_file

_GRACE = "mcp_optional_startup_grace_ms"
_GRACE_MS = 10_001  # odd, so that --remove can tell it from a value that the user chose
_SILENCE_S = 600
"""No hook of Codex reports a turn that failed. After this much silence its queue is left to judge."""

_TAKE_A_NAME = ("-p", "--profile", "-C", "--cd", "--add-dir", "-m", "--model")
"""Options whose value the user has named, perhaps like one of Codex's commands."""

_MODES = ("read-only", "workspace-write", "danger-full-access")
_OF_WORKSPACE = {
    "writable_roots": [],
    "network_access": False,
    "exclude_tmpdir_env_var": False,
    "exclude_slash_tmp": False,
}
_LIMITING_KEYS = ("features.", "tools.", "web_search", "apps.", "shell_environment_policy.inherit")
_LIMITING_ENDS = (".enabled", ".enabled_tools", ".disabled_tools", "approval_mode")

_REFUSED = re.compile(
    r"(?:Wall time.*\nOutput:\n)?(.*(?:approval policy is [Nn]ever|rejected by user approval|patch rejected).*)"
)
_FAILED = re.compile(r"^Process exited with code [1-9]", re.MULTILINE)
_BY_SANDBOX = re.compile(
    r"^.*(?:Read-only file system|Operation not permitted|Could not resolve host|Network is unreachable"
    r"|Temporary failure in name resolution|error connecting to).*",
    re.MULTILINE,
)
"""Codex does not say that its sandbox stopped a command. These are the words in which the command does."""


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
        words = (word for before, word in pairwise(["", *options]) if before not in _TAKE_A_NAME)
        return not {"exec", "e", "review"}.isdisjoint(words)

    def is_idle(self) -> bool:
        is_quiet = self.busy_since is None or time.time() - self.busy_since > _SILENCE_S
        return is_quiet and not self._was_interrupted

    def wake(self, text: str) -> bool:
        command = _queue_command(list(self.launch.program), self.name, text)
        env = {**os.environ, "CODEX_HOME": str(self.launch.adapter.home)}
        quiet = subprocess.DEVNULL
        return subprocess.run(command, stdin=quiet, stdout=quiet, env=env, timeout=RECEIPT_S).returncode == 0


class Codex(HookedHost):
    title, program, oldest = "Codex", "codex", "0.163.0"
    next_step = "Restart Codex, and trust the new hooks when it asks."
    conversation = CodexConversation

    def settings(self, adapter: Adapter, wanted: bool) -> Iterator[Change]:
        tell = hook(adapter)
        hooks = {event: {"hooks": [tell]} for event in ("SessionStart", "UserPromptSubmit", "Stop")}
        hooks["PostToolUse"] = {
            "hooks": [{**tell, "additionalContextLimit": 0}]
        }  # 0: never cut a prompt short
        # Codex allows these two at most 3 s.
        hooks |= {event: {"hooks": [{**tell, "timeout": 3}]} for event in ("Interrupt", "SessionEnd")}

        def edit(settings: Settings) -> None:
            set_server(settings, "mcp_servers", adapter, wanted)
            if not wanted and settings.get(_GRACE) == _GRACE_MS:
                del settings[_GRACE]
            if wanted:
                # By default a first turn goes without the tools of a server that takes a second to start.
                settings.setdefault(_GRACE, _GRACE_MS)
                server = settings["mcp_servers"][NAME]
                # Codex gives a server only the variables that it names.
                with part(server, "env_vars", []) as passed:
                    passed.extend(name for name in (DEDICATED, "TZ") if name not in passed)
                with part(server, "tools", {}) as tools:
                    for tool in adapter.added_rules or ():
                        tools.setdefault(tool, {"approval_mode": "approve"})

        yield json_file(
            adapter.home / "hooks.json", lambda settings: set_hooks(settings, hooks if wanted else {})
        )
        yield toml_file(adapter.home / "config.toml", edit)

    def own_rules(self, adapter: Adapter, installed: Adapter | None, wanted: bool) -> tuple[str, ...]:
        return UNASKED_TOOLS  # They are part of the server's entry, and go with it.

    def obstacle(self, adapter: Adapter) -> tuple[str, str] | None:
        config = tomllib.loads((adapter.home / "config.toml").read_text("utf-8-sig"))
        trusted = config.get("hooks", {}).get("state", {})
        on = {
            key for key, state in trusted.items() if state.get("trusted_hash") and state.get("enabled", True)
        }
        places = [
            f"hooks.json:{re.sub('(?<=.)(?=[A-Z])', '_', event).lower()}:{index}:0"
            for event, groups in json.loads((adapter.home / "hooks.json").read_bytes())["hooks"].items()
            for index, group in enumerate(groups)
            if isinstance(group, dict) and any(map(is_ours, group.get("hooks", ())))
        ]
        if all(any(key.endswith(place) for key in on) for place in places):
            return None
        return "Codex does not trust its hooks yet, so nothing is steered.", "Trust them in Codex's /hooks."

    def call(
        self, adapter: Adapter, process: psutil.Process, cwd: str, stamp: object, meta: dict[str, Any]
    ) -> Call | None:
        if not (thread := meta.get("threadId")):
            return None
        # A sub-agent has a thread of its own, in its parent's session.
        conversation = meta.get("sessionId") or thread
        if thread != conversation:
            return Call(conversation, True, cwd, None)
        # Until the user trusts the hooks, this is all that the attendant hears.
        with connect(str(adapter.folder), process.pid) as line:
            line.settimeout(PATIENCE_S)
            send(line, {"event": "ToolCall", "witness": os.getpid(), "conversation": thread, "cwd": cwd})
            receive(line)
        turn = (meta.get("x-codex-turn-metadata") or {}).get("turn_id")
        return Call(thread, False, cwd, _permissions(adapter.home, process, thread, turn))

    def resume(self, run: Resume) -> Answer:
        options = run.permissions["options"] if run.permissions else ["--sandbox", "read-only"]
        # An automatic reviewer could let a command out of the sandbox.
        unasked = ("--config", 'approval_policy="never"', "--config", 'approvals_reviewer="user"')
        which = ["resume", run.conversation] if run.conversation else []
        command = [*run.start, "exec", "--json", "--skip-git-repo-check", *options, *unasked, *which]
        code, events, complaint = run_for_events([*command, "--", run.text])
        # A reopened conversation runs no hook until its first turn, so it seems cold.
        if code and run.conversation and "already has an active writer" in complaint:
            code, _, complaint = run_for_events(_queue_command(run.start, run.conversation, run.text))
            return Answer(code, complaint if code else "")
        if code:
            errors = [str(event.get("message")) for event in events if event.get("type") == "error"]
            return Answer(
                code, "\n".join([complaint, *errors]).strip(), is_lost="no rollout found" in complaint
            )
        items = [event["item"] for event in events if event.get("type") == "item.completed"]
        words = [item["text"] for item in items if item.get("type") == "agent_message"]
        threads = [event["thread_id"] for event in events if event.get("type") == "thread.started"]
        denied = (
            _denials(run.adapter.home, threads[0], "danger-full-access" not in options) if threads else ()
        )
        return Answer(
            0, words[-1] if words else "", tuple(denied), conversation=threads[0] if threads else None
        )


HOST = Codex()


def _queue_command(start: list[str], conversation: str, text: str) -> list[str]:
    """Codex begins a turn with queued text when the conversation is open and idle."""
    return [*start, "queue", "--thread", conversation, "--message", text]


def _permissions(home: Path, host: psutil.Process, thread: str, turn: str | None) -> Permissions | None:
    """The options that allow a run what this turn is allowed. None if that is unknown."""
    try:
        context = _newest_turn(home, thread)[0]["payload"]
        policy = context["sandbox_policy"]
        if context["turn_id"] != turn or policy["type"] not in _MODES:
            return None
        # Nobody is asked in the background, so what needed a yes to every command must not run unasked.
        asks_always = context["approval_policy"] == "untrusted"
        options = [
            *_own_options(host.cmdline()[1:]),
            "--sandbox",
            "read-only" if asks_always else policy["type"],
        ]
        if policy["type"] == "workspace-write":
            for name, default in _OF_WORKSPACE.items():
                value = json.dumps(policy.get(name, default), ensure_ascii=False)
                options += ["--config", f"sandbox_workspace_write.{name}={value}"]
        return {"options": options}
    except (psutil.Error, OSError, ValueError, TypeError, LookupError):
        return None


def _newest_turn(home: Path, thread: str) -> list[dict[str, Any]]:
    """Codex's record of it, which begins with what it is allowed. Its options do not tell, since windows share a
    server."""
    ending = f"-{thread}.jsonl"
    path = max(each for each in (home / "sessions").glob("*/*/*/rollout-*") if each.name.endswith(ending))
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        return list(objects_in(text[text.rfind(b"\n", 0, text.rfind(b'"type":"turn_context"')) + 1 :]))


def _denials(home: Path, thread: str, is_sandboxed: bool) -> Iterator[str]:
    try:
        records = [each.get("payload") or {} for each in _newest_turn(home, thread)]
    except (OSError, ValueError):
        return
    for output in (each.get("output") for each in records if str(each.get("type")).endswith("_call_output")):
        text = (
            output if isinstance(output, str) else "\n".join(str(part.get("text")) for part in output or ())
        )
        if refused := _REFUSED.match(text):
            yield refused[1]
        elif is_sandboxed and _FAILED.search(text) and (stopped := _BY_SANDBOX.search(text)):
            yield stopped[0]


def _own_options(words: list[str]) -> list[str]:
    """Those of a process that take tools away. Other overrides may hold a key, and Duebook stores none."""
    kept = []
    for flag, value in pairwise(option_words(words)):
        key = value.partition("=")[0].strip()
        limits = key.startswith(_LIMITING_KEYS) or key.endswith(_LIMITING_ENDS)
        if flag in ("-p", "--profile", "--disable") or (flag in ("-c", "--config") and limits):
            kept += [flag, value]
    return kept
