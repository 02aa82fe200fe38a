"""The agent tools, as plain functions with JSON schemas. `duebook mcp` and the hosts' adapters serve these."""

import json
import logging
import os
from collections.abc import Callable, Iterable
from datetime import tzinfo
from typing import Any, Literal

from duebook import values
from duebook.agents.tools.approval import checked_patterns
from duebook.agents.tools.arguments import Arguments, spelled
from duebook.agents.tools.catalogue import TOOLS, Tool, offered
from duebook.agents.tools.request import Caller, Reply, Request, new_session_id
from duebook.book import Book
from duebook.errors import Error, Refused, quoted
from duebook.process.paths import as_typed, bounded
from duebook.time.zones import parse_zone

__all__ = [
    "TOOLS",
    "Caller",
    "Reply",
    "Tool",
    "Tools",
    "call",
    "new_session_id",
    "offered",
    "refusal",
    "reply_text",
]

_BY_NAME = {spelled(tool.name): tool for tool in TOOLS}
_CODES = {"invalid_duration": "invalid_rule", "invalid_time": "invalid_rule"}
"""The tools have one code for a time of any kind that cannot be read."""

log = logging.getLogger("duebook.tools")


def call(book: Book, caller: Caller, name: str, arguments: object = None) -> Reply:
    """Run one tool. It never raises: whatever goes wrong is a reply with `ok: false`."""
    try:
        tool = _BY_NAME.get(spelled(name))
        if tool is None:
            known = ", ".join(tool.name for tool in TOOLS)
            raise Refused("unknown_tool", f"There is no tool {quoted(name)}. The tools are: {known}.")
        if caller.child and tool.name not in ("job_output", "current_time"):
            raise Refused(
                "child_session", "A child session owns no schedules. Ask the parent session to do this."
            )
        values.name(caller.session, "session")
        book.hosting.gather(caller.session)
        given = Arguments(tool.name, arguments, tool.schema)
        return {"ok": True, **tool.function(Request(book, caller, given, book.now_ms()))}
    except Exception as problem:
        return refusal(problem)


def refusal(problem: Exception) -> Reply:
    if isinstance(problem, Error):
        return {"ok": False, "code": _CODES.get(problem.code, problem.code), "error": problem.message}
    log.error("A tool call failed.", exc_info=problem)
    error = f"Duebook failed with {type(problem).__name__}. List your schedules to see whether the call took effect."
    return {"ok": False, "code": "internal_error", "error": error}


def reply_text(reply: Reply) -> str:
    """JSON that UTF-8 can carry, even if a stored prompt holds half of a surrogate pair."""
    return json.dumps(reply, ensure_ascii=False).encode(errors="replace").decode()


class _Schemas:
    """`tools.schemas()` leaves out what is switched off for those tools, and `Tools.schemas()` nothing."""

    def __get__(self, tools: "Tools | None", _: type) -> Callable[[], list[dict[str, Any]]]:
        def schemas() -> list[dict[str, Any]]:
            """Each tool's `name`, `description` and `input_schema`, to give to a model."""
            listed = offered(
                Caller("", allow_jobs=True, project=os.curdir) if tools is None else tools._caller
            )
            return [{"name": t.name, "description": t.description, "input_schema": t.schema} for t in listed]

        return schemas


class Tools:
    """The tools of one session: `tools.call("cron_create", {...})`, or `tools.cron_create(...)`.

    `time_zone` is the user's. Local times are read and shown in it. Sessions with the same `project`, a folder, may
    list, adopt and delete each other's schedules. With `allow_jobs="ask"`, a command waits for `duebook approve`
    unless it is a check that fits one of `allow_checks`.
    """

    schemas = _Schemas()

    def __init__(
        self,
        book: Book,
        session: str,
        *,
        time_zone: str | tzinfo | None = None,
        allow_jobs: bool | Literal["ask"] = False,
        allow_checks: Iterable[str] = (),
        cwd: str | os.PathLike[str] | None = None,
        project: str | os.PathLike[str] | None = None,
        child: bool = False,
        open_session: Callable[[], str] | None = None,
    ) -> None:
        self._book = book
        patterns = checked_patterns(allow_checks)
        if allow_jobs not in (True, False, "ask"):
            raise Refused("invalid_policy", f"allow_jobs {quoted(allow_jobs)} must be True, False or 'ask'.")
        allow_jobs = allow_jobs or ("ask" if patterns else False)
        folder = as_typed(cwd or os.curdir)
        zone = None if values.is_blank(time_zone) else parse_zone(time_zone, "time_zone")
        self._caller = Caller(
            values.name(session, "session"),
            child,
            allow_jobs,
            folder,
            open_session,
            zone,
            project=None if project is None else os.path.abspath(bounded(project)),
            allow_checks=patterns,
        )

    def call(self, name: str, arguments: object = None) -> Reply:
        """`arguments` is a dict, or the JSON text of one."""
        return call(self._book, self._caller, name, arguments)

    def __getattr__(self, name: str) -> Callable[..., Reply]:
        if all(tool.name != name for tool in TOOLS):
            raise AttributeError(f"There is no tool {name!r}.")
        return lambda **arguments: self.call(name, arguments)
