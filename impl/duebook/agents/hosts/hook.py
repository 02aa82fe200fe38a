"""The hook of Claude Code and Codex: `python -m duebook.agents.hosts.hook FOLDER HOST [wait]`.

It runs after every tool call, so it never opens the store: it asks the host's attendant. With `wait` it stays
until the session is idle and a prompt is due. Whatever goes wrong, it exits 0, which a host takes as no news.
"""

import contextlib
import json
import os
import socket
import sys

from duebook.agents.hosts.line import connect, receive, send

TYPE_CHECKING = False  # Importing `typing` would add a tenth to a hook's time.
if TYPE_CHECKING:
    from typing import Any

STAMP = "_duebook"
"""The argument that tells the tool server who called. It replaces any that the model wrote."""

_WAKE = 2
PATIENCE_S = 10
_RECONNECTS = 5


def main(folder: str, host: str, mode: str = "tell") -> int:
    heard = json.load(sys.stdin.buffer)
    event, child = heard["hook_event_name"], bool(heard.get("agent_id"))
    request = {"event": event, "conversation": heard["session_id"], "cwd": heard["cwd"], "mode": mode}
    if host == "claude-code" and not _is_under_claude_code(heard["session_id"]):
        return 0
    # Claude Code may be set to put a wrapper between itself and its hooks.
    host_pid = int(os.environ["CLAUDE_PID"]) if host == "claude-code" else os.getppid()
    if event == "PreToolUse":
        stamp: dict[str, object] = {"conversation": heard["session_id"], "cwd": heard["cwd"], "child": child}
        stamp |= {"call": heard.get("tool_use_id"), "mode": heard.get("permission_mode")}
        asking = {} if child else _asking(folder, heard, stamp)
        _answer(event, updatedInput={**heard["tool_input"], STAMP: stamp}, **asking)
        return 0
    if child:
        return 0
    # A waiter whose attendant was killed starts another, or its idle session would seem closed.
    for _ in range(_RECONNECTS if mode == "wait" else 1):
        with connect(folder, host_pid) as line, contextlib.suppress(ConnectionError, EOFError):
            line.settimeout(None if mode == "wait" else PATIENCE_S)
            send(line, request)
            return _pass_on(line, event, mode)
    return 0


def _is_under_claude_code(conversation: str) -> bool:
    """Other agents read its settings too, and would wait for days on the waiting hook. One that was started from
    Claude Code's shell has its variables, but they name another conversation."""
    if not (pid := os.environ.get("CLAUDE_PID")):
        return False
    return pid == str(os.getppid()) or os.environ.get("CLAUDE_CODE_SESSION_ID", conversation) == conversation


def _asking(folder: str, heard: "dict[str, Any]", stamp: dict[str, object]) -> "dict[str, Any]":
    """The answer that makes Claude Code ask about a command, which it then does in every mode. The call goes on only
    after a yes. Where nobody could answer, the command is left to wait for `duebook approve`."""
    is_attended = os.environ.get("CLAUDE_CODE_SESSION_ATTENDED") == "1" and stamp["mode"] != "dontAsk"
    if not is_attended or not (tool := heard.get("tool_name", "")).endswith("_create"):
        return {}
    from duebook.agents.hosts.adapter import Adapter
    from duebook.agents.tools.approval import question

    if (command := Adapter.read(folder).to_ask(tool, heard["tool_input"])) is None:
        return {}
    stamp["asked"] = command
    return {"permissionDecision": "ask", "permissionDecisionReason": question(command, heard["cwd"])}


def _pass_on(line: socket.socket, event: str, mode: str) -> int:
    if not (text := receive(line).get("text")):
        return 0
    if mode == "wait":
        sys.stderr.buffer.write(text.encode(errors="backslashreplace"))
        sys.stderr.flush()
    elif event == "SessionStart":  # Its findings follow two lines for the model, and the user sees them too.
        findings = text.split("\n", 2)[2]
        _answer(
            event, {"systemMessage": f"Duebook, while you were away:\n{findings}"}, additionalContext=text
        )
    else:
        _answer(event, additionalContext=text)
    with contextlib.suppress(OSError):  # The text is out. Without a receipt it comes once more.
        send(line, {"handed_over": True})
    return _WAKE if mode == "wait" else 0


def _answer(event: str, general: dict[str, str] | None = None, **fields: object) -> None:
    print(
        json.dumps({"hookSpecificOutput": {"hookEventName": event, **fields}, **(general or {})}), flush=True
    )


if __name__ == "__main__":
    try:
        code = main(*sys.argv[1:])
    except Exception as error:
        print(f"duebook: the hook failed: {error!r}", file=sys.stderr)
        code = 0
    sys.exit(code)
