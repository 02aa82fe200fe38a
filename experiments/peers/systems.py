"""Duebook and its peers behind one interface, for loads in which a worker runs in a process of its own.

`adding(where)` prepares a store and gives two coroutines: `add(sent)` for one task, and `fill(n)` for a backlog.
`serve(where, at_once, wait_s)` runs a worker. Its task waits that long, if at all, and then calls `ran`.
"""

import asyncio
import itertools
import json
import os
import sys
import time
from contextlib import asynccontextmanager

_count = itertools.count(1)
_marks = set()


def ran(sent):
    """At each of the marked counts, or at all if none is marked: print the time, the CPU used and the lateness."""
    if (count := next(_count)) in _marks or not _marks:
        now = time.monotonic()
        os.write(1, b"%d %f %f %f\n" % (count, now, time.process_time(), now - sent))


def _async_task(wait_s):
    async def task(sent):
        if wait_s:
            await asyncio.sleep(wait_s)
        ran(sent)

    return task


class Duebook:
    """On its defaults. With `names`, the worker also has that many other tasks."""

    @asynccontextmanager
    async def adding(self, where):
        import duebook

        async def add(sent):
            book.defer("task", arguments={"sent": sent})

        async def fill(n, queue=lambda index: None):
            book.add_many(
                duebook.Plan("task", arguments={"sent": 0}, after=0, queue=queue(i)) for i in range(n)
            )

        with duebook.open(where) as book:
            yield add, fill

    def serve(self, where, at_once=10, wait_s=0, names=0):
        import duebook

        duebook.task(name="task")(_async_task(wait_s) if wait_s else ran)
        for index in range(names):
            duebook.task(name=f"other_{index}")(ran)
        duebook.open(where).serve(concurrency=at_once)


class Pgqueuer:
    """With asyncpg and uvloop, on its default logged tables."""

    @asynccontextmanager
    async def _queries(self, url):
        import asyncpg
        from pgqueuer import AsyncpgDriver, Queries

        connection = await asyncpg.connect(url)
        try:
            yield Queries(AsyncpgDriver(connection))
        finally:
            await connection.close()

    @asynccontextmanager
    async def adding(self, where):
        async with self._queries(where) as queries:
            await queries.install()
            yield (
                lambda sent: queries.enqueue("task", b"%f" % sent),
                lambda n: queries.enqueue(["task"] * n, [b"0"] * n, [0] * n),
            )

    def serve(self, where, at_once=None, wait_s=0):
        import uvloop
        from pgqueuer import QueueManager

        async def work():
            async with self._queries(where) as queries:
                manager, task = QueueManager(queries), _async_task(wait_s)

                @manager.entrypoint("task")
                async def run(job):
                    await task(float(job.payload))

                # It wants room for two batches.
                await manager.run(batch_size=min(100, (at_once or 20) // 2), max_concurrent_tasks=at_once)

        uvloop.run(work())


class Procrastinate:
    """With psycopg's async pool and uvloop."""

    def app(self, url, function):
        import procrastinate

        app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=url))
        return app, app.task(name="task")(function)

    @asynccontextmanager
    async def adding(self, where):
        app, task = self.app(where, _async_task(0))
        async with app.open_async():
            await app.schema_manager.apply_schema_async()
            yield (
                lambda sent: task.defer_async(sent=sent),
                lambda n: task.batch_defer_async(*[{"sent": 0}] * n),
            )

    def serve(self, where, at_once=10, wait_s=0):
        import uvloop

        app, _ = self.app(where, _async_task(wait_s))

        async def work():
            async with app.open_async():
                await app.run_worker_async(concurrency=at_once)

        uvloop.run(work())


class Huey:
    """It keeps no results, and polls every 10 ms where its default backs off to 10 s."""

    def _open(self, path):
        from huey import SqliteHuey

        huey = SqliteHuey(filename=path, fsync=True, results=False, timeout=60)
        return huey, huey.task(name="task")(lambda sent: ran(sent))

    @asynccontextmanager
    async def adding(self, where):
        _, task = self._open(where)

        async def add(sent):
            task(sent)

        yield add, None

    def serve(self, where):
        self._open(where)[0].create_consumer(
            initial_delay=0.01, backoff=1, max_delay=0.01, periodic=False
        ).run()


class Honker:
    """It deletes a task when it is done, so it keeps no history."""

    def queue(self, path):
        import honker

        database = honker.open(path)
        with database.transaction() as writer:
            # SQLite lets this be set only between transactions, and honker gives its writer only inside one.
            for statement in ("COMMIT", "PRAGMA synchronous = FULL", "BEGIN IMMEDIATE"):
                writer.execute(statement)
        with database.transaction() as writer:
            assert writer.query("PRAGMA synchronous") == [{"synchronous": 2}]
        return database.queue("tasks")

    @asynccontextmanager
    async def adding(self, where):
        queue = self.queue(where)

        async def add(sent):
            queue.enqueue(sent + 0.0)

        yield add, None

    def serve(self, where):
        async def work():
            async for job in self.queue(where).claim("worker"):
                ran(job.payload)
                job.ack()

        asyncio.run(work())


class Asyncio:
    """No store at all: the most that one event loop can do."""

    @asynccontextmanager
    async def adding(self, where):
        yield None, lambda n: asyncio.sleep(0)

    def serve(self, where, at_once, wait_s):
        async def lane():
            while True:
                await asyncio.create_task(_async_task(wait_s)(0))

        async def work():
            await asyncio.gather(*(lane() for _ in range(at_once)))

        asyncio.run(work())


SYSTEMS = {
    "Duebook": Duebook(),
    "pgqueuer": Pgqueuer(),
    "procrastinate": Procrastinate(),
    "huey": Huey(),
    "honker": Honker(),
    "asyncio": Asyncio(),
}


def work():
    """The main function of a worker's process."""
    name, where, marks, options = json.loads(sys.argv[1])
    _marks.update(marks)
    SYSTEMS[name].serve(where, **options)
