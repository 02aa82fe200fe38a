"""The worker's side of a command: start a detached runner for it, and hear when that runner is gone."""

import contextlib
import json
import os
import threading
from collections.abc import Callable

from duebook.process.detach import Detacher
from duebook.store.location import is_postgres
from duebook.time.clock import Clock
from duebook.work.environment import without_password

OnExit = Callable[[int, int, str | None], None]

_STARTING_AT_ONCE = 4
"""Runners that start together only fight over the store's lock, which slows all of them and the worker."""


class Launcher:
    """`on_exit(fire_id, attempt, problem)` is called from another thread when a runner is gone.

    `problem` says why the runner never adopted its fire. It is None if it did, or if the attempt was stale.
    """

    def __init__(self, location: str, lease_ms: int, on_exit: OnExit, clock: Clock | None = None) -> None:
        postgres = is_postgres(location)
        self._location = location if postgres else os.path.abspath(location)
        self._lease_ms = lease_ms
        self._on_exit = on_exit
        self._clock = clock
        self._closed = False
        self._gate = threading.Semaphore(_STARTING_AT_ONCE)
        env = without_password(os.environ, location, os.environ)
        self._detacher = Detacher("duebook.work.runner", env, "postgres" if postgres else "sqlite")

    def launch(self, fire_id: int, attempt: int) -> None:
        """Return at once. Call this only after the commit that started the attempt."""
        request = {
            "location": self._location,
            "lease_ms": self._lease_ms,
            "fire_id": fire_id,
            "attempt": attempt,
            "readings": self._clock and self._clock.read(),
            "environ": dict(os.environ),
        }
        arguments = (fire_id, attempt, json.dumps(request).encode())
        threading.Thread(target=self._attend, args=arguments, name=f"duebook-{fire_id}", daemon=True).start()

    def close(self) -> None:
        """Runners go on, and `on_exit` is not called again."""
        self._closed = True
        self._detacher.close()

    def _attend(self, fire_id: int, attempt: int, request: bytes) -> None:
        problem: str | None
        try:
            # Perhaps only the forker had died. H2 lets one runner adopt, so asking again is safe.
            reply = self._run(request) or self._run(request)
            problem = (
                json.loads(reply) if reply else "The job's runner ended before it could start the command."
            )
        except OSError as error:
            problem = f"The job's runner could not be started: {error}."
        if not self._closed:
            self._on_exit(fire_id, attempt, problem)

    def _run(self, request: bytes) -> bytes:
        """The runner's reply, once it is gone. Empty if it gave none."""
        reply = b""
        with contextlib.ExitStack() as stack, contextlib.suppress(ConnectionError):
            with self._gate:
                channel = stack.enter_context(self._detacher.start(request))
                if self._closed:  # This launch was still on its way, and has started the forker again.
                    self._detacher.close()
                reply = channel.readline()
            channel.read()
        return reply
