"""`duebook queue`."""

from typing import Any

import click

from duebook import values
from duebook.cli.options import count, open_book, wants_json
from duebook.cli.printing import print_json, print_table, say
from duebook.errors import Refused
from duebook.queues import EVERY_QUEUE, Queue, parse_rate

_LIMITS = ("rate", "concurrency")


@click.command()
@click.argument("name", metavar="[NAME]", required=False)
@click.option("--rate", metavar="R", help="The most fires that may start, such as 5/s, 100/m or 20/15m.")
@click.option("--concurrency", metavar="N", help="The most fires that may run at once.")
@click.option("--clear", metavar="LIMIT", multiple=True, help="Remove the rate or the concurrency.")
def queue(name: str | None, rate: str | None, concurrency: str | None, clear: tuple[str, ...]) -> None:
    """Show or set a queue's limits, which hold across all workers. Fires that wait on a limit take no slot.

    \b
      duebook queue api --rate 5/s --concurrency 2
      duebook queue api --clear rate
    """
    cleared = [
        values.choice(each, "--clear", _LIMITS) for text in clear for each in text.split(",") if each.strip()
    ]
    if rate:
        parse_rate(rate, "--rate")
    given = {"rate": rate, "concurrency": count(concurrency, "--concurrency", 1)}
    limits: Any = dict.fromkeys(cleared) | {limit: value for limit, value in given.items() if value}
    if both := [limit for limit in cleared if limits[limit]]:
        raise Refused("invalid_policy", f"--{both[0]} is both given and cleared. Do one of them.")
    if name is None:
        if limits:
            raise Refused("invalid_name", "Name the queue, as in: duebook queue api --rate 5/s")
        shown = open_book().queues()
    elif limits:
        shown = [open_book(create=True).set_queue(name, **limits)]
    else:
        name = values.queue_name(name)
        shown = [next((each for each in open_book().queues() if each.name == name), Queue(name))]
    if wants_json():
        print_json(shown[0].to_json() if name else [each.to_json() for each in shown])
    elif shown:
        print_table(("QUEUE", "RATE", "CONCURRENCY", "STATE"), map(_row, shown))
    else:
        say("No queue has a limit or is paused. Set one with: duebook queue NAME --rate 5/s --concurrency 2")


def _row(queue: Queue) -> tuple[object, ...]:
    name = "(every queue)" if queue.name == EVERY_QUEUE else queue.name
    return name, queue.rate or "any", queue.concurrency or "any", "paused" if queue.paused else ""
