"""EXP-19: under steady mixed work, memory, descriptors, threads and files stay flat, and a backup is sound.

The control runs beside it: a worker whose task leaks, on a store that keeps all its history.
With --pages it times every page on a large store instead.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from pathlib import Path

import psutil

import duebook
from duebook.agents.inbox import Inbox

KEEP_EVENTS, KEEP_S = 5000, 30
SESSION = "soak"
TICK_S = 0.5
SAMPLES = 180
PAGE_MS = 200

# How far the last third's median may lie above the middle third's. The first third is the warm-up.
ALLOWED = {"memory MB": 1.0, "descriptors": 2, "threads": 2, "processes": 2, "lock files": 2}
ALLOWED |= {"file MB": 0.25, "WAL MB": 1.0}

TASKS = """
import asyncio, time
import duebook

@duebook.task
def quick(n=0):
    return {"n": n, "text": "x" * 200}

@duebook.task
def slow(n=0):
    time.sleep(0.3)

@duebook.task
async def waits(n=0):
    await asyncio.sleep(0.05)
    return n

@duebook.task
def flaky(n=0):
    if duebook.current().attempt < 2:
        raise ConnectionError(f"not yet, {n}")

@duebook.task
async def broken(n=0):
    raise ValueError(f"never, {n}")

@duebook.task
async def hangs(n=0):
    await asyncio.sleep(60)
"""
LEAKY = """
import os, threading, time
import duebook

kept = []

@duebook.task
def leak(n=0):
    kept.append((os.urandom(100_000), open(os.devnull)))
    threading.Thread(target=time.sleep, args=(86400,), daemon=True).start()
    return "x" * 20_000
"""


def command(store, *words):
    return [sys.executable, "-m", "duebook", "--store", str(store), *map(str, words)]


@contextlib.contextmanager
def running(argv, **streams):
    process = subprocess.Popen(argv, **streams)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(60)


def serving(store, source, log, embedded=False):
    tasks = store.with_suffix("") / "tasks"
    tasks.mkdir(parents=True)
    (tasks / "work.py").write_text(source)
    if embedded:
        program = "import sys, duebook; duebook.open(sys.argv[1]).serve(sys.argv[2])"
        return running([sys.executable, "-c", program, store, tasks.parent], stderr=log)
    return running(command(store, "serve", tasks.parent, "--lease", "10s", "--grace", "2s"), stderr=log)


@contextlib.contextmanager
def page_of(store):
    """The process of `duebook ui`, and a function that fetches one of its pages."""
    with running(command(store, "ui", "--port", 0, "--json"), stdout=subprocess.PIPE) as process:
        link = json.loads(process.stdout.readline())
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.addheaders = [("Authorization", f"Bearer {link['token']}")]

        def fetch(path):
            with opener.open(link["url"].partition("?")[0] + path, timeout=60) as reply:
                return reply.read().decode()

        yield process, fetch


def host(store):
    """An agent loop that now and then gives a prompt back, and now and then closes its inbox."""
    with duebook.open(store) as book:
        while True:
            with Inbox(book, SESSION) as inbox:
                for turn in range(40):
                    prompts = inbox.wait(5)
                    (inbox.acknowledge if turn % 10 else inbox.give_back)(prompts)


def add_recurring(book, folder):
    book.keep_history(KEEP_EVENTS, keys=KEEP_S, failures=KEEP_S, results=KEEP_S)
    for task in ("quick", "slow", "waits", "flaky"):
        book.add(task, every=1, backoff=0.2)
    book.add("quick", cron="* * * * *", tz="Europe/London")
    book.add("broken", every=3, max_retries=1, backoff=0.2, on_failure="quick")
    book.add("hangs", every=5, timeout=1, max_retries=0)
    book.add(duebook.Prompt(SESSION, "Look at the build."), every=2)
    book.add(
        duebook.Prompt(SESSION, "It changed.", check=duebook.Job("date", cwd=folder), wake="change"), every=15
    )


def add_one_shots(book, folder, tick):
    names = ("quick", "quick", "quick", "waits", "waits", "waits", "flaky", "quick")
    book.add_many(
        duebook.Plan(name, arguments={"n": tick}, after=n % 3, backoff=0.2) for n, name in enumerate(names)
    )
    if tick % 4 == 0:
        book.add(duebook.Prompt(SESSION, f"Reminder {tick}."), after=1)
        book.delete(book.add("quick", after=600, key=f"withdrawn:{tick}"))
    if tick % 6 == 0:
        book.add(duebook.Job(f"seq 500; exit {tick % 12}", cwd=folder), after=0)


def readings(name, process):
    own = psutil.Process(process.pid)
    return {
        (name, "memory MB"): own.memory_info().rss / 1e6,
        (name, "descriptors"): own.num_fds(),
        (name, "threads"): own.num_threads(),
        (name, "processes"): 1 + len(own.children(recursive=True)),
    }


def largest_child(worker):
    """Tasks run in these, so that is where what Duebook does for each task would leak."""
    sizes = []
    for child in psutil.Process(worker.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            sizes.append(child.memory_info().rss / 1e6)
    return {("child", "memory MB"): max(sizes)}


def file_readings(name, store):
    return {
        (name, "file MB"): os.path.getsize(store) / 1e6,
        (name, "WAL MB"): os.path.getsize(f"{store}-wal") / 1e6,
        (name, "lock files"): len(os.listdir(f"{store}-holders")),
    }


def soak(folder, seconds):
    """Returns the samples, the page's last metrics, and the backups taken."""
    store, control = folder / "soak.db", folder / "control.db"
    samples, backups = defaultdict(list), []
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(open(folder / "workers.log", "w"))
        book, leaky = stack.enter_context(duebook.open(store)), stack.enter_context(duebook.open(control))
        page, fetch = stack.enter_context(page_of(store))
        processes = {
            "worker": stack.enter_context(serving(store, TASKS, log)),
            "host": stack.enter_context(running([sys.executable, __file__, "--host", store])),
            "page": page,
            "control": stack.enter_context(serving(control, LEAKY, log, embedded=True)),
            "adder": psutil.Process(),
        }
        fetch("metrics")
        subprocess.run(command(store, "session", "limit", "--per-hour", 0), check=True, stdout=log)
        add_recurring(book, folder)
        leaky.add("leak", every=max(1, seconds // 300))
        began, ticks = time.monotonic(), int(seconds / TICK_S)
        for tick in range(1, ticks + 1):
            time.sleep(max(0, began + tick * TICK_S - time.monotonic()))
            add_one_shots(book, folder, tick)
            if tick % 4 == 0:
                fetch(("", "schedules", "schedules/1", "fires", "workers", "metrics")[tick // 4 % 6])
            if tick % max(1, ticks // SAMPLES) == 0:
                taken = file_readings("store", store) | file_readings("control", control)
                taken |= largest_child(processes["worker"])
                for name, process in processes.items():
                    taken |= readings(name, process)
                for key, value in taken.items():
                    samples[key].append(value)
            if tick in (ticks // 4, ticks // 2, 3 * ticks // 4):
                backups.append(folder / f"backup-{tick}.db")
                subprocess.run(command(store, "backup", backups[-1]), check=True, stdout=subprocess.DEVNULL)
        return samples, fetch("metrics"), backups


def judge(samples):
    """Print each series, and return those that grew."""
    grown = set()
    print(f"{'':22}{'middle':>9}{'last':>9}{'highest':>9}")
    for (name, measure), values in sorted(samples.items()):
        third = len(values) // 3
        middle, last = statistics.median(values[third:-third]), statistics.median(values[-third:])
        if last - middle > ALLOWED[measure]:
            grown.add((name, measure))
        verdict = "GREW" if (name, measure) in grown else "flat"
        print(f"{name:9}{measure:13}{middle:9.2f}{last:9.2f}{max(values):9.2f}  {verdict}")
    return grown


def time_pages(folder, schedules):
    """The median and the worst of 15 requests for each page, in milliseconds."""
    store = folder / f"{schedules}.db"
    done = duebook.task(name="build_report")(lambda account_id: None)
    zones = ("UTC", "Europe/London", "Asia/Shanghai", "America/New_York")
    with duebook.open(store) as book:
        book.add(duebook.Job("echo needle; seq 150000"), after=0)
        book.add_many(
            duebook.Plan(
                done,
                arguments={"account_id": f"a{n}"},
                cron=f"{n % 60} 3 1 1 *",
                tz=zones[n % 4],
                key=f"r:{n}",
            )
            for n in range(schedules)
        )
        book.add_many(
            duebook.Plan(done, arguments={"account_id": "once"}, after=0)
            for _ in range(min(schedules // 2, 50_000))
        )
        book.run_due()
        while book.fire(1).state == "running":
            time.sleep(0.1)
    paths = [
        "",
        "schedules",
        "schedules?view=all",
        "schedules?view=failing",
        "schedules/2",
        "fires",
        "fires/1",
    ]
    paths += ["workers", "metrics", "schedules?q=report", "schedules?q=absent", "schedules?view=all&q=needle"]
    paths += ["schedules?view=all&q=%C3%A9t%C3%A9", "schedules?view=all&q=build+account+absent"]
    times = defaultdict(list)
    with page_of(store) as (_, fetch):
        for path in (path for path in paths for _ in range(15)):
            began = time.perf_counter()
            fetch(path)
            times[path].append(1000 * (time.perf_counter() - began))
    return {path: (statistics.median(each), max(each)) for path, each in times.items()}


def report_pages(schedules):
    with tempfile.TemporaryDirectory(prefix="duebook-pages-") as scratch:
        few, many = time_pages(Path(scratch), 100), time_pages(Path(scratch), schedules)
    print(f"{'ms: median (worst)':44}{'100':>8}{schedules:>16,}")
    for path, (median, worst) in many.items():
        print(f"/{path:43}{few[path][0]:8.1f}{median:10.1f} ({worst:.0f})")
    return int(max(median for median, _ in many.values()) > PAGE_MS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="three minutes in place of thirty")
    parser.add_argument("--seconds", type=int, default=1800)
    parser.add_argument("--samples", type=Path, help="write every sample to this JSON file")
    parser.add_argument("--pages", type=int, nargs="?", const=100_000, metavar="SCHEDULES")
    parser.add_argument("--host", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.host:
        return host(options.host)
    if options.pages:
        return report_pages(options.pages)
    seconds = 180 if options.quick else options.seconds
    with tempfile.TemporaryDirectory(prefix="duebook-soak-") as scratch:
        folder = Path(scratch)
        samples, metrics, backups = soak(folder, seconds)
        sound = [
            subprocess.run(command(file, "check"), stdout=sys.stdout).returncode == 0
            for file in (*backups, folder / "soak.db")
        ]
    if options.samples:
        options.samples.write_text(json.dumps({" ".join(key): values for key, values in samples.items()}))
    grown = judge(samples)
    counts = dict(line.rsplit(" ", 1) for line in metrics.splitlines() if not line.startswith("#"))
    shown = {name: int(n) for name, n in counts.items() if "_total" in name or "_seconds_count" in name}
    print(*(f"{name} {n:,}" for name, n in shown.items() if n), sep="\n")
    worked = all(
        count >= seconds / 10
        for name, count in shown.items()
        if any(word in name for word in ("_count", "retried", '"failed', "completed", "delivered"))
    )
    leaks = {key for key in grown if key[0] != "control"}
    caught = grown >= {("control", measure) for measure in ("memory MB", "descriptors", "threads")}
    caught = caught and bool(grown & {("control", "file MB"), ("control", "WAL MB")})
    print(f"{seconds} s. Grew: {sorted(leaks) or 'nothing'}. Every sort of work ran: {worked}.")
    print(
        f"{sum(sound)} of {len(sound)} checks passed (3 backups, then the store). Control caught: {caught}."
    )
    return 0 if not leaks and worked and all(sound) and caught else 1


if __name__ == "__main__":
    sys.exit(main())
