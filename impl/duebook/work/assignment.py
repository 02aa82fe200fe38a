"""What a runner is to start for a fire, and what the command's ending means for that fire."""

import json
import os
import signal
from contextlib import suppress

import attrs

from duebook import values
from duebook.core.records import Fire, Outcome
from duebook.engine.reading import Reading
from duebook.errors import Refused
from duebook.process.sandbox_strict import STOPPED
from duebook.process.start import CannotStart, Ending, Start
from duebook.time.durations import format_duration
from duebook.time.instants import format_instant
from duebook.work.command import GIVE_UP, ORIGIN, Command
from duebook.work.environment import without_password
from duebook.work.frame import framed
from duebook.work.guarded import guarded_paths, strictly, without_model_keys
from duebook.work.job import Job
from duebook.work.output import Capture
from duebook.work.prompt import Prompt

TEXT_WORD = "{text}"
"""The word of a resume command that stands for the framed prompt."""

_REASON_CHARACTERS = 300

# A worker that is itself run by a job must not pass these on.
_NOT_INHERITED = ("DUEBOOK_FAILED_FIRE_ID", "DUEBOOK_RESUMED", ORIGIN)

# A shell's own exit codes. Taken for "not yet", a mistyped check would stay quiet for ever.
_NOT_RUN = {126: "a command is not executable", 127: "a command was not found"}


def start_for(book: Reading, fire: Fire) -> Start:
    command = _command(book, fire)
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    # The ids that a command is given mean other things in any other store.
    location = book.store.location
    env = without_password({**inherited, "DUEBOOK_STORE": location, **command.env}, location, os.environ)
    guarded = guarded_paths(book.store) if command.sandbox else None
    if guarded and command.sandbox == "strict":
        guarded, env = (
            strictly(guarded, env, command.cwd, watches=fire.way == "check"),
            without_model_keys(env),
        )
    return Start(
        command.argv,
        command.cwd,
        {**env, "PWD": command.cwd, **_settings(fire)},
        None if command.stdin is None else command.stdin.encode(errors="surrogateescape"),
        fire.action.timeout_ms,
        guarded,
        leaves=command.leaves and not command.sandbox,
    )


def _command(book: Reading, fire: Fire) -> Command:
    try:
        if fire.way == "job":
            return Job.stored(fire.action, fire.payload).command
        if fire.way == "check" and (check := Prompt.stored(fire.action, fire.payload).check):
            return check.command
        return _resume(book, fire)
    except (Refused, ValueError, KeyError, TypeError) as error:
        raise CannotStart(f"The stored command cannot be used: {error}") from None


def _resume(book: Reading, fire: Fire) -> Command:
    session = book.session(fire.action.target)
    if session is None or session.resume is None:
        raise CannotStart("The session no longer has a resume command.")
    command = Command.from_json(json.loads(session.resume))
    text = framed(book, fire)
    if TEXT_WORD not in command.argv:
        return attrs.evolve(command, stdin=text)
    return attrs.evolve(command, argv=[text if word == TEXT_WORD else word for word in command.argv])


def _settings(fire: Fire) -> dict[str, str]:
    settings = {
        "DUEBOOK_FIRE_ID": str(fire.id),
        "DUEBOOK_SCHEDULE_ID": str(fire.schedule.id),
        "DUEBOOK_ATTEMPT": str(fire.attempt),
        "DUEBOOK_DUE_AT": format_instant(fire.due),
        "DUEBOOK_COALESCED": str(max(fire.count, 1)),
    }
    if fire.cause is not None:
        settings["DUEBOOK_FAILED_FIRE_ID"] = str(fire.cause)
    if fire.way == "resume":
        settings |= {"DUEBOOK_RESUMED": "1", "DUEBOOK_SESSION": values.session_name(fire.action.target)}
        # A notice has no prompt of its own.
        payload = fire.schedule.payload if fire.kind == "notice" else fire.payload
        with suppress(Refused):
            settings[ORIGIN] = json.dumps(
                Prompt.stored(attrs.evolve(fire.action, check=None), payload).origin or {}
            )
    return settings


def outcome_of(fire: Fire, ending: Ending, capture: Capture) -> Outcome:
    code = ending.exit_code
    outcome = Outcome(fire.id, fire.attempt, "failed", exit_code=code)
    if ending.problem is not None:
        # A sandbox program gives its reason as output.
        outcome.error = f"{ending.problem} {capture.last_text().strip()}".strip()
    elif ending.timed_out:
        outcome.error = f"The command timed out after {format_duration(fire.action.timeout_ms or 0)}."
    elif fire.way == "check" and code in _NOT_RUN:
        outcome.error = (
            f"The check exited with code {code}: {_NOT_RUN[code]}. {capture.last_text().strip()}".strip()
        )
    elif fire.way == "check" and code and (stopped := _stopped_by_sandbox(fire, capture.last_text())):
        outcome.outcome = "fatal"
        outcome.error = f"The check may have failed only because of its sandbox: {stopped}"
    elif fire.way == "check":
        outcome.outcome, outcome.passed = "checked", code == 0
        outcome.digest, outcome.result = capture.digest(), capture.last_text()
    elif code == 0:
        outcome.outcome = "ok"
        if fire.way == "resume":
            outcome.result = capture.last_text().strip() or None
    elif fire.way == "resume" and code == GIVE_UP:
        answer, _, why = capture.last_text().strip().rpartition("\n")
        outcome.outcome, outcome.result, outcome.error = (
            "fatal",
            answer or None,
            why or "The resume command gave up.",
        )
    elif code is not None and code < 0:
        name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
        outcome.error = f"The command was ended by {name}."
    else:
        # Why a resume failed, such as that the host is not logged in, is told nowhere else.
        why = (
            capture.last_text().strip().rpartition("\n")[2][-_REASON_CHARACTERS:]
            if fire.way == "resume"
            else ""
        )
        outcome.error = f"The command exited with code {code}. {why}".strip()
    return outcome


def _stopped_by_sandbox(fire: Fire, output: str) -> str | None:
    """Taken for "not yet", a check that its sandbox stops would stay quiet for ever."""
    check = Prompt.stored(fire.action, fire.payload).check
    found = STOPPED.search(output) if check and check.command.sandbox == "strict" else None
    return found[0].strip() if found else None
