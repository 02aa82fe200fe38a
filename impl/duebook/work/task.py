"""Tasks: Python functions that a fire calls."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any, Generic, ParamSpec, TypeVar, overload

import attrs

from duebook import values
from duebook.core.plan import Action
from duebook.errors import Refused, quoted
from duebook.time.durations import parse_duration
from duebook.work import encoding
from duebook.work.annotations import Annotations, signature_of
from duebook.work.around import Around, listed
from duebook.work.folder_name import name_of_folder_holding
from duebook.work.homes import home_before_naming, homes_of
from duebook.work.register import TaskSet as TaskSet
from duebook.work.register import clash as clash
from duebook.work.register import define

P = ParamSpec("P")
R = TypeVar("R")

Duration = timedelta | float | str

MAX_PRIORITY = 1000
DEFAULT_RETRIES = 3
DEFAULT_TIMEOUT_MS = 3_600_000


class Task(Generic[P, R]):
    """A function with a name and its policies. Calling it calls the function.

    A fire finds it by `action.address`: `FOLDER/NAME` in a named folder, else its name if it was given one, else its
    function's name with the module that defines it. `addresses` holds all that it answers to.
    """

    def __init__(
        self,
        function: Callable[P, R],
        action: Action,
        folder: str | None = None,
        *,
        named: bool = True,
        aliases: tuple[str, ...] = (),
        around: tuple[Around, ...] = (),
    ) -> None:
        functools.update_wrapper(self, function)
        self.function, self.aliases, self.around = function, aliases, around
        self.name = action.target
        self.variable: str = getattr(function, "__qualname__", self.name)
        inner = inspect.unwrap(function)
        self.is_async = inspect.iscoroutinefunction(function)
        self.file = os.path.realpath(inner.__code__.co_filename) if hasattr(inner, "__code__") else ""
        # Two methods, or two functions given one name, differ though they share a file.
        alone = self.variable == self.name or "<locals>" in self.variable
        self.place = self.file if alone else f"{self.variable} in {self.file}"
        in_class = "" if alone else "".join(f".{part}" for part in self.variable.split(".")[:-1])
        homes = [home + in_class for home in homes_of(self.file, getattr(inner, "__module__", None) or "")]
        folder = folder or name_of_folder_holding(self.file)
        homes += [home_before_naming(self.file, folder) + in_class] if folder else []
        self.action = attrs.evolve(
            action,
            target=f"{folder}/{self.name}" if folder else self.name,
            home="" if folder or named else homes[0],
        )
        self.addresses = _addresses(self.name, aliases, folder, homes)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise Refused(
                "invalid_task", f"Task {self.name} is a generator, whose body a call would not run."
            )
        try:
            self._signature = signature_of(function)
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
        action = attrs.evolve(self.action, target=self.name)
        return Task(self.function, action, folder, aliases=self.aliases, around=self.around)

    @functools.cached_property
    def annotations(self) -> Annotations:
        return Annotations(self.function, self._signature)

    def payload(self, arguments: object, field: str = "arguments") -> str:
        """The arguments as a schedule stores them, once they are known to fit the function."""
        given = {} if arguments is None else encoding.require_dict(arguments, field)
        text = self.annotations.arguments_text(given, field) if given else "{}"
        self.require_fit(given, field)
        return text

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


def _addresses(name: str, aliases: tuple[str, ...], folder: str | None, homes: list[str]) -> list[str]:
    """An alias such as `billing.cleanup` also stands for the function `cleanup` of the module `billing`."""
    names = (name, *aliases)
    known = [(home, each) for each in names for home in ("", *homes)]
    known += [alias.rpartition(".")[::2] for alias in aliases]
    known += [("", f"{folder}/{each}") for each in names if folder]
    return list(dict.fromkeys(Action("task", each, home=home).address for home, each in known))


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
    aliases: Iterable[str] = ...,
    queue: str = ...,
    max_retries: int = ...,
    backoff: Duration = ...,
    timeout: Duration | None = ...,
    priority: int = ...,
    lock: str | None = ...,
    around: Around | Iterable[Around] | None = ...,
) -> Callable[[Callable[P, R]], Task[P, R]]: ...


def task(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    aliases: Iterable[str] = (),
    queue: str = "default",
    max_retries: int = DEFAULT_RETRIES,
    backoff: Duration = 1,
    timeout: Duration | None = DEFAULT_TIMEOUT_MS / 1000,
    priority: int = 0,
    lock: str | None = None,
    around: Around | Iterable[Around] | None = None,
    **unknown: object,
) -> Any:
    """Make a function, sync or async, a task. `aliases` are former names that it still answers to."""
    refuse_unknown(
        unknown,
        ("name", "aliases", "queue", "max_retries", "backoff", "timeout", "priority", "lock", "around"),
    )
    several = isinstance(aliases, Iterable) and not isinstance(aliases, str)
    former = tuple(values.name(alias, "aliases") for alias in (aliases if several else [aliases]))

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
            priority=values.count(priority, "priority", -MAX_PRIORITY, MAX_PRIORITY),
            lock=values.optional_name(lock, "lock"),
        )
        inner = function.function if isinstance(function, Task) else function
        made = Task(inner, action, named=bool(name), aliases=former, around=listed(around))
        define(made)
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
