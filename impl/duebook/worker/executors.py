"""What a worker needs of the place where its tasks run: `threads.py` or `children.py`."""

from collections.abc import Callable, Mapping
from socket import socket
from typing import NamedTuple, Protocol

from duebook.work.register import TaskSet
from duebook.worker.costs import Served
from duebook.worker.messages import Order, Report


class Hookup(NamedTuple):
    """How executors reach their worker. All of it is safe from any thread."""

    bell: socket  # a byte sent here wakes the worker
    write: Callable[[int, int, bytes], bool]  # an attempt's output. It says whether to ring
    stop: Callable[[], None]
    is_stopping: Callable[[], bool]
    lock: int | None  # the descriptor of the lock that shows this worker alive


class Failure(NamedTuple):
    """A fire's last failure, which its task could not log."""

    task: str
    fire_id: int
    attempt: int
    error: str


class Code(NamedTuple):
    """`load` is called in the preloader. A child that is spawned calls `import_again`, or else imports the modules
    of the tasks that `load` gave. For a spawn both must be picklable.
    """

    load: Callable[[], TaskSet]
    import_again: Callable[[], object] | None = None


class Executors(Protocol):
    isolated: bool

    def open(self, hookup: Hookup) -> None:
        """Returns when the tasks are known, or raises what kept them from loading."""

    def served(self) -> Mapping[str, Served]:
        """The tasks by address. It is the same object for as long as nothing has changed."""

    def carry_out(self, orders: list[Order]) -> None: ...

    def collect(self) -> list[tuple[int, list[Report]]]:
        """Each executor's reports. None that was sent before the call is left for the next."""

    def outdated(self, executor: int, lacking: str | None) -> None:
        """An executor's code is not what `served` was taken from."""

    def log_failures(self, failures: list[Failure]) -> None:
        """Log them where the application's own logging is."""

    def close(self) -> None: ...
