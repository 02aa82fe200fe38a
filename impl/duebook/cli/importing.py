"""`duebook import`: a crontab."""

from __future__ import annotations

import os
from functools import cache
from typing import TYPE_CHECKING

import attrs
import click

from duebook.cli.options import open_book, wants_json
from duebook.cli.printing import note, print_json_list, print_table, say, warn
from duebook.errors import Refused, quoted

if TYPE_CHECKING:
    from duebook.book import Book
    from duebook.report.views import Schedule
    from duebook.sources.crontab.importing import Import


@click.command()
@click.argument("file", type=click.Path(readable=False, allow_dash=True))
@click.option("--system", is_flag=True, help="Lines have a user after the time, as in /etc/crontab.")
@click.option("--dry-run", is_flag=True, help="Show what would be done, and store nothing.")
@click.option("--tz", metavar="ZONE", help="The zone of lines with no CRON_TZ. Default: this machine's.")
def import_crontab(file: str, system: bool, dry_run: bool, tz: str | None) -> None:
    """Import a crontab from FILE, or with - from standard input.

    Nothing is imported while any line is bad. Importing a file again brings its schedules up to date.

    \b
      crontab -l | duebook import -
    """
    from duebook.sources.crontab.formats import check_format
    from duebook.sources.crontab.importing import Import, key_prefix, refusal
    from duebook.sources.crontab.parsing import parse_crontab
    from duebook.time.zones import host_zone, parse_zone

    zone = parse_zone(tz, "--tz") if tz else None
    crontab = parse_crontab(_read(file), system=system)
    check_format(crontab, system=system)
    is_file = file != "-" and os.path.isfile(file) and not os.path.abspath(file).startswith("/dev/")
    book = _open(create=not (dry_run or crontab.errors), quietly=not dry_run)
    prefix = key_prefix(book.machine if book else "*")
    stored = {schedule.id: schedule for schedule in (book.declared(prefix) if book else ())}
    planned = Import(
        crontab,
        os.path.realpath(file) if is_file else None,
        cache(lambda: zone or host_zone()),
        prefix,
        [schedule.record for schedule in stored.values()],
    )
    by_key = {schedule.key: schedule.id for schedule in stored.values()}
    if book and not (dry_run or crontab.errors):
        added = book.add_many(planned.plans, deleting=[schedule.id for schedule in planned.cancelled])
        by_key |= zip((plan.key for plan in planned.plans), added, strict=True)
    ids = [by_key.get(line.plan.key) if line.plan else None for line in planned.lines]
    if dry_run or not crontab.errors:
        _report(planned, ids, dry_run)
    for remark in sorted(crontab.skipped, key=lambda remark: remark.line):
        note(f"Skipped line {remark.line}: {remark.why}")
    warn(f"line {r.line}: {r.why}" for r in sorted(crontab.warnings, key=lambda remark: remark.line))
    if crontab.errors:
        raise refusal(crontab)
    _tell_of_old_lines(planned, stored, dry_run)
    created = [
        each for line, each in zip(planned.lines, ids, strict=True) if each and line.change == "created"
    ]
    if book and created:
        note("Remove these lines from cron, or they will run twice.")
        remarked = {remark.why for remark in crontab.warnings}
        warn(warning for warning in book.schedule(created[0]).warnings if warning not in remarked)


def _read(file: str) -> str:
    from duebook.sources.crontab.parsing import MAX_CRONTAB_CHARS

    try:
        with click.open_file(file, "rb") as opened:
            data: bytes = opened.read(4 * MAX_CRONTAB_CHARS + 1)  # enough for the parser to refuse a huge one
    except OSError as problem:
        advice = "Give a crontab file, or - for standard input."
        raise Refused("invalid_crontab", f"FILE {quoted(file, 300)}: {problem.strerror}. {advice}") from None
    return data.decode(errors="surrogateescape")


def _open(*, create: bool, quietly: bool) -> Book | None:
    try:
        return open_book(create=create)
    except Refused as problem:
        if problem.code != "store_not_found" or create:
            raise
        if not quietly:
            note(f"{problem.message.partition('. ')[0]}, so every line is new.")
        return None


def _report(planned: Import, ids: list[int | None], dry_run: bool) -> None:
    lines = list(zip(planned.lines, ids, strict=True))
    if wants_json():
        print_json_list(
            attrs.asdict(line.entry) | {"id": each, "change": line.change} for line, each in lines
        )
        return
    rows = [
        (
            line.entry.line,
            each,
            line.change,
            line.entry.cron,
            line.plan and line.plan.terms.zone,
            line.entry.command,
        )
        for line, each in lines
    ]
    if rows:
        print_table(("Line", "ID", "Change", "Cron", "Zone", "Command"), rows, cut=["Command"])
    else:
        say("The crontab has no line to import.")
    if dry_run:
        say("This was a dry run: nothing was stored.")


def _tell_of_old_lines(planned: Import, stored: dict[int, Schedule], dry_run: bool) -> None:
    from duebook.sources.crontab.importing import sources

    for line in planned.lines:
        if line.old and line.change == "edited" and line.old.state == "paused":
            note(f"Line {line.entry.line} stays paused. To run it: duebook resume {line.old.id}")
    for gone in (stored[schedule.id] for schedule in planned.cancelled):
        verb = "Would cancel" if dry_run else "Cancelled"
        note(f"{verb} schedule {gone.id}, whose line is gone: {gone.action}, {gone.rule}")
    warn(
        f"Schedule {old.id} ({old.action}, {old.rule}) is from {quoted(', '.join(sources(old.record)), 500)}, "
        f"has no line here, and goes on. If it is an old line: duebook delete {old.id}"
        for old in (stored[schedule.id] for schedule in planned.left_running)
    )
