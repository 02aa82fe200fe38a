"""`duebook-verify simulate`."""

import secrets
import sys
import time
from collections import Counter
from contextlib import nullcontext
from itertools import count, islice, takewhile
from pathlib import Path

import click

from duebook_fuzz.arguments import COUNT, CannotRun, Seconds, store_option
from duebook_fuzz.patching import StalePatchError
from duebook_fuzz.simulate.defects import DEFECTS, applied, hunt
from duebook_fuzz.simulate.scenario import Scenario, draw, shrink
from duebook_fuzz.simulate.trial import Verdict, play

DEFAULT_SECONDS = 10
SHRINK_SECONDS = 30
_STORY_LINES = 40


@click.command("simulate")
@click.option("--seed", type=click.IntRange(min=0), help="The first seed. Default: a random one.")
@click.option("--seeds", type=COUNT, help="Stop after this many runs.")
@click.option("--seconds", type=Seconds(min=0, min_open=True), help="Stop after this long.")
@store_option
@click.option(
    "--replay", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="Play a saved run."
)
@click.option(
    "--defect", type=click.Choice(list(DEFECTS)), metavar="NAME", help="Put this fault into the worker."
)
@click.option("--defects", "control", is_flag=True, help="Put each known fault in, and see that it is found.")
def command(
    seed: int | None,
    seeds: int | None,
    seconds: float | None,
    store: str | None,
    replay: Path | None,
    defect: str | None,
    control: bool,
) -> None:
    """Run real workers and a real inbox on a real store, on simulated time, and check what they promise.

    Tasks are slow, hang, crash or end at a timeout's edge. Workers stall, lose the store, rings and replies, stop and
    die. A failure is shrunk, printed and saved.
    """
    try:
        if control:
            sys.exit(_control(seed or 0, seeds or 1000, store))
        with applied(defect) if defect else nullcontext():
            if replay is not None:
                scenario = _load(replay)
                sys.exit(_tell(scenario, play(scenario, store)))
            first = secrets.randbelow(10**9) if seed is None else seed
            sys.exit(_search(first, seeds, seconds or (None if seeds else DEFAULT_SECONDS), store))
    except StalePatchError as stale:
        raise CannotRun(f"A defect no longer fits the worker. {stale}") from None


def _search(first: int, seeds: int | None, seconds: float | None, store: str | None) -> int:
    deadline, seen = time.monotonic() + (seconds or float("inf")), Counter[str]()
    for scenario in map(draw, takewhile(lambda _: time.monotonic() < deadline, islice(count(first), seeds))):
        verdict = play(scenario, store)
        if (promise := verdict.promise) is not None:
            small = shrink(scenario, lambda each: play(each, store).promise == promise, SHRINK_SECONDS)
            small.save(path := Path(f"duebook-simulation-{scenario.seed}.json"))
            again = play(small, store)
            _tell(*((small, again) if again.promise else (scenario, verdict)))
            click.echo(f"Play it again with: duebook-verify simulate --replay {path}")
            return 1
        seen += verdict.seen + Counter(runs=1)
    runs, simulated = seen.pop("runs", 0), seen.pop("seconds", 0)
    click.echo(f"Every promise held in {runs:,} runs from seed {first}: {simulated:,} simulated seconds.")
    click.echo("Seen: " + ", ".join(f"{name} {number:,}" for name, number in seen.most_common()))
    return 0


def _tell(scenario: Scenario, verdict: Verdict) -> int:
    click.echo("\n".join([scenario.timeline(), "The tasks ran so:", *verdict.story[-_STORY_LINES:]]))
    click.echo(f"Broken: {verdict.promise}. {verdict.breach}" if verdict.promise else "Every promise held.")
    return int(verdict.promise is not None)


def _control(first: int, seeds: int, store: str | None) -> int:
    """A defect of two transactions at once is looked for only on PostgreSQL."""
    names = [name for name, defect in DEFECTS.items() if store or not defect.needs_postgres]
    caught = 0
    click.echo(f"{'defect':<32}{'seed':>6}  promise broken")
    for name in names:
        found = hunt(name, first, seeds, store)
        caught += found is not None
        click.echo(f"{name:<32}{found[0]:>6}  {found[1]}" if found else f"{name:<32}{'':>6}  NOT CAUGHT")
    click.echo(f"Caught: {caught} of {len(names)}.")
    return int(caught < len(names))


def _load(file: Path) -> Scenario:
    try:
        return Scenario.load(file)
    except (ValueError, TypeError) as problem:
        message = f"{file} is not a run that `duebook-verify simulate` saved ({problem!r})."
        raise click.BadParameter(message, param_hint="--replay") from None
