"""EXP-22: one timer for the nearest due time, against a timer for each schedule and against polling.

All serve the same store and run due work through Duebook, so only the way of waiting differs. The other ways are
the controls: each must lose on something.
"""

import argparse
import asyncio
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duebook

sys.path.insert(0, str(Path(__file__).parent))
from peers.sqlite import idle_cost

SOON = 40


@duebook.task
def stamp():
    os.write(1, b"%f\n" % (time.time() - duebook.current().due_at.timestamp()))


def one_timer(book):
    book.serve()


def timer_each(book):
    loop = asyncio.new_event_loop()
    for schedule in book.schedules():
        loop.call_later(schedule.next_fire.timestamp() - time.time(), book.run_due)
    loop.run_forever()


def polling(book, pause_s):
    while True:
        if book.schedules(limit=1)[0].next_fire.timestamp() <= time.time():
            book.run_due()
        time.sleep(pause_s)


WAYS = {
    "One timer (Duebook)": one_timer,
    "A timer each": timer_each,
    "Polling every 1 s": lambda book: polling(book, 1),
    "Polling every 10 ms": lambda book: polling(book, 0.01),
}


def measure(path, way, n, idle_s):
    """Lateness in ms, whether work added later ran, idle CPU in ms a minute, and megabytes."""
    draw = random.Random(22)
    with duebook.open(path) as book:
        book.add_many(
            duebook.Plan(stamp, at=datetime.now(UTC) + timedelta(days=1, seconds=i)) for i in range(n)
        )
        book.add_many(duebook.Plan(stamp, after=timedelta(seconds=draw.uniform(4, 9))) for _ in range(SOON))
        worker = subprocess.Popen([sys.executable, __file__, "--serve", way, path], stdout=subprocess.PIPE)
        try:
            late = [float(worker.stdout.readline()) * 1000 for _ in range(SOON)]
            time.sleep(0.2)
            added = book.defer(stamp)
            time.sleep(1.5)
            noticed = added.status() == "completed"
        finally:
            cpu_s, megabytes = idle_cost(worker, idle_s)
    return statistics.median(late), max(late), noticed, cpu_s * 1000, megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="10,000 schedules")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return WAYS[options.serve[0]](duebook.open(options.serve[1]))
    print(
        "| Way | Late: median | Late: most | Runs work added later | Idle CPU | Memory |\n" + "|---" * 6 + "|"
    )
    found = []
    for way in WAYS:
        with tempfile.TemporaryDirectory() as folder:
            found.append(measure(f"{folder}/timers.db", way, 10_000 if options.quick else 100_000, 5))
        median, most, noticed, cpu_ms, megabytes = found[-1]
        print(
            f"| {way} | {median:.1f} ms | {most:.1f} ms | {'yes' if noticed else 'no'} "
            f"| {cpu_ms:.0f} ms/min | {megabytes:.0f} MB |"
        )
    ours, each, slow, fast = found
    return int(not (ours[2] and ours[4] < each[4] and ours[0] < slow[0] and ours[3] < fast[3]))


if __name__ == "__main__":
    sys.exit(main())
