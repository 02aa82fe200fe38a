"""`duebook next`."""

import click

from duebook.cli.options import chosen_zone, count, wants_json
from duebook.cli.printing import print_json_list, say, warn, when
from duebook.errors import Refused
from duebook.report.upcoming import MAX_UPCOMING, upcoming
from duebook.time.clock import SystemClock
from duebook.time.cron.rule import parse_cron
from duebook.time.describe import cron_warnings, describe_cron
from duebook.time.instants import format_instant, from_datetime, parse_instant, to_datetime


@click.command("next")
@click.option("--cron", metavar="EXPR", default="", help="A cron rule such as '0 9 * * 1-5'.")
@click.option("--at", metavar="T", default="", help="A time such as 2030-03-01T09:00.")
@click.option(
    "--tz", metavar="ZONE", help="The zone of the rule and of local times. Default: this machine's."
)
@click.option("--after", metavar="T", default="", help="Count from this time. Default: now.")
@click.option("-n", "--limit", "n", metavar="N", help="How many. Default: 5.")
def next_times(cron: str, at: str, tz: str | None, after: str, n: str | None) -> None:
    """Print a cron rule's next times, or the instant that a time names. No store is used."""
    if bool(cron.strip()) == bool(at.strip()):
        raise Refused(
            "invalid_selector", "Give exactly one of --cron EXPR and --at T, such as --cron '0 9 * * *'."
        )
    zone, wanted = chosen_zone(tz), count(n, "-n", 1, MAX_UPCOMING) or 5
    now_ms = SystemClock().read()[0]
    after_ms = parse_instant(after, zone, "--after", now_ms) if after.strip() else now_ms
    if at.strip():
        heading, warnings, instants = "once", [], [parse_instant(at, zone, "--at", after_ms)]
    else:
        rule = parse_cron(cron, zone, "--cron")
        heading, warnings = describe_cron(rule), cron_warnings(rule)
        moments = upcoming(cron, tz=zone, after=to_datetime(after_ms), n=wanted)
        instants = [from_datetime(moment, "--cron") for moment in moments]
    if wants_json():
        print_json_list(map(format_instant, instants))
    else:
        say("\n".join([f"{heading} ({zone})", *(f"  {when(ms, now_ms, zone)}" for ms in instants)]))
    warn(warnings)
