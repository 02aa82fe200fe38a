"""Imports a served folder's files, each once, however they name each other.

A folder normally goes on `sys.path`, as a script's does, so its modules are those that the application imports.
If the names `tasks` and `cron` are taken, or its files treat it as a package, it becomes one, and their imports of
its own modules are steered into that package.
"""

import builtins
import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

PARTS = ("tasks", "cron")

_importers: dict[Path, "Importer"] = {}


def importer_for(root: Path, sources: Mapping[Path, bytes]) -> "Importer":
    """`sources` holds the files of `tasks/` and `cron/` as they are now."""
    importlib.invalidate_caches()
    if root not in _importers:
        _importers[root] = Importer(root, b"\n".join(sources.values()))
    _importers[root].forget_changed(sources)
    return _importers[root]


class Importer:
    def __init__(self, root: Path, source: bytes) -> None:
        self._root = root
        self._sources: Mapping[Path, bytes] = {}
        self._builtins = {**vars(builtins), "__import__": self._import}
        self._prefix = ""
        namesakes = [name for name in list(sys.modules) if name.rpartition(".")[2] == root.name]
        package = next((name for name in namesakes if _places(name) == {root}), None)
        own_name = re.escape(root.name.encode(errors="replace"))
        self._names_itself = bool(
            re.search(rb"^\s*(from|import)\s+%s\b" % own_name, source, re.MULTILINE)
        ) and not (self._has(root.name) or root.name in sys.stdlib_module_names)
        climbs = re.search(rb"^\s*from\s+\.\.", source, re.MULTILINE)
        imported_plainly = _places("tasks", loaded=True) == {root / "tasks"}
        free = all(_places(part) <= {root / part} for part in PARTS)
        if self._names_itself and (elsewhere := _places(root.name) - {root}):
            # A library of the same name is not this folder, but another served folder may well be so named.
            self._names_itself = elsewhere <= _importers.keys()
        if free and not climbs and not self._names_itself and (imported_plainly or package is None):
            sys.path.insert(0, str(root))
            return
        if package is None:
            usable = self._names_itself and _places(root.name) <= {root}
            package = root.name if usable else f"_duebook_folder_{len(_importers)}"
            spec = ModuleSpec(package, None, is_package=True)
            spec.submodule_search_locations = [str(root)]
            sys.modules[package] = importlib.util.module_from_spec(spec)
        self._prefix = f"{package}."
        sys.meta_path.insert(0, self)

    def forget_changed(self, sources: Mapping[Path, bytes]) -> None:
        """So that a process which serves a folder again sees its edits. Cron files are always read afresh."""
        for path, source in self._sources.items():
            if path.parent.name == "cron" or sources.get(path) != source:
                parent = self._full_name(path.parent.name)
                if sys.modules.pop(f"{parent}.{path.stem}", None) is not None and parent in sys.modules:
                    vars(sys.modules[parent]).pop(path.stem, None)
        self._sources = sources

    def load(self, path: Path) -> ModuleType:
        # Cached bytecode is judged by size and whole seconds, so it would hide a quick change from 9 to 8.
        before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            return importlib.import_module(self._full_name(f"{path.parent.name}.{path.stem}"))
        finally:
            sys.dont_write_bytecode = before

    def _full_name(self, name: str) -> str:
        """What the application has already imported from this folder keeps its name."""
        top = name.partition(".")[0]
        if top != "cron" and _places(top, loaded=True) & {self._root / top, self._root / f"{top}.py"}:
            return name
        return self._prefix + name

    def _has(self, name: str) -> bool:
        place = self._root / name
        return name in PARTS or (self._root / f"{name}.py").is_file() or any(place.glob("*.py"))

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        if name and level and level == str((globals or {}).get("__package__")).count(".") + 2 - self._depth():
            level = 0  # it has climbed to the folder itself
        top, dot, rest = name.partition(".")
        if level == 0 and self._names_itself and top == self._root.name:
            top = self._prefix[:-1]
        elif level == 0 and top not in sys.stdlib_module_names and self._has(top):
            top = self._full_name(top)
        else:
            return builtins.__import__(name, globals, locals, fromlist or (), level)
        module = builtins.__import__(top + dot + rest, globals, locals, fromlist or ())
        return module if fromlist else sys.modules[top]

    def _depth(self) -> int:
        return self._prefix.count(".")

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(self._prefix) else None
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self._builtins)
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, own_builtins: dict[str, Any]) -> None:
        super().__init__(name, path)
        self._builtins = own_builtins

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)


def _places(name: str, *, loaded: bool = False) -> set[Path]:
    """The folders or the file that a top-level name stands for now; with `loaded`, only if it is imported."""
    if name in sys.modules:
        spec = inspect.getattr_static(sys.modules[name], "__spec__", None)  # getattr would wake a lazy module
    else:
        spec = None if loaded or not name.isidentifier() else importlib.util.find_spec(name)
    if not isinstance(spec, ModuleSpec):
        return set()
    return {Path(place).resolve() for place in spec.submodule_search_locations or [spec.origin or name]}
