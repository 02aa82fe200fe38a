"""`duebook approve`: the user's yes to a command that an agent scheduled."""

import sys

import click

from duebook.cli.options import open_book, optional_schedule_argument, wants_json
from duebook.cli.printing import one_line, print_json, print_json_list, print_table, say
from duebook.errors import Refused
from duebook.report.views import Schedule
from duebook.work.command import typed


@click.command()
@optional_schedule_argument
@click.option("--yes", "-y", is_flag=True, help="Do not ask, even in a terminal.")
def approve(schedule_id: str | None, yes: bool) -> None:
    """Let the check or the job of a schedule run. With no ID, list those that wait for this.

    To refuse one, delete it.
    """
    from duebook.hosting import command_of

    book = open_book()
    if schedule_id is None:
        return _list([each for each in book.each_schedule() if not each.approved])
    schedule = book.schedule(schedule_id)
    if (command := command_of(schedule)) is None:
        raise Refused("invalid_action", f"Schedule {schedule.id} runs no command, so it needs no approval.")
    shown = f"in {one_line(command.cwd)}, {schedule.rule}:\n    {one_line(typed(command.argv))}"
    if not schedule.approved:
        if sys.stdin.isatty() and not yes:
            click.confirm(f"Schedule {schedule.id} would run this {shown}\nApprove it?", abort=True, err=True)
        schedule = book.hosting.approve(schedule)
    if wants_json():
        return print_json(schedule.to_json() | {"approved": True})
    return say(f"Schedule {schedule.id} is approved to run this {shown}")


def _list(waiting: list[Schedule]) -> None:
    from duebook.hosting import command_of

    if wants_json():
        print_json_list(each.to_json() for each in waiting)
    elif waiting:
        commands = [(each, command) for each in waiting if (command := command_of(each))]
        print_table(
            ("ID", "RULE", "FOLDER", "COMMAND"), [(s.id, s.rule, c.cwd, typed(c.argv)) for s, c in commands]
        )
    else:
        say("No command is waiting for approval.")
