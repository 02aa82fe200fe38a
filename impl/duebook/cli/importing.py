"""`duebook import`: a crontab."""

from __future__ import annotations

import os
from functools import cache
from typing import TYPE_CHECKING, Any

import attrs
import click

from duebook.cli.options import open_book, wants_json
from duebook.cli.printing import note, print_json_list, print_table, say, warn
from duebook.errors import Refused, quoted

if TYPE_CHECKING:
    from duebook.sources.crontab.importing import Import, Line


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
    from duebook.sources.crontab.importing import Import, refusal
    from duebook.sources.crontab.parsing import parse_crontab
    from duebook.time.zones import host_zone, parse_zone

    zone = parse_zone(tz, "--tz") if tz and tz.strip() else None
    crontab = parse_crontab(_read(file), system=system)
    is_file = file != "-" and os.path.isfile(file) and not os.path.abspath(file).startswith("/dev/")
    source = os.path.realpath(file) if is_file else None
    planned = Import(open_book(), crontab, source, cache(lambda: zone or host_zone()))
    if not (dry_run or crontab.errors):
        planned.store()
    if dry_run or not crontab.errors:
        _report(planned, dry_run)
    for remark in sorted(crontab.skipped, key=lambda remark: remark.line):
        note(f"Skipped line {remark.line}: {remark.why}")
    warn(f"line {r.line}: {r.why}" for r in sorted(crontab.warnings, key=lambda remark: remark.line))
    if crontab.errors:
        raise refusal(crontab)
    _advise(planned, dry_run, {remark.why for remark in crontab.warnings})


def _read(file: str) -> str:
    from duebook.sources.crontab.parsing import MAX_CRONTAB_CHARS

    try:
        with click.open_file(file, "rb") as opened:
            data: bytes = opened.read(4 * MAX_CRONTAB_CHARS + 1)  # enough for the parser to refuse a huge one
    except OSError as problem:
        advice = "Give a crontab file, or - for standard input."
        raise Refused("invalid_crontab", f"FILE {quoted(file, 300)}: {problem.strerror}. {advice}") from None
    return data.decode(errors="surrogateescape")


def _report(planned: Import, dry_run: bool) -> None:
    if wants_json():
        print_json_list(map(_line_json, planned.lines))
        return
    rows = [
        (
            line.entry.line,
            line.schedule and line.schedule.id,
            line.change,
            line.entry.cron,
            line.plan and line.plan.terms.zone,
            line.entry.command,
        )
        for line in planned.lines
    ]
    if rows:
        print_table(("Line", "ID", "Change", "Cron", "Zone", "Command"), rows, cut=["Command"])
    else:
        say("The crontab has no line to import.")
    if dry_run:
        say("This was a dry run: nothing was stored.")


def _line_json(line: Line) -> dict[str, Any]:
    return attrs.asdict(line.entry) | {"id": line.schedule and line.schedule.id, "change": line.change}


def _advise(planned: Import, dry_run: bool, remarked: set[str]) -> None:
    from duebook.sources.crontab.importing import sources

    for gone in planned.cancelled:
        verb = "Would cancel" if dry_run else "Cancelled"
        note(f"{verb} schedule {gone.id}, whose line is gone: {gone.action}, {gone.rule}")
    warn(
        f"Schedule {old.id} ({old.action}, {old.rule}) is from {quoted(', '.join(sources(old)), 500)}, "
        f"has no line here, and goes on. If it is an old line: duebook delete {old.id}"
        for old in planned.left_running
    )
    created = [line.schedule for line in planned.lines if line.change == "created" and line.schedule]
    if created:
        note("Remove these lines from cron, or they will run twice.")
        warn(warning for warning in created[0].warnings if warning not in remarked)
