"""How to start a host again: the commands that resume a conversation, or open a dedicated one.

A host names its conversations itself, and a session has its conversation's id. A dedicated session needs an id
before it has a conversation, so it has its own, and the first conversation that is opened for it is tied to it.
"""

import json
import os
import uuid
from pathlib import Path
from urllib.parse import quote

import attrs
import psutil

from duebook.agents.hosts.adapter import DEDICATED, HOMES, NEW, Adapter, Permissions
from duebook.agents.tools import DEDICATED_PREFIX, Caller
from duebook.engine.operations import Operations
from duebook.engine.presence import machine_name
from duebook.errors import Refused
from duebook.work.command import Command


@attrs.frozen
class Launch:
    """`program` is the host's executable, with the options that must come again."""

    adapter: Adapter
    program: tuple[str, ...]
    cwd: str

    @classmethod
    def of_process(cls, adapter: Adapter, host: psutil.Process, cwd: str) -> "Launch":
        return cls(adapter, (host.exe(),), cwd)

    def describe(self, book: Operations, session: str, conversation: str | None) -> str:
        """Record how to resume the session: by its conversation, by a `NEW` one, or not at all."""
        resume = conversation and self._command(conversation, session if conversation == NEW else "")
        return book.describe_session(session, resume, machine_name(), False).id

    def caller(self, book: Operations, session: str, child: bool, allowed: Permissions | None) -> Caller:
        """By the record as it is now, so that jobs are off as soon as the operator turns them off."""
        current = Adapter.read(self.adapter.folder)
        if current.store != self.adapter.store:
            raise Refused(
                "store_changed",
                "Duebook has been set up with another store. Ask the user to restart the host.",
            )

        def open_session() -> str:
            return self.describe(book, f"{DEDICATED_PREFIX}{uuid.uuid4()}", NEW)

        return Caller(
            session,
            child,
            current.allow_jobs,
            self.cwd,
            open_session,
            allowed and {"host": current.host, **allowed},
        )

    def _command(self, conversation: str, dedicated: str) -> str:
        """Of the environment only places are stored, never credentials. An empty value stands for unset."""
        host = self.adapter.host
        variable = HOMES[host][0]
        # Naming Claude Code's default home would move its state file and its saved login.
        home = os.environ.get(variable, "") if host == "claude-code" else str(self.adapter.folder.parent)
        env = {name: os.environ[name] for name in ("HOME", "PATH") if name in os.environ}
        argv = self.adapter.entry("resume", host, conversation, "{text}", *self.program)
        return json.dumps(Command(argv, self.cwd, {**env, variable: home, DEDICATED: dedicated}).to_json())


def session_of(adapter: Adapter, conversation: str) -> str:
    """The id of the session that a conversation is."""
    ties = adapter.folder / "dedicated"
    tie = ties / quote(f"conversation-{conversation}", safe="")
    if tie.exists():
        return tie.read_text()
    if (session := os.environ.get(DEDICATED)) and _claim(ties / quote(session, safe=""), session):
        os.link(ties / quote(session, safe=""), tie)
        return session
    return conversation


def _claim(path: Path, session: str) -> bool:
    """Only once: a host that the dedicated agent itself starts inherits the variable."""
    path.parent.mkdir(exist_ok=True)
    try:
        with path.open("x") as file:
            file.write(session)
    except FileExistsError:
        return False
    return True
