"""EXP-28: what child processes gain and cost: cores, a heartbeat's lateness, the drain, and idle memory.

The control for the first two is an embedded worker. `--against PYTHON` names an interpreter that has an earlier
Duebook, with whose drain this one's is compared.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

TASKS = """
import time
import duebook

def note(name, *values):
    with open(name, "a") as file:
        print(*values, file=file)

@duebook.task
def computes(seconds):
    began, used = time.time(), time.thread_time()
    while time.time() < began + seconds:
        sum(range(1000))
    note("computed", began, time.time(), time.thread_time() - used)

@duebook.task(queue="beats")
def beats():
    note("late", time.time() - duebook.current().due_at.timestamp())

@duebook.task
def nothing(): ...

@duebook.task
def marks():
    note("marks", time.time())
"""
SUPERVISED = ["-m", "duebook", "serve", "app"]
EMBEDDED = ["-c", "import duebook; duebook.open().serve('app')"]


@contextlib.contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("app/tasks").mkdir(parents=True)
        Path("app/tasks/work.py").write_text(TASKS)
        os.environ["DUEBOOK_STORE"] = f"{folder}/s.db"
        yield


@contextlib.contextmanager
def worker(way, python=sys.executable):
    with subprocess.Popen([python, *way], stderr=subprocess.DEVNULL) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


def add(code, python=sys.executable):
    subprocess.run([python, "-c", f"from duebook import Plan, open\nbook = open()\n{code}"], check=True)


def notes(name, count):
    deadline = time.monotonic() + 120
    while not os.path.exists(name) or len(lines := Path(name).read_text().splitlines()) < count:
        assert time.monotonic() < deadline, f"{name} was never written"
        time.sleep(0.2)
    return [[float(word) for word in line.split()] for line in lines]


def computing(way, seconds):
    """The cores that ten computing tasks use, and the lateness in ms of each heartbeat beside them."""
    with scratch(), worker(way):
        add("book.defer('marks')")
        notes("marks", 1)
        add(
            f"book.add_many([Plan('computes', after=0, arguments={{'seconds': {seconds}}})] * 10"
            f" + [Plan('beats', every=1, times={seconds - 1}, queue='beats')])"
        )
        began, ended, used = zip(*notes("computed", 10), strict=True)
        return sum(used) / (max(ended) - min(began)), [late * 1000 for (late,) in notes("late", 1)]


def drain(way, python, count):
    """Tasks a second, from the first to the last of a backlog."""
    with scratch():
        mark = "[Plan('marks', after=0)]"
        add(f"book.add_many({mark} + [Plan('nothing', after=0)] * {count} + {mark})", python)
        with worker(way, python):
            (first,), (last,) = notes("marks", 2)
    return count / (last - first)


def idle_memory():
    """The megabytes of all of a worker's processes once its children have left: resident, and each page once."""
    with scratch(), worker(SUPERVISED) as supervisor:
        add("book.defer('marks')")
        notes("marks", 1)
        while len(family := [supervisor, *supervisor.children(recursive=True)]) > 2:
            time.sleep(0.5)
        sizes = [each.memory_full_info() for each in family]
    return sum(each.rss for each in sizes) / 2**20, sum(
        getattr(each, "pss", each.uss) for each in sizes
    ) / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="PYTHON")
    parser.add_argument("--rows", default="cores,drain,memory")
    parser.add_argument("--seconds", type=int, default=12)
    parser.add_argument("--tasks", type=int, default=50_000)
    given = parser.parse_args()
    rows = []
    if "cores" in given.rows:
        (cores, late), (few, later) = (computing(way, given.seconds) for way in (SUPERVISED, EMBEDDED))
        rows.append(
            ("Cores used by computing tasks", f"{cores:.2f}", f"embedded {few:.2f}", cores >= 1.8 > few)
        )
        figures = [f"{statistics.median(each):.1f}, at most {max(each):.1f}" for each in (late, later)]
        rows.append(("A heartbeat's lateness, ms", figures[0], f"embedded {figures[1]}", max(late) <= 20))
    for name, way in (("duebook serve", SUPERVISED), ("embedded", EMBEDDED)) if "drain" in given.rows else ():
        pythons = [sys.executable, *([given.against] if given.against else [])]
        rounds = [[drain(way, python, given.tasks) for python in pythons] for _ in range(9)]
        now, *before = map(statistics.median, zip(*rounds, strict=True))
        earlier = f"before {before[0]:,.0f}" if before else ""
        rows.append((f"Drain, {name}, tasks a second", f"{now:,.0f}", earlier, now >= max(before, default=0)))
    if "memory" in given.rows:
        resident, shared_once = idle_memory()
        rows.append(
            (
                "Idle memory, MB",
                f"{shared_once:.1f}",
                f"resident sizes added {resident:.1f}",
                shared_once < 45,
            )
        )
    print("| Measure | Result | Beside it | Met |\n|---|---|---|---|")
    for *cells, met in rows:
        print(f"| {' | '.join(cells)} | {'yes' if met else 'NO'} |")
    return not all(met for *_, met in rows)


if __name__ == "__main__":
    sys.exit(main())
