"""EXP-24: the rules keep promises 2 to 7, and each promise's check catches the old rules that broke it."""

import sys
from itertools import count

import click

from duebook_fuzz.campaign import fuzz
from duebook_fuzz.commands.fuzz import report
from duebook_fuzz.defects.old_rules import OLD_RULES, restored
from duebook_fuzz.explore.search import Bounds, survey
from duebook_fuzz.subject.product import Product

RUN_STEPS = 300
MOST_STEPS = 300_000
ROW = "{:<25}{:<9}{:<8}{:>6}{:>9}   {}"


def is_caught(name: str, explore: bool) -> bool:
    """By its own promise: another oracle that happens to speak first does not count."""
    rule, steps, seeds, caught = OLD_RULES[name], 0, count(), None
    with restored(name):
        while steps < MOST_STEPS and not caught:
            tally = fuzz(None, seeds, run_steps=RUN_STEPS, steps=MOST_STEPS - steps)
            steps += tally.steps
            caught = tally.finding if tally.finding and tally.finding.failure.oracle == rule.promise else None
        found = survey(rule.world, Bounds(ticks=2, upsets=1)) if rule.world and explore else None
    oracle = found.breach[0].oracle if found and found.breach else None
    searched = f"{oracle or 'NOTHING'} in `{found.world}`, within {found.states:,} states" if found else ""
    print(
        ROW.format(
            name,
            rule.promise,
            "yes" if caught else "NO",
            caught.seed if caught else "",
            f"{steps:,}",
            searched,
        )
    )
    return bool(caught) and (not found or oracle == rule.promise)


@click.command()
@click.option("--quick", is_flag=True, help="No search of small worlds, and 5,000 steps of today's rules.")
def main(quick: bool) -> None:
    print(ROW.format("old rule", "promise", "caught", "seed", "steps", "by the search"))
    caught = [is_caught(name, explore=not quick) for name in OLD_RULES]
    print(f"{sum(caught)} of {len(caught)} old rules are caught by their promises.")
    tally = fuzz(Product, count(), run_steps=RUN_STEPS, steps=5_000 if quick else 30_000)
    if tally.finding:
        report(tally.finding, Product)
    else:
        print(f"Today's rules keep every promise, in the model and the product, for {tally.steps:,} steps.")
    sys.exit(0 if all(caught) and not tally.finding else 1)


if __name__ == "__main__":
    main()
