"""`duebook-verify defects`."""

import sys
from collections import Counter
from statistics import median

import click

from duebook_fuzz.arguments import COUNT, CannotRun, Seconds
from duebook_fuzz.defects import DEFECTS
from duebook_fuzz.defects.detection import Detection, detect
from duebook_fuzz.patching import StalePatchError

HEADING = f"{'defect':<27}{'caught':>7}{'median steps':>14}{'most steps':>12}{'most s':>8}  oracle"
DEFECT = click.Choice(list(DEFECTS), case_sensitive=False)


@click.command("defects")
@click.argument("names", nargs=-1, type=DEFECT, metavar="[DEFECT]...")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="The first seed.")
@click.option("--seeds", type=COUNT, default=1, help="Find each defect afresh on this many seeds.")
@click.option(
    "--seconds",
    type=Seconds(min=0, min_open=True),
    default=60,
    show_default=True,
    help="How long to look for one defect on one seed.",
)
@click.option("--clock-faults/--no-clock-faults", default=True, help="Steps, skew, suspends and reboots.")
@click.option("--list", "listing", is_flag=True, help="Say what each defect is, and run nothing.")
def command(
    names: tuple[str, ...], seed: int, seeds: int, seconds: float, clock_faults: bool, listing: bool
) -> None:
    """Put known faults into the product, one at a time, and see that the fuzzer finds each.

    The oracle is a divergence of the `reply`, the `state` or a `derived` column, or an `error`. After it comes
    the invariant that the product breaks in that step, if any.
    """
    names = names or tuple(DEFECTS)
    if listing:
        click.echo("\n".join(f"{name:<27}{DEFECTS[name].story}" for name in names))
        return
    click.echo(HEADING)
    survivors = []
    for name in names:
        try:
            found = [
                detect(name, each, seconds=seconds, clock_faults=clock_faults)
                for each in range(seed, seed + seeds)
            ]
        except StalePatchError as stale:
            raise CannotRun(f"The defect {name} no longer fits the product. {stale}") from None
        click.echo(row(name, found))
        if not all(each.oracle for each in found):
            survivors.append(name)
    click.echo(
        f"Not caught: {', '.join(survivors)}." if survivors else f"Caught: {len(names)} of {len(names)}."
    )
    sys.exit(1 if survivors else 0)


def row(name: str, found: list[Detection]) -> str:
    caught = [each for each in found if each.oracle]
    steps = [each.steps for each in found]
    oracles = Counter([each.oracle for each in caught])
    broken = Counter([each.invariant for each in caught if each.invariant])
    named = "; ".join(
        ", ".join(str(key) for key, _ in each.most_common()) for each in (oracles, broken) if each
    )
    return (
        f"{name:<27}{f'{len(caught)}/{len(found)}':>7}{median(steps):>14,.0f}{max(steps):>12,}"
        f"{max(each.seconds for each in found):>8.1f}  {named}"
    )
