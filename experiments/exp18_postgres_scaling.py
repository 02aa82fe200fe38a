"""EXP-18: throughput on one PostgreSQL server at 1, 2, 4 and 8 workers, and what each fire costs that server.

Tasks that do nothing show the most that the machine can do. Tasks that wait, as for a network, show whether workers
hold each other up. Control: the waiting tasks as fires of one schedule that must not overlap, which cannot scale.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import duebook

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
if TYPE_CHECKING:
    from support.postgres import Server

WORKERS = (1, 2, 4, 8)
WAIT_S = 0.1
LEAST_SPEED_UP = 5.0
"""Of eight workers over one, with tasks that wait."""

_runs: list[None] = []


@duebook.task
def nothing() -> None:
    _runs.append(None)


@duebook.task
def waiting() -> None:
    time.sleep(WAIT_S)
    _runs.append(None)


def work() -> None:
    """Serve between two lines of input, and then say how many tasks that ran and how much CPU it took."""
    with duebook.open() as book:
        serving = book.serving()
        print(flush=True)
        sys.stdin.readline()
        began = time.process_time()
        with serving:
            sys.stdin.readline()
            print(len(_runs), time.process_time() - began, flush=True)


class Result(NamedTuple):
    per_s: float
    worker_us: float
    server_us: float
    log_bytes: float
    per_commit: float
    least_share: float  # of the worker that ran the fewest, against an even share
    locked: float  # the share of the workers' time that was spent waiting for a row or advisory lock


def measure(
    server: "Server", workers: int, task: duebook.Task[[], None], fires: int, in_line: bool = False
) -> Result:
    import psycopg

    server.sql("DROP SCHEMA IF EXISTS duebook CASCADE")
    with ExitStack() as stack, duebook.open(server.url) as book:
        if in_line:
            schedule = book.add(task, every="300d")
            for _ in range(fires):
                book.trigger(schedule)
        else:
            book.add_many([duebook.Plan(task, after=0)] * fires)
        watch = stack.enter_context(psycopg.connect(server.url, autocommit=True))
        watch.execute("VACUUM ANALYZE")
        watch.execute("CHECKPOINT")
        settings = {
            "env": os.environ | {"DUEBOOK_STORE": server.url},
            "stdin": -1,
            "stdout": -1,
            "bufsize": 0,
        }
        fleet = [
            stack.enter_context(subprocess.Popen([sys.executable, __file__, "--work"], **settings))
            for _ in range(workers)
        ]
        for worker in fleet:
            worker.stdout.readline()
        # Each worker logs that it joined. A one-shot logs made, started, completed and ended.
        last_event = book.events(limit=1)[0]["id"] + workers + fires * (2 if in_line else 4)
        counters = "SELECT pg_current_wal_lsn() - '0/0', pg_current_xact_id()::text::bigint"
        log_before, commits_before = watch.execute(counters).fetchall()[0]
        cpu_before, began_ms = server.cpu_seconds(), book._engine.now()
        for worker in fleet:
            worker.stdin.write(b"\n")
        progress = """SELECT last_value, (SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock')
            FROM duebook.event_ids"""
        samples = [(0, 0)]
        while samples[-1][0] < last_event or _unsettled(book, in_line):
            if any(worker.poll() is not None for worker in fleet):
                raise RuntimeError("A worker ended.")
            time.sleep(0.05)
            samples += watch.execute(progress).fetchall()
        cpu_s = server.cpu_seconds() - cpu_before
        log_after, commits_after = watch.execute(counters).fetchall()[0]
        reports = [worker.communicate(b"\n")[0].split() for worker in fleet]
        runs = [int(report[0]) for report in reports]
        ends = "SELECT count(*), max(ended) FROM duebook.fires WHERE state = 'completed'"
        completed, ended_ms = watch.execute(ends).fetchall()[0]
    if sum(runs) != fires or completed != fires:
        raise RuntimeError(f"Of {fires} fires, {sum(runs)} ran and {completed} completed.")
    return Result(
        fires * 1000 / (ended_ms - began_ms),
        sum(float(report[1]) for report in reports) * 1e6 / fires,
        cpu_s * 1e6 / fires,
        float(log_after - log_before) / fires,
        fires / (commits_after - commits_before),
        min(runs) * workers / fires,
        sum(waiters for _, waiters in samples) / len(samples) / workers,
    )


def _unsettled(book: duebook.Book, in_line: bool) -> bool:
    return book.fires(limit=1)[0].state != "completed" if in_line else bool(book.schedules(limit=1))


def table(server: "Server", task: duebook.Task[[], None], fires: dict[int, int], repeats: int) -> float:
    """Prints the median run at each number of workers. Returns the speed-up of the most over one."""
    print(
        "| Workers | Fires/s (range) | Worker CPU | Server CPU | WAL | Fires a commit | Least share | In lock waits |"
    )
    print("|---" * 8 + "|")
    rates = []
    for workers in WORKERS:
        runs = sorted(measure(server, workers, task, fires[workers]) for _ in range(repeats))
        r = runs[len(runs) // 2]
        rates.append(r.per_s)
        print(
            f"| {workers} | {r.per_s:,.0f} ({runs[0].per_s:,.0f} to {runs[-1].per_s:,.0f}) | {r.worker_us:,.0f} us "
            f"| {r.server_us:,.0f} us | {r.log_bytes / 1000:.1f} kB | {r.per_commit:.1f} | {r.least_share:.0%} "
            f"| {r.locked:.1%} |",
            flush=True,
        )
    return rates[-1] / rates[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one smaller run of each")
    parser.add_argument("--work", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        work()
        return 0
    from support.postgres import Server

    backlog, each, repeats = (20_000, 200, 1) if options.quick else (100_000, 400, 3)
    with Server() as server:
        print(
            f"PostgreSQL {server.sql('SHOW server_version')[0][0]} on its defaults; {os.cpu_count()} cores for all."
        )
        print(f"\n{backlog:,} tasks that do nothing. CPU and WAL are for one fire.\n")
        table(server, nothing, dict.fromkeys(WORKERS, backlog), repeats)
        print(f"\nTasks that wait {WAIT_S * 1000:.0f} ms, {each} for each worker, ten at once in each.\n")
        speed_up = table(server, waiting, {workers: each * workers for workers in WORKERS}, repeats)
        one, most = (
            measure(server, workers, waiting, 20, in_line=True).per_s for workers in (1, WORKERS[-1])
        )
    print(
        f"\nEight workers did {speed_up:.1f} times the waiting tasks of one; {LEAST_SPEED_UP:.0f} is the least to pass."
    )
    print(f"Control: on one schedule whose fires must not overlap, {most / one:.1f} times.")
    return int(not speed_up >= LEAST_SPEED_UP > most / one)


if __name__ == "__main__":
    sys.exit(main())
