"""For tests of status, metrics and the page: tasks, a worker that does nothing, and plain HTTP."""

import contextlib
import http.client
import time
from typing import NamedTuple

import duebook
from duebook.engine.presence import Presence, Prober


@duebook.task(name="watched_fine")
def fine(text=""):
    return text


@duebook.task(name="watched_broken", max_retries=0)
def broken(text="no such account"):
    raise ValueError(text)


@contextlib.contextmanager
def idle_worker(book, tasks=("watched_fine", "watched_broken"), queues=None):
    """A live worker that takes nothing. It yields a function that makes the fires that are due."""
    operations = book._engine
    readings = operations.store.read(lambda t: (t.wall_ms, t.steady_ms))
    presence = Presence(operations.store, "worker", tasks=tasks, queues=queues, started=readings)

    def step(**options):
        return operations.step(presence.holder, 10**12, probe=Prober(operations.store), **options)

    with contextlib.closing(presence):
        step()
        yield lambda **options: step(sweep=100_000, **options)
        operations.settle(presence.holder.id, 1000, leave=True)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return found


class Reply(NamedTuple):
    code: int
    headers: http.client.HTTPMessage
    text: str


def request(port, path, method="GET", **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, headers={name.replace("_", "-"): v for name, v in headers.items()})
        reply = connection.getresponse()
        return Reply(reply.status, reply.headers, reply.read().decode())
