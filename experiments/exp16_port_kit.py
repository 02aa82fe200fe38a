"""EXP-16: the product passes `duebook-verify port` through the protocol, and fails it with any one defect."""

import math
import subprocess
import sys
from contextlib import closing

import click

from duebook_fuzz.defects.catalogue import IN_THE_SPECIFICATION
from duebook_fuzz.port.program import Program
from duebook_fuzz.port.trial import first_fault

SERVER = [sys.executable, "-m", "duebook_fuzz.port.server"]
PORT = [sys.executable, "-c", "from duebook_fuzz.cli import main; main()", "port"]
# A server that died of a stale patch would fail too, and show nothing.
DIVERGENCES = ("reply", "state")
QUICK_DEFECTS = ("inclusive-lease-end", "clocks-before-lock", "commit-on-error")


def is_caught(defect: str, steps: int) -> bool:
    """As the command does it, without the shrinking."""
    with closing(Program([*SERVER, "--defect", defect], timeout_s=120)) as program:
        fault = first_fault(program, "sessions", 0, steps, math.inf, lambda line: None)
    # The product may also die of a defect, once it has answered something.
    caught = fault is not None and (fault.failure.oracle in DIVERGENCES or len(fault.trace.moves) > 1)
    found = (
        f"{fault.failure.oracle:<7}{fault.where}, step {len(fault.trace.moves)}" if fault else "NOT caught"
    )
    print(f"{defect:<28}{found}", flush=True)
    return caught


@click.command()
@click.option("--quick", is_flag=True, help="Three defects, and 1,000 steps of fuzzing.")
def main(quick: bool) -> None:
    steps = 1_000 if quick else 10_000
    passes = subprocess.call([*PORT, "--seed", "0", "--steps", str(steps), "--", *SERVER]) == 0
    caught = [is_caught(defect, 10 * steps) for defect in (QUICK_DEFECTS if quick else IN_THE_SPECIFICATION)]
    print(f"The product {'passes' if passes else 'FAILS'}. Defects caught: {sum(caught)} of {len(caught)}.")
    sys.exit(0 if passes and all(caught) else 1)


if __name__ == "__main__":
    main()
