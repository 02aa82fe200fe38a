"""`duebook mcp`, `duebook inbox` and `duebook session`."""

from __future__ import annotations

import json
import shutil
import sys
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from duebook.cli.options import open_book, wants_json
from duebook.cli.printing import print_fields, print_json, print_json_list, print_table, say, warn
from duebook.core import values
from duebook.errors import Refused, quoted

if TYPE_CHECKING:
    from duebook.agents.inbox import Delivery
    from duebook.book import Book
    from duebook.core.records import Session

_SESSION: dict[str, Any] = {"metavar": "ID", "envvar": "DUEBOOK_SESSION"}


@click.command()
@click.option("--session", **_SESSION, help="Default: DUEBOOK_SESSION, else the one that the host names.")
@click.option(
    "--allow-jobs", is_flag=True, help="Let the agent schedule jobs and checks, which run commands."
)
@click.option(
    "--dedicated",
    metavar="COMMAND",
    help="A shell command that serves the sessions that attach=new opens. It reads a prompt on standard input.",
)
def mcp(session: str | None, allow_jobs: bool, dedicated: str | None) -> None:
    """Serve the agent tools over stdio, and keep the session live meanwhile.

    MCP cannot start a turn: read the session's prompts with `duebook inbox`, or use `duebook setup`.
    """
    from duebook.agents.leases import Leases
    from duebook.agents.mcp import serve
    from duebook.agents.tools import Caller, new_session_id
    from duebook.work.kinds import Job

    session = values.optional_name(session, "--session")
    job = Job(dedicated) if dedicated and dedicated.strip() else None
    book = open_book().operations

    def open_session(job: Job) -> str:
        return book.describe_session(new_session_id(), job.payload, job.action.machine, False).id

    template = Caller(
        session or "", allow_jobs=allow_jobs, open_session=partial(open_session, job) if job else None
    )
    with closing(Leases(book, template)) as leases:
        if session:
            leases.hold(session)
        serve(book, leases.caller_of)


@click.command()
@click.option("--session", **_SESSION, required=True, help="Default: DUEBOOK_SESSION.")
@click.option("--step", is_flag=True, help="The agent is mid-turn: leave follow-ups for later.")
@click.option("--wait", metavar="D", help="Wait this long for a prompt, such as 10m.")
def inbox(session: str, step: bool, wait: str | None) -> None:
    """Print the session's due prompts, and acknowledge them once they are written.

    With nothing due it prints nothing and exits 0. Without --wait it waits only for a check that is due.
    """
    from duebook.agents.inbox import Inbox, is_quiet
    from duebook.time.durations import parse_duration

    session, boundary = values.name(session, "--session"), "step" if step else "idle"
    wait_s = parse_duration(wait, "--wait") / 1000 if wait and wait.strip() else None
    book = open_book().operations
    if not wait_s and is_quiet(book, session, boundary):
        _hand_over([])
        return
    with Inbox(book, session) as opened:
        deliveries = opened.wait_for_checks(boundary) if wait_s is None else opened.wait(wait_s, boundary)
        _hand_over(deliveries)
        opened.acknowledge(deliveries)


def _hand_over(deliveries: list[Delivery]) -> None:
    if wants_json():
        print_json_list(each.to_json() for each in deliveries)
    elif deliveries:
        # As bytes, since a locale that lacks a character must not change the prompt.
        sys.stdout.buffer.write("\n\n".join(each.text for each in deliveries).encode() + b"\n")
    sys.stdout.flush()


@click.group()
def session() -> None:
    """List, describe and stop agents' sessions."""


_id_argument = click.argument("session_id", metavar="ID")


@session.command("list")
@click.option("--all", "stopped", is_flag=True, help="Include stopped sessions.")
def list_sessions(stopped: bool) -> None:
    """List sessions: live while a host serves them, else cold."""
    book = open_book()
    live = _live(book)
    found = [_described(each, live) for each in book.operations.sessions() if stopped or not each.stopped]
    if wants_json():
        print_json_list(found)
    elif found:
        print_table(
            ("ID", "STATE", "RESUME"), [(s["id"], _state(s), _resume(s)) for s in found], cut=["RESUME"]
        )
    else:
        say("No sessions. Connect an agent host with: duebook setup")


@session.command()
@_id_argument
def show(session_id: str) -> None:
    """Show a session and its schedules."""
    book = open_book()
    _show(book, _existing(book, session_id))


@session.command("set")
@_id_argument
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--no-resume", is_flag=True, help="Remove its resume command.")
@click.option("--child/--no-child", default=None, help="A child session can own no schedule.")
def set_session(session_id: str, command: tuple[str, ...], no_resume: bool, child: bool | None) -> None:
    """Give a session the command that resumes it while it is cold, or mark it as a child.

    A worker runs COMMAND in the current folder. The prompt replaces a word that is exactly {text}; with no
    such word it comes on standard input. A whole command in one pair of quotes is read by the shell. What is not
    named stays as it is.

    \b
      duebook session set ID -- my-agent --resume ID {text}
    """
    from duebook.core.records import Session
    from duebook.work.assignment import TEXT_WORD
    from duebook.work.kinds import Job

    session_id = values.name(session_id, "ID")
    if command and no_resume:
        raise Refused("invalid_command", "A command and --no-resume were both given. Give one of them.")
    for word in command:
        if TEXT_WORD in word and word != TEXT_WORD:
            raise Refused(
                "invalid_command",
                f"{quoted(word)} holds {TEXT_WORD}, which must be a word of its own so that no prompt becomes "
                f"code. Write it like: -- my-agent --message {TEXT_WORD}",
            )
    is_missing = bool(command) and shutil.which(command[0]) is None
    is_line = is_missing and len(command) == 1 and len(command[0].split()) > 1
    job = Job(command[0] if is_line else command) if command else None
    book = open_book()
    old = book.operations.session(session_id) or Session(session_id)
    resume, machine = (
        (job.payload, job.action.machine) if job else (None if no_resume else old.resume, old.machine)
    )
    is_child = bool(old.child) if child is None else child
    _show(book, book.operations.describe_session(session_id, resume, machine, is_child))
    if is_missing and not is_line:
        warn(
            [
                f"No program {quoted(command[0])} can be run from here. Unless the worker has it, a resume fails."
            ]
        )


@session.command()
@_id_argument
def stop(session_id: str) -> None:
    """Stop a session for good. Its prompt schedules are cancelled; its jobs go on."""
    book = open_book()
    book.operations.stop_session(_existing(book, session_id).id)
    _show(book, _existing(book, session_id))


def _existing(book: Book, session_id: str) -> Session:
    found = book.operations.session(values.name(session_id, "ID"))
    if found is None:
        message = f"There is no session {quoted(session_id)}. List them with: duebook session list"
        raise Refused("session_not_found", message)
    return found


def _live(book: Book) -> set[str | None]:
    from duebook.engine.presence import live_holders

    return {holder.session for holder in live_holders(book.operations)}


def _described(record: Session, live: set[str | None]) -> dict[str, Any]:
    """The resume command's environment is left out: it may hold a secret."""
    from duebook.work.command import Command

    try:
        resume = None if record.resume is None else Command.from_json(json.loads(record.resume)).to_json()
    except (ValueError, Refused):
        resume = {"argv": ["(unreadable)"], "cwd": None}
    return {
        "id": record.id,
        "state": "stopped" if record.stopped else "live" if record.id in live else "cold",
        "child": bool(record.child),
        "resume": resume and resume["argv"],
        "cwd": resume and resume["cwd"],
        "machine": (resume and record.machine) or None,
    }


def _state(described: dict[str, Any]) -> str:
    return f"{described['state']}{', child' if described['child'] else ''}"


def _resume(described: dict[str, Any]) -> str | None:
    import shlex

    return shlex.join(described["resume"]) if described["resume"] else None


def _show(book: Book, record: Session) -> None:
    described = _described(record, _live(book))
    schedules = [book.schedule(each.id) for each in book.operations.schedules(session=record.id)]
    if wants_json():
        print_json(described | {"schedules": [each.to_json() for each in schedules]})
        return
    say(f"Session {record.id}: {_state(described)}")
    print_fields(
        [("resume", _resume(described)), ("folder", described["cwd"]), ("schedules", len(schedules))]
    )
    if schedules:
        rows = [(each.id, each.state, each.rule, each.action) for each in schedules]
        print_table(("ID", "STATE", "RULE", "ACTION"), rows, cut=["ACTION"])
