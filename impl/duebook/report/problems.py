"""What is wrong with a store, in words, each with its remedy."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import attrs

from duebook.core.records import Schedule
from duebook.report.events import last_line
from duebook.report.remedies import KEEP_WORKER, START_WORKER, Remedy, in_words, session_arguments
from duebook.report.status import CAP, NAMED, Backlog, Failing, Hung, Missed, Status, counted, still_owed
from duebook.report.waits import end_of_maintenance, queue_words
from duebook.time.durations import SECOND_MS, format_duration, format_relative
from duebook.time.instants import format_instant
from duebook.values import session_name

STUCK_MS = 300_000
"""A ready fire may wait this long for room in a worker before that is a failure."""
ERROR_CHARACTERS = 200
REFUSALS = 5
"""A target of notifications may refuse a message this often before that is a failure."""

Level = Literal["failure", "warning"]


@attrs.frozen
class Problem:
    """A `failure` fails a health check, and a `warning` does not. The texts may hold users' text."""

    code: str
    level: Level
    message: str
    remedies: Sequence[Remedy]
    schedule_id: int | None = None

    @property
    def remedy(self) -> str:
        return in_words(self.remedies)

    def to_json(self) -> dict[str, Any]:
        told = {"code": self.code, "level": self.level, "message": self.message, "remedy": self.remedy}
        return told | {"schedule_id": self.schedule_id}


def problems_of(status: Status) -> list[Problem]:
    finders = (
        _workers,
        _hung,
        _one_shots,
        _schedules,
        _sessions,
        _held_back,
        _notifications,
        _clock,
        _mishaps,
        _unjudged,
    )
    return failures_first([problem for finder in finders for problem in finder(status)])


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
    return "just now" if abs(ms - status.now) < SECOND_MS else format_relative(ms - status.now)


def _length(ms: int) -> str:
    return format_duration(round(abs(ms), -3))


def _named(schedule: Schedule) -> str:
    return f"Schedule {schedule.id}" + (
        f" ({label})" if (label := schedule.terms.label or schedule.key) else ""
    )


def _workers(status: Status) -> Iterator[Problem]:
    if not status.workers:
        if not status.needs_worker:
            message = "No worker is running, so schedules fire only while their sessions are open."
            yield Problem("no_worker", "warning", message, [START_WORKER, KEEP_WORKER])
        else:
            oldest = status.overdue()
            late = f" The oldest work was due {_ago(status, oldest.since)}." if oldest else ""
            yield Problem("no_worker", "failure", f"No worker is running.{late}", [START_WORKER, KEEP_WORKER])
            return
    yield from _unserved(status)
    late_work = status.overdue(served_only=True)
    if status.workers and late_work and (late_ms := status.now - late_work.since) > status.grace_ms:
        what = f"Schedule {late_work.schedule} was due {_ago(status, late_work.since)}"
        yield Problem(
            "overdue",
            "failure" if late_ms > STUCK_MS else "warning",
            f"{what} and has not started: the workers are full or stuck. "
            f"{_some(status.waiting, 'fire', status.cap)} waiting, {counted(status.running, status.cap)} running.",
            [
                Remedy("See what they run", ("fires", "--state", "running")),
                Remedy("Then raise --concurrency, start another worker, or give slow work a --timeout"),
            ],
            late_work.schedule,
        )


def _unserved(status: Status) -> Iterator[Problem]:
    """Fires that no worker can take, and then the schedules whose fires will be such."""
    hosts, told = any(session.live for session in status.sessions), set[object]()
    for backlog in [each for each in status.backlog if not each.served][:NAMED]:
        # A session's host runs the commands in its scope itself.
        if not (hosts and backlog.action == "job" and status.now - backlog.lane.since <= status.grace_ms):
            told |= {backlog.gap} if backlog.is_alarm else {backlog.gap, backlog.lane.first_schedule}
            yield _stranded(status, backlog)
    for each in [each for each in status.uncovered if each.gap.code == "unserved"][:NAMED]:
        if not told & {each.gap, each.schedule.id}:
            others = f" and {_some(each.count - 1, 'other', status.cap)}" if each.count > 1 else ""
            give_up = Remedy("Or give up on it", ("delete", each.schedule.id))
            message = f"{_named(each.schedule)}{others} cannot run. {each.gap.message}"
            yield Problem("unserved", "failure", message, [each.gap.remedy, give_up], each.schedule.id)


def _stranded(status: Status, backlog: Backlog) -> Problem:
    lane = backlog.lane
    if backlog.action == "task":
        lacking = f"has task {backlog.where} on queue {backlog.queue}"
    else:
        lacking = f"runs commands on queue {backlog.queue}" + (backlog.where and f" on {backlog.where}")
    if backlog.is_alarm:
        otherwise = Remedy("Or drop that on-failure fire", ("cancel", lane.first_fire))
    else:
        otherwise = Remedy("Or give up on it", ("delete", lane.first_schedule))
    return Problem(
        "unserved",
        "failure",
        f"No worker can take {_some(lane.fires, 'fire', status.cap)}, the first due {_ago(status, lane.since)}: "
        f"none {lacking}.",
        [backlog.gap.remedy if backlog.gap else START_WORKER, otherwise],
        lane.first_schedule,
    )


def _hung(status: Status) -> Iterator[Problem]:
    return (_hung_fire(status, each) for each in status.hung)


def _hung_fire(status: Status, hung: Hung) -> Problem:
    fire, schedule = hung.fire, hung.fire.schedule
    message = (
        f"{_named(schedule)} has been running fire {fire.id} since {_ago(status, fire.started or status.now)}"
    )
    remedies = [Remedy("See what it is doing", ("logs", fire.id))]
    waited_ms = 0 if hung.holds_up_since is None else status.now - hung.holds_up_since
    if hung.overrun_ms:
        message += f", {_length(hung.overrun_ms)} past its timeout"
    if waited_ms:
        message += f". Another fire has waited {_length(waited_ms)} for it"
    if fire.way == "task" and (hung.overrun_ms or fire.killed):
        remedies += [
            Remedy("A worker inside an application cannot stop a task, so restart that process"),
            Remedy("Then have the task watch duebook.current().cancelled, or serve it with processes="),
        ]
    elif not fire.killed:
        remedies.append(Remedy("Stop it", ("kill", fire.id)))
    stuck = hung.overrun_ms or waited_ms > STUCK_MS
    code = "overrun" if hung.overrun_ms else "held_up"
    return Problem(code, "failure" if stuck else "warning", f"{message}.", remedies, schedule.id)


def _one_shots(status: Status) -> Iterator[Problem]:
    """A few are named one by one, and more together."""
    many = status.failed_count > len(status.failed)
    for fire in status.failed[: 1 if many else None]:
        action, error = fire.action, last_line(fire.error)[:ERROR_CHARACTERS]
        what = (
            f"{_named(fire.schedule)}, a one-shot{f' of {action.target}' if action.kind == 'task' else ''},"
        )
        message = f"{what} failed {_ago(status, fire.ended or status.now)}{f': {error}' if error else '.'}"
        if many:
            count = counted(status.failed_count, status.cap)
            message = f"{count} one-shots have failed, and nobody has retried or dismissed them. {message}"
        which = "--outstanding" if many else fire.id
        them = "them" if many else "it"
        remedies = [
            Remedy("See them", ("fires", which)) if many else Remedy("Find the cause", ("logs", fire.id))
        ]
        if status.can_retry if many else still_owed(fire):
            if fire.schedule.state == "paused":
                remedies.append(Remedy("Let its schedule go on", ("resume", fire.schedule.id)))
            remedies.append(Remedy(f"Run {them} again", ("retry", which)))
            remedies.append(Remedy(f"Or let {them} go", ("dismiss", which)))
        else:
            words = f"A later run has succeeded, or the schedule is gone, so let {them} go"
            remedies.append(Remedy(words, ("dismiss", which)))
        yield Problem("failed", "failure", message, remedies, None if many else fire.schedule.id)


def _held_back(status: Status) -> Iterator[Problem]:
    """Work that waits because somebody has asked that it should."""
    for queue in status.maintenance[:NAMED]:
        waiting = sum(each.lane.fires for each in status.backlog if queue in ("*", each.queue))
        message = (
            f"Maintenance holds {queue_words(queue)}, with {_some(waiting, 'fire', status.cap)} waiting."
        )
        yield Problem("maintenance", "warning", message, [end_of_maintenance(queue)])
    limited = {b.queue: b for b in reversed(status.backlog) if b.limit in ("concurrency", "rate")}
    for each in [each for each in limited.values() if status.now - each.lane.since > STUCK_MS][:NAMED]:
        waited = _length(status.now - each.lane.since)
        message = f"Fires have waited {waited} for the {each.limit} of queue {each.queue}."
        running = Remedy("See what runs", ("fires", "--state", "running", "--queue", each.queue))
        yield Problem("limited", "warning", message, [running, Remedy("See the limits", ("queue",))])
    for unapproved in [each for each in status.uncovered if each.gap.code == "unapproved"][:NAMED]:
        gap = unapproved.gap
        yield Problem("unapproved", "warning", gap.message, [gap.remedy], unapproved.schedule.id)


def _notifications(status: Status) -> Iterator[Problem]:
    for target in [each for each in status.targets if each.failures]:
        yield Problem(
            "notify",
            "failure" if target.failures >= REFUSALS else "warning",
            f"Target {target.id}, {target.shown}, has not taken {_some(target.waiting, 'notification', status.cap)}: "
            f"{target.error}",
            [
                Remedy("Try it", ("notify", "test", target.id)),
                Remedy("Or drop it", ("notify", "remove", target.id)),
            ],
        )


def _schedules(status: Status) -> Iterator[Problem]:
    for schedule in status.unreadable[:NAMED]:
        yield Problem(
            "unreadable",
            "failure",
            f"Schedule {schedule} was set aside, because its row in the store is unreadable.",
            [
                Remedy("Look for other damage", ("check",)),
                Remedy("Then restore a backup, or make way for a new one", ("delete", schedule)),
            ],
            schedule,
        )
    told = {fire.schedule.id for fire in status.undelivered + status.failed}
    yield from (_failing(status, each) for each in status.failing if each.schedule.id not in told)
    told |= {each.schedule.id for each in status.failing}
    for each in [each for each in status.silent if each.id not in told]:
        last = (
            "It has never had one."
            if each.succeeded is None
            else f"Its last was {_ago(status, each.succeeded)}."
        )
        message = f"{_named(each)} has had no success within {format_duration(each.terms.alert_after_ms or 0)}. {last}"
        remedies = [Remedy("Find the cause", ("show", each.id)), Remedy("Run it now", ("trigger", each.id))]
        yield Problem("silent", "failure", message, remedies, each.id)
    for each in status.halted:
        message = (
            f"{_named(each)} has paused itself. Its agent reported failure {each.bad_reports} times in a row."
        )
        remedies = [Remedy("See its fires", ("show", each.id)), Remedy("Let it go on", ("resume", each.id))]
        yield Problem("auto_paused", "failure", message, remedies, each.id)
    if (more := status.failing_count - sum(not each.schedule.ended for each in status.failing)) > 0:
        count = "Many" if status.failing_count >= status.cap else f"{more:,}"
        remedy = Remedy("See the latest errors", ("fires", "--state", "failed"))
        yield Problem("failing", "failure", f"{count} more schedules are failing.", [remedy])


def _failing(status: Status, failing: Failing) -> Problem:
    schedule, terms, name = failing.schedule, failing.schedule.terms, _named(failing.schedule)
    times = "" if schedule.streak == 1 else f" {schedule.streak:,} times in a row"
    when = "" if failing.at is None else f"{', last' if times else ''} {_ago(status, failing.at)}"
    error = last_line(failing.error)[:ERROR_CHARACTERS]
    failed = f"failed{times}{when}" + (f": {error}" if error else ".")
    look = Remedy("Find the cause", ("show", schedule.id) if failing.fire is None else ("logs", failing.fire))
    if schedule.ended:
        retry = (
            []
            if failing.fire is None or schedule.sealed
            else [Remedy("Run it again", ("retry", failing.fire))]
        )
        return Problem(
            "ended_failing", "warning", f"{name} has ended. It {failed}", [look, *retry], schedule.id
        )
    if schedule.state == "active":
        if failing.fire is not None and status.now < (terms.start or 0):  # too soon for a trigger
            again = Remedy("Try it again", ("retry", failing.fire))
        else:
            again = Remedy("Try it again", ("trigger", schedule.id))
        accept = [] if failing.fire is None else [Remedy("Or let that failure go", ("dismiss", failing.fire))]
        return Problem("failing", "failure", f"{name} {failed}", [look, again, *accept], schedule.id)
    remedies = [look, Remedy("Let it go on", ("resume", schedule.id))]
    if terms.pause_after is not None and schedule.streak >= terms.pause_after:
        return Problem(
            "auto_paused", "failure", f"{name} has paused itself. It {failed}", remedies, schedule.id
        )
    return Problem("failing", "warning", f"{name} is paused. It {failed}", remedies, schedule.id)


def _sessions(status: Status) -> Iterator[Problem]:
    for fire in status.undelivered:
        yield Problem(
            "undeliverable",
            "failure",
            f"{_named(fire.schedule)} cannot deliver its prompt, because resuming session "
            f"{session_name(fire.action.target)} failed: {last_line(fire.error)[:ERROR_CHARACTERS]}",
            [
                Remedy("Find the cause", ("logs", fire.id)),
                Remedy("Open the session to get the prompt, or drop it", ("cancel", fire.id)),
            ],
            fire.schedule.id,
        )
    told = {fire.action.target for fire in status.undelivered}
    for session in [each for each in status.sessions if not each.live and each.id not in told][:NAMED]:
        since = session.since or status.now
        yield Problem(
            "session_cold",
            "failure" if status.now - since > STUCK_MS else "warning",
            f"Session {session.name} is cold, with {_some(session.waiting, 'prompt', status.cap)} waiting; "
            f"the first was due {_ago(status, since)}.",
            [
                Remedy(
                    "Open the session, or read it", ("inbox", "--session", *session_arguments(session.id))
                ),
                Remedy("Or end it", ("session", "stop", *session_arguments(session.id))),
            ],
        )


def _clock(status: Status) -> Iterator[Problem]:
    check = Remedy("Check that the machine keeps time (NTP)")
    if status.clock_behind_ms:
        yield Problem(
            "clock_behind",
            "warning",
            f"The clock is {_length(status.clock_behind_ms)} behind its highest reading. Nothing will repeat, so "
            "schedules may be quiet until it catches up.",
            [check],
        )
    for event in status.corrections:
        first, last = event.first or 0, event.last or 0
        yield Problem(
            "clock_step",
            "warning",
            f"The clock was set back by {_length(first - last)}, from {format_instant(first)} to "
            f"{format_instant(last)}. Schedules went on from the corrected time.",
            [check, Remedy("See what ran meanwhile", ("fires",))],
        )
    if step_ms := status.clock_step_ms:
        how = "back" if step_ms < 0 else "forward, or the machine has slept,"
        message = f"Since a worker started, the clock has stepped {how} by {_length(step_ms)} in all."
        yield Problem("clock_step", "warning", message, [check, Remedy("A sleep needs no remedy")])


def _mishaps(status: Status) -> Iterator[Problem]:
    if lost := status.lost:
        yield Problem(
            "lost_attempt",
            "warning",
            f"An attempt of fire {lost.fire} was lost {_ago(status, lost.at)}: its holder died, stalled or left.",
            [
                Remedy("If it recurs, look for crashes or lack of memory in the worker's log"),
                Remedy("See its trail", ("show", lost.schedule or 0)),
            ],
            lost.schedule,
        )
    if status.missed:
        yield _missed(status, status.missed)


def _missed(status: Status, missed: Missed) -> Problem:
    event, schedule, when = missed.event, missed.event.schedule or 0, _ago(status, missed.event.at)
    if event.kind == "skipped":
        what = (
            f"skipped {event.occurrences or 1:,} of its occurrences {when}, because it was too late for them"
        )
        first, until = format_instant(event.first or 0), format_instant((event.last or 0) + SECOND_MS)
        make_up = Remedy("Run what was skipped", ("backfill", schedule, "--from", first, "--until", until))
    else:
        cause = (
            "its window ended while it waited" if event.reason == "window" else "it waited past its max-late"
        )
        what = f"missed fire {event.fire} {when}, because {cause}"
        make_up = Remedy("Run it now", ("retry", event.fire or 0))
    others = (
        f" {_some(missed.others, 'other schedule', status.cap)} missed work too." if missed.others else ""
    )
    remedies = [Remedy("See its trail", ("show", schedule)), *([make_up] if missed.can_make_up else [])]
    return Problem("missed", "warning", f"Schedule {schedule} {what}.{others}", remedies, schedule)


def _unjudged(status: Status) -> Iterator[Problem]:
    if status.judged_only is not None:
        message = (
            f"Of the schedules that are not yet due, only the soonest {status.judged_only:,} were judged."
        )
        yield Problem("partial", "warning", message, [Remedy("Judge them all", ("status", "--all"))])
