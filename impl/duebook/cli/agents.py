"""`duebook mcp`, `duebook inbox` and `duebook session`."""

from __future__ import annotations

import shlex
import shutil
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import click

from duebook import values
from duebook.cli.options import count, open_book, wants_json
from duebook.cli.printing import print_fields, print_json, print_json_list, print_table, say, warn
from duebook.errors import Refused, quoted

if TYPE_CHECKING:
    from duebook.agents.inbox import Delivery
    from duebook.book import Book
    from duebook.hosting import Session
    from duebook.hosting.holding import Boundary

F = TypeVar("F", bound=Callable[..., Any])

_owner_option = click.option("--owner", metavar="NAME", help="Whose session it is, if it has an owner.")
_SESSION: dict[str, Any] = {"metavar": "ID", "envvar": "DUEBOOK_SESSION"}


def job_options(command: F) -> F:
    """By default, each command that an agent schedules needs the user's yes."""
    for option in (
        click.option("--no-jobs", is_flag=True, help="Offer agents no checks and no jobs."),
        click.option("--allow-jobs", is_flag=True, help="Let agents schedule any command, unasked."),
        click.option(
            "--allow-check",
            "allow_checks",
            metavar="PATTERN",
            multiple=True,
            help="Approve the checks that fit this, such as 'gh run view *'. May be repeated.",
        ),
    ):
        command = option(command)
    return command


def check_patterns(allow_jobs: bool, allow_checks: tuple[str, ...], no_jobs: bool) -> tuple[str, ...]:
    from duebook.agents.tools.approval import checked_patterns

    if no_jobs and (allow_jobs or allow_checks):
        raise Refused(
            "invalid_option", "--no-jobs turns off what --allow-jobs and --allow-check allow. Give one."
        )
    return checked_patterns(allow_checks)


@click.command()
@click.option("--session", **_SESSION, help="Default: DUEBOOK_SESSION, else the one that the host names.")
@job_options
@click.option(
    "--dedicated",
    metavar="COMMAND",
    help="A shell command that serves the sessions that attach=new opens. It reads a prompt on standard input.",
)
@click.option(
    "--tz", "zone", metavar="ZONE", help="The user's zone, in which local times are read and shown."
)
@_owner_option
def mcp(
    session: str | None,
    allow_jobs: bool,
    allow_checks: tuple[str, ...],
    no_jobs: bool,
    dedicated: str | None,
    zone: str | None,
    owner: str | None,
) -> None:
    """Serve the agent tools over stdio, and keep the session live meanwhile.

    MCP cannot start a turn: read the session's prompts with `duebook inbox`, or use `duebook setup`.
    """
    from duebook.agents.leases import Leases
    from duebook.agents.mcp import serve
    from duebook.agents.tools import Caller, new_session_id, offered
    from duebook.time.zones import parse_zone
    from duebook.work.job import Job

    session = values.optional_name(session, "--session")
    job = Job(dedicated) if dedicated else None
    book = _book(owner, create=True)

    def open_session(job: Job) -> str:
        book.hosting.describe(name := new_session_id(), job)
        return name

    template = Caller(
        session or "",
        allow_jobs=allow_jobs or (False if no_jobs else "ask"),
        allow_checks=check_patterns(allow_jobs, allow_checks, no_jobs),
        open_session=partial(open_session, job) if job else None,
        zone=zone and parse_zone(zone, "--tz"),
    )
    with closing(Leases(book, template)) as leases:
        if session:
            leases.hold(session)
        serve(book, leases.caller_of, offered(template))


@click.command()
@click.option("--session", **_SESSION, required=True, help="Default: DUEBOOK_SESSION.")
@click.option("--step", is_flag=True, help="The agent is mid-turn: leave follow-ups for later.")
@click.option("--wait", metavar="D", help="Wait this long for a prompt, such as 10m.")
@_owner_option
def inbox(session: str, step: bool, wait: str | None, owner: str | None) -> None:
    """Print the session's due prompts, and acknowledge them once they are written.

    With nothing due it prints nothing and exits 0. Without --wait it waits only for a check that is due.
    """
    from duebook.agents.inbox import Inbox
    from duebook.time.durations import parse_duration

    session = values.name(session, "--session")
    boundary: Boundary = "step" if step else "idle"
    wait_s = parse_duration(wait, "--wait") / 1000 if wait else None
    book = _book(owner, create=True)
    if not wait_s and book.hosting.is_quiet(session, boundary):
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
@_owner_option
def list_sessions(stopped: bool, owner: str | None) -> None:
    """List sessions: live while a host serves them, else cold."""
    found = [each for each in _book(owner).hosting.sessions() if stopped or each.state != "stopped"]
    if wants_json():
        print_json_list(each.to_json() for each in found)
    elif found:
        print_table(
            ("ID", "STATE", "RESUME"), [(_name(s), _state(s), _resume(s)) for s in found], cut=["RESUME"]
        )
    else:
        say("No sessions. Connect an agent host with: duebook setup")


@session.command()
@_id_argument
@_owner_option
def show(session_id: str, owner: str | None) -> None:
    """Show a session and its schedules."""
    _show(_book(owner), session_id)


@session.command("set")
@_id_argument
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--no-resume", is_flag=True, help="Remove its resume command.")
@click.option("--child/--no-child", default=None, help="A child session can own no schedule.")
@_owner_option
def set_session(
    session_id: str, command: tuple[str, ...], no_resume: bool, child: bool | None, owner: str | None
) -> None:
    """Give a session the command that resumes it while it is cold, or mark it as a child.

    A worker runs COMMAND in the current folder. The prompt replaces a word that is exactly {text}; with no
    such word it comes on standard input. A whole command in one pair of quotes is read by the shell. What is not
    named stays as it is.

    \b
      duebook session set ID -- my-agent --resume ID {text}
    """
    from duebook.work.assignment import TEXT_WORD
    from duebook.work.job import Job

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
    book = _book(owner, create=True)
    old = book.hosting.session(session_id)
    is_child = bool(old and old.child) if child is None else child
    if job or no_resume:
        book.hosting.describe(session_id, job, child=is_child)
    else:
        book.hosting.mark_child(session_id, is_child)
    _show(book, session_id)
    if is_missing and not is_line:
        warn(
            [
                f"No program {quoted(command[0])} can be run from here. Unless the worker has it, a resume fails."
            ]
        )


@session.command()
@_id_argument
@_owner_option
def stop(session_id: str, owner: str | None) -> None:
    """Stop a session for good. Its prompt schedules are cancelled; its jobs go on."""
    book = _book(owner)
    book.hosting.stop(_existing(book, session_id).id)
    _show(book, session_id)


@session.command()
@click.option("--per-hour", metavar="N", help="Default: 120.")
@click.option("--per-day", metavar="N", help="Default: no limit.")
def limit(per_hour: str | None, per_day: str | None) -> None:
    """Show or set how often any one session may be woken. 0 is no limit.

    Each wake costs a model's turn. Beyond the limit, prompts wait and coalesce.
    """
    from duebook.hosting import MOST_WAKES

    wanted = count(per_hour, "--per-hour", 0, MOST_WAKES), count(per_day, "--per-day", 0, MOST_WAKES)
    hourly, daily = _book(None, create=wanted != (None, None)).hosting.limit_wakes(*wanted)
    if wants_json():
        print_json({"wakes_per_hour": hourly, "wakes_per_day": daily})
    else:
        print_fields([("Wakes an hour", hourly or "no limit"), ("Wakes a day", daily or "no limit")])


def _book(owner: str | None, create: bool = False) -> Book:
    book = open_book(create=create or None)
    return book if owner is None else book.for_owner(values.name(owner, "--owner"))


def _existing(book: Book, session_id: str) -> Session:
    found = book.hosting.session(values.name(session_id, "ID"))
    if found is None:
        message = f"There is no session {quoted(session_id)}. List them with: duebook session list"
        raise Refused("session_not_found", message)
    return found


def _name(session: Session) -> str:
    return session.id if session.owner is None else f"{session.id} of {session.owner}"


def _state(session: Session) -> str:
    return f"{session.state}{', child' if session.child else ''}"


def _resume(session: Session) -> str | None:
    return None if session.resume is None else shlex.join(session.resume.argv)


def _show(book: Book, session_id: str) -> None:
    session = _existing(book, session_id)
    schedules = book.hosting.schedules(session.id)
    if wants_json():
        print_json(session.to_json() | {"schedules": [each.to_json() for each in schedules]})
        return
    say(f"Session {_name(session)}: {_state(session)}")
    folder = session.resume and session.resume.cwd
    print_fields([("resume", _resume(session)), ("folder", folder), ("schedules", len(schedules))])
    if schedules:
        rows = [(each.id, each.state, each.rule, each.action) for each in schedules]
        print_table(("ID", "STATE", "RULE", "ACTION"), rows, cut=["ACTION"])
