"""The same work done by Duebook and by its peers, each on a fresh SQLite file in WAL mode with `synchronous=FULL`.

Duebook runs on its defaults. Each peer is tuned. A drain is timed from the worker's start until every fire has
run and the store has recorded that it did.
"""

import itertools
import os
import random
import statistics
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta

from peers.counting import count_one, noop, noop_async, ran

import duebook

IDLE_SCHEDULES = 100_000
HONKER_BATCH = 500  # as many as Duebook takes in one commit
ZONES = [
    *("UTC", "Europe/London", "Europe/Berlin", "Europe/Kyiv", "Africa/Cairo", "Africa/Lagos", "Asia/Dubai"),
    *(
        "Asia/Kolkata",
        "Asia/Kathmandu",
        "Asia/Shanghai",
        "Asia/Tokyo",
        "Australia/Sydney",
        "Pacific/Auckland",
    ),
    *("America/Los_Angeles", "America/Denver", "America/Chicago", "America/New_York", "America/Sao_Paulo"),
    *("America/Santiago", "America/St_Johns"),
]


class ShiftedClock:
    """The machine's clocks, with the wall clock moved."""

    shift_ms = 0

    def read(self):
        return time.time_ns() // 1_000_000 + self.shift_ms, time.monotonic_ns() // 1_000_000


def rate(n, work):
    began = time.perf_counter()
    work()
    return n / (time.perf_counter() - began)


def drain_rate(n, drain):
    before = next(ran)
    per_second = rate(n, drain)
    assert next(ran) - before - 1 == n, "not every fire ran exactly once"
    return per_second


def drain_duebook(path, n, task=noop):
    with duebook.open(path) as book:
        now = datetime.now(UTC)
        book.add_many(duebook.Plan(task, at=now) for _ in range(n))
    with duebook.open(path) as book:
        per_second = drain_rate(n, book.run_due)
        assert not book.schedules()
        return per_second


def drain_duebook_async(path, n):
    return drain_duebook(path, n, noop_async)


def _drain_cron(path, n, rule, hours):
    clock, draw = ShiftedClock(), random.Random(1)
    start = datetime(2030, 6, 3, 0, 0, 20, tzinfo=UTC)
    with duebook.open(path, clock=duebook.ManualClock(start)) as book:
        book.add_many(duebook.Plan(noop, cron=rule(draw), tz=draw.choice(ZONES)) for _ in range(n))
    clock.shift_ms = int(((start + timedelta(hours=hours)).timestamp() - time.time()) * 1000)
    with duebook.open(path, clock=clock) as book:
        return drain_rate(n, book.run_due)


def drain_duebook_cron(path, n):
    """Rules in 20 zones that fall due in the same minute."""
    rules = ["*/15 * * * *", "0,15,30,45 * * * *", "*/15 * * * 0-6", "0-45/15 * * jan-dec *"]
    return _drain_cron(path, n, lambda draw: draw.choice(rules), 0.25)


def drain_duebook_scattered(path, n):
    """Daily rules at any minute in 20 zones, all overdue after a day's outage: few share a rule or a page."""
    return _drain_cron(path, n, lambda draw: f"{draw.randrange(60)} {draw.randrange(24)} * * *", 24)


def drain_apscheduler(path, n):
    from apscheduler.executors.debug import DebugExecutor
    from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
    from apscheduler.schedulers.background import BackgroundScheduler
    from sqlalchemy import create_engine, event

    engine = create_engine(f"sqlite:///{path}")
    synchronous = ["OFF"]  # for the filling alone, which is not timed

    @event.listens_for(engine, "connect")
    def configure(connection, record):
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute(f"PRAGMA synchronous = {synchronous[0]}")

    store = SQLAlchemyJobStore(engine=engine)
    scheduler = BackgroundScheduler(
        jobstores={"default": store},
        executors={"default": DebugExecutor()},
        job_defaults={"misfire_grace_time": None},
        timezone=UTC,
    )
    scheduler.start(paused=True)
    now = datetime.now(UTC)
    for _ in range(n):
        scheduler.add_job(count_one, "date", run_date=now)
    synchronous[0] = "FULL"
    engine.dispose()
    removed, done = itertools.count(1), threading.Event()
    from apscheduler.events import EVENT_JOB_REMOVED

    scheduler.add_listener(lambda event: next(removed) == n and done.set(), EVENT_JOB_REMOVED)
    per_second = drain_rate(n, lambda: (scheduler.resume(), done.wait()))
    scheduler.shutdown()
    return per_second


def _huey(path):
    from huey import SqliteHuey

    huey = SqliteHuey(filename=path, fsync=True, results=False, timeout=60)
    assert huey.storage.sql("PRAGMA synchronous", results=True) == [(2,)]
    assert huey.storage.sql("PRAGMA journal_mode", results=True) == [("wal",)]
    return huey, huey.task()(count_one)


def drain_huey(path, n):
    """The consumer's scheduler and worker steps, called inline so that it never sleeps."""
    huey, task = _huey(path)
    now = datetime.now(UTC).replace(tzinfo=None)
    for _ in range(n):
        huey.add_schedule(task.s(eta=now))

    def drain():
        for due in huey.read_schedule():
            huey.enqueue(due)
        while (due := huey.dequeue()) is not None:
            huey.execute(due)

    return drain_rate(n, drain)


def drain_honker(path, n):
    """Claimed and acknowledged in batches, with no worker loop round them."""
    from peers.systems import Honker

    queue = Honker().queue(path)
    with queue.db.transaction() as transaction:
        for _ in range(n):
            queue.enqueue({}, tx=transaction)

    def drain():
        while jobs := queue.claim_batch("worker", HONKER_BATCH):
            for job in jobs:
                count_one(**job.payload)
            queue.ack_batch([job.id for job in jobs], "worker")

    return drain_rate(n, drain)


def _from_threads(n, threads, add):
    def each():
        for _ in range(n // threads):
            add()

    def run():
        pool = [threading.Thread(target=each) for _ in range(threads)]
        for thread in pool:
            thread.start()
        for thread in pool:
            thread.join()

    return rate(n // threads * threads, run)


def create_duebook(path, n, threads=1):
    at = datetime.now(UTC) + timedelta(days=1)
    with duebook.open(path) as book:
        return _from_threads(n, threads, lambda: book.add(noop, at=at))


def create_huey(path, n, threads=1):
    _, task = _huey(path)
    at = datetime.now(UTC) + timedelta(days=1)
    return _from_threads(n, threads, lambda: task.schedule(eta=at))


def create_duebook_in_bulk(path, n):
    at = datetime.now(UTC) + timedelta(days=1)
    plans = (duebook.Plan(noop, at=at + timedelta(seconds=i)) for i in range(n))
    with duebook.open(path) as book:
        return rate(n, lambda: book.add_many(plans))


_DUEBOOK_WORKER = """
import sys, duebook, peers.counting
duebook.open(sys.argv[1]).serve()
"""

_HUEY_WORKER = """
import sys
from huey import SqliteHuey
SqliteHuey(filename=sys.argv[1], fsync=True, results=False).create_consumer().run()
"""


def _python(script, *arguments):
    return subprocess.Popen(
        [sys.executable, "-c", script, *arguments], cwd=os.path.dirname(os.path.dirname(__file__))
    )


def idle_cost(worker, seconds):
    """CPU seconds a minute, and resident megabytes."""
    import psutil

    def cpu_s():  # /proc/PID/stat counts in ticks of 10 ms, too coarse here
        threads = f"/proc/{worker.pid}/task"
        total_ns = 0
        for thread in os.listdir(threads):
            with open(f"{threads}/{thread}/schedstat") as stats:
                total_ns += int(stats.read().split()[0])
        return total_ns / 1e9

    try:
        time.sleep(2)
        before = cpu_s()
        time.sleep(seconds)
        return (cpu_s() - before) * 60 / seconds, psutil.Process(worker.pid).memory_info().rss / 1e6
    finally:
        worker.kill()
        worker.wait()


def duebook_worker(path):
    return _python(_DUEBOOK_WORKER, path)


def _idle(worker, seconds):
    return dict(zip(("cpu", "memory"), idle_cost(worker, seconds), strict=True))


def idle_duebook(path, seconds):
    create_duebook_in_bulk(path, IDLE_SCHEDULES)
    return _idle(duebook_worker(path), seconds)


def idle_huey(path, seconds):
    """On its default polling."""
    huey, task = _huey(path)
    huey.storage.sql("PRAGMA synchronous = OFF")
    eta = datetime.now(UTC).replace(tzinfo=None) + timedelta(days=1)
    for _ in range(IDLE_SCHEDULES):
        huey.add_schedule(task.s(eta=eta))
    return _idle(_python(_HUEY_WORKER, path), seconds)


def command_ms(*argv, runs=7):
    """The median time of a whole process."""

    def once():
        began = time.perf_counter()
        subprocess.run(argv, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        return (time.perf_counter() - began) * 1000

    return statistics.median(once() for _ in range(runs))


def start_duebook(path, runs):
    """Since its names load on first use, this takes what a program needs: a task, and an open store."""
    return command_ms(
        sys.executable, "-c", f"import duebook; duebook.task; duebook.open({path!r})", runs=runs
    )


def start_huey(path, runs):
    return command_ms(sys.executable, "-c", f"import huey; huey.SqliteHuey(filename={path!r})", runs=runs)


def list_duebook(path, n):
    create_duebook_in_bulk(path, n)
    return command_ms(os.path.join(os.path.dirname(sys.executable), "duebook"), "list", "--store", path)
