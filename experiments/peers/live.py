"""Loads on a running worker, for any of `peers.systems`. `where` is a new SQLite file, or a new PostgreSQL database."""

import asyncio
import functools
import json
import random
import socket
import statistics
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from peers.systems import SYSTEMS

WAIT_S = 0.05
ROUND_TRIP_S = 0.001


class Mark(NamedTuple):
    """What a worker prints as a task runs."""

    count: float
    at_s: float
    cpu_s: float
    late_s: float


@contextmanager
def worker(system, where, marks=(), **options):
    """Gives a function that waits for the worker's next mark."""
    command = [
        sys.executable,
        "-c",
        "from peers.systems import work; work()",
        json.dumps([system, where, marks, options]),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1]) as process:
        try:
            yield lambda: Mark(*map(float, process.stdout.readline().split()))
        finally:
            process.kill()


def on_uvloop(load):
    @functools.wraps(load)
    def run(*arguments, **options):
        import uvloop

        return uvloop.run(load(*arguments, **options))

    return run


class Link:
    """A way to a server on loopback that takes 1 ms there and back, and counts the round trips."""

    def __init__(self, url):
        parts = urlsplit(url)
        self._server = ("127.0.0.1", parts.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{parts.port}/", f":{self._listener.getsockname()[1]}/")
        self._trips = []
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def trips(self):
        return len(self._trips)

    def _accept(self):
        while True:
            client, server, answered = (
                self._listener.accept()[0],
                socket.create_connection(self._server),
                [True],
            )
            for source, target in ((client, server), (server, client)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(
                    target=self._pass, args=(source, target, source is client, answered), daemon=True
                ).start()

    def _pass(self, source, target, asking, answered):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                if asking and answered[0]:  # what is sent before any answer shares one trip
                    self._trips.append(None)
                    answered[0] = False
                time.sleep(ROUND_TRIP_S / 2)
                answered[0] |= not asking
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


@on_uvloop
async def across_a_network(where, system, n):
    """One task at a time, with both processes 1 ms from the server. Medians, so that a poll counts for nothing."""
    adders, workers, draw, samples = Link(where), Link(where), random.Random(1), []
    async with SYSTEMS[system].adding(adders.url) as (add, _):
        with worker(system, workers.url) as next_mark:
            for _ in range(n + 10):
                before = adders.trips, workers.trips
                await add(time.monotonic())
                late_s = next_mark().late_s
                await asyncio.sleep(draw.uniform(0.04, 0.05))
                of_add = adders.trips - before[0]
                samples.append((late_s * 1000, of_add, of_add + workers.trips - before[1]))
    medians = map(statistics.median, zip(*samples[10:], strict=True))
    return dict(zip(("late", "add trips", "trips"), medians, strict=True))


@on_uvloop
async def lateness(where, system, n):
    """In ms, from just before the add in this process to the task's first line in a worker that was asleep."""
    draw, samples = random.Random(1), []
    async with SYSTEMS[system].adding(where) as (add, _):
        with worker(system, where) as next_mark:
            for _ in range(n + 3):
                await add(time.monotonic())
                samples.append(next_mark().late_s * 1000)
                await asyncio.sleep(draw.uniform(0.005, 0.025))
    cuts = statistics.quantiles(samples[3:], n=100, method="inclusive")
    return {"p50": cuts[49], "p99": cuts[98]}


@on_uvloop
async def one_add(where, system, n):
    """The median, in ms."""
    took = []
    async with SYSTEMS[system].adding(where) as (add, _):
        for _ in range(n):
            began = time.perf_counter()
            await add(0)
            took.append((time.perf_counter() - began) * 1000)
    return statistics.median(took)


@on_uvloop
async def steady_cpu(where, system, n, emptied=0, **options):
    """The worker's CPU for a task, in µs, at 200 a second. First it may empty that many other queues."""
    async with SYSTEMS[system].adding(where) as (add, fill):
        if emptied:
            await fill(emptied, lambda index: f"queue-{index}")
        with worker(system, where, [emptied + count for count in (1, 50, 50 + n)], **options) as next_mark:
            await add(0)
            next_mark()
            began = time.monotonic()
            for index in range(n + 49):
                time.sleep(max(began + index / 200 - time.monotonic(), 0))
                await add(0)
            first, last = next_mark(), next_mark()
    return (last.cpu_s - first.cpu_s) * 1e6 / n


@on_uvloop
async def flat_out(where, system, n):
    """Tasks a second, from the first add of a producer that never rests until the last task has run."""
    async with SYSTEMS[system].adding(where) as (add, _):
        with worker(system, where, [1, 1 + n]) as next_mark:
            await add(0)
            next_mark()
            began = time.monotonic()
            for _ in range(n):
                await add(0)
            return n / (next_mark().at_s - began)


@on_uvloop
async def waiting(where, system, n, at_once):
    """A backlog of tasks that each wait 50 ms: the percentage of the ideal rate, and the worker's µs of CPU for one."""
    async with SYSTEMS[system].adding(where) as (_, fill):
        await fill(n)
    if where.startswith("postgresql:"):
        from peers.postgres import settle_server

        settle_server(where)
    with worker(system, where, [at_once, n], at_once=at_once, wait_s=WAIT_S) as next_mark:
        first, last = next_mark(), next_mark()
    ideal_s = (n / at_once - 1) * WAIT_S
    return {
        "share": 100 * ideal_s / (last.at_s - first.at_s),
        "cpu": (last.cpu_s - first.cpu_s) * 1e6 / (n - at_once),
    }
