"""`duebook list`, `fires` and `events`."""

from collections.abc import Callable
from itertools import islice
from typing import Any, TypeVar

import click

from duebook.cli.options import count, open_book, optional_schedule_argument, wants_json
from duebook.cli.printing import (
    brief_time,
    local_zone,
    note,
    print_json_list,
    print_table,
    say,
    time_heading,
    warn,
)
from duebook.report.events import Event, last_line
from duebook.report.filters import NO_FILTERS, STATES
from duebook.report.views import Fire, Schedule, absences
from duebook.time.durations import DAY_MS, format_duration, format_relative
from duebook.time.instants import to_datetime

T = TypeVar("T")

PAGE = 50
WARNINGS = 5

_limit_option = click.option(
    "--limit", "-n", metavar="N", help=f"Show this many. Default: {PAGE}; with --json, all."
)


def _show_page(
    fetch: Callable[[int], list[T]], limit: int | None, show: Callable[[list[T]], None], none: str
) -> bool:
    """Returns whether there was anything to show."""
    wanted = PAGE if limit is None else limit
    found = fetch(wanted + 1)
    if not found:
        say(none)
        return False
    show(found[:wanted])
    if len(found) > wanted:
        note(f"These are the first {wanted}. See more with --limit N, or all with --json.")
    return True


@click.command("list")
@click.option("--all", "-a", "ended", is_flag=True, help="Also those that have ended; newest first.")
@click.option("--key", metavar="K", help="Only the one with this key.")
@click.option("--owner", metavar="NAME", help="Only this owner's.")
@_limit_option
def list_schedules(ended: bool, key: str | None, owner: str | None, limit: str | None) -> None:
    """List the active and paused schedules, soonest first."""
    most, book = count(limit, "--limit"), open_book()

    def fetch(limit: int | None) -> list[Schedule]:
        return book.schedules(all=ended, key=key, owner=owner, limit=limit)

    def show(page: list[Schedule]) -> None:
        now_ms = book.now_ms()
        if not ended:  # the store's order also counts times at which nothing fires, such as an alert's
            page.sort(key=lambda each: (each.next_ms is None, each.next_ms or 0))
        rows = [(s.id, _state(s), _next(s, now_ms), _rule(s), s.label or s.action) for s in page]
        print_table(("ID", "STATE", time_heading("NEXT"), "RULE", "ACTION"), rows, cut=("RULE", "ACTION"))
        warn(absences(s for s in page if s.state == "active")[:WARNINGS])

    if wants_json():
        print_json_list(
            each.to_json() for each in book.each_schedule(all=ended, key=key, owner=owner, limit=most)
        )
    else:
        advice = "Add one with duebook add." if ended else "See the ended ones with --all."
        _show_page(fetch, most, show, f"No schedules. {advice}")


def _state(schedule: Schedule) -> str:
    if not schedule.approved and not schedule.ended:
        return "unapproved"
    return "failing" if schedule.state == "active" and schedule.failures_in_a_row else schedule.state


def _next(schedule: Schedule, now_ms: int) -> str:
    if (due_ms := schedule.next_ms) is None:
        if (until_ms := schedule.paused_until_ms) is not None:
            return f"resumes {format_relative(until_ms - now_ms)}"
        return "fired, still open" if schedule.record.open and schedule.state == "active" else ""
    form = "%a %H:%M" if abs(due_ms - now_ms) < 6 * DAY_MS else "%Y-%m-%d %H:%M"
    return f"{to_datetime(due_ms, local_zone()):{form}}, {format_relative(due_ms - now_ms)}"


def _rule(schedule: Schedule) -> str:
    if schedule.kind == "once" and schedule.next_ms is not None:
        return "once"
    return schedule.rule.removesuffix(f" ({local_zone()})")


def filter_options(command: Callable[..., T]) -> Callable[..., T]:
    """The flags that choose fires. The command gets them as the keywords of `Reader.filters`."""
    for option in (
        click.option(
            "--outstanding",
            default=None,
            is_flag=True,
            help="Only failed one-shots that nobody has retried or dismissed.",
        ),
        click.option(
            "--since", metavar="T", help="Only those that are open or have ended since: 1d, 09:00 or a date."
        ),
        click.option("--queue", metavar="Q", help="Only this queue's."),
        click.option("--task", metavar="NAME", help="Only this task's."),
        click.option("--state", metavar="S", help=f"Only those in this state: {', '.join(STATES)}."),
    ):
        command = option(command)
    return command


@click.command()
@optional_schedule_argument
@filter_options
@_limit_option
def fires(schedule_id: str | None, limit: str | None, **given: Any) -> None:
    """List the fires of one schedule or of all, newest first."""
    most, book = count(limit, "--limit"), open_book()
    number = None if schedule_id is None else book.schedule(schedule_id).id
    filters = book.reader.filters(zone=local_zone(), flags=True, **given)

    def show(page: list[Fire]) -> None:
        rows = [
            (f.id, f.schedule_id, f.state, brief_time(f.due_ms), _took(f), f.name, _detail(f)) for f in page
        ]
        headings = ("FIRE", "SCHEDULE", "STATE", time_heading("DUE"), "TOOK", "WORK", "DETAIL")
        print_table(headings, rows, cut=("WORK", "DETAIL"))

    if wants_json():
        print_json_list(each.to_json() for each in islice(book.reader.each_fire(number, filters), most))
    else:
        none = "No fires." if filters == NO_FILTERS else "No fires match."
        if not _show_page(lambda n: book.reader.fires(number, filters, limit=n), most, show, none):
            warn(book.reader.likely_meant(filters.task, filters.queue))


def _took(fire: Fire) -> str:
    if (took_ms := fire.took_ms) is None:
        return ""
    return format_duration(took_ms if took_ms < 1000 else round(took_ms, -3))


def _detail(fire: Fire) -> str:
    parts = [
        fire.kind if fire.kind != "occurrence" else "",
        f"{fire.coalesced:,} coalesced" if fire.coalesced > 1 else "",
        f"attempt {fire.attempt}" if fire.attempt > 1 else "",
        fire.handled,
        "being killed" if fire.state == "running" and fire.record.killed else "",
        (wait := fire.waits_for) and f"waits for {wait}",
        last_line(fire.error) or (f"exit {fire.exit_code}" if fire.exit_code is not None else ""),
    ]
    return ", ".join(filter(None, parts))


@click.command()
@optional_schedule_argument
@_limit_option
def events(schedule_id: str | None, limit: str | None) -> None:
    """List the events of one schedule or of the whole store, newest first."""
    most, book = count(limit, "--limit"), open_book()
    number = None if schedule_id is None else book.schedule(schedule_id).id
    if wants_json():
        print_json_list(each.to_json() for each in islice(book.reader.each_event(number), most))
        return

    def show(page: list[Event]) -> None:
        rows = [(brief_time(e.at_ms), e.schedule_id, e.words(local_zone())) for e in page]
        print_table((time_heading("TIME"), "SCHEDULE", "EVENT"), rows, wrap=True)

    _show_page(lambda n: book.reader.events(number, size=n).rows, most, show, "No events.")
