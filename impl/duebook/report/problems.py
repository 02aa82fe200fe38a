"""What is wrong with a store, in words, each with its remedy."""

from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from duebook.report.explain import last_line
from duebook.report.status import CAP, NAMED, Backlog, Failing, Status, counted
from duebook.time.durations import format_duration, format_relative
from duebook.time.instants import format_instant

STUCK_MS = 300_000
"""A ready fire may wait this long for room in a worker before that is a failure."""
ERROR_CHARACTERS = 200
START_WORKER = "Start one with: duebook serve. To keep one running: duebook service --install"


@attrs.frozen
class Problem:
    """A `failure` fails a health check, and a `warning` does not. The texts may hold users' text."""

    code: str
    level: str
    message: str
    remedy: str
    schedule_id: int | None = None

    def to_json(self) -> dict[str, Any]:
        return attrs.asdict(self)


def problems_of(status: Status) -> list[Problem]:
    found = [*_workers(status), *_schedules(status), *_sessions(status), *_clock(status), *_mishaps(status)]
    return failures_first(found)


def failures_first(problems: Sequence[Problem]) -> list[Problem]:
    return sorted(problems, key=lambda problem: problem.level != "failure")


def verdict(problems: Sequence[Problem]) -> str:
    failures = sum(problem.level == "failure" for problem in problems)
    counts = [(failures, "failure"), (len(problems) - failures, "warning")]
    listed = " and ".join(_some(count, noun, CAP) for count, noun in counts if count)
    return f"Not well: {listed}." if failures else f"Working, with {listed}." if problems else "All is well."


def _some(count: int, noun: str, cap: int) -> str:
    return f"{counted(count, cap)} {noun}{'' if count == 1 else 's'}"


def _ago(status: Status, ms: int) -> str:
    return format_relative(ms - status.now)


def _length(ms: int) -> str:
    return format_duration(round(abs(ms), -3))


def _workers(status: Status) -> Iterator[Problem]:
    if not status.workers:
        if not status.needs_worker:
            message = "No worker is running, so schedules fire only while their sessions are open."
            yield Problem("no_worker", "warning", message, START_WORKER)
        else:
            oldest = status.overdue()
            late = f" The oldest work was due {_ago(status, oldest.since)}." if oldest else ""
            yield Problem("no_worker", "failure", f"No worker is running.{late}", START_WORKER)
            return
    hosts = any(session.live for session in status.sessions)
    for backlog in [each for each in status.backlog if not each.served][:NAMED]:
        # A session's host runs the commands in its scope itself.
        if not (hosts and backlog.action == "job" and status.now - backlog.lane.since <= status.grace_ms):
            yield _unserved(status, backlog)
    late_work = status.overdue(served_only=True)
    if status.workers and late_work and (late_ms := status.now - late_work.since) > status.grace_ms:
        what = f"Schedule {late_work.schedule} was due {_ago(status, late_work.since)}"
        yield Problem(
            "overdue",
            "failure" if late_ms > STUCK_MS else "warning",
            f"{what} and has not started. {_some(status.waiting, 'fire', status.cap)} waiting, "
            f"{counted(status.running, status.cap)} running.",
            "The workers are full or stuck. See what they run with: duebook fires. "
            "Then raise --concurrency, start another worker, or give slow work a --timeout.",
            late_work.schedule,
        )


def _unserved(status: Status, backlog: Backlog) -> Problem:
    lane = backlog.lane
    if backlog.action == "task":
        lacking = f"has task {backlog.where} on queue {backlog.queue}"
        remedy = f"Serve the code that defines it: duebook serve FOLDER --queue {backlog.queue}"
    else:
        lacking = f"runs commands on queue {backlog.queue}" + (backlog.where and f" on {backlog.where}")
        remedy = f"Start one{' there' if backlog.where else ''}: duebook serve --queue {backlog.queue}"
    return Problem(
        "unserved",
        "failure",
        f"No worker can take {_some(lane.fires, 'fire', status.cap)}, the first due {_ago(status, lane.since)}: "
        f"none {lacking}.",
        f"{remedy}. Or give up on it: duebook delete {lane.first_schedule}",
        lane.first_schedule,
    )


def _schedules(status: Status) -> Iterator[Problem]:
    for schedule in status.unreadable[:NAMED]:
        yield Problem(
            "unreadable",
            "failure",
            f"Schedule {schedule} was set aside, because its row in the store is unreadable.",
            f"Run: duebook check. Then restore a backup, or add it afresh after: duebook delete {schedule}",
            schedule,
        )
    yield from (_failing(status, each) for each in status.failing)
    if (more := status.failing_count - sum(not each.schedule.ended for each in status.failing)) > 0:
        count = "Many" if status.failing_count >= status.cap else f"{more:,}"
        remedy = "Those above have failed most often. See the latest errors with: duebook fires"
        yield Problem("failing", "failure", f"{count} more schedules are failing.", remedy)


def _failing(status: Status, failing: Failing) -> Problem:
    schedule, terms = failing.schedule, failing.schedule.terms
    name = f"Schedule {schedule.id}" + (f" ({label})" if (label := terms.label or schedule.key) else "")
    times = "" if schedule.streak == 1 else f" {schedule.streak:,} times in a row"
    when = "" if failing.at is None else f"{', last' if times else ''} {_ago(status, failing.at)}"
    error = last_line(failing.error)[:ERROR_CHARACTERS]
    failed = f"failed{times}{when}" + (f": {error}" if error else ".")
    look = f"duebook show {schedule.id}" if failing.fire is None else f"duebook logs {failing.fire}"
    if schedule.ended:
        code, level, message, then = "failed", "warning", f"{name} has ended. It {failed}", "add it again."
    elif schedule.state == "active":
        code, level, message = "failing", "failure", f"{name} {failed}"
        then = f"try it with: duebook trigger {schedule.id}"
    else:
        by_itself = terms.pause_after is not None and schedule.streak >= terms.pause_after
        code, level = ("auto_paused", "failure") if by_itself else ("failing", "warning")
        message = f"{name} {'has paused itself' if by_itself else 'is paused'}. It {failed}"
        then = f"run: duebook resume {schedule.id}"
    return Problem(code, level, message, f"Find the cause with: {look}. Then {then}", schedule.id)


def _sessions(status: Status) -> Iterator[Problem]:
    for session in [each for each in status.sessions if not each.live][:NAMED]:
        yield Problem(
            "session_cold",
            "warning",
            f"Session {session.id} is cold, with {_some(session.waiting, 'prompt', status.cap)} waiting; "
            f"the first was due {_ago(status, session.since or status.now)}.",
            "Open the session, read it with duebook inbox --session ID, or end it with duebook session stop ID.",
        )


def _clock(status: Status) -> Iterator[Problem]:
    check = "Check that the machine keeps time (NTP)."
    if status.clock_behind_ms:
        yield Problem(
            "clock_behind",
            "warning",
            f"The clock is {_length(status.clock_behind_ms)} behind its highest reading. Nothing will repeat, so "
            "schedules may be quiet until it catches up.",
            check,
        )
    for event in status.corrections:
        first, last = event.first or 0, event.last or 0
        yield Problem(
            "clock_step",
            "warning",
            f"The clock was set back by {_length(first - last)}, from {format_instant(first)} to "
            f"{format_instant(last)}. Schedules went on from the corrected time.",
            f"{check} See what ran meanwhile with: duebook fires",
        )
    if step_ms := status.clock_step_ms:
        how = "back" if step_ms < 0 else "forward, or the machine has slept,"
        message = f"Since a worker started, the clock has stepped {how} by {_length(step_ms)} in all."
        yield Problem("clock_step", "warning", message, f"{check} A sleep needs no remedy.")


def _mishaps(status: Status) -> Iterator[Problem]:
    if lost := next((event for event in status.mishaps if event.kind == "lost"), None):
        yield Problem(
            "lost_attempt",
            "warning",
            f"An attempt of fire {lost.fire} was lost {_ago(status, lost.at)}: its holder died, stalled or left.",
            f"If it recurs, look for crashes or lack of memory in the worker's log. See: duebook show {lost.schedule}",
            lost.schedule,
        )
    if skip := next((event for event in status.mishaps if event.kind == "skipped"), None):
        yield Problem(
            "missed",
            "warning",
            f"Schedule {skip.schedule} skipped {skip.occurrences or 1:,} of its occurrences "
            f"{_ago(status, skip.at)}, because nothing was running when they were due.",
            f"Keep a worker running with duebook service. See: duebook show {skip.schedule}",
            skip.schedule,
        )
