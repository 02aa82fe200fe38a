"""Draining no-op one-shots on PostgreSQL with one worker: Duebook on its defaults, and each peer tuned.

Each function takes the URL of a new database, checks that every task ran once and was
settled, and returns fires per second. Adding the work is not timed; the worker's start and stop are.
"""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

import psycopg

import duebook

PGQUEUER_BATCH = 100

_ran: list[int] = []


@duebook.task
def postgres_noop(number: int) -> None:
    _ran.append(number)


@contextmanager
def new_database(url: str) -> Iterator[str]:
    name = f"drain_{secrets.token_hex(6)}"
    with psycopg.connect(url, autocommit=True) as server:
        if server.execute("SHOW synchronous_commit").fetchall() != [("on",)]:
            raise RuntimeError("The comparison needs synchronous_commit=on.")
        server.execute(f"CREATE DATABASE {name}")
        try:
            yield urlsplit(url)._replace(path=name, query="").geturl()
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


def settle_server(url: str) -> None:
    """The same start for all: fresh statistics, and no writes left over from loading."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")
    _ran.clear()


def _rate(n: int, seconds: float, settled: int) -> float:
    if sorted(_ran) != list(range(n)) or settled != n:
        raise RuntimeError(f"Of {n} tasks, {len(_ran)} ran and {settled} were settled.")
    return n / seconds


def _count(url: str, rows: str) -> int:
    with psycopg.connect(url) as connection:
        return connection.execute(f"SELECT count(*) FROM {rows}").fetchall()[0][0]


def drain_duebook(url: str, n: int) -> float:
    """An earlier drain of the same size has filled the history, so this one prunes as much as it adds."""
    with duebook.open(url) as book:
        now = datetime.now(UTC)
        plans = [duebook.Plan(postgres_noop, arguments={"number": i}, at=now) for i in range(n)]
        earlier = book.add_many(plans)
        book.run_due()
        book.add_many(plans)
        book.keep_history(book.events(limit=1)[0]["id"])
        settle_server(url)
        began = time.perf_counter()
        book.run_due()
        seconds = time.perf_counter() - began
        with suppress(duebook.Refused):
            raise RuntimeError(f"{book.schedule(earlier[n // 4])} was not pruned.")
        return _rate(n, seconds, n - len(book.schedules()))


def drain_procrastinate(url: str, n: int) -> float:
    import uvloop
    from peers.systems import Procrastinate

    async def noop(number: int) -> None:
        _ran.append(number)

    async def drain() -> float:
        app, task = Procrastinate().app(url, noop)
        async with app.open_async():
            await app.schema_manager.apply_schema_async()
            await task.batch_defer_async(*({"number": i} for i in range(n)))
            settle_server(url)
            began = time.perf_counter()
            await app.run_worker_async(concurrency=10, wait=False)
            return time.perf_counter() - began

    return _rate(n, uvloop.run(drain()), _count(url, "procrastinate_jobs WHERE status = 'succeeded'"))


def drain_pgqueuer(url: str, n: int, batch: int = PGQUEUER_BATCH) -> float:
    """With asyncpg and uvloop, on its default logged tables."""
    import asyncpg
    import uvloop
    from pgqueuer import AsyncpgDriver, Queries, QueueManager
    from pgqueuer.types import QueueExecutionMode

    async def drain(url: str) -> float:
        connection = await asyncpg.connect(url)
        try:
            queries = Queries(AsyncpgDriver(connection))
            await queries.install()
            await queries.enqueue(["noop"] * n, [b"%d" % i for i in range(n)], [0] * n)
            manager = QueueManager(queries)

            @manager.entrypoint("noop")
            async def noop(job: Any) -> None:
                _ran.append(int(job.payload))

            settle_server(url)
            began = time.perf_counter()
            await manager.run(batch_size=batch, mode=QueueExecutionMode.drain)
            return time.perf_counter() - began
        finally:
            await connection.close()

    return _rate(n, uvloop.run(drain(url)), _count(url, "pgqueuer_log WHERE status = 'successful'"))
