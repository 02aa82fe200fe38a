"""The commands that pause, resume, trigger and delete schedules."""

from collections.abc import Callable

import click

from duebook import values
from duebook.book import Book
from duebook.cli.options import open_book, optional_schedule_argument, schedule_argument, wants_json
from duebook.cli.printing import print_json, print_json_list, say, warn, when
from duebook.cli.replies import reply
from duebook.errors import Refused
from duebook.time.durations import parse_duration
from duebook.time.instants import parse_end, to_datetime


def _one_or_many(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option(
        "--queue", "queues", metavar="Q", multiple=True, help="This queue. May be repeated."
    )(command)
    command = click.option("--all", "everything", is_flag=True, help="Every queue.")(command)
    return optional_schedule_argument(command)


def _queues(schedule_id: str | None, everything: bool, queues: tuple[str, ...]) -> list[str | None]:
    """None stands for every queue, and an empty list for the schedule."""
    named: list[str | None] = [values.queue_name(each, "--queue") for each in queues if each.strip()]
    if (schedule_id is not None) + everything + bool(named) != 1:
        raise Refused("invalid_selector", "Give one of a schedule's ID, --queue Q and --all.")
    return [None] if everything else named


@click.command()
@_one_or_many
@click.option("--until", metavar="T", help="Resume the schedule then. A date alone includes that day.")
@click.option("--for", "length", metavar="D", help="Resume the schedule after this long.")
def pause(
    schedule_id: str | None, everything: bool, queues: tuple[str, ...], until: str | None, length: str | None
) -> None:
    """Stop a schedule from firing, or with --all or --queue stop fires from starting. What is running finishes.

    A paused schedule makes no fires. In a paused queue they are made, and wait until it is resumed or their
    schedule's window ends.
    """
    chosen = _queues(schedule_id, everything, queues)
    if (until and length) or (chosen and (until or length)):
        raise Refused(
            "invalid_selector", "Give at most one of --until and --for, and only with a schedule's ID."
        )
    book = open_book()
    if schedule_id is None:
        for queue in chosen:
            book.pause_all(queue)
            warn(book.reader.likely_meant(queue=queue))
        flags = "--all" if everything else " ".join(f"--queue {queue}" for queue in chosen)
        return _say_of_queues(book, f"Paused {_named(chosen)}. Fires will wait until: duebook resume {flags}")
    zone, now_ms, end_ms = book.schedule(schedule_id).zone, book.now_ms(), None
    if until:
        end_ms = parse_end(until, zone, "--until", now_ms)
    elif length:
        end_ms = now_ms + parse_duration(length, "--for")
    schedule = book.pause(schedule_id, None if end_ms is None else to_datetime(end_ms))
    if wants_json():
        print_json(schedule.to_json())
    elif end_ms is not None:
        say(f"Paused schedule {schedule.id} until {when(end_ms, now_ms, zone)}.")
    else:
        say(f"Paused schedule {schedule.id}. Resume it with: duebook resume {schedule.id}")
    return None


@click.command()
@_one_or_many
def resume(schedule_id: str | None, everything: bool, queues: tuple[str, ...]) -> None:
    """Let a paused schedule or queue go on. A schedule's paused occurrences are not made up, but a one-shot is."""
    chosen, book = _queues(schedule_id, everything, queues), open_book()
    if schedule_id is not None:
        schedule = book.resume(schedule_id)
        return reply(book, schedule, f"Resumed schedule {schedule.id}.")
    paused = [queue.name for queue in book.queues() if queue.paused]
    for queue in chosen:
        book.resume_all(queue)
    freed = [queue for queue in chosen if queue in paused or (queue is None and paused)]
    return _say_of_queues(book, f"Resumed {_named(freed)}." if freed else "Nothing of that was paused.")


def _named(queues: list[str | None]) -> str:
    return " and ".join("every queue" if queue is None else f"queue {queue}" for queue in queues)


def _say_of_queues(book: Book, message: str) -> None:
    if wants_json():
        print_json_list(queue.to_json() for queue in book.queues())
    else:
        say(message)


@click.command()
@schedule_argument
def trigger(schedule_id: str) -> None:
    """Make one extra fire now. The schedule's own times stay as they are."""
    book = open_book()
    fire = book.trigger(schedule_id)
    schedule = book.schedule(fire.schedule_id)
    message, due_ms = (
        f"Made fire {fire.id}, an extra fire of schedule {schedule.id}.",
        schedule.next_ms,
    )
    if due_ms is not None:
        stays = "The one-shot stays armed for" if schedule.kind == "once" else "Its next is still"
        message += f"\n{stays} {when(due_ms, book.now_ms(), schedule.zone)}."
    warnings = schedule.warnings
    if wants_json():
        next_fire = schedule.to_json()["next_fire"]
        more = {"next_fire": next_fire, "message": message.replace("\n", " "), "warnings": warnings}
        print_json(fire.to_json() | more)
    else:
        say(f"{message}\nFollow it with: duebook logs {fire.id} --follow")
    warn(warnings)


@click.command()
@schedule_argument
def delete(schedule_id: str) -> None:
    """Cancel a schedule and its waiting fires. A running fire finishes, and the history is kept."""
    book = open_book()
    deleted = book.delete(schedule_id)
    schedule = book.schedule(schedule_id)
    if wants_json():
        print_json(schedule.to_json() | {"deleted": deleted})
    elif deleted:
        say(
            f"Deleted schedule {schedule.id}.{' What is running will finish.' if schedule.record.open else ''}"
        )
    else:
        say(f"Schedule {schedule.id} had already ended ({schedule.state}).")
