"""`duebook-verify vectors`."""

import sys
from collections import Counter
from pathlib import Path

import click

from duebook_fuzz.arguments import CannotRun
from duebook_fuzz.commands.replay import load_trace
from duebook_fuzz.marks import Marks
from duebook_fuzz.oracles.coverage import unreached
from duebook_fuzz.port import vectors
from duebook_fuzz.port.diagram import redrawn
from duebook_fuzz.port.harvest import harvest
from duebook_fuzz.port.levels import LEVELS
from duebook_fuzz.trace import Failure, Trace


@click.command("vectors")
@click.option("--write", is_flag=True, help="Bring the files up to date with the model.")
@click.option(
    "--add",
    "added",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="Make a vector of a trace that `fuzz` saved, named after its file. Implies --write.",
)
@click.option(
    "--find", is_flag=True, help="Fuzz for a vector of each mark that none reaches. Implies --write."
)
def command(write: bool, added: tuple[Path, ...], find: bool) -> None:
    """Check that the test vectors and SPEC.md's diagrams say what the model says, and reach all its rules."""
    try:
        traces = {level: vectors.load(level) for level in LEVELS}
    except (OSError, ValueError, TypeError, KeyError) as problem:
        raise CannotRun(f"A file in {vectors.FOLDER} cannot be read as vectors ({problem!r}).") from None
    for file in added:
        trace = load_trace(file)
        traces[vectors.level_for(trace)][file.stem] = trace
    for name, trace in harvest(set(unreached(_rendered(traces)[1]))) if find else ():
        traces[vectors.level_for(trace)][name] = trace
    write = write or find or bool(added)
    texts, marks = _rendered(traces)
    if (spec := vectors.FOLDER.parent / "SPEC.md").exists():
        texts[spec] = redrawn(spec.read_text(encoding="utf-8"))
    stale = [path for path, text in texts.items() if path.read_text(encoding="utf-8") != text]
    for path in stale:
        if write:
            path.write_text(texts[path], encoding="utf-8", newline="\n")
            click.echo(f"Wrote {path}.")
        else:
            click.echo(f"{path} differs from the model. If the model is right, run this with --write.")
    click.echo(f"{vectors.FOLDER}: {', '.join(f'{len(traces[level])} {level}' for level in LEVELS)} vectors.")
    if missing := unreached(marks):
        click.echo(f"No vector reaches: {'; '.join(missing)}. Use --find, or --add a trace that does.")
    sys.exit(1 if missing or (stale and not write) else 0)


def _rendered(traces: dict[str, dict[str, Trace]]) -> tuple[dict[Path, str], Marks]:
    marks: Marks = Counter()
    try:
        return {
            vectors.path_of(level): vectors.render(level, traces[level], marks) for level in LEVELS
        }, marks
    except Failure as failure:
        raise click.ClickException(f"The model fails on a vector. {failure}") from None
