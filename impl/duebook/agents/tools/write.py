"""The tools that make and change schedules, and `cron_report`."""

import threading
from collections.abc import Callable
from datetime import timedelta
from functools import cache

from duebook import values
from duebook.agents.tools import timing
from duebook.agents.tools.approval import is_allowed, shown_command
from duebook.agents.tools.arguments import UNCHANGED, spelled, whole_number
from duebook.agents.tools.read import echo, is_task, runs_a_command, warn
from duebook.agents.tools.request import DEDICATED_PREFIX, Reply, Request, new_session_id
from duebook.agents.tools.timing import ONCE, RECURRING, WINDOW_ENDS, Options
from duebook.errors import Refused, quoted
from duebook.hosting import approving, prompt_of
from duebook.hosting.forecast import fires_to_come
from duebook.plans import Door, Plan
from duebook.report.views import Schedule
from duebook.time.instants import from_datetime, to_datetime
from duebook.work.frame import json_string
from duebook.work.job import Job
from duebook.work.prompt import Prompt, prompt_text

PAUSE_AFTER_FAILURES = 10
"""Each failure is a prompt, so a command that always fails would fill the inbox of an absent session."""
MAX_PROMPT_BYTES = 96_002
"""A resume command takes the whole frame as one argument, which Linux bounds at 128 KiB."""
MAX_REPORT_CHARACTERS = 8000
MAX_OPEN_FIRES = 10
MAX_IDS = 100
CHAIN_LINKS = 5
"""So many one-shots in a row, each less than a minute after the last, are a loop."""

_creating = [threading.Lock() for _ in range(64)]
"""By session, so that a model's parallel calls see each other's schedules."""


# Making


def cron_create(request: Request) -> Reply:
    given, me = request.given, request.caller.session
    text, check = _text(request), _check(request)
    how: Options = _delivery(request) | check | {"mode": given.choice("execution_mode", "sub-agent")}
    door, zone = _door(request, "cron_create", request.zone), given.zone() or request.zone
    if given.has("start_at") and not any(map(given.has, RECURRING)):
        raise Refused(
            "invalid_selector",
            "start_at needs a rule: give one of cron and every_seconds. To fire once at a time, use "
            "schedule_create with at.",
        )
    options = timing.rule(request, given.one_of(*RECURRING) or "", zone) | timing.policies(request)
    if (start_ms := timing.start_ms(request, zone)) is not None:
        options["start"] = to_datetime(start_ms)

    def plan(session: str) -> Plan:
        alarm = _alarm(request, session, "The check of this task could not be run.") if check else {}
        return door.plan(Prompt(session, text, **how), missed="skip", **options, **alarm)

    def without_check() -> Plan:
        return door.plan(Prompt(me, text), **options)

    timing.require_floor(request, without_check(), is_task=True)
    warnings = []
    if given.flag("recurring", True):
        options |= timing.window(request, zone, start_ms, request.now_ms)
        if not any(map(given.has, WINDOW_ENDS)):
            _require_room(request.book.hosting.draft(without_check(), request.now_ms), options["times"])
    else:  # It fires when the same rule, recurring, would first have fired.
        timing.no_window(request)
        if given.has("every_seconds") and start_ms is None and "exclude" not in options:
            options = {"after": options["every"], "tz": zone, "max_late": options.get("max_late")}
        else:
            recurring = request.book.hosting.draft(without_check(), request.now_ms)
            options = {"at": recurring.next_fire, "tz": recurring.zone, "max_late": options.get("max_late")}
            warnings = [each for each in recurring.warnings if each != recurring.absence]
    reply = _add(request, plan, dedicated=given.choice("attach", "creator") == "new")
    warn(reply, *warnings)
    return reply


def schedule_create(request: Request) -> Reply:
    given, session = request.given, request.caller.session
    spec = given.nested("job_spec")
    work: Job | Prompt
    if given.choice("action", "job" if spec.has("command") else "remind") == "job":
        request.require_jobs("A job")
        if not spec.has("command"):
            raise Refused("invalid_command", 'A job needs job_spec, such as {"command": "make test"}.')
        if _check(request):
            raise Refused(
                "invalid_action", "Only a reminder has a check. Make check_command a part of the job."
            )
        work = _command(request, spec.raw("command"), "job_spec.command", spec.text("kind", values.MAX_NAME))
        purpose = _text(request) if given.has("prompt") else "A job has failed."
        options = _alarm(request, session, purpose, **_delivery(request)) | {"label": spec.raw("label")}
    elif spec.has("command"):
        raise Refused(
            "invalid_action", "A reminder runs no job_spec. Give action: job, or leave job_spec out."
        )
    else:
        text, check = _text(request), _check(request)
        work = Prompt(session, text, **_delivery(request), **check)
        options = _alarm(request, session, "The check of this schedule could not be run.") if check else {}
    name = given.one_of(*ONCE, "every_seconds", "every", "cron") or ""
    # The machine's zone may not be the user's, and a wrong guess for a time that comes once cannot be put right.
    default_zone = request.caller.zone if name in ONCE else request.zone
    zone = given.zone() or default_zone
    options |= timing.rule(request, name, zone) | timing.policies(request)
    if name in ONCE:
        timing.no_window(request, "start_at")
        options.pop("times", None)
    else:
        start_ms = timing.start_ms(request, zone)
        options |= timing.window(request, zone, start_ms, None)
        options["start"] = None if start_ms is None else to_datetime(start_ms)
    plan = _door(request, "schedule_create", default_zone).plan(work, **options)
    timing.require_floor(request, plan, is_task=False)
    return _add(request, lambda _: plan)


def snooze(request: Request) -> Reply:
    """Put off a one-shot that is still to come. Any other is left as it is, and its prompt comes once more."""
    old, given = request.schedule(), request.given
    prompt = prompt_of(old)
    if old.session is None or prompt is None:
        raise Refused("invalid_action", f"Schedule {old.id} is a job. To move it, use schedule_edit.")
    options = timing.rule(request, given.one_of(*ONCE) or "", _zone_of(request, old))
    delivered = any(
        fire.attempt and fire.kind == "occurrence" for fire in request.book.fires(old.id, limit=5)
    )
    if old.kind == "once" and not old.ended and not delivered:
        if "after" in options and (old.next_ms or 0) > request.now_ms:
            options = {"at": to_datetime(old.next_ms or 0) + options["after"]}
        return _edit(request, _runnable(request), lambda _: options)
    again = prompt.replace(session=request.caller.session, check=None, until_success=False, mode="self")
    plan = _door(request, "schedule_create", old.zone).plan(
        again.replace(origin=request.caller.origin), **options
    )
    return _add(request, lambda _: plan) | {"snoozed": old.id}


def _door(request: Request, surface: str | None = None, zone: str | None = None) -> Door:
    names = timing.PARAMETERS | ({"every": "every_seconds"} if request.given.has("every_seconds") else {})
    return Door(names, surface, request.caller.session, zone)


def _text(request: Request) -> str:
    text = prompt_text(request.given.raw("prompt") or "")
    if len(json_string(text).encode()) > MAX_PROMPT_BYTES:
        raise Refused("invalid_prompt", "prompt is over 96,000 bytes. Put the detail in a file and name it.")
    return text


def _delivery(request: Request) -> Options:
    """The arguments of `Prompt` that say how it arrives and who hears of it."""
    given = request.given
    return {
        "delivery": given.choice("delivery_policy", "followup"),
        # To wait for something is to ask to be told of it.
        "notify": given.flag("notify", given.flag("until_success")),
        "origin": request.caller.origin,
    }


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
    return Job(command, cwd=request.caller.cwd, env=request.caller.env, sandbox="strict")


def _alarm(request: Request, session: str, text: str, **how: object) -> Options:
    arguments: Options = {"origin": request.caller.origin, **how}
    return {"on_failure": Prompt(session, text, **arguments), "pause_after": PAUSE_AFTER_FAILURES}


def _require_room(schedule: Schedule, wanted: int) -> None:
    if (room := fires_to_come(schedule) or 0) < wanted:
        raise Refused(
            "invalid_window",
            f"max_fires {wanted} would take longer than 366 days, in which this rule fires {room} times. "
            "Give fewer, or use schedule_create, which has no such limit.",
        )


def _add(request: Request, plan: Callable[[str], Plan], dedicated: bool = False) -> Reply:
    """`plan` is given the session that is to be prompted."""
    book, me = request.book, request.caller.session
    approved = _is_approved(request)
    with _creating[hash(me) % len(_creating)]:
        own = plan(me)
        for old in book.hosting.schedules(me):
            is_theirs = old.session is not None and old.session != me
            asked = plan(old.session or "") if dedicated and is_theirs else own
            if is_theirs == dedicated and book.hosting.repeats(asked, old, request.now_ms):
                note = "This was already scheduled, so no second one was made. schedule_edit changes it."
                if approved and not old.approved:
                    old = book.hosting.approve(old)
                return echo(request, old) | {"duplicate": True, "note": note}
        schedule = book.add_plan(approving(plan(_dedicate(request, own)) if dedicated else own, approved))
    if request.project is not None:
        request.project.enrol(me, request.now_ms)
    reply = echo(request, schedule)
    if runs_a_command(schedule) and (problem := _sandbox_problem()):
        warn(reply, f"The command will fail, because it cannot be sandboxed: {problem}")
    if schedule.kind == "once" and _is_looping(request):
        warn(
            reply,
            "These reminders follow each other within a minute, which is polling and will be held back. "
            "Use cron_create, with a check if you are waiting for something.",
        )
    return reply


def _is_approved(request: Request) -> bool:
    """Whether the call has no command, or one that may run without more ado."""
    given, caller = request.given, request.caller
    spec = given.nested("job_spec") if given.has("job_spec") else None
    command = given.raw("check_command") or (spec and spec.raw("command"))
    if not command or caller.allow_jobs is True:
        return True
    line = shown_command(command)
    return line == caller.approved or (given.has("check_command") and is_allowed(line, caller.allow_checks))


def _dedicate(request: Request, plan: Plan) -> str:
    """Open a dedicated session, but only for a plan that the store would take."""
    hosting, me = request.book.hosting, request.caller.session
    if me.startswith(DEDICATED_PREFIX) or any(
        s.creator not in (None, me) for s in hosting.schedules(me, ended=True)
    ):
        raise Refused("nested_session", "A dedicated session cannot open another. Give attach: creator.")
    if request.caller.open_session is None:
        return new_session_id()
    hosting.rehearse(plan)
    return request.caller.open_session()


def _is_looping(request: Request) -> bool:
    newest, *earlier = request.book.hosting.schedules(request.caller.session, ended=True, limit=CHAIN_LINKS)
    soon = timedelta(seconds=timing.CRON_FLOOR_S)
    return (
        len(earlier) == CHAIN_LINKS - 1
        and (newest.next_ms or 0) - request.now_ms < timing.CRON_FLOOR_S * 1000
        and all(each.kind == "once" and each.next_ms is None for each in earlier)
        and newest.created_at - earlier[-1].created_at < len(earlier) * soon
    )


@cache
def _sandbox_problem() -> str | None:
    from duebook.process.sandbox import sandbox_problem

    return sandbox_problem()


# Changing


def edit(request: Request) -> Reply:
    def options(old: Schedule) -> Options:
        if found := _new_times(request, old) | _new_prompt(request, old):
            return found
        raise Refused("invalid_arguments", "Nothing was given to change. Give prompt, a rule or a window.")

    return _edit(request, _runnable(request), options)


def _edit(request: Request, schedule: Schedule, options_for: Callable[[Schedule], Options]) -> Reply:
    door = _door(request)

    def options(old: Schedule) -> Options:
        found = options_for(old)
        timing.require_floor(request, door.revised(old.record.plan, **found), is_task(old))
        # From now on it is resumed with no more than this conversation is allowed.
        if (prompt := prompt_of(old)) and prompt.origin != request.caller.origin:
            found["action" if old.session else "on_failure"] = prompt.replace(origin=request.caller.origin)
        return found

    return echo(request, request.book.edit_with(schedule, options, door))


def _zone_of(request: Request, old: Schedule) -> str | None:
    """A reminder is stored in UTC when no zone was known, which must not make a local time UTC's."""
    is_known = old.zone != "UTC" or is_task(old) or old.kind != "once"
    if request.given.has("time_zone"):
        return request.given.zone()
    return old.zone if is_known else request.caller.zone


def _new_times(request: Request, old: Schedule) -> Options:
    given, zone = request.given, _zone_of(request, old)
    name = given.one_of(*RECURRING, *ONCE, required=False)
    options = timing.policies(request) | (timing.rule(request, name, zone) if name else {})
    for option in ("exclude", "max_late"):
        if spelled(options.get(option)) == "clear":
            options[option] = None
    if name in ONCE or (name is None and old.kind == "once"):
        timing.no_window(request)
        return options | ({"times": None} if name and old.kind != "once" else {})
    if name and old.zone == "UTC" and zone is None:  # a one-shot that begins to keep local time
        zone = options["tz"] = request.zone
    if any(map(given.has, WINDOW_ENDS)) or (is_task(old) and name and old.until is None):
        opened_ms = from_datetime(old.created_at, "") if is_task(old) else None
        options |= timing.window(
            request, zone, from_datetime(old.start, "") if old.start else None, opened_ms
        )
    return options


def _new_prompt(request: Request, old: Schedule) -> Options:
    given, options = request.given, Options()
    if given.has("prompt"):
        options["prompt"] = _text(request)
    for option, name in (("delivery", "delivery_policy"), ("mode", "execution_mode")):
        if (word := given.choice(name, UNCHANGED)) != UNCHANGED:
            options[option] = word
    if (word := given.choice("notify", UNCHANGED)) != UNCHANGED:
        options["notify"] = word == "on"
    if options and old.session is None:
        what = timing.PARAMETERS.get(name := next(iter(options)), name)
        message = f"Schedule {old.id} is a job, whose {what} cannot be edited. Delete it and create another."
        raise Refused("invalid_action", message)
    return options


def delete(request: Request) -> Reply:
    """Deleting what is not there is no error: the caller has what it wanted."""
    given = [each for name in ("id", "ids") for each in request.given.several(name)]
    if not 0 < len(given) <= MAX_IDS:
        raise Refused(
            "invalid_arguments", f"id is required. Give a number such as 12, or up to {MAX_IDS} in ids."
        )
    results = [_delete(request, each) for each in given]
    if len(results) == 1:
        return results[0]
    return {"deleted": all(each["deleted"] for each in results), "results": results}


def _delete(request: Request, given: object) -> Reply:
    number = whole_number(given)
    try:
        if request.book.delete(request.find(number or given, request.shares)):
            return {"id": number, "deleted": True}
        note = "It had already ended, so there was nothing to delete."
    except Refused as missing:
        note = missing.message
    shown = number or (given[:80] if isinstance(given, str) else None)
    return {"id": shown, "deleted": False, "code": "schedule_not_found", "note": note}


def pause(request: Request) -> Reply:
    schedule, given = request.schedule(), request.given
    until = None
    if given.has("until"):
        end_ms = given.end("until", _zone_of(request, schedule) or request.zone, request.now_ms)
        until = to_datetime(timing.future(request, "until", end_ms))
        schedule = _restamped(request)  # it also sets the schedule going again
    return echo(request, request.book.pause(schedule, until=until))


def adopt(request: Request) -> Reply:
    """Its prompts now come to this conversation, and are resumed with this one's permissions."""
    schedule = request.schedule(request.shares)
    if runs_a_command(schedule):
        request.require_jobs(f"Schedule {schedule.id}")
    if request.project is not None:
        request.project.enrol(request.caller.session, request.now_ms)
    request.book.hosting.adopt(schedule, request.caller.session)
    return echo(request, request.book.schedule(_restamped(request)))


def resume(request: Request) -> Reply:
    return echo(request, request.book.resume(_restamped(request)))


def trigger(request: Request) -> Reply:
    if (waiting := _runnable(request).to_json()["open_fires"]) >= MAX_OPEN_FIRES:
        message = f"This schedule already has {waiting} fires waiting. Let them be handled first."
        raise Refused("too_many_fires", message)
    fire = request.book.trigger(_restamped(request))
    note = "This is an extra fire. The schedule stays armed, and next_fire is as it was."
    return {"fire_id": fire.id, "note": note, **echo(request, request.book.schedule(fire.schedule_id))}


def _runnable(request: Request) -> Schedule:
    """Whoever may not make a command may not choose when one runs."""
    schedule = request.schedule()
    if schedule.session is None or runs_a_command(schedule):
        request.require_jobs(f"Schedule {schedule.id}")
    if schedule.ended and schedule.session is not None:
        advice = "To hear its prompt again, call schedule_snooze."
        raise Refused("schedule_ended", f"Schedule {schedule.id} has ended ({schedule.state}). {advice}")
    return schedule


def _restamped(request: Request) -> Schedule:
    """To set a schedule going is to schedule it, so it too takes this conversation's permissions."""
    schedule = _runnable(request)
    if (prompt := prompt_of(schedule)) and prompt.origin != request.caller.origin:
        _edit(request, schedule, lambda _: {})
    return schedule


def cron_report(request: Request) -> Reply:
    given, hosting = request.given, request.book.hosting
    report: Reply = {name: given.text(name, MAX_REPORT_CHARACTERS) for name in ("summary", "error")}
    report |= {"status": given.choice("status")} | ({"notify": True} if given.flag("notify") else {})
    fire = request.fire(lambda fire: hosting.reached(fire, request.caller.session))
    if given.has("task_id") and given.number("task_id") != fire.schedule_id:
        message = (
            f"Fire {fire.id} is of task {fire.schedule_id}, not of task_id {quoted(given.raw('task_id'))}."
        )
        raise Refused("fire_not_found", f"{message} Give both ids as the message had them.")
    reply: Reply = {"task_id": fire.schedule_id, "fire_id": fire.id, "archived": hosting.report(fire, report)}
    if fire.schedule.state == "active" and request.book.schedule(fire.schedule_id).state == "paused":
        reply["note"] = "The task has failed too often in a row, and is now paused. Tell the user."
    return reply
