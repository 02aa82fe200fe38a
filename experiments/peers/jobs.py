"""Commands under Duebook and under plain `subprocess`. Linux only."""

import ctypes
import fcntl
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

import duebook

PATIENCE_S = 60
_PR_SET_CHILD_SUBREAPER = 36


def starts_duebook(path, n):
    """Jobs a second, ten at once, until the store has recorded that each ended."""
    with duebook.open(path) as book:
        book.add_many([duebook.Plan(duebook.Job(["true"]), after=0)] * n)
        began = time.perf_counter()
        book.run_due()
        seconds = time.perf_counter() - began
        assert [fire.state for fire in book.fires()] == ["completed"] * n
    return n / seconds


def starts_subprocess(path, n):
    began = time.perf_counter()
    with ThreadPoolExecutor(10) as threads:
        list(threads.map(lambda _: subprocess.run(["true"], check=True, capture_output=True), range(n)))
    return n / (time.perf_counter() - began)


def at_once(url, n):
    """Jobs that all wait for one lock. Gives what Duebook holds while they do, and how many then complete."""
    import psycopg

    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # so that detached runners stay among our descendants
    serve = f"import sys, duebook; duebook.open(sys.argv[1]).serve(concurrency={n})"
    with tempfile.NamedTemporaryFile() as gate, duebook.open(url) as book, psycopg.connect(url) as watch:
        fcntl.flock(gate, fcntl.LOCK_EX)
        subprocess.Popen([sys.executable, "-c", serve, url])
        try:
            book.defer(duebook.Job(["true"])).result(PATIENCE_S)
            before = _megabytes()
            book.add_many([duebook.Plan(duebook.Job(["flock", "--shared", gate.name, "true"]), after=0)] * n)
            running = _until(n, lambda: sum(name == "flock" for name, _ in _descendants()))
            megabytes = (_megabytes() - before) / max(running, 1)
            others = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"
            [(connections,)] = watch.execute(others).fetchall()
            fcntl.flock(gate, fcntl.LOCK_UN)
            done = _until(n, lambda: sum(fire.state == "completed" for fire in book.fires()) - 1)
        finally:
            for _, process in _descendants():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
    return {"share": 100 * min(running, done) / n, "memory": megabytes, "connections": connections}


def _descendants():
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                yield process.name(), process


def _megabytes():
    """Of Duebook's own processes, with shared pages split among those that share them."""
    total = 0
    for name, process in _descendants():
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss if name != "flock" else 0
    return total / 1e6


def _until(wanted, count):
    """It gives up after a while, or before the machine runs out of memory."""
    deadline = time.monotonic() + PATIENCE_S
    while (
        (found := count()) < wanted
        and time.monotonic() < deadline
        and psutil.virtual_memory().available > 1e9
    ):
        time.sleep(0.25)
    return found
