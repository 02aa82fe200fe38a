"""`duebook add` and `duebook edit`. Their flags come from the table of options, and from `cli.work`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click

from duebook import values
from duebook.book import Book
from duebook.cli.options import chosen_zone, open_book, schedule_argument
from duebook.cli.replies import reply
from duebook.cli.work import WORK_FLAGS, WorkOptions, flag_of
from duebook.errors import Refused, quoted
from duebook.options import ADD_OPTIONS, EDIT_OPTIONS, OPTIONS, RULES
from duebook.plans import Door, Plan
from duebook.report.views import Schedule
from duebook.time.instants import format_instant, format_local, parse_instant

_WHEN = ("after", "at", "every", "cron", "tz", "start", "duration", "until", "times", "exclude")
_FLAGS = {name: OPTIONS[name].flag for name in (*_WHEN, *ADD_OPTIONS) if OPTIONS[name].flag}
_FIXED = (*(name for name in _FLAGS if name not in EDIT_OPTIONS), "session")
_REPEATABLE = ("env", "exclude")
_CLEARABLE = {
    **{flag[2:]: name for name, flag in _FLAGS.items() if OPTIONS[name].clears and name not in _FIXED},
    **{name.replace("_", "-"): name for name in ("on_failure", "arguments", "env", "check", "machine")},
}


def _flag(name: str) -> str:
    return _FLAGS.get(name) or flag_of(name)


def _door(now_ms: int, zone: str | None = None) -> Door:
    return Door({name: _flag(name) for name in OPTIONS}, zone=zone, typed_at_ms=now_ms)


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
        rows = [(name, flag, OPTIONS[name].kind.metavar, OPTIONS[name].help) for name, flag in _FLAGS.items()]
        for name, flag, metavar, text in (*rows, *WORK_FLAGS):
            kind: dict[str, Any] = (
                {"metavar": metavar, "multiple": name in _REPEATABLE} if metavar else {"default": None}
            )
            command.params.append(click.Option([flag, name], help=text, hidden=name in hidden, **kind))
        return command

    return declare


def _used(typed: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given. Blank stands for unused."""
    lists = {name: tuple(each for each in typed[name] if each.strip()) for name in _REPEATABLE}
    return {name: value for name, value in {**typed, **lists}.items() if value not in (None, ())}


def _of_table(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name in _FLAGS}


def _require_future(given: Mapping[str, Any], zone: str, now_ms: int) -> None:
    """A program may mean a time that has passed, but a person has most likely mistyped it."""
    if "at" in given and parse_instant(given["at"], zone, "--at", now_ms) < now_ms:
        second_ms = now_ms - now_ms % 1000
        now = format_instant(second_ms) if zone == "UTC" else f"{format_local(second_ms, zone)} in {zone}"
        message = f"--at {quoted(given['at'])} is in the past: it is now {now}. Give a later time."
        raise Refused("not_future", message)


@contextmanager
def _naming_times(given: Mapping[str, Any]) -> Iterator[None]:
    """Only the store can tell that a rule and a window do not meet, and it does not know what was typed."""
    try:
        yield
    except Refused as problem:
        if problem.code not in ("empty_window", "not_future", "time_out_of_range") or "--" in problem.message:
            raise
        named = [name for name in (*RULES, "start", "duration", "until", "exclude") if name in given]
        typed = " with ".join(f"{_flag(name)} {quoted(given[name])}" for name in named)
        raise Refused(problem.code, f"{typed}: {problem.message}") if typed else problem from None


def _is_stored(book: Book, plan: Plan) -> bool:
    """Start-up scripts add the same key again long after its time."""
    same_key = book.schedules(all=True, key=plan.key, owner=plan.owner) if plan.key else []
    stored = [old.record.plan for old in same_key if old.state != "cancelled" and old.owner == plan.owner]
    return any(
        (old.at, old.terms.action.target, old.payload) == (plan.at, plan.terms.action.target, plan.payload)
        for old in stored
    )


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
    options = work.read() | _of_table(given)
    book = open_book(create=True)
    now_ms = book.now_ms()
    plan = _door(now_ms, zone).plan(options.pop("action"), **options)
    if not _is_stored(book, plan):
        _require_future(given, zone, now_ms)
    with _naming_times(given):
        schedule = book.add_plan(plan)
    heading = {"created": "Added", "edited": "Changed", "unchanged": "Already had"}[str(schedule.change)]
    reply(book, schedule, f"{heading} schedule {schedule.id}.", work.warnings, change=schedule.change)


@_plan_options(hidden=_FIXED)
@click.command(cls=_TakesCommand)
@schedule_argument
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--clear", metavar="NAME", multiple=True, help=f"Back to the default: {', '.join(_CLEARABLE)}.")
def edit(schedule_id: str, clear: tuple[str, ...], **typed: Any) -> None:
    """Change what is named, and keep the rest. Local times are read in the schedule's zone.

    \b
      duebook edit 3 --cron '0 8 * * *' --clear until
      duebook edit 3 -- ./backup.sh --full
    """
    given = _used(typed)
    names = [name.strip().lstrip("-").replace("_", "-") for each in clear for name in each.split(",")]
    cleared = tuple(_CLEARABLE[values.choice(name, "--clear", list(_CLEARABLE))] for name in names if name)
    if not given and not cleared:
        raise Refused("nothing_to_change", "Name what to change, such as --every 2h or --clear until.")
    for name in given:
        if name in _FIXED:
            raise Refused("invalid_action", f"{_flag(name)} cannot be edited. Add a new schedule with it.")
        if name in cleared and name != "env":
            raise Refused("invalid_policy", f"{_flag(name)} is both given and cleared. Do one of them.")
    book = open_book()
    now_ms, warnings = book.now_ms(), list[str]()

    def options_for(old: Schedule) -> dict[str, Any]:
        _require_future(given, chosen_zone(given.get("tz", old.zone)), now_ms)
        work = WorkOptions(given, old, cleared)
        options = dict.fromkeys(name for name in cleared if name in OPTIONS) | work.read() | _of_table(given)
        warnings[:] = work.warnings
        return options

    with _naming_times(given):
        schedule = book.edit_with(schedule_id, options_for, _door(now_ms))
    reply(book, schedule, f"Changed schedule {schedule.id}.", warnings)
