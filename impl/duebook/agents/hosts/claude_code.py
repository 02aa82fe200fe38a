"""Claude Code: hooks in `settings.json`, an MCP server in `.claude.json`, and `claude --print --resume`."""

import json
import os
import re
import socket
import threading
from collections.abc import Iterator
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

import psutil

from duebook.agents.hosts.adapter import Adapter, Permissions
from duebook.agents.hosts.conversation import RECEIPT_S, TURN_GOES_ON, Conversation, dismiss, tell
from duebook.agents.hosts.host import Answer, Call, HookedHost, Resume, option_words, run_for_events
from duebook.agents.hosts.install import NAME, UNASKED_TOOLS, hook, part, set_hooks, set_server
from duebook.agents.hosts.launch import Launch
from duebook.agents.hosts.settings_files import Change, Settings, json_file
from duebook.book import Book

_WAITER_TIMEOUT_S = 2_000_000  # 23 days; a JavaScript timer overflows at 24.8

# The options that bear on permissions.
_ONE_VALUE = {"--agent", "--agents", "--plugin-dir", "--setting-sources", "--settings"}
_MANY_VALUES = {"--add-dir", "--allowedTools", "--disallowedTools", "--tools"}
_NO_VALUE = {"--disable-slash-commands", "--restricted", "--strict-mcp-config"}
_SPELLINGS = {"--allowed-tools": "--allowedTools", "--disallowed-tools": "--disallowedTools"}
_LIMITING_SETTINGS = ("permissions", "sandbox", "hooks")
"""The other settings may hold a key, and Duebook stores none."""

_TAKEN_AWAY = re.compile(r"<tool_use_error>Error: No such tool available: (\w+)\. .* is disabled")
_STRICTEST = ["--permission-mode", "dontAsk", "--tools", "", "--strict-mcp-config"]


class ClaudeConversation(Conversation):
    def __init__(self, book: Book, launch: Launch, host: psutil.Process, name: str) -> None:
        super().__init__(book, launch, host, name)
        self._book = book
        self._is_piped = _is_piped(host.cmdline())
        self._waiters: list[socket.socket] = []
        self._news = threading.Event()
        self._lock = threading.Lock()

    def hear(self, event: str) -> None:
        super().hear(event)
        if event in TURN_GOES_ON:
            self._news.set()

    def park(self, waiter: socket.socket) -> None:
        """Keep the newest, whose timeout is furthest off."""
        # When its input ends, a piped host stays 30 s for a waiter. Spare those that scheduled nothing.
        is_wanted = self.can_wake and (not self._is_piped or self._expects_a_prompt())
        (self._swap if is_wanted else dismiss)(waiter)

    def _expects_a_prompt(self) -> bool:
        """A schedule that has ended may still owe its notice."""
        return bool(self._book.hosting.schedules(self.session.id, ended=True, limit=1))

    def close(self) -> None:
        self._swap(None)
        self._news.set()
        super().close()

    def _swap(self, waiter: socket.socket | None) -> None:
        with self._lock:
            old, self._waiters = self._waiters, [waiter] if waiter else []
        for line in old:
            dismiss(line)

    def ends_with_its_turn(self, options: list[str]) -> bool:
        if _is_piped(options):
            return False
        is_print = (
            "-p" in options or "--print" in options or os.environ.get("CLAUDE_CODE_ENTRYPOINT") == "sdk-cli"
        )
        return is_print or not self.host.terminal()

    def is_idle(self) -> bool:
        state = _state_of(self.launch.adapter.home, self.host.pid)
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
            return tell(waiter, text) and self._news.wait(RECEIPT_S) and not self.woken_until


class ClaudeCode(HookedHost):
    title, program, oldest, next_step = "Claude Code", "claude", "2.1.358", "Restart Claude Code."
    conversation = ClaudeConversation

    def settings(self, adapter: Adapter, wanted: bool) -> Iterator[Change]:
        tell = hook(adapter)
        # Without "async", `claude -p` would wait for this hook before its first turn.
        wait = {**hook(adapter, "wait"), "async": True, "asyncRewake": True, "timeout": _WAITER_TIMEOUT_S}
        wait |= {"rewakeMessage": "A prompt that this session scheduled is due:", "rewakeSummary": "Duebook"}
        hooks = {
            "SessionStart": {"hooks": [tell, wait]},
            "UserPromptSubmit": {"hooks": [tell, wait]},
            "PreToolUse": {"matcher": f"^mcp__{NAME}__", "hooks": [tell]},
            "PostToolUse": {"hooks": [tell]},
            "PostToolUseFailure": {"hooks": [tell]},
            "Stop": {"hooks": [tell, wait]},
            "StopFailure": {"hooks": [tell]},
            "SessionEnd": {"hooks": [tell]},
        }

        def edit(settings: Settings) -> None:
            set_hooks(settings, hooks if wanted else {})
            with part(settings, "permissions", {}) as permissions, part(permissions, "allow", []) as allowed:
                ours = adapter.added_rules or ()
                if wanted:
                    allowed.extend(rule for rule in ours if rule not in allowed)
                else:
                    allowed[:] = [rule for rule in allowed if rule not in ours]

        yield json_file(adapter.home / "settings.json", edit)
        state = (
            adapter.home if os.environ.get("CLAUDE_CONFIG_DIR") else adapter.home.parent
        ) / ".claude.json"
        yield json_file(state, lambda settings: set_server(settings, "mcpServers", adapter, wanted))

    def own_rules(self, adapter: Adapter, installed: Adapter | None, wanted: bool) -> tuple[str, ...]:
        rules, present = [f"mcp__{NAME}__{tool}" for tool in UNASKED_TOOLS], list[Any]()

        def look(settings: Settings) -> None:
            with part(settings, "permissions", {}) as permissions, part(permissions, "allow", []) as allowed:
                present.extend(allowed)

        json_file(adapter.home / "settings.json", look)
        ours = list(installed.added_rules or ()) if installed else []
        if installed and installed.added_rules is None:
            # Version 0.1.0 kept no list. It appended the first five that were missing, in their order.
            found = [rule for rule in present if rule in rules[:5]]
            ours = found if found == rules[:5] else []
        return tuple(rule for rule in rules if rule in ours or (wanted and rule not in present))

    def obstacle(self, adapter: Adapter) -> tuple[str, str] | None:
        if json.loads((adapter.home / "settings.json").read_bytes()).get("disableAllHooks"):
            return "Claude Code's hooks are off.", "Take disableAllHooks out of its settings.json."
        return None

    def call(
        self, adapter: Adapter, process: psutil.Process, cwd: str, stamp: object, meta: dict[str, Any]
    ) -> Call | None:
        if not isinstance(stamp, dict) or not {"conversation", "cwd", "child"} <= stamp.keys():
            return None
        # With the hooks off a model could write a stamp, but it cannot know the id that its call will get.
        if stamp.get("call") is None or stamp["call"] != meta.get("claudecode/toolUseId"):
            return Call(stamp["conversation"], stamp["child"], cwd, None)
        allowed = _permissions(adapter.home, process, stamp.get("mode"), cwd)
        return Call(stamp["conversation"], stamp["child"], stamp["cwd"], allowed, stamp.get("asked"))

    def resume(self, run: Resume) -> Answer:
        # Claude Code itself would let a second process write to an open conversation.
        if run.conversation and _is_open(run.adapter.home, run.conversation):
            return Answer(1, f"Session {run.conversation} is open in Claude Code, so it was not resumed.")
        options = list(run.permissions["options"] if run.permissions else _STRICTEST)
        if "--strict-mcp-config" in options:  # which would leave the run no way to report
            command, *args = run.adapter.entry("tool_server")
            options += [
                "--mcp-config",
                json.dumps({"mcpServers": {NAME: {"command": command, "args": args}}}),
            ]
        options += ["--resume", run.conversation] if run.conversation else []
        events_wanted = ("--print", "--verbose", "--output-format", "stream-json")
        # On a busy machine its one turn would otherwise begin without Duebook's tools.
        env = {"CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "30000", **os.environ}
        code, events, complaint = run_for_events(
            [*run.start, *events_wanted, *options, "--", run.text], env=env
        )
        results = [event for event in events if event.get("type") == "result"]
        text = str(results[-1].get("result") or "") if results else ""
        if code:
            said = "\n".join(
                [complaint, text, *(str(e) for each in results for e in each.get("errors") or ())]
            )
            return Answer(code, said.strip(), is_lost="No conversation found with session ID" in said)
        return Answer(0, text, tuple(_denials(events)))


HOST = ClaudeCode()


def _denials(events: list[dict[str, Any]]) -> Iterator[str]:
    for event in events:
        for denial in event.get("permission_denials") or ():
            given = denial.get("tool_input") or {}
            yield f"{denial.get('tool_name')} {given.get('command') or given.get('file_path') or ''}".strip()
        # A tool that was taken away whole is not among those.
        content = (event.get("message") or {}).get("content") if event.get("type") == "user" else None
        for block in content if isinstance(content, list) else ():
            if block.get("is_error") and (found := _TAKEN_AWAY.match(str(block.get("content")))):
                yield found[1]


def _is_piped(options: list[str]) -> bool:
    """Editors and the Agent SDK send Claude Code its turns through a pipe."""
    return ("--input-format", "stream-json") in pairwise(option_words(options))


def _state_of(home: Path, pid: int) -> dict[str, Any]:
    """Claude Code writes a file about each of its processes. No hook reports a turn that the user interrupts, so
    this is the only way to learn that it has ended."""
    try:
        return dict(json.loads((home / "sessions" / f"{pid}.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _is_open(home: Path, conversation: str) -> bool:
    for path in (home / "sessions").glob("*.json"):
        if path.stem.isdigit() and _state_of(home, int(path.stem)).get("sessionId") == conversation:
            try:
                process = psutil.Process(int(path.stem))
                # A killed host leaves its file, and its pid may have gone to a younger process.
                if (
                    process.status() != psutil.STATUS_ZOMBIE
                    and process.create_time() <= path.stat().st_mtime + 2
                ):
                    return True
            except (psutil.Error, OSError):
                continue
    return False


def _permissions(home: Path, host: psutil.Process, mode: str | None, project: str) -> Permissions | None:
    """The options that allow a run what this process's conversation is allowed now. None if that is unknown."""
    try:
        words = host.cmdline()[1:]
        # A program that sets its title leaves blanks where its arguments were.
        if not mode or (words and not any(words)):
            return None
        options, settings = ["--permission-mode", mode], dict[str, Any]()
        for flag, given in _options(words):
            if flag == "--settings":
                text = given[0] if given[0].lstrip().startswith("{") else Path(project, given[0]).read_bytes()
                settings = {k: v for k, v in json.loads(text).items() if k in _LIMITING_SETTINGS}
            else:
                options += [flag, *given]
        saved = (home / "settings.json", *Path(project, ".claude").glob("settings*.json"))
        rules = settings.setdefault("permissions", {})
        for path in filter(Path.exists, saved):
            for kind in ("deny", "ask"):
                theirs = (json.loads(path.read_bytes()).get("permissions") or {}).get(kind) or []
                rules[kind] = list(dict.fromkeys([*rules.get(kind, ()), *theirs]))
        return {"options": [*options, "--settings", json.dumps(settings)]}
    except (psutil.Error, OSError, ValueError, TypeError, AttributeError, IndexError):
        return None


def _options(words: list[str]) -> list[tuple[str, list[str]]]:
    """Those that bear on permissions, each with its values."""
    found: list[tuple[str, list[str]]] = []
    room = 0
    for word in takewhile("--".__ne__, words):
        if room and (not word.startswith("-") or not found[-1][1]):
            found[-1][1].append(word)
            room -= 1
            continue
        flag, equals, value = word.partition("=")
        flag, room = _SPELLINGS.get(flag, flag), 0
        if flag in _ONE_VALUE | _MANY_VALUES | _NO_VALUE:
            found.append((flag, [value] if equals else []))
            room = 0 if equals or flag in _NO_VALUE else 1 if flag in _ONE_VALUE else len(words)
    return found
