"""The commands that act on fires: cancel, kill, retry, dismiss and backfill."""

import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import click

from duebook.book import Book
from duebook.cli.listing import filter_options
from duebook.cli.options import chosen_zone, id_of_key, open_book, schedule_argument, wants_json
from duebook.cli.printing import complain, local_zone, print_json, print_json_list, say, warn
from duebook.errors import Refused
from duebook.failures import PAGE
from duebook.report.views import absences
from duebook.time.instants import format_human, to_datetime
from duebook.time.past import parse_since, parse_until

KILL_WAIT_S = 10


@click.command()
@click.argument("fire_id", metavar="FIRE")
def cancel(fire_id: str) -> None:
    """Cancel one waiting fire. Its schedule goes on."""
    book = open_book()
    book.cancel(fire_id)
    fire = book.fire(fire_id)
    if wants_json():
        print_json(fire.to_json())
    else:
        say(f"Cancelled fire {fire.id} of schedule {fire.schedule_id}.")


@click.command()
@click.argument("fire_id", metavar="FIRE")
def kill(fire_id: str) -> None:
    """Stop a running fire, on whichever machine it runs. It ends cancelled, with no retry, and its schedule goes on."""
    book = open_book()
    fire, deadline = book.kill(fire_id), time.monotonic() + KILL_WAIT_S
    while fire.state == "running" and time.monotonic() < deadline:
        time.sleep(0.05)
        fire = book.fire(fire)
    if wants_json():
        print_json(fire.to_json())
    elif fire.state == "running":
        say(f"Fire {fire.id} has been told to stop, and has not yet. It ends cancelled when it does.")
        say(f"Follow it with: duebook logs {fire.id} --follow")
    else:
        say(f"{'Stopped' if fire.attempt else 'Cancelled'} fire {fire.id} of schedule {fire.schedule_id}.")


def _choosing(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option("--schedule", metavar="ID", callback=id_of_key, help="Only this schedule's.")(
        filter_options(command)
    )
    return click.argument("fires", metavar="[FIRE...]", nargs=-1, callback=_ids)(command)


def _ids(context: click.Context, _: click.Parameter, typed: tuple[str, ...]) -> tuple[str, ...]:
    """`1,234` may be one id or two, and is left whole to be refused."""
    return tuple(each for each in re.split(r"\s+|,(?!\d{3}\b)", " ".join(typed)) if each)


def _chosen(
    book: Book, doing: str, fires: tuple[str, ...], schedule: str | None, **filters: Any
) -> dict[str, Any]:
    """The keywords for `Book.retry` or `Book.dismiss`."""
    if bool(fires) == any((schedule, *filters.values())):
        raise Refused(
            "invalid_selector", "Give either the fires' ids, or filters such as --state failed --since 1d."
        )
    since_ms = book.reader.filters(**filters, zone=local_zone(), flags=True).since
    filters["since"] = None if since_ms is None else to_datetime(since_ms)

    def progress(done: int, total: int) -> None:
        if total > PAGE:  # a terminal gets one line that is rewritten
            end = "\r" if done < total and sys.stderr.isatty() else "\n"
            print(f"{doing}: {done:,} of {total:,}", end=end, file=sys.stderr, flush=True)

    return filters | {"schedule": schedule, "progress": progress}


@click.command()
@_choosing
def retry(fires: tuple[str, ...], **filters: Any) -> None:
    """Run failed, missed or cancelled fires again, with their schedules' present work.

    Filters choose failed fires unless --state says otherwise, and pass over those already retried or dismissed.

    \b
      duebook retry 41 42
      duebook retry --task send_invoice --since 1d
    """
    book = open_book()
    made = book.retry(*fires, **_chosen(book, "Retrying", fires, **filters))
    if wants_json():
        print_json_list(fire.to_json() for fire in made)
    elif len(made) == 1:
        say(f"Made fire {made[0].id}, which runs fire {made[0].record.cause} again.")
        say(f"Follow it with: duebook logs {made[0].id} --follow")
    else:
        say(f"Retried {len(made):,} fires." if made or made.refused else "No such fire is left to retry.")
    if not made:
        warn(book.reader.likely_meant(filters["task"], filters["queue"]))
    alike = Counter(refusal.code for refusal in made.refused.values())
    for old, refusal in made.refused.items():
        if number := alike.pop(refusal.code, 0):
            others = f" and {number - 1:,} like it" if number > 1 else ""
            complain(f"Not retried: fire {old}{others}. {refusal.message}")
    warn(absences({fire.record.action.lane: fire.schedule for fire in made}.values()))
    sys.exit(1 if made.refused else 0)


@click.command()
@_choosing
def dismiss(fires: tuple[str, ...], **filters: Any) -> None:
    """Accept failed fires as they are, so that status no longer counts them. They can still be retried by id."""
    book = open_book()
    number = book.dismiss(*fires, **_chosen(book, "Dismissing", fires, **filters))
    if wants_json():
        print_json({"dismissed": number})
    else:
        say(
            f"Dismissed {number:,} failed fire{'s' * (number != 1)}."
            if number
            else "No such failure is left to dismiss."
        )
    if not number:
        warn(book.reader.likely_meant(filters["task"], filters["queue"]))


@click.command()
@schedule_argument
@click.option(
    "--from", "start", metavar="T", required=True, help="A time, or a length before now such as 7d."
)
@click.option(
    "--until",
    "--to",
    metavar="T",
    help="The end, which is left out. A date alone includes that day. Default: now.",
)
@click.option("--tz", metavar="ZONE", help="The zone of those times. Default: the schedule's.")
def backfill(schedule_id: str, start: str, until: str | None, tz: str | None) -> None:
    """Make a fire for each past occurrence of a schedule, in order, whether or not it has run before.

    The schedule's own window does not limit it.

    \b
      duebook backfill 3 --from 2030-03-01 --until 2030-03-07
    """
    book = open_book()
    schedule, now_ms = book.schedule(schedule_id), book.now_ms()
    zone = chosen_zone(tz or schedule.zone)
    start_at = to_datetime(parse_since(start, zone, "--from", now_ms))
    end_at = None if until is None else to_datetime(parse_until(until, zone, "--until", now_ms))
    made = book.backfill(schedule, start=start_at, until=end_at)
    if wants_json():
        print_json_list(fire.to_json() for fire in made)
    else:
        first, last = (format_human(fire.due_ms, zone) for fire in (made[0], made[-1]))
        say(
            f"Made fire {made[0].id}, for {first}."
            if len(made) == 1
            else f"Made {len(made):,} fires, for {first} to {last}."
        )
        options = schedule.to_json()
        if len(made) > 1 and options["overlap"] == "allow" and not options["lock"]:
            say(
                "They start in order and may run side by side, since the schedule allows overlap and has no lock."
            )
        say(f"Follow with: duebook fires {schedule.id}")
    warn(absences([made[0].schedule]))
