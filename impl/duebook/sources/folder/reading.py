"""Reads a folder's `tasks/` and `cron/`, and finds every mistake in them. Nothing is stored."""

import inspect
import os
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from duebook.errors import Error, Refused, quoted
from duebook.plans import Plan
from duebook.sources.folder.cron import Cron
from duebook.sources.folder.imports import PARTS, importer_for
from duebook.work.folder_name import SETTINGS, folder_name
from duebook.work.register import clash
from duebook.work.task import Task

_importing = threading.RLock()


class Folder:
    """`path` is as it was given, and `root` has its links followed."""

    def __init__(self, given: object, parts: tuple[str, ...] = PARTS) -> None:
        if not isinstance(given, str | os.PathLike) or not os.path.isdir(given):
            shown = os.fspath(given) if isinstance(given, os.PathLike) else given
            raise _refusal(f"{quoted(shown, 300)} is not a folder. Give the one that holds tasks/ and cron/.")
        self.path = Path(os.path.abspath(given))
        self.root = self.path.resolve()
        self.name: str | None = None
        self.tasks: dict[str, Task[..., Any]] = {}
        self.crons: dict[str, Cron] = {}
        self._mistakes: list[str] = []
        with self._blaming(self.root / SETTINGS):
            self.name = folder_name(self.root)
        sources = {path: source for part in PARTS for path, source in self._sources(part, part in parts)}
        if not sources and not self._mistakes:
            raise _refusal(
                f"{self.path} has no Python file in tasks/ or cron/. Give the folder that holds those two."
            )
        modules = self._import(sources, parts)
        exports = [vars(module).get(path.stem) for path, module in modules.items()]
        for path, module in modules.items():
            with self._blaming(path):
                if path.parent.name == "tasks":
                    self._take_tasks(path, module)
                else:
                    self._take_cron(path, module, exports)
        if self._mistakes:
            listed = "\n".join(f"  {mistake}" for mistake in sorted(self._mistakes))
            count = "a mistake" if len(self._mistakes) == 1 else f"{len(self._mistakes)} mistakes"
            raise _refusal(f"{self.path} has {count}, so nothing was changed.\n{listed}")

    def task(self, name: str) -> Task[..., Any]:
        """By its own name, or by the one that schedules show, `FOLDER/NAME`."""
        if name not in self.tasks and self.name is not None:
            name = name.removeprefix(f"{self.name}/")
        if name not in self.tasks:
            known = ", ".join(sorted(self.tasks)) or "none"
            raise Refused("task_not_found", f"There is no task {quoted(name)}. The tasks are: {known}.")
        return self.tasks[name]

    def tasks_of(self, cron: Cron) -> tuple[Task[..., Any], Task[..., Any] | None]:
        """The task that it calls, and any that it calls on failure. A name is that of a task in this folder."""
        alarm = cron.options.get("on_failure")
        if isinstance(alarm, str) and alarm.strip():
            alarm = self.task(alarm)
        task = self.task(cron.task) if isinstance(cron.task, str) else cron.task
        return task, alarm if isinstance(alarm, Task) else None

    def _import(self, sources: dict[Path, bytes], parts: tuple[str, ...]) -> dict[Path, ModuleType]:
        modules = {}
        with _importing, (importer := importer_for(self.root, sources)).loading():
            for path in sources:
                if path.parent.name in parts:
                    with self._blaming(path):
                        modules[path] = importer.load(path)
            self._mistakes += [
                f"{self._shown(path)}, line {line}: When this function runs, {name} will mean another module of "
                "this process. Import it at the top of the file, or by a relative name."
                for path, line, name in importer.late_imports()
            ]
        return modules

    def _sources(self, part: str, strict: bool) -> list[tuple[Path, bytes]]:
        found, paths = [], []
        with self._blaming(self.root / part):
            if os.path.lexists(self.root / part):
                paths = sorted(p for p in (self.root / part).iterdir() if not p.name.startswith(("_", ".")))
        for path in paths:
            with self._blaming(path, report=strict):
                if path.is_dir():
                    raise _refusal(f"Nested folders are not read. Move its files up into {part}/.")
                if path.suffix.lower() == ".py":
                    if path.suffix != ".py" or "." in path.stem:
                        raise _refusal("Python cannot import this name. Use one like daily_report.py.")
                    found.append((path, path.read_bytes()))
        return found

    def _take_tasks(self, path: Path, module: ModuleType) -> None:
        found = [value for value in vars(module).values() if isinstance(value, Task)]
        if not found and inspect.isfunction(vars(module).get(path.stem)):
            raise _refusal(
                f"{path.stem} is not a task. Put @duebook.task above it, or start the file's name with _."
            )
        for task in found:
            self._take_task(task)

    def _take_task(self, task: Task[..., Any]) -> None:
        other = self.tasks.setdefault(task.name, task)
        if (other.file, other.variable) != (task.file, task.variable):
            raise _refusal(clash(task.name, [self._shown(other.file), self._shown(task.file)]))

    def _take_cron(self, path: Path, module: ModuleType, exports: list[object]) -> None:
        found = {name: value for name, value in vars(module).items() if isinstance(value, Cron)}
        if not path.stem.isidentifier():
            raise _refusal("The file's name must be its schedule's variable. Use one like daily_report.py.")
        if path.stem not in found:
            has = f"It exports {', '.join(found)}" if found else "It exports no schedule"
            raise _refusal(f"{has}. Write: {path.stem} = duebook.Cron(...)")
        if extra := [name for name, cron in found.items() if cron not in exports and name[0] != "_"]:
            raise _refusal(f"A file holds one schedule. Give {', '.join(extra)} a file of its own.")
        cron = found[path.stem]
        for task in (cron.task, cron.options.get("on_failure")):
            if isinstance(task, Task):
                self._take_task(task)
        task, alarm = self.tasks_of(cron)  # one that was given by its name has not been checked yet
        Plan(task, arguments=cron.arguments, after=0, on_failure=alarm)
        self.crons[path.stem] = cron

    @contextmanager
    def _blaming(self, path: Path, *, report: bool = True) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as problem:
            frames = traceback.extract_tb(problem.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(path)]
            where = self._shown(path) + (f", line {lines[-1]}" if lines else "")
            what = str(problem) if isinstance(problem, Error) else f"{type(problem).__name__}: {problem}"
            if report:
                self._mistakes.append(f"{where}: {what}")

    def _shown(self, path: str | Path) -> str:
        inside = Path(path).is_relative_to(self.root)
        return Path(path).relative_to(self.root).as_posix() if inside else str(path)


def _refusal(message: str) -> Refused:
    return Refused("invalid_folder", message)
