"""`duebook next`."""

from typing import Any

import click

from duebook.cli.options import chosen_zone, count, wants_json
from duebook.cli.printing import print_json_list, say, warn, when
from duebook.options import OPTIONS
from duebook.plans import Door
from duebook.report.upcoming import MAX_UPCOMING, preview
from duebook.time.clock import SystemClock
from duebook.time.cron.rule import parse_cron
from duebook.time.describe import cron_warnings, describe_exclusions
from duebook.time.instants import format_instant, parse_instant

_FLAGS = {
    name: OPTIONS[name].flag
    for name in ("cron", "every", "at", "after", "tz", "start", "until", "duration", "times", "exclude")
}


def _with_flags_of_add(command: click.Command) -> click.Command:
    command.params[:0] = [
        click.Option(
            [flag, name],
            metavar=OPTIONS[name].kind.metavar,
            help=OPTIONS[name].help,
            multiple=name == "exclude",
        )
        for name, flag in _FLAGS.items()
    ]
    return command


@_with_flags_of_add
@click.command("next")
@click.option("--after", "since", metavar="T", help="Count from this time. Default: now.")
@click.option("-n", "--limit", "n", metavar="N", help="How many. Default: 5.")
def next_times(since: str | None, n: str | None, **typed: Any) -> None:
    """Say what a rule means, and print the times that `duebook add` would give it. No store is used.

    \b
      duebook next --cron '0 9 * * friL'
      duebook next --every 2w --from '2030-03-12 10:00' --exclude 2030-12-24..2031-01-01
    """
    given = {name: value for name, value in typed.items() if value}
    zone, wanted = chosen_zone(given.get("tz")), count(n, "-n", 1, MAX_UPCOMING) or 5
    now_ms = since_ms = SystemClock().read()[0]
    plan = Door(_FLAGS, zone=zone, typed_at_ms=now_ms).plan("any", **given)
    zone = plan.terms.zone  # the rule may have brought its own
    if since:
        since_ms = parse_instant(since, zone, "--after", now_ms)
        plan = Door(_FLAGS, zone=zone, typed_at_ms=since_ms).plan("any", **given)
    schedule, terms = preview(plan, since_ms), plan.terms
    instants = schedule.coming_ms(wanted)
    if wants_json():
        print_json_list(map(format_instant, instants))
    else:
        heading = f"once ({zone})" if terms.kind == "once" else schedule.rule
        heading += f", except {describe_exclusions(terms.exclude)}" if terms.exclude else ""
        say("\n".join([heading, *(f"  {when(ms, now_ms, zone)}" for ms in instants)]))
    warn(cron_warnings(parse_cron(terms.cron, zone)) if terms.cron else ())
