"""The agent tools for Claude Code and Codex, over MCP: `... FOLDER`.

It learns the session anew from each call, since one server outlives `/clear`. The attendant holds the leases.
"""

import contextlib
import os
import sys
from typing import Any

import psutil

from duebook.agents import mcp
from duebook.agents.hosts import claude_code, codex
from duebook.agents.hosts.adapter import Adapter
from duebook.agents.hosts.hook import PATIENCE_S, STAMP
from duebook.agents.hosts.launch import Launch, session_of
from duebook.agents.hosts.line import connect, receive, send
from duebook.agents.tools import Caller
from duebook.engine.operations import Operations
from duebook.errors import Refused


class Callers:
    def __init__(self, book: Operations, adapter: Adapter) -> None:
        self._book, self._adapter = book, adapter
        self._host = psutil.Process(os.getppid())
        self._cwd = os.getcwd()

    def __call__(self, arguments: dict[str, Any], meta: dict[str, Any]) -> Caller:
        stamp = arguments.pop(STAMP, None)
        if self._adapter.host == "codex":
            stamp = self._of_codex(meta)
        if not isinstance(stamp, dict) or not {"conversation", "cwd", "child"} <= stamp.keys():
            raise Refused(
                "no_session",
                "The host did not say which session is calling, so no prompt could come back. Its hooks may be "
                f"off. Ask the user to run duebook setup {self._adapter.host} and restart the host.",
            )
        launch = Launch.of_process(self._adapter, self._host, stamp["cwd"])
        session, home = session_of(self._adapter, stamp["conversation"]), self._adapter.folder.parent
        if self._adapter.host == "codex":
            turn = (meta.get("x-codex-turn-metadata") or {}).get("turn_id")
            allowed = codex.permissions(home, self._host, stamp["conversation"], turn)
        else:
            # With the hooks off a model could write a stamp, but it cannot know the id that its call will get.
            is_hooks = stamp.get("call") is not None and stamp["call"] == meta.get("claudecode/toolUseId")
            allowed = claude_code.permissions(
                home, self._host, stamp.get("mode") if is_hooks else None, self._cwd
            )
        return launch.caller(self._book, session, stamp["child"], allowed)

    def _of_codex(self, meta: dict[str, Any]) -> dict[str, Any] | None:
        if not (thread := meta.get("threadId")):
            return None
        # A sub-agent has a thread of its own, in its parent's session.
        conversation = meta.get("sessionId") or thread
        stamp = {"conversation": conversation, "cwd": self._cwd, "child": thread != conversation}
        if not stamp["child"]:
            # Until the user trusts the hooks, this is all that the attendant hears.
            with connect(str(self._adapter.folder), self._host.pid) as line:
                line.settimeout(PATIENCE_S)
                send(line, {"event": "ToolCall", "witness": os.getpid(), **stamp})
                receive(line)
        return stamp


def main(folder: str) -> None:
    adapter = Adapter.read(folder)
    with contextlib.closing(adapter.open_book()) as book:
        mcp.serve(book, Callers(book, adapter))


if __name__ == "__main__":
    main(*sys.argv[1:])
