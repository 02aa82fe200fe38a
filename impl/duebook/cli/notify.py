"""`duebook notify`."""

import sys

import click

from duebook.cli.options import open_book, wants_json
from duebook.cli.printing import print_json, print_json_list, print_table, say


@click.group()
def notify() -> None:
    """Be told of failures by mail, chat, phone or webhook.

    Workers tell every target of a fire that failed for good, a schedule that paused itself, a prompt that cannot be
    delivered, and a schedule with no success within its --alert-after.
    """


@notify.command()
@click.argument("url")
def add(url: str) -> None:
    """Add a target, by a URL that Apprise knows.

    \b
      mailtos://USER:PASSWORD@example.com
      ntfy://TOPIC
      jsons://HOST/PATH

    Give - to read the URL from stdin, which keeps it out of the shell's history.
    """
    if url == "-":
        url = sys.stdin.readline(10_000)
    target, is_new = open_book(create=True).reader.targets().add(url)
    if wants_json():
        print_json(target.to_json() | {"change": "created" if is_new else "unchanged"})
    else:
        said = f"Added target {target.id}" if is_new else f"It is target {target.id} already"
        say(f"{said}: {target.shown}\nTry it with: duebook notify test {target.id}")


@notify.command("list")
def list_targets() -> None:
    """List the targets, without their secrets."""
    targets = open_book().reader.targets().all()
    if wants_json():
        print_json_list(target.to_json() for target in targets)
    elif not targets:
        say("No targets. Add one with: duebook notify add URL")
    else:
        rows = [(each.id, each.shown, each.sent, each.waiting, each.error) for each in targets]
        print_table(("ID", "TARGET", "SENT", "WAITING", "LAST ERROR"), rows, wrap=True)


@notify.command()
@click.argument("name", metavar="[ID]", required=False)
def test(name: str | None) -> None:
    """Send a message now, to one target or to all. Exits with 1 if any did not take it."""
    tried = open_book().reader.targets().test(name)
    if wants_json():
        print_json_list(
            {"id": t.id, "target": t.shown, "ok": error is None, "error": error} for t, error in tried
        )
    else:
        for target, error in tried:
            say(f"Target {target.id}, {target.shown}: {'sent.' if error is None else f'failed. {error}'}")
    click.get_current_context().exit(int(any(error for _, error in tried)))


@notify.command()
@click.argument("name", metavar="ID")
def remove(name: str) -> None:
    """Remove a target, with any message that waits for it."""
    target = open_book().reader.targets().remove(name)
    if wants_json():
        print_json(target.to_json())
    else:
        say(f"Removed target {target.id}: {target.shown}")
