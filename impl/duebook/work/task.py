"""Tasks: Python functions that a fire calls, and the register in which workers find them by name."""

from __future__ import annotations

import functools
import inspect
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any, Generic, ParamSpec, TypeVar, overload

import attrs

from duebook.core import values
from duebook.core.plan import Action
from duebook.errors import Refused, quoted
from duebook.time.durations import parse_duration
from duebook.work.folder_name import name_of_folder_holding

P = ParamSpec("P")
R = TypeVar("R")

Duration = timedelta | float | str

DEFAULT_RETRIES = 3
DEFAULT_TIMEOUT_MS = 3_600_000


class Task(Generic[P, R]):
    """A function with a name and its policies. Calling it calls the function.

    Schedules store `action.target`: the name, after that of its folder if that has one.
    """

    def __init__(self, function: Callable[P, R], action: Action, folder: str | None = None) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.name = action.target
        self.variable: str = getattr(function, "__qualname__", self.name)
        inner = inspect.unwrap(function)
        self.is_async = inspect.iscoroutinefunction(function)
        self.file = os.path.realpath(inner.__code__.co_filename) if hasattr(inner, "__code__") else ""
        # Two methods, or two functions given one name, differ though they share a file.
        alone = self.variable == self.name or "<locals>" in self.variable
        self.place = self.file if alone else f"{self.variable} in {self.file}"
        folder = folder or name_of_folder_holding(self.file)
        self.action = attrs.evolve(action, target=f"{folder}/{self.name}") if folder else action
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise Refused(
                "invalid_task", f"Task {self.name} is a generator, whose body a call would not run."
            )
        try:
            self._signature = inspect.signature(function)
        except ValueError:
            raise Refused("invalid_task", f"Task {self.name} has no signature. Wrap it in a def.") from None
        self._fitting: set[tuple[str, ...]] = set()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        from duebook.work.attempt import call_directly

        return call_directly(self, lambda: self.function(*args, **kwargs))

    def __repr__(self) -> str:
        return f"<duebook task {self.name}>"

    def __reduce__(self) -> str:
        """Pickled by reference, as a function is."""
        return self.variable

    def within(self, folder: str) -> Task[P, R]:
        """This task under the name that only that folder's workers answer to."""
        return Task(self.function, attrs.evolve(self.action, target=self.name), folder)

    def redefines(self, other: Task[..., Any]) -> bool:
        """Whether it is the same function, perhaps reloaded, and not another one of the same name."""
        if self.function == other.function:
            return True
        typed_in = self.__module__ == other.__module__ == "__main__"  # each cell of a notebook is a file
        return (
            (self.file == other.file or typed_in)
            and self.variable == other.variable
            and self.name != "<lambda>"
            and _captured(self.function) == _captured(other.function)
        )

    def require_fit(self, arguments: Collection[str], field: str = "arguments") -> None:
        names = tuple(arguments)
        if names not in self._fitting:
            try:
                self._signature.bind(**dict.fromkeys(names))
            except TypeError as problem:
                message = f"{field} do not fit {self.name}{self._signature}: {problem}."
                raise Refused("invalid_arguments", message) from None
            if len(self._fitting) < 64:
                self._fitting.add(names)


def _captured(function: Callable[..., Any]) -> list[object]:
    """The plain values that tell apart the functions that one factory makes."""
    found = []
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # not assigned yet
            found.append(cell.cell_contents)
    return [value for value in found if isinstance(value, str | int | float)]


@overload
def task(function: Callable[P, R], /) -> Task[P, R]: ...


@overload
def task(
    *,
    name: str | None = None,
    queue: str = ...,
    max_retries: int = ...,
    backoff: Duration = ...,
    timeout: Duration | None = ...,
) -> Callable[[Callable[P, R]], Task[P, R]]: ...


def task(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    queue: str = "default",
    max_retries: int = DEFAULT_RETRIES,
    backoff: Duration = 1,
    timeout: Duration | None = DEFAULT_TIMEOUT_MS / 1000,
    **unknown: object,
) -> Any:
    """Make a function, sync or async, a task. It is stored by `name`, which is the function's by default."""
    refuse_unknown(unknown, ("name", "queue", "max_retries", "backoff", "timeout"))

    def decorate(function: Callable[P, R]) -> Task[P, R]:
        if not callable(function):
            raise Refused("invalid_task", f"@duebook.task needs a function, not {quoted(function)}.")
        action = Action(
            "task",
            values.name(name or getattr(function, "__name__", None), "name"),
            values.queue_name(queue),
            retries=values.count(max_retries, "max_retries", 0),
            backoff_ms=parse_duration(backoff, "backoff"),
            timeout_ms=timeout_ms(timeout, "timeout"),
        )
        made = Task(function.function if isinstance(function, Task) else function, action)
        for known_as in {made.name, made.action.target}:
            _defined.setdefault(known_as, {})[made.place] = made
            _chosen.pop(known_as, None)
        return made

    return decorate if function is None else decorate(function)


def refuse_unknown(given: Iterable[str], known: tuple[str, ...]) -> None:
    for name in given:
        if name not in known:
            shown = name if name.isidentifier() and len(name) <= 80 else quoted(name)
            raise Refused(
                "unknown_option", f"There is no option {shown}. The options are: {', '.join(known)}."
            )


def timeout_ms(timeout: object, field: str) -> int | None:
    """None is no limit."""
    if timeout is None:
        return None
    if not (limit_ms := parse_duration(timeout, field)):
        raise Refused(
            "invalid_duration", f"{field} {quoted(timeout)} leaves no time to run. Give one such as 30s."
        )
    return limit_ms


_defined: dict[str, dict[str, Task[..., Any]]] = {}  # by name, then by place
_chosen: dict[str, Task[..., Any]] = {}


class TaskSet:
    """The tasks that one book's workers have the code for.

    These are all that the process has defined. Where two files define one name, only the one that has been
    scheduled or served here counts; to guess would be to run the wrong function.
    """

    def __init__(self) -> None:
        self._own: dict[str, Task[..., Any]] = {}
        self._folders: dict[str, list[Task[..., Any]]] = {}
        self._of_folders: dict[str, Task[..., Any]] = {}

    def include_folder(self, folder: str, tasks: Collection[Task[..., Any]]) -> None:
        """Serve each as `FOLDER/NAME`, and by its bare name unless another folder here has that too."""
        self._folders[folder] = list(tasks)
        full = {f"{name}/{task.name}": task for name, served in self._folders.items() for task in served}
        files = Counter(name for name, _ in {(task.name, task.file) for task in full.values()})
        self._of_folders = full | {task.name: task for task in full.values() if files[task.name] == 1}

    def include(self, task: Task[..., Any]) -> None:
        name = task.action.target
        other = self._own.get(name)
        if other is not None and name == task.name and not task.redefines(other):
            raise Refused("task_name_conflict", clash(task.name, [other.place, task.place]))
        self._own[name] = _chosen[name] = task

    def by_name(self) -> dict[str, Task[..., Any]]:
        sole = {name: next(iter(files.values())) for name, files in list(_defined.items()) if len(files) == 1}
        return sole | _chosen | self._of_folders | self._own

    def clashes(self) -> list[str]:
        known = {name for stored, task in self.by_name().items() for name in (stored, task.name)}
        return [clash(name, list(files)) for name, files in list(_defined.items()) if name not in known]


def clash(name: str, files: list[str]) -> str:
    owners = f"{files[0]} has more than one" if len(set(files)) == 1 else f"{' and '.join(files)} each have a"
    return f"{owners} task called {name}. Rename one with @duebook.task(name=...)."
