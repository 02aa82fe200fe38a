"""`duebook show`."""

import click

from duebook.cli.options import chosen_zone, open_book, schedule_argument, wants_json
from duebook.cli.printing import print_fields, print_json, print_table, say, warn
from duebook.cli.replies import particulars, reply, summary
from duebook.time.instants import format_instant, to_datetime

TRAIL, WAITING = 12, 3


@click.command()
@schedule_argument
@click.option(
    "--at", metavar="T", help="Say what became of this time. 09:00 is the latest 09:00 that has passed."
)
@click.option("--tz", metavar="ZONE", help="The zone of --at and of the events. Default: the schedule's.")
def show(schedule_id: str, at: str | None, tz: str | None) -> None:
    """Show a schedule and its latest events, or say why it did or did not run at one time."""
    book = open_book()
    schedule, now_ms = book.schedule(schedule_id), book.now_ms()
    zone = chosen_zone(tz or schedule.zone)
    if at:
        at_ms = book.reader.time_asked(schedule, at, zone, "--at")
        answer = book.reader.why(schedule.id, at_ms, zone)
        if wants_json():
            print_json(schedule.to_json() | {"why": {"at": format_instant(at_ms), **answer._asdict()}})
        else:
            say("\n".join(answer.sentences))
        return
    trail = book.reader.events(schedule.id, size=TRAIL).rows
    waits = {fire.id: words for fire in book.reader.waiting(schedule, WAITING) if (words := fire.waits_for)}
    if wants_json():
        waiting = [{"fire_id": fire, "waits_for": words} for fire, words in waits.items()]
        reply(
            book, schedule, "", waiting=waiting, trail=[e.to_json() | {"text": e.words(zone)} for e in trail]
        )
        return
    say(f"Schedule {schedule.id}: {schedule.state}")
    waiting_fields = [(f"Fire {fire}", f"waits for {words}") for fire, words in waits.items()]
    print_fields([*summary(schedule, now_ms)[1:], *particulars(schedule, now_ms), *waiting_fields])
    rows = [(f"{to_datetime(e.at_ms, zone):%Y-%m-%d %H:%M:%S}", e.words(zone)) for e in trail]
    due_ms = schedule.next_ms
    if due_ms is not None and due_ms < now_ms - 1000:
        rows.insert(0, ("now", book.reader.why(schedule.id, due_ms, zone).sentences[0]))
    say()
    print_table((f"TIME ({zone})", "LATEST EVENTS"), rows, wrap=True)
    warn(schedule.warnings)
