"""`duebook-verify experiment`."""

import re
import subprocess
import sys
from pathlib import Path

import click

from duebook_fuzz.arguments import CannotRun


@click.command("experiment", context_settings={"allow_interspersed_args": False})
@click.argument("number")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(number: str, arguments: tuple[str, ...]) -> None:
    """Run one experiment of EXPERIMENTS.md, from a checkout. It gets the arguments that follow its number."""
    checkout = find_checkout()
    files = experiment_files(checkout)
    given = re.fullmatch(r"(?:exp[-_ ]?)?0*([0-9]{1,4})", number.strip().lower())
    if not given or int(given[1]) not in files:
        known = ", ".join(map(str, files))
        raise click.BadParameter(
            f"there is no experiment {number!r}. Give one of {known}.", param_hint="NUMBER"
        )
    code = subprocess.call([sys.executable, files[int(given[1])], *arguments])
    sys.exit(code if code >= 0 else 1)


def find_checkout() -> Path:
    """The one around the current folder, or else the one that this package runs from."""
    for folder in (Path.cwd(), *Path.cwd().parents, Path(__file__).parents[3]):
        if (folder / "model/duebook_model").is_dir() and (folder / "experiments").is_dir():
            return folder
    raise CannotRun("The experiments are not installed with Duebook. Run this in a checkout of its source.")


def experiment_files(checkout: Path) -> dict[int, Path]:
    return {int(path.name[3:5]): path for path in sorted(checkout.glob("experiments/exp[0-9][0-9]_*.py"))}
