"""EXP-11: the fuzzer finds each seeded defect, on every seed, within 100,000 steps."""

import sys
from statistics import median

import click

from duebook_fuzz.arguments import COUNT
from duebook_fuzz.commands.defects import HEADING, row
from duebook_fuzz.defects import DEFECTS
from duebook_fuzz.defects.detection import detect

MOST_STEPS = 100_000


def controls_hold(steps: int) -> bool:
    clean = detect(None, 0, steps=2 * steps)
    print(f"Control, no defect: {clean.oracle or 'nothing'} fired in {clean.steps:,} steps.")
    held = clean.oracle is None
    for name in (name for name, defect in DEFECTS.items() if defect.clock):
        blind = detect(name, 0, steps=steps, clock_faults=False)
        result = f"CAUGHT by `{blind.oracle}` after" if blind.oracle else "survived"
        print(f"Control, {name} with no clock faults: {result} {blind.steps:,} steps.")
        held = held and blind.oracle is None
    return held


@click.command()
@click.option("--quick", is_flag=True, help="One seed, and shorter controls.")
@click.option("--seeds", type=COUNT, default=10, help="Each defect is found afresh on this many.")
def main(quick: bool, seeds: int) -> None:
    controlled = controls_hold(1_000 if quick else 10_000)
    print(HEADING)
    searches = []
    for name in DEFECTS:
        found = [detect(name, seed, steps=MOST_STEPS) for seed in range(1 if quick else seeds)]
        print(row(name, found), flush=True)
        searches += found
    caught = [each for each in searches if each.oracle]
    steps = [each.steps for each in searches]
    print(f"{len(DEFECTS)} defects: {len(caught)} of {len(searches)} searches caught theirs.")
    print(f"Steps: median {median(steps):,.0f}, most {max(steps):,}.")
    print(
        f"The longest search took {max(each.seconds for each in searches):.1f} s, and at most "
        f"{max(each.cpu_seconds for each in searches):.1f} s of processor time."
    )
    print(f"In {sum(bool(each.invariant) for each in caught)} the diverging step also broke an invariant.")
    sys.exit(0 if controlled and len(caught) == len(searches) else 1)


if __name__ == "__main__":
    main()
