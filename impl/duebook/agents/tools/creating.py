"""`cron_create` and `schedule_create`."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import cache
from typing import Any

import attrs

from duebook.agents.owners import owned_session
from duebook.agents.tools import limits
from duebook.agents.tools.listing import echo, warn
from duebook.agents.tools.request import DEDICATED_PREFIX, Reply, Request, new_session_id
from duebook.core import clocks, planning, values
from duebook.core.change import Change
from duebook.errors import Refused, quoted
from duebook.plans import Plan
from duebook.store.transaction import Transaction
from duebook.time.cron.rule import parse_cron
from duebook.time.describe import cron_warnings
from duebook.time.durations import DAY_MS
from duebook.time.instants import to_datetime
from duebook.time.zones import host_zone
from duebook.work.kinds import Job, Prompt

PAUSE_AFTER_FAILURES = 10
"""Each failure is a prompt, so a command that always fails would fill the inbox of an absent session."""

Options = dict[str, Any]


def cron_create(request: Request) -> Reply:
    given = request.given
    text = limits.prompt(request)
    options = _cron_times(request, given.zone() or host_zone())
    check = _check(request)
    how: Options = {
        "delivery": given.choice("delivery_policy", "followup"),
        "mode": given.choice("execution_mode", "sub-agent"),
    }

    # These checks give their news only once, so it must wait for a session that is away.
    missed = "latest" if check.get("until_success") or check.get("wake") == "change" else "skip"

    def plan(session: str) -> Plan:
        work = Prompt(session, text, **how, **check)
        alarm = _alarm(session, "The check of this task could not be run.") if check else {}
        return Plan(
            work, creator=request.caller.session, surface="cron_create", missed=missed, **options, **alarm
        )

    session = (
        request.caller.session if given.choice("attach", "creator") == "creator" else _dedicate(request, plan)
    )
    reply = _add(request, plan(session))
    if (
        given.has("cron") and not reply["recurring"]
    ):  # only the instant is stored, and not the rule that gave it
        warn(reply, *cron_warnings(parse_cron(given.raw("cron"), options["tz"])))
    return reply


def schedule_create(request: Request) -> Reply:
    given, session = request.given, request.caller.session
    spec, delivery = given.nested("job_spec"), given.choice("delivery_policy", "followup")
    work: Job | Prompt
    options: Options = {}
    if given.choice("action", "job" if spec.has("command") else "remind") == "job":
        request.require_jobs("A job")
        if not spec.has("command"):
            raise Refused("invalid_command", 'A job needs job_spec, such as {"command": "make test"}.')
        if _check(request):
            raise Refused(
                "invalid_action", "Only a reminder has a check. Make check_command a part of the job."
            )
        work = _command(request, spec.raw("command"), "job_spec.command", spec.text("kind", values.MAX_NAME))
        options = _alarm(
            session, limits.prompt(request) if given.has("prompt") else "A job has failed.", delivery
        )
        options["label"] = values.optional_name(spec.raw("label"), "job_spec.label")
    elif spec.has("command"):
        raise Refused(
            "invalid_action", "A reminder runs no job_spec. Give action: job, or leave job_spec out."
        )
    else:
        text, check = limits.prompt(request), _check(request)
        work = Prompt(session, text, delivery=delivery, **check)
        if check:
            options = _alarm(session, "The check of this schedule could not be run.")
    zone = given.zone()
    rule = given.one_of("after_seconds", "at", "every_seconds")
    if rule == "at":
        options["at"] = to_datetime(limits.future(request, "at", zone))
    elif rule == "after_seconds":
        options["after"] = timedelta(milliseconds=given.duration_ms(rule))
    else:
        options["every"] = timedelta(milliseconds=limits.interval_ms(request, limits.SCHEDULE_FLOOR_S))
    return _add(request, Plan(work, creator=session, surface="schedule_create", tz=zone, **options))


def _cron_times(request: Request, zone: str) -> Options:
    given, now_ms = request.given, request.now_ms
    if given.has("start_at") and not (given.has("cron") or given.has("every_seconds")):
        raise Refused(
            "invalid_selector",
            "start_at needs a rule: give one of cron and every_seconds. To fire once at a time, use "
            "schedule_create with at.",
        )
    is_cron = given.one_of("cron", "every_seconds") == "cron"
    rule = parse_cron(given.raw("cron"), zone) if is_cron else None
    every = None if is_cron else timedelta(milliseconds=limits.interval_ms(request, limits.CRON_FLOOR_S))
    start_ms = given.instant("start_at", zone, now_ms) if given.has("start_at") else None
    if start_ms is not None and start_ms < now_ms - DAY_MS and not given.has("end_at"):
        limits.future(request, "start_at", zone)  # most likely a wrong year; to start now would be to guess
    if given.flag("recurring", True):
        for_ms, end_ms = limits.window(request, zone, start_ms, now_ms)
        return {
            "tz": zone,
            "cron": None if rule is None else rule.expression,
            "every": every,
            "start": None if start_ms is None else to_datetime(start_ms),
            "until": None if end_ms is None else to_datetime(end_ms),
            "duration": None if for_ms is None else timedelta(milliseconds=for_ms),
        }
    # A one-shot fires when the same rule, recurring, would first have fired.
    limits.no_window(request)
    at_ms = start_ms if start_ms is not None and start_ms > now_ms else None
    if rule is not None:
        at_ms = rule.after(now_ms if at_ms is None else at_ms - 1)
        if at_ms is None:
            raise Refused(
                "time_out_of_range", "The rule has no occurrence before the year 9999. Start it earlier."
            )
    return {"tz": zone, "after": every} if at_ms is None else {"tz": zone, "at": to_datetime(at_ms)}


def _check(request: Request) -> Options:
    """The arguments of `Prompt` for its check."""
    given = request.given
    wake, until_success = given.choice("wake_on", "success"), given.flag("until_success")
    if given.has("check_command"):
        request.require_jobs("check_command")
        check = _command(request, given.raw("check_command"), "check_command")
        return {"check": check, "wake": wake, "until_success": until_success}
    if until_success or wake == "change":
        name = "until_success" if until_success else "wake_on"
        raise Refused(
            "invalid_action", f"{name} needs a check_command to judge by. Give one, or leave {name} out."
        )
    return {}


def _command(request: Request, command: object, field: str, kind: str | None = None) -> Job:
    if not isinstance(command, str | list):
        raise Refused(
            "invalid_command", f"{field} {quoted(command)} must be a shell command, such as make test."
        )
    if isinstance(command, str):
        command = command.replace("\r\n", "\n")  # a shell would take the CR for part of a word
        if (kind or "").strip().lower() == "bash":
            command = ["bash", "-c", command]
    return Job(command, cwd=request.caller.cwd, sandbox=True)


def _alarm(session: str, text: str, delivery: str = "followup") -> Options:
    return {"on_failure": Prompt(session, text, delivery=delivery), "pause_after": PAUSE_AFTER_FAILURES}


class _Rehearsed(Exception):
    """Rolls back a transaction that was only tried."""


def _dedicate(request: Request, plan: Callable[[str], Plan]) -> str:
    """Open a dedicated session, but only for a plan that the store would take."""
    book, me = request.book, request.session
    if me.startswith(DEDICATED_PREFIX) or any(
        s.creator not in (None, me) for s in book.schedules(session=me, ended=True)
    ):
        raise Refused("nested_session", "A dedicated session cannot open another. Give attach: creator.")

    def rehearse(transaction: Transaction) -> None:
        change = Change(transaction)
        clocks.read_clock(change)
        list(planning.add(change, [_owned(request, plan(request.caller.session))], None))
        raise _Rehearsed

    if request.caller.open_session is None:
        return new_session_id()
    with suppress(_Rehearsed):
        book.store.write(rehearse)
    return request.caller.open_session()


def _owned(request: Request, plan: Plan) -> Plan:
    addressed: Options = {
        name: attrs.evolve(action, target=owned_session(action.target, request.owner))
        for name in ("action", "on_failure")
        if (action := getattr(plan.terms, name)) is not None and action.session is not None
    }
    if "action" in addressed:
        plan.payload = request.stamped(plan.payload)
    if "on_failure" in addressed:
        addressed["on_failure_payload"] = request.stamped(plan.terms.on_failure_payload)
    plan.terms, plan.owner, plan.creator = (
        attrs.evolve(plan.terms, **addressed),
        request.owner,
        request.session,
    )
    return plan


def _add(request: Request, plan: Plan) -> Reply:
    reply = echo(request, request.book.add([_owned(request, plan)])[0][0])
    if (plan.terms.action.kind == "job" or plan.terms.action.check) and (problem := _sandbox_problem()):
        warn(reply, f"The command will fail, because it cannot be sandboxed: {problem}")
    return reply


@cache
def _sandbox_problem() -> str | None:
    from duebook.process.sandbox import sandbox_problem

    return sandbox_problem()
