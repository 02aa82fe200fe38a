"""A supervisor's executors: child processes, which a preloader starts and ends for it."""

from __future__ import annotations

import logging
import selectors
from collections.abc import Mapping
from functools import partial
from itertools import groupby
from time import monotonic
from typing import Any

from duebook.errors import Error, Refused
from duebook.process import offspring
from duebook.process.channel import Channel
from duebook.process.preloader import Preloader
from duebook.work.attempt import log_failure
from duebook.work.register import TaskSet
from duebook.work.task import Task
from duebook.worker import messages
from duebook.worker.code import Recipe, application_threads, default_start_method, preload
from duebook.worker.costs import Served
from duebook.worker.executors import Code, Failure, Hookup
from duebook.worker.messages import Cancel, Dismiss, Force, Give, Order, Report, Start, Starve
from duebook.worker.settings import StartMethod

_LONGEST_PAUSE_S = 30.0
_LOGGING_S = 3.0

log = logging.getLogger("duebook.worker")


class Children:
    """`code` is what the preloader loads. A `TaskSet` is this process's own, and is loaded again when it grows."""

    isolated = True

    def __init__(
        self, code: Code | TaskSet, start_method: StartMethod | None, max_memory_mb: int | None
    ) -> None:
        self._code, self._start_method, self._max_memory_mb = code, start_method, max_memory_mb
        self._current: Preloader | None = None
        self._loading: Preloader | None = None
        self._preloaders: list[Preloader] = []  # these two, and earlier ones that still have children
        self._loaded_from: Mapping[str, Task[..., Any]] | None = None
        self._load_after, self._pause_s = 0.0, 0.5
        self._problem: Error | None = None
        self._served: Mapping[str, Served] = {}
        self._children: dict[int, tuple[Channel, Preloader]] = {}
        self._unsent: set[Channel] = set()
        self._reports: list[tuple[int, list[Report]]] = []
        self._last_logger = self._last_started = self._last_before_load = 0  # executors' numbers
        self._selector = selectors.DefaultSelector()

    def open(self, hookup: Hookup) -> None:
        if offspring.is_importing_main:
            advice = 'Put the code that serves under `if __name__ == "__main__":`.'
            raise Refused("invalid_policy", f"A spawned process is running the script again. {advice}")
        self._hookup = hookup
        self._load()
        while self._loading is not None and not hookup.is_stopping():
            self._loading.channel.wait(0.1)
            self._hear(self._loading)
        if self._problem is not None:
            raise self._problem

    def _load(self) -> None:
        code = self._code
        fork = (self._start_method or default_start_method()) == "fork"
        if isinstance(tasks := code, TaskSet):
            self._loaded_from = tasks.by_name()
            code = Code((lambda: tasks) if fork else Recipe.of(tasks))
            if fork and self._start_method is None and self._current is None:
                _warn_of_threads()
        assert isinstance(code, Code)
        load = partial(preload, code, self._start_method if fork else "spawn", self._max_memory_mb)
        try:
            self._loading = Preloader(load, self._hookup.bell, self._hookup.lock, fork=fork)
        except OSError as problem:
            self._not_loaded(Error("cannot_start", f"A process for tasks could not be started: {problem}."))
        else:
            self._preloaders.append(self._loading)
            self._selector.register(self._loading.channel.end, selectors.EVENT_READ, self._loading)

    def _not_loaded(self, problem: Error) -> None:
        self._problem, self._loaded_from = self._problem or problem, None
        self._load_after, self._pause_s = (
            monotonic() + self._pause_s,
            min(2 * self._pause_s, _LONGEST_PAUSE_S),
        )

    def served(self) -> Mapping[str, Served]:
        if self._problem is not None:
            log.error("%s Trying again.", self._problem)
            self._problem = None
        has_grown = isinstance(self._code, TaskSet) and self._code.by_name() is not self._loaded_from
        if (self._current is None or has_grown) and self._loading is None and monotonic() >= self._load_after:
            self._load()
        return self._served

    def carry_out(self, orders: list[Order]) -> None:
        """An executor's runs that come together travel in one message, since its loop is woken for each."""
        for number, alike in groupby(orders, lambda order: order.executor if type(order) is Give else None):
            if number is None:
                for order in alike:
                    self._carry_out(order)
            else:
                self._post(number, ("give", [_plain(order) for order in alike if type(order) is Give]))
                self._flush()  # it can begin while the next is being packed
        self._flush()

    def _carry_out(self, order: Order) -> None:
        if isinstance(order, Start):
            self._last_started = order.executor
            self._start(order.executor, ("begin", order.is_async))
        elif isinstance(order, Cancel):
            self._post(order.executor, ("cancel", order.run, order.fire_id))
        elif isinstance(order, Starve):
            self._post(order.executor, ("starve", order.run))
        elif isinstance(order, Dismiss):
            self._post(order.executor, ("dismiss",))
        elif isinstance(order, Force) and order.executor in self._children:
            self._children[order.executor][1].kill(order.executor)

    def _start(self, number: int, first: tuple[Any, ...]) -> bool:
        try:
            if self._current is None:
                raise OSError("the tasks are being loaded again")
            channel = Channel(self._current.start(number))
        except OSError as problem:
            self._reports.append((number, [(messages.UNSTARTED, f"was refused ({problem})")]))
            return False
        self._children[number] = channel, self._current
        self._selector.register(channel.end, selectors.EVENT_READ, number)
        self._post(number, first)
        return True

    def _post(self, number: int, message: tuple[Any, ...]) -> None:
        if number in self._children:
            channel = self._children[number][0]
            channel.post(message)
            self._unsent.add(channel)

    def _flush(self) -> None:
        """A child that reads much at once rings, so that what does not fit now is sent then."""
        for channel in list(self._unsent):
            channel.flush()
            if not channel.unsent:
                self._unsent.remove(channel)

    def collect(self) -> list[tuple[int, list[Report]]]:
        self._flush()
        for key, _ in self._selector.select(0):
            if isinstance(key.data, Preloader):
                self._hear(key.data)
            elif key.data in self._children:
                self._read(key.data)
        reports, self._reports = self._reports, []
        return reports

    def _read(self, number: int) -> None:
        if reports := self._children[number][0].receive():
            self._reports.append((number, reports))

    def _hear(self, preloader: Preloader) -> None:
        for event, *details in preloader.events():
            if event == "loaded":
                earlier, self._current, self._loading, self._pause_s = self._current, preloader, None, 0.5
                self._served = {address: Served(*each) for address, each in details[0].items()}
                self._last_before_load = self._last_started
                self._tell_of_the_missing()
                if earlier is not None and not earlier.children:
                    self._close(earlier)
            elif event == "failed":
                self._problem = details[0]
            else:
                self._child_gone(event, *details)
        is_wanted = preloader.children or preloader in (self._current, self._loading)
        if preloader.channel.has_ended or not is_wanted:
            how = offspring.how_it_ended(self._close(preloader))
            if preloader is self._loading:
                self._loading = None
                self._not_loaded(Error("cannot_start", f"The process that was loading the tasks {how}."))
            elif preloader is self._current:
                self._current, self._served = None, {}
                self._not_loaded(Error("cannot_start", f"The parent of the tasks' processes {how}."))

    def outdated(self, executor: int, lacking: str | None) -> None:
        """A spawned child imports what is on disk now, so a deploy can part it from its preloader."""
        is_current = self._current is not None and executor > self._last_before_load
        if is_current and (lacking is None or lacking in self._served):
            what = "could not import the tasks" if lacking is None else f"has no task {lacking}"
            self._current, self._served = None, {}
            self._not_loaded(Error("cannot_start", f"A new process {what}, so the code must have changed."))

    def _tell_of_the_missing(self) -> None:
        loaded_from = self._loaded_from or {}
        if missing := sorted(
            {
                task.name
                for at, task in loaded_from.items()
                if at == task.action.address and at not in self._served
            }
        ):
            log.error(
                "A spawned process cannot import these tasks, so they are not served: %s. Define each at the top "
                "level of a module.",
                ", ".join(missing),
            )

    def _child_gone(self, event: str, number: int, detail: Any) -> None:
        self._read(number)
        channel = self._children.pop(number)[0]
        self._selector.unregister(channel.end)
        self._unsent.discard(channel)
        channel.close()
        if event == "unstarted":
            self._reports.append((number, [(messages.UNSTARTED, detail)]))
        else:
            how = "ended with its parent" if detail is None else offspring.how_it_ended(detail)
            self._reports.append((number, [(messages.GONE, how, detail is not None)]))

    def _close(self, preloader: Preloader) -> int:
        if preloader not in self._preloaders:
            return 0
        self._preloaders.remove(preloader)
        self._selector.unregister(preloader.channel.end)
        is_busy = preloader is self._loading and not preloader.channel.has_ended
        return preloader.close(0) if is_busy else preloader.close()

    def log_failures(self, failures: list[Failure]) -> None:
        """In a child that does nothing else, since this process has none of the application's handlers."""
        number = self._last_logger = self._last_logger - 1
        if self._start(number, ("log", list(map(tuple, failures)))):
            self._post(number, ("dismiss",))
            self._flush()
        else:
            for failure in failures:
                log_failure(*failure)

    def close(self) -> None:
        deadline = monotonic() + _LOGGING_S
        while any(number < 0 for number in self._children) and monotonic() < deadline:
            self._selector.select(0.05)
            self.collect()
        for preloader in list(self._preloaders):
            self._close(preloader)
        for channel, _ in self._children.values():
            channel.close()
        self._children = {}
        self._selector.close()


def _warn_of_threads() -> None:
    if threads := application_threads():
        log.warning(
            "Tasks run in forks of this process, which has the thread %s. A lock that it holds now stays held in "
            "them. If tasks share a lock with it, serve before it starts, or give start_method='spawn'.",
            threads[0],
        )


def _plain(order: Give) -> tuple[Any, ...]:
    return order.run, order.begin_by, [call[:-1] for call in order.calls], order.quiet_until, order.after
