"""How to start a host again: the commands that resume a conversation, or open a dedicated one.

A host names its conversations itself, and a session has its conversation's id. A dedicated session needs an id
before it has a conversation, so it has its own, and the first conversation that is opened for it is tied to it.
"""

import os
from pathlib import Path
from urllib.parse import quote

import attrs
import psutil

from duebook.agents.hosts.adapter import DEDICATED, HOMES, NEW, Adapter
from duebook.agents.hosts.host import Call
from duebook.agents.tools import Caller, new_session_id
from duebook.book import Book
from duebook.errors import Refused
from duebook.time.zones import host_zone
from duebook.work.job import Job


@attrs.frozen
class Launch:
    """`program` is the host's executable, with the options that must come again."""

    adapter: Adapter
    program: tuple[str, ...]
    cwd: str

    @classmethod
    def of_process(cls, adapter: Adapter, host: psutil.Process, cwd: str) -> "Launch":
        return cls(adapter, (host.exe(),), cwd)

    def describe(self, book: Book, session: str, conversation: str | None) -> str:
        """Record how to resume the session: by its conversation, by a `NEW` one, or not at all."""
        dedicated = session if conversation == NEW else ""
        book.hosting.describe(session, self._command(conversation, dedicated) if conversation else None)
        return session

    def caller(self, book: Book, session: str, call: Call) -> Caller:
        """By the record as it is now, so that jobs are off as soon as the operator turns them off."""
        current = Adapter.read(self.adapter.folder)
        if current.store != self.adapter.store:
            raise Refused(
                "store_changed",
                "Duebook has been set up with another store. Ask the user to restart the host.",
            )

        def open_session() -> str:
            return self.describe(book, new_session_id(), NEW)

        origin = call.permissions and {"host": current.host, **call.permissions}
        # A worker may have been started with fewer programs in reach than the user has.
        env = {name: os.environ[name] for name in ("PATH", HOMES[current.host][0]) if os.environ.get(name)}
        return Caller(
            session,
            call.child,
            current.jobs,
            call.cwd,
            open_session,
            zone=host_zone(),
            origin=origin,
            env=env,
            project=self.cwd,
            allow_checks=current.allow_checks,
            approved=call.approved,
        )

    def _command(self, conversation: str, dedicated: str) -> Job:
        """Of the environment only places are stored, never credentials. An empty value stands for unset."""
        host = self.adapter.host
        variable = HOMES[host][0]
        # Naming Claude Code's default home would move its state file and its saved login.
        home = os.environ.get(variable, "") if host == "claude-code" else str(self.adapter.home)
        env = {name: os.environ[name] for name in ("HOME", "PATH") if name in os.environ}
        argv = self.adapter.entry("resume", host, conversation, "{text}", *self.program)
        return Job(argv, cwd=self.cwd, env={**env, variable: home, DEDICATED: dedicated})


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


def release(adapter: Adapter, session: str) -> str:
    """Let another conversation be tied to a session whose own is gone."""
    (adapter.folder / "dedicated" / quote(session, safe="")).unlink(missing_ok=True)
    return session


def _claim(path: Path, session: str) -> bool:
    """Only once: a host that the dedicated agent itself starts inherits the variable."""
    path.parent.mkdir(exist_ok=True)
    try:
        with path.open("x") as file:
            file.write(session)
    except FileExistsError:
        return False
    return True
