"""The agent tools for Claude Code and Codex, over MCP: `... FOLDER`.

It learns the session anew from each call, since one server outlives `/clear`. The attendant holds the leases.
"""

import os
import sys
from typing import Any

import psutil

from duebook.agents import mcp
from duebook.agents.hosts.adapter import Adapter
from duebook.agents.hosts.hook import STAMP
from duebook.agents.hosts.host import hooked_host_of
from duebook.agents.hosts.launch import Launch, session_of
from duebook.agents.tools import Caller, offered
from duebook.book import Book
from duebook.errors import Refused


class Callers:
    def __init__(self, book: Book, adapter: Adapter) -> None:
        self._book, self._adapter = book, adapter
        self._process = psutil.Process(os.getppid())
        self._launch = Launch.of_process(adapter, self._process, os.getcwd())

    def __call__(self, arguments: dict[str, Any], meta: dict[str, Any]) -> Caller:
        adapter, launch = self._adapter, self._launch
        call = hooked_host_of(adapter).call(
            adapter, self._process, launch.cwd, arguments.pop(STAMP, None), meta
        )
        if call is None:
            raise Refused(
                "no_session",
                "The host did not say which session is calling, so no prompt could come back. Its hooks may be "
                f"off. Ask the user to run duebook setup {adapter.host} and restart the host.",
            )
        return launch.caller(self._book, session_of(adapter, call.conversation), call)


def main(folder: str) -> None:
    adapter = Adapter.read(folder)
    with adapter.open_book() as book:
        mcp.serve(
            book,
            Callers(book, adapter),
            offered(Caller("", allow_jobs=adapter.jobs, project=os.curdir)),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
