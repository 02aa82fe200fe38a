"""The commands that act on one schedule or fire by hand."""

import click

from duebook.cli.options import open_book, schedule_argument, wants_json
from duebook.cli.printing import print_json, say, warn, when
from duebook.cli.replies import reply


@click.command()
@schedule_argument
def pause(schedule_id: str) -> None:
    """Stop a schedule from firing until it is resumed. A running fire finishes."""
    schedule = open_book().pause(schedule_id)
    if wants_json():
        print_json(schedule.to_json())
    else:
        say(f"Paused schedule {schedule.id}. Resume it with: duebook resume {schedule.id}")


@click.command()
@schedule_argument
def resume(schedule_id: str) -> None:
    """Let a paused schedule fire again. The occurrences of its pause are not made up, but a one-shot is."""
    book = open_book()
    schedule = book.resume(schedule_id)
    reply(book, schedule, f"Resumed schedule {schedule.id}.")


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
