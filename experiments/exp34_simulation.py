"""EXP-34: real workers and an inbox keep their promises under simulated faults. The controls are seeded defects."""

import subprocess
import sys
from pathlib import Path

import click

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.postgres import QUICK, Server


@click.command()
@click.option("--runs", default=1000, show_default=True, help="On SQLite. PostgreSQL gets a fifth as many.")
def main(runs: int) -> None:
    simulate = [sys.executable, "-c", "from duebook_fuzz.cli import main; main()", "simulate", "--seed", "0"]
    with Server(**QUICK) as server:
        parts = {
            "SQLite": ["--seeds", str(runs)],
            "PostgreSQL": ["--seeds", str(max(runs // 5, 1)), "--store", server.url],
            "Controls": ["--defects", "--store", server.url],
        }
        codes = []
        for name, options in parts.items():
            print(f"{name}:", flush=True)
            codes.append(subprocess.run([*simulate, *options]).returncode)
    sys.exit(int(any(codes)))


if __name__ == "__main__":
    main()
