"""EXP-21: a cold start costs what is overdue, not what is stored.

A worker process starts on 100,000 one-shots, of which all, half or one in a thousand are overdue. The control
reads every schedule before it serves, as a scheduler that keeps its book in memory must.
"""

import argparse
import compileall
import json
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta

import psutil

import duebook

SHARES = {"all": 1, "half": 2, "one in 1,000": 1000}
ROUNDS = 3
ran = []


@duebook.task
def note(number):
    ran.append((number, time.monotonic()))


def serve(path, read_all):
    with duebook.open(path) as book:
        kept = book.schedules() if read_all else []
        book.run_due()
        megabytes = psutil.Process().memory_info().rss / 1e6
        print(json.dumps([ran[0][1], time.monotonic(), megabytes, [number for number, _ in ran]]))
        del kept


def cold_start(n, one_in, read_all):
    """Milliseconds from the spawn to the first fire and to the last commit, and the megabytes then held."""
    now, day = datetime.now(UTC), timedelta(days=1)
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/cold.db"
        with duebook.open(path, clock=duebook.ManualClock(now - 2 * day)) as book:
            book.add_many(
                duebook.Plan(note, arguments={"number": i}, at=now + (day if i % one_in else -day))
                for i in range(n)
            )
        began = time.monotonic()
        said = subprocess.check_output(
            [sys.executable, __file__, "--serve", path, *["--read-all"] * read_all]
        )
    first, last, megabytes, numbers = json.loads(said)
    assert sorted(numbers) == list(range(0, n, one_in)), "not exactly the overdue ones ran"
    return (first - began) * 1000, (last - began) * 1000, megabytes


def medians(rounds, one_in, read_all):
    runs = [cold_start(100_000, one_in, read_all) for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one round")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    parser.add_argument("--read-all", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.serve, options.read_all)
    compileall.compile_dir(duebook.__path__[0], quiet=1)  # as an installation would have
    print(
        "| Overdue | First fire | All done | Memory | Control: first fire | Control: memory |\n"
        + "|---" * 6
        + "|"
    )
    held, rounds = True, 1 if options.quick else ROUNDS
    for name, one_in in SHARES.items():
        ours, control = medians(rounds, one_in, False), medians(rounds, one_in, True)
        print(
            f"| {name} | {ours[0]:,.0f} ms | {ours[1]:,.0f} ms | {ours[2]:.0f} MB "
            f"| {control[0]:,.0f} ms | {control[2]:.0f} MB |"
        )
        held &= 2 * ours[0] < control[0]
    return int(not held)


if __name__ == "__main__":
    sys.exit(main())
