"""Draining no-op one-shots on PostgreSQL with one worker: Duebook on its defaults, and each peer tuned.

Each function takes the URL of a server, works in a new database there, checks that every task ran once and was
settled, and returns fires per second. Adding the work is not timed; the worker's start and stop are.
"""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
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


def _rate(url: str, n: int, seconds: float, count_settled: str) -> float:
    with psycopg.connect(url) as connection:
        [(settled,)] = connection.execute(count_settled).fetchall()
    if sorted(_ran) != list(range(n)) or settled != n:
        raise RuntimeError(f"Of {n} tasks, {len(_ran)} ran and {settled} were settled.")
    return n / seconds


def drain_duebook(url: str, n: int) -> float:
    with new_database(url) as url, duebook.open(url) as book:
        now = datetime.now(UTC)
        book.add_many(duebook.Plan(postgres_noop, arguments={"number": i}, at=now) for i in range(n))
        settle_server(url)
        began = time.perf_counter()
        book.run_due()
        seconds = time.perf_counter() - began
        return _rate(url, n, seconds, "SELECT count(*) FROM duebook.fires WHERE state = 'completed'")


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

    with new_database(url) as url:
        seconds = uvloop.run(drain(url))
        return _rate(url, n, seconds, "SELECT count(*) FROM pgqueuer_log WHERE status = 'successful'")
