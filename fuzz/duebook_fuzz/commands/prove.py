"""`duebook-verify prove`."""

import sys
import time

import click

from duebook_fuzz.prove.symbolic import Counterexample, UndecidedError
from duebook_fuzz.prove.theorems import THEOREMS, Theorem, prove

LISTED = "\b\nThe theorems:\n" + "\n".join(f"  {name:<11}{each.words}" for name, each in THEOREMS.items())


@click.command("prove", epilog=LISTED)
@click.argument(
    "names", nargs=-1, type=click.Choice(list(THEOREMS), case_sensitive=False), metavar="[THEOREM]..."
)
def command(names: tuple[str, ...]) -> None:
    """Prove properties of the model for all integers, with z3.

    The model's own functions run on unknown clocks, lengths and counts, in states with a few records. Each theorem
    is then tried on broken rules, which must give a counterexample. The product is not part of the proof.
    """
    passed = [_passes(THEOREMS[name]) for name in dict.fromkeys(names or THEOREMS)]
    sys.exit(0 if all(passed) else 1)


def _passes(theorem: Theorem) -> bool:
    began = time.monotonic()
    try:
        verdict = prove(theorem)
        if verdict.counterexample or not verdict.claims:
            click.echo(f"NOT PROVED: {theorem.words}. {_shown(verdict.counterexample)}")
            return False
        click.echo(f"Proved: {theorem.words} ({verdict.paths:,} paths, {time.monotonic() - began:.1f} s).")
        found = {name: prove(theorem, broken).counterexample for name, broken in theorem.controls.items()}
    except UndecidedError as reason:
        click.echo(f"UNDECIDED: {theorem.words}. z3 gave up: {reason}.")
        return False
    for name, counterexample in found.items():
        click.echo(f"  Control, {name}. {_shown(counterexample)}")
    return all(found.values())


def _shown(counterexample: Counterexample | None) -> str:
    if counterexample is None:
        return "No claim was found false."
    values = ", ".join(f"{name} = {value}" for name, value in counterexample.values.items())
    return f"It is false that {counterexample.claim}, with {values}."
