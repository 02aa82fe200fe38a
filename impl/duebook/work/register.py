"""The register in which workers find a task by the address that its fire holds."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from duebook.errors import Refused

if TYPE_CHECKING:
    from duebook.core.plan import Action
    from duebook.work.around import Around
    from duebook.work.task import Task

    AnyTask = Task[..., Any]

_defined: dict[str, dict[str, AnyTask]] = {}  # by address, then by place
_chosen: dict[str, AnyTask] = {}  # what any book of this process has scheduled
_changes = 0


def define(task: AnyTask) -> None:
    global _changes
    for address in task.addresses:
        _defined.setdefault(address, {})[task.place] = task
        _chosen.pop(address, None)
    _changes += 1


class TaskSet:
    """The tasks that one book's workers have the code for. `around` wraps every attempt that they make.

    These are all that the process has defined. Where two answer to one address, only the one that has been
    scheduled or served here counts; to guess would be to run the wrong function.
    """

    def __init__(self) -> None:
        self.around: list[Around] = []
        self.folders: dict[str, list[AnyTask]] = {}
        self._own: dict[str, AnyTask] = {}
        self._served: tuple[int, dict[str, AnyTask]] = -1, {}

    def wrapped_in(self, around: Iterable[Around]) -> TaskSet:
        """The same tasks, now and later, with more context managers inside the present ones."""
        view = copy.copy(self)
        view.around = [*self.around, *around]
        return view

    def include_folder(self, folder: str, tasks: Collection[AnyTask]) -> None:
        """Serve each as `FOLDER/NAME`, and by its bare name unless another folder here has that too."""
        global _changes
        self.folders[folder] = list(tasks)
        _changes += 1

    def include(self, task: AnyTask) -> None:
        global _changes
        address = task.action.address
        other = self._own.get(address)
        if other is task:
            return
        if other is not None and task.action.target == task.name and not task.redefines(other):
            raise Refused("task_name_conflict", clash(task.name, [other.place, task.place]))
        self._own[address] = _chosen[address] = _chosen[task.action.target] = task
        _changes += 1

    def by_name(self) -> Mapping[str, AnyTask]:
        """By address. It is the same object for as long as nothing has changed."""
        if self._served[0] != (changes := _changes):
            served = self._gather()
            self._served = changes, self._served[1] if served == self._served[1] else served
        return self._served[1]

    def _gather(self) -> dict[str, AnyTask]:
        served = {}
        for address, by_place in list(_defined.items()):
            tasks = list(by_place.values())
            named = tasks if len(tasks) == 1 else [t for t in tasks if address in (t.name, t.action.address)]
            if len(named) == 1:  # a task's own name goes before another's alias
                served[address] = named[0]
        served |= _chosen.copy()
        of_folders = {
            f"{folder}/{name}": task
            for names_of in (lambda task: task.aliases, lambda task: (task.name,))
            for folder, tasks in list(self.folders.items())
            for task in tasks
            for name in names_of(task)
        }
        files = Counter(name for name, _ in {(task.name, task.file) for task in of_folders.values()})
        served |= of_folders | {task.name: task for task in of_folders.values() if files[task.name] == 1}
        own = self._own.copy()
        targets = Counter(task.action.target for task in own.values())
        served |= {task.action.target: task for task in own.values()}
        return {address: task for address, task in served.items() if targets.get(address, 1) == 1} | own

    @staticmethod
    def defined() -> list[AnyTask]:
        """Every task of this process, whether or not it is served."""
        return list({task: None for by_place in list(_defined.values()) for task in by_place.values()})

    def find(self, action: Action) -> AnyTask | None:
        """The task that a stored action calls, if this process has it."""
        return self.by_name().get(action.address) if action.kind == "task" else None

    def clashes(self) -> list[tuple[str, bool]]:
        """A message for each name that could mean more than one function, and whether one is then not served at all."""
        served = self.by_name()
        in_folders = {task.name for tasks in self.folders.values() for task in tasks}
        return [
            (
                clash(name, list(by_place)),
                any(each.action.address not in served for each in by_place.values()),
            )
            for name, by_place in list(_defined.items())
            if name not in served and name not in in_folders and name == next(iter(by_place.values())).name
        ]


def clash(name: str, files: list[str]) -> str:
    owners = f"{files[0]} has more than one" if len(set(files)) == 1 else f"{' and '.join(files)} each have a"
    return f"{owners} task called {name}. Rename one with @duebook.task(name=...)."
