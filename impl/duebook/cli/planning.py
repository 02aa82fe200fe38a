"""`duebook add` and `duebook edit`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click

from duebook.book import Book
from duebook.cli.options import chosen_zone, count, open_book, schedule_argument
from duebook.cli.replies import reply
from duebook.cli.work import WorkOptions, flag
from duebook.core import values
from duebook.core.plan import UNREADABLE
from duebook.errors import Refused, quoted
from duebook.plans import Plan
from duebook.report.views import Schedule
from duebook.time.instants import format_instant, format_local, parse_end, parse_instant, to_datetime

_OPTIONS = [
    ("--in", "D", "Once, after a duration such as 90s, 10m, 1h30m or 7d."),
    ("--at", "T", "Once, at a time such as 17:30, 'tomorrow 9am' or 2030-03-01T09:00."),
    ("--every", "D", "At this interval."),
    ("--cron", "EXPR", "By a cron rule such as '0 9 * * 1-5'."),
    ("--tz", "ZONE", "The zone of the rule and of local times. A new schedule's default is this machine's."),
    ("--from", "T", "Not before this time."),
    ("--for", "D", "End after this long."),
    ("--until", "T", "End at this time."),
    ("--times", "N", "End after this many fires."),
    ("--missed", "P", "After downtime: latest (one fire; the default), all or skip."),
    ("--overlap", "P", "While a fire is open: coalesce (one more waits; the default) or allow."),
    ("--jitter", "D", "Put its fires off by a fixed amount, up to this."),
    ("--retries", "N", "Attempts after a failure. Default: 0 for a command."),
    ("--timeout", "D", "The longest that an attempt may run."),
    ("--pause-after", "N", "Pause after this many failed fires in a row."),
    ("--on-failure", "COMMAND", "Run this when a fire has failed."),
    ("--on-failure-task", "NAME", "Call this task when a fire has failed."),
    ("--queue", "Q", "The queue in which it runs."),
    ("--key", "K", "A unique name. Adding it again changes that schedule and makes no second."),
    ("--label", "TEXT", "A name for people."),
    ("--cwd", "FOLDER", "Where commands run. Default: the current folder."),
    ("--env", "NAME=VALUE", "A setting for commands. May be repeated."),
    ("--sandbox/--no-sandbox", None, "Keep commands from reading or altering the store."),
    ("--machine", "NAME", "On PostgreSQL, the machine that runs commands. Default: this one."),
    ("--task", "NAME", "Call a task, in place of a command."),
    ("--arguments", "JSON", "The task's arguments, as an object."),
    ("--session", "ID", "The session that receives --prompt."),
    ("--prompt", "TEXT", "Prompt a session, in place of a command."),
    ("--steer/--no-steer", None, "Deliver at the next step, and not only between turns."),
    ("--check", "COMMAND", "Run this first, and wake the session only as --wake says."),
    ("--wake", "WHEN", "On the check's success (the default), or on a change of its output."),
    ("--until-success/--no-until-success", None, "End at the check's first success."),
]
_FIXED = ("from", "key", "session")
_CLEARABLE = (
    "until",
    "for",
    "times",
    "jitter",
    "timeout",
    "pause-after",
    "on-failure",
    "label",
    "env",
    "check",
    "machine",
)

# The API's name for each option that it reads itself.
_API_NAMES = {"in": "after", "from": "start", "for": "duration", "retries": "max_retries"}
_AS_TYPED = (
    "in",
    "every",
    "cron",
    "tz",
    "for",
    "missed",
    "overlap",
    "jitter",
    "timeout",
    "queue",
    "label",
    "key",
)
_COUNTS = {"times": 1, "retries": 0, "pause_after": 1}
_STARTS = ("at", "from")
_FIELDS = {
    _API_NAMES.get(name, name): flag(name) for name in (*_AS_TYPED, *_COUNTS, *_STARTS, "until", "arguments")
}


class _TakesCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """The rest of an unquoted value, as in `--at tomorrow 9am -- ls`, must not become the command."""
        after = len(args) - args.index("--") - 1 if "--" in args else None
        try:
            rest = super().parse_args(ctx, args)
        except click.NoSuchOption as problem:
            if after is not None:
                raise
            advice = "If it is the command's, put -- before the command."
            raise click.UsageError(f"{problem.format_message()} {advice}", ctx) from None
        words = list(ctx.params.get("command") or ())
        if after is not None and len(words) > after and not ctx.resilient_parsing:
            raise Refused(
                "invalid_command",
                f"{quoted(words[0])} stands before -- and belongs to no option. Put a value with spaces in "
                "quotes, such as --cron '0 9 * * *' or --at 'tomorrow 9am'.",
            )
        return rest


def _plan_options(hidden: tuple[str, ...] = ()) -> Callable[[click.Command], click.Command]:
    def declare(command: click.Command) -> click.Command:
        for name, metavar, text in _OPTIONS:
            # A value is collected each time that it is given, since click would silently keep only the last.
            kind: dict[str, Any] = {"metavar": metavar, "multiple": True} if metavar else {"default": None}
            command.params.append(click.Option([name], help=text, hidden=name[2:] in hidden, **kind))
        return command

    return declare


def _used(typed: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given. Blank stands for unused."""
    given = {}
    for name, value in typed.items():
        if isinstance(value, tuple) and name != "command":
            texts = [each for each in value if each.strip()]
            if name != "env" and len(distinct := list(dict.fromkeys(texts))) > 1:
                both = " and ".join(map(quoted, distinct[:2]))
                raise Refused("repeated_option", f"{flag(name)} was given as both {both}. Give it once.")
            value = tuple(texts) if name == "env" else next(iter(texts), None)
        if value not in (None, ()):
            given[name] = value
    return given


def _api_options(given: Mapping[str, Any], zone: str, now_ms: int, start_ms: int = 0) -> dict[str, Any]:
    """`start_ms` is when a schedule that is being edited starts."""
    options = {name: given[name] for name in _AS_TYPED if name in given}
    options |= {
        name: count(given[name], flag(name), least) for name, least in _COUNTS.items() if name in given
    }
    times = {name: parse_instant(given[name], zone, flag(name), now_ms) for name in _STARTS if name in given}
    if "until" in given:
        times["until"] = parse_end(given["until"], zone, "--until", now_ms, max([start_ms, *times.values()]))
    options |= {name: to_datetime(ms) for name, ms in times.items()}
    return {_API_NAMES.get(name, name): value for name, value in options.items()}


def _require_future(given: Mapping[str, Any], zone: str, now_ms: int) -> None:
    for name in ("at", "until"):
        if name in given and parse_instant(given[name], zone, flag(name), now_ms) < now_ms:
            second_ms = now_ms - now_ms % 1000
            now = format_instant(second_ms) if zone == "UTC" else f"{format_local(second_ms, zone)} in {zone}"
            message = (
                f"{flag(name)} {quoted(given[name])} is in the past: it is now {now}. Give a later time."
            )
            raise Refused("not_future", message)


@contextmanager
def _naming_times(given: Mapping[str, Any]) -> Iterator[None]:
    """Only the store can tell that a rule and a window do not meet, and it does not know what was typed."""
    try:
        yield
    except Refused as problem:
        if problem.code not in ("empty_window", "time_out_of_range") or "--" in problem.message:
            raise
        named = [name for name in ("in", "at", "every", "cron", "from", "for", "until") if name in given]
        typed = " with ".join(f"{flag(name)} {quoted(given[name])}" for name in named)
        raise Refused(problem.code, f"{typed}: {problem.message}") if typed else problem from None


def _is_stored(book: Book, plan: Plan) -> bool:
    """Start-up scripts add the same key again long after its time."""
    same_key = book.schedules(all=True, key=plan.key) if plan.key else []
    return any(old.state != "cancelled" and old.record.plan.same_as(plan) for old in same_key)


@_plan_options()
@click.command(cls=_TakesCommand)
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
def add(**typed: Any) -> None:
    """Schedule a command, a task or a prompt, with one of --in, --at, --every and --cron.

    \b
      duebook add --in 10m -- notify-send "Tea is ready"
      duebook add --cron '0 9 * * 1-5' -- 'make report > report.txt'
      duebook add --every 1h --task build_report --arguments '{"account_id": "a1"}'
      duebook add --at 17:30 --session ID --prompt "Check the deploy"

    A command that is one quoted string is read by the shell.
    """
    given = _used(typed)
    zone, work = chosen_zone(given.get("tz")), WorkOptions(given)
    options = work.read()
    action = options.pop("action")
    book = open_book()
    now_ms = book.operations.now()
    options |= _api_options(given, zone, now_ms) | {"tz": zone, "fields": _FIELDS}
    if not _is_stored(book, Plan(action, **options)):
        _require_future(given, zone, now_ms)
    with _naming_times(given):
        schedule = book.add(action, **options)
    heading = {"created": "Added", "edited": "Changed", "unchanged": "Already had"}[str(schedule.change)]
    reply(book, schedule, f"{heading} schedule {schedule.id}.", work.warnings, change=schedule.change)


@_plan_options(hidden=_FIXED)
@click.command(cls=_TakesCommand)
@schedule_argument
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--clear", metavar="NAME", multiple=True, help=f"Remove one of: {', '.join(_CLEARABLE)}.")
def edit(schedule_id: str, clear: tuple[str, ...], **typed: Any) -> None:
    """Change what is named, and keep the rest. Local times are read in the schedule's zone.

    \b
      duebook edit 3 --cron '0 8 * * *' --clear until
      duebook edit 3 -- ./backup.sh --full
    """
    given = _used(typed)
    names = [name.strip().lstrip("-").replace("_", "-") for each in clear for name in each.split(",")]
    cleared = tuple(values.choice(name, "--clear", _CLEARABLE).replace("-", "_") for name in names if name)
    if not given and not cleared:
        raise Refused("nothing_to_change", "Name what to change, such as --every 2h or --clear until.")
    for name in given:
        if name in _FIXED:
            raise Refused("invalid_action", f"{flag(name)} cannot be edited. Add a new schedule with it.")
        if name in cleared and name != "env":
            raise Refused("invalid_policy", f"{flag(name)} is both given and cleared. Do one of them.")
    book = open_book()
    now_ms, warnings = book.operations.now(), list[str]()
    unset = {_API_NAMES.get(name, name): None for name in cleared if name not in ("env", "check", "machine")}

    def options_for(old: Schedule) -> dict[str, Any]:
        shown = old.to_json()
        if shown["action"] == UNREADABLE or not isinstance(shown.get("arguments", {}), dict):
            raise Refused(UNREADABLE, f"Schedule {old.id} is unreadable. Delete it and add it again.")
        zone = chosen_zone(given.get("tz", old.zone))
        work = WorkOptions(given, old.record, cleared)
        options = work.read() | unset | _api_options(given, zone, now_ms, old.record.terms.start or 0)
        _require_future(given, zone, now_ms)
        warnings[:] = work.warnings
        return options

    with _naming_times(given):
        schedule = book.edit_with(schedule_id, options_for, _FIELDS)
    reply(book, schedule, f"Changed schedule {schedule.id}.", warnings)
