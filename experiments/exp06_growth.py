"""EXP-6: what grows with the store, and how a worker behaves under load.

`table` builds a store of each size and times the same things on each. `load` drains a large backlog while another
process adds, watches the file under steady load, mixes slow tasks with quick ones, and shares work among four
workers. Control for the table: reading every schedule, which must grow.
"""

import argparse
import compileall
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import psutil

import duebook
from duebook.agents.tools import Tools

sys.path.insert(0, str(Path(__file__).parent))
from peers.sqlite import command_ms, drain_rate, duebook_worker, idle_cost, noop

DUEBOOK = [sys.executable, "-m", "duebook"]
CONTROL = "Control: read every schedule (ms)"


def build(path, schedules, history):
    """A tenth of the schedules recur. History is made by the real worker, a day at a time on a manual clock."""
    draw, now = random.Random(1), datetime.now(UTC)
    clock = duebook.ManualClock(now - timedelta(days=history // 10_000 + 1))
    with duebook.open(path, clock=clock) as book:
        book.keep_history(4 * history + 4 * schedules + 1_000_000)
        past = book.add_many(duebook.Plan(noop, every="1d", times=history // 10_000) for _ in range(10_000))
        book.advance(timedelta(days=history // 10_000))
        assert book.fires(limit=1)[0].id == history
        assert book.schedule(past[-1]).state == "done"
    with duebook.open(path) as book:
        for _ in range(0, schedules, 10_000):
            later = [now + timedelta(days=30, seconds=draw.randrange(10**7)) for _ in range(9000)]
            book.add_many(duebook.Plan(noop, at=at) for at in later)
            rules = [f"{draw.randrange(60)} 9 1 {(now.month + 2) % 12 + 1} *" for _ in range(1000)]
            book.add_many(duebook.Plan(noop, cron=rule) for rule in rules)


def median_ms(work, runs=15):
    def once():
        began = time.perf_counter()
        work()
        return (time.perf_counter() - began) * 1000

    return statistics.median(once() for _ in range(runs))


def start_up(book, path):
    handle, worker = book.defer(noop), duebook_worker(path)
    while handle.status() != "completed":
        time.sleep(0.002)
    worker.kill()
    worker.wait()


def pages(path):
    with subprocess.Popen(
        [*DUEBOOK, "ui", "--port", "0", "--json", "--store", path], stdout=subprocess.PIPE
    ) as ui:
        try:
            link = json.loads(ui.stdout.readline())
            base, opener = (
                link["url"].partition("/?")[0],
                urllib.request.build_opener(urllib.request.ProxyHandler({})),
            )
            for page in ("/", "/schedules", "/schedules/1", "/fires", "/metrics"):
                request = urllib.request.Request(
                    base + page, headers={"Authorization": f"Bearer {link['token']}"}
                )
                yield f"Page `{page}` (ms)", median_ms(lambda request=request: opener.open(request).read())
        finally:
            ui.terminate()


def measure(path):
    with duebook.open(path) as book:
        yield "Worker's start to its first fire (ms)", median_ms(partial(start_up, book, path), 5)
        cpu_s, megabytes = idle_cost(duebook_worker(path), 5)
        yield "Idle memory (MB)", megabytes
        yield "Idle CPU (ms a minute)", cpu_s * 1000
        rates = []
        for _ in range(3):
            book.add_many(duebook.Plan(noop, after=0) for _ in range(20_000))
            rates.append(drain_rate(20_000, book.run_due))
        yield "One fire of a drain (µs)", 1e6 / statistics.median(rates)
        with book.serving():
            yield "`book.add` (ms)", median_ms(lambda: book.add(noop, after="300d"), 101)
            for command in (
                "list",
                "fires 1 --limit 20",
                "show 1",
                "events 1 --limit 20",
                "status",
                "inbox --session s",
            ):
                yield f"`duebook {command}` (ms)", command_ms(*DUEBOOK, *command.split(), "--store", path)
            tools = Tools(book, f"s{time.time_ns()}")
            made = []
            yield (
                "`schedule_create` (ms)",
                median_ms(lambda: made.append(tools.schedule_create(prompt="x", after_seconds=10**7)["id"])),
            )
            yield "`schedule_list` (ms)", median_ms(tools.schedule_list)
            yield "`schedule_delete` (ms)", median_ms(lambda: tools.schedule_delete(id=made.pop()))
            yield from pages(path)
        yield CONTROL, median_ms(book.schedules, 1)


def table(folder, scale):
    sizes = [
        (10_000, 20_000),
        (100_000, 20_000),
        (1_000_000 // scale, 20_000),
        (10_000, 10_000_000 // scale**2),
    ]
    paths = [f"{folder}/{schedules}-{history}.db" for schedules, history in sizes]
    for path, size in zip(paths, sizes, strict=True):
        if not os.path.exists(path):
            build(path, *size)
    return paths, sizes


def print_table(paths, sizes):
    columns = [dict(measure(path)) for path in paths]
    heads = " | ".join(f"{schedules:,} schedules, {history:,} fires" for schedules, history in sizes)
    print(f"| | {heads} | Worst ratio |\n|{'---|' * (len(sizes) + 2)}")
    worst = {name: max(column[name] for column in columns[1:]) / small for name, small in columns[0].items()}
    for name, ratio in worst.items():
        cells = [f"{c[name]:,.0f}" if c[name] >= 100 else f"{c[name]:.3g}" for c in columns]
        print(f"| {name} | {' | '.join(cells)} | {ratio:.1f} |")
    return worst.pop(CONTROL) > 2 and max(worst.values()) <= 2


def backlog(path, n):
    with duebook.open(path) as book:
        due = datetime.now(UTC) + timedelta(seconds=n / 50_000 + 2)
        for _ in range(0, n, 50_000):
            last = book.add_many(duebook.Plan(noop, at=due, missed="skip") for _ in range(50_000))[-1]
        worker, peak, waits = duebook_worker(path), 0, []
        time.sleep(max(0, due.timestamp() - time.time()))
        began = time.perf_counter()
        while book.schedule(last).state == "active":
            waits.append(median_ms(lambda: book.add(noop, after="1d"), 1))
            peak = max(peak, psutil.Process(worker.pid).memory_info().rss)
            time.sleep(0.05)
        seconds = time.perf_counter() - began
        worker.terminate()
        worker.wait()
        made = book.fires(limit=1)[0].id
    print(
        f"{n:,} due at once under missed=skip: {made:,} fires in {seconds:.1f} s ({n / seconds:,.0f}/s, pruning "
        f"included), at most {peak / 1e6:.0f} MB. {len(waits)} adds from another process took "
        f"{statistics.median(waits):.1f} ms at the median and {max(waits):.0f} ms at most."
    )
    return made == n


def steady(path, rounds):
    sizes = []
    with duebook.open(path) as book:
        for _ in range(rounds):
            book.add_many(duebook.Plan(noop, after=0) for _ in range(50_000))
            book.run_due()
            sizes.append([os.path.getsize(path + suffix) / 1e6 for suffix in ("", "-wal")])
    half, last = sizes[rounds // 2], sizes[-1]
    print(
        f"Steady load, default history: after {(rounds // 2 + 1) * 50_000:,} fires the file is {half[0]:.0f} MB and "
        f"its WAL {half[1]:.0f} MB; after {rounds * 50_000:,}, {last[0]:.0f} MB and {last[1]:.0f} MB."
    )
    return sum(last) < 1.05 * sum(half)


def mixed(path):
    ended = []

    @duebook.task
    def uneven(seconds):
        time.sleep(seconds) if seconds else ended.append(time.perf_counter())

    with duebook.open(path) as book:
        book.add_many(
            duebook.Plan(uneven, after=0, arguments={"seconds": 3 * (n % 1000 == 500)}) for n in range(8000)
        )
        began = time.perf_counter()
        book.run_due()
    print(
        "8 runs of 3 s among 7,992 quick runs of the same task: "
        f"the last quick one ended after {max(ended) - began:.2f} s."
    )
    return max(ended) - began < 3


def shared(path, n):
    with duebook.open(path) as book:
        workers = [duebook_worker(path) for _ in range(4)]
        while len(book._engine.holders()) < 4:
            time.sleep(0.05)
        book.add_many(duebook.Plan(noop, after=0) for _ in range(n))
        began = time.perf_counter()
        while book.schedules(limit=1):
            time.sleep(0.05)
        seconds = time.perf_counter() - began
        for worker in workers:
            worker.terminate()
            worker.wait()
        shares = sorted(count / n for count in Counter(fire.record.holder for fire in book.fires()).values())
    print(
        f"Four workers, {n:,} fires: {n / seconds:,.0f}/s, shared {', '.join(f'{share:.0%}' for share in shares)}."
    )
    return len(shares) == 4 and shares[0] > 0.125


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["table", "load"], help="build, table or load")
    parser.add_argument("--quick", action="store_true", help="smaller stores")
    parser.add_argument("--folder", help="keep the table's stores here, and use them again")
    options = parser.parse_args()
    compileall.compile_dir(Path(duebook.__file__).parent, quiet=1)
    scale, held = 5 if options.quick else 1, []
    with tempfile.TemporaryDirectory() as scratch:
        if {"build", "table"} & set(options.parts):
            stores = table(options.folder or scratch, scale)
        if "table" in options.parts:
            held.append(print_table(*stores))
        if "load" in options.parts:
            held.append(backlog(f"{scratch}/backlog.db", 1_000_000 // scale))
            held.append(steady(f"{scratch}/steady.db", 10 if options.quick else 20))
            held.append(mixed(f"{scratch}/mixed.db"))
            held.append(shared(f"{scratch}/shared.db", 200_000 // scale))
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
