"""How the preloader gets a worker's tasks, and how its children get them from it."""

from __future__ import annotations

import importlib
import logging
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import attrs

from duebook.errors import Refused
from duebook.process.preloader import Loaded
from duebook.work.register import TaskSet
from duebook.worker import child
from duebook.worker.executors import Code
from duebook.worker.settings import StartMethod
from duebook.worker.threads import describe, log_clashes

log = logging.getLogger("duebook.worker")


def default_start_method() -> StartMethod:
    """Fork is for Linux, since the libraries of macOS are not safe after one; and an application may ask for spawn."""
    module = sys.modules.get("multiprocessing")
    asked = None if module is None else module.get_start_method(allow_none=True)
    return "fork" if sys.platform == "linux" and asked != "spawn" else "spawn"


def application_threads() -> list[str]:
    """The names of those that a fork would lose."""
    return [each.name for each in threading.enumerate()[1:] if not each.name.startswith("duebook")]


def _prepared(tasks: TaskSet) -> TaskSet:
    """Reading annotations can import pydantic, which must not count against a task's timeout."""
    for task in tasks.by_name().values():
        with suppress(Exception):  # it is raised again in the attempt, which can tell of it
            _ = task.annotations
    return tasks


def preload(code: Code, start_method: StartMethod | None, max_memory_mb: int | None) -> Loaded:
    tasks = code.load()
    log_clashes(tasks)
    served = {address: tuple(each) for address, each in describe(tasks.by_name()).items()}
    if start_method is None:
        start_method = default_start_method()
        threads = application_threads()
        if threads and start_method == "fork" and code.import_again is not None:
            log.info(
                "Importing the tasks started the thread %s, so each child imports them anew.", threads[0]
            )
            start_method = "spawn"
    if start_method == "fork":
        _prepared(tasks)
        if any(task.is_async for task in tasks.by_name().values()):
            importlib.import_module("duebook.worker.offshoots")  # or each child would import asyncio
        return Loaded(served, partial(child.serve, lambda: tasks, max_memory_mb), fork=True)
    return Loaded(
        served, partial(child.serve, Recipe.of(tasks, code.import_again), max_memory_mb), fork=False
    )


@attrs.frozen
class Recipe:
    """A `TaskSet` as a new interpreter can make it again."""

    import_again: Callable[[], object] | None
    modules: list[str]
    folders: dict[str, list[tuple[str, str]]]  # each task's file and name
    around: bytes

    @classmethod
    def of(cls, tasks: TaskSet, import_again: Callable[[], object] | None = None) -> Recipe:
        import pickle

        try:
            around = pickle.dumps(tasks.around)
        except Exception as problem:
            message = (
                f"A spawned process cannot be given around=: {problem}. Define it at the top of a module."
            )
            raise Refused("invalid_policy", message) from None
        modules = {task.__module__ for task in tasks.by_name().values()} - {"__main__", "__mp_main__"}
        folders = {name: [(task.file, task.name) for task in its] for name, its in tasks.folders.items()}
        return cls(import_again, [] if import_again else sorted(modules), folders, around)

    def __call__(self) -> TaskSet:
        import pickle

        if self.import_again is not None:
            self.import_again()
        for module in self.modules:
            importlib.import_module(module)
        tasks = TaskSet()
        defined = {(task.file, task.name): task for task in tasks.defined()}
        for folder, places in self.folders.items():
            tasks.include_folder(folder, [defined[place] for place in places if place in defined])
        tasks.around = pickle.loads(self.around)
        return _prepared(tasks)
