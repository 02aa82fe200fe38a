"""`duebook list`, `fires` and `events`."""

from collections.abc import Callable
from itertools import islice
from typing import TypeVar

import click

from duebook.cli.options import complete_schedule, count, open_book, wants_json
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
from duebook.engine.paging import each_event, each_fire
from duebook.engine.presence import live_holders
from duebook.report.views import Fire, Schedule, event_json
from duebook.time.durations import DAY_MS, format_duration, format_relative
from duebook.time.instants import to_datetime

T = TypeVar("T")

PAGE = 50

_limit_option = click.option(
    "--limit", "-n", metavar="N", help=f"Show this many. Default: {PAGE}; with --json, all."
)
_of_schedule = click.argument("schedule_id", metavar="[ID]", required=False, shell_complete=complete_schedule)


def _show_page(
    fetch: Callable[[int], list[T]], limit: int | None, show: Callable[[list[T]], None], none: str
) -> None:
    wanted = PAGE if limit is None else limit
    found = fetch(wanted + 1)
    if not found:
        say(none)
        return
    show(found[:wanted])
    if len(found) > wanted:
        note(f"These are the first {wanted}. See more with --limit N, or all with --json.")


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
        now_ms = book.operations.now()
        rows = [(s.id, _state(s), _next(s, now_ms), _rule(s), s.record.terms.label or s.action) for s in page]
        print_table(("ID", "STATE", time_heading("NEXT"), "RULE", "ACTION"), rows, cut=("RULE", "ACTION"))
        if any(s.state == "active" for s in page) and not live_holders(book.operations):
            warn(["No worker is running. Start one with: duebook serve"])

    if wants_json():
        print_json_list(
            each.to_json() for each in book.each_schedule(all=ended, key=key, owner=owner, limit=most)
        )
    else:
        advice = "Add one with duebook add." if ended else "See the ended ones with --all."
        _show_page(fetch, most, show, f"No schedules. {advice}")


def _state(schedule: Schedule) -> str:
    return "failing" if schedule.state == "active" and schedule.record.streak else schedule.state


def _next(schedule: Schedule, now_ms: int) -> str:
    if (due_ms := schedule.record.next_due) is None:
        return "fired, still open" if schedule.record.open and schedule.state == "active" else ""
    form = "%a %H:%M" if abs(due_ms - now_ms) < 6 * DAY_MS else "%Y-%m-%d %H:%M"
    return f"{to_datetime(due_ms, local_zone()):{form}}, {format_relative(due_ms - now_ms)}"


def _rule(schedule: Schedule) -> str:
    if schedule.record.terms.kind == "once" and schedule.record.next is not None:
        return "once"
    return schedule.rule.removesuffix(f" ({local_zone()})")


@click.command()
@_of_schedule
@_limit_option
def fires(schedule_id: str | None, limit: str | None) -> None:
    """List the fires of one schedule or of all, newest first."""
    most, book = count(limit, "--limit"), open_book()
    number = None if schedule_id is None else book.schedule(schedule_id).id

    def show(page: list[Fire]) -> None:
        rows = [(f.id, f.schedule_id, f.state, brief_time(f.record.due), _took(f), _detail(f)) for f in page]
        print_table(
            ("FIRE", "SCHEDULE", "STATE", time_heading("DUE"), "TOOK", "DETAIL"), rows, cut=("DETAIL",)
        )

    if wants_json():
        print_json_list(Fire(each).to_json() for each in islice(each_fire(book.operations, number), most))
    else:
        _show_page(lambda n: book.fires(schedule_id, limit=n), most, show, "No fires.")


def _took(fire: Fire) -> str:
    started_ms, ended_ms = fire.record.started, fire.record.ended
    if started_ms is None or ended_ms is None or ended_ms < started_ms:
        return ""
    took_ms = ended_ms - started_ms
    return format_duration(took_ms if took_ms < 1000 else round(took_ms, -3))


def _detail(fire: Fire) -> str:
    from duebook.report.explain import last_line

    parts = [
        fire.kind if fire.kind != "occurrence" else "",
        f"{fire.coalesced:,} coalesced" if fire.coalesced > 1 else "",
        f"attempt {fire.attempt}" if fire.attempt > 1 else "",
        last_line(fire.error) or (f"exit {fire.exit_code}" if fire.exit_code is not None else ""),
    ]
    return ", ".join(filter(None, parts))


@click.command()
@_of_schedule
@_limit_option
def events(schedule_id: str | None, limit: str | None) -> None:
    """List the events of one schedule or of the whole store, newest first."""
    from duebook.core.records import Event
    from duebook.report.explain import explain_event

    most, book = count(limit, "--limit"), open_book()
    number = None if schedule_id is None else book.schedule(schedule_id).id
    if wants_json():
        print_json_list(map(event_json, islice(each_event(book.operations, number), most)))
        return

    def show(page: list[Event]) -> None:
        rows = [(brief_time(e.at), e.schedule, explain_event(e, local_zone())) for e in page]
        print_table((time_heading("TIME"), "SCHEDULE", "EVENT"), rows, wrap=True)

    _show_page(lambda n: book.operations.events(number, limit=n), most, show, "No events.")
