"""Imports a served folder's files, each once, however they name each other.

A folder normally goes on `sys.path`, as a script's does, and its modules are `tasks.NAME` and `cron.NAME`. If its files
treat it as a package (`..tasks`, `shop.tasks`), or those two names are taken, it is imported as a package, and the
short names become second names for that package's modules.
"""

import ast
import importlib
import importlib.abc
import importlib.util
import inspect
import re
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

from duebook.sources.digest import digest

PARTS = ("tasks", "cron")

_MADE_UP = "_duebook_folder_"

_importers: dict[Path, "Importer"] = {}
_lending = threading.Lock()


def importer_for(root: Path, sources: Mapping[Path, bytes]) -> "Importer":
    """`sources` holds the files of `tasks/` and `cron/` as they are now."""
    importlib.invalidate_caches()
    if root not in _importers:
        _importers[root] = _choose_names(root, b"\n".join(sources.values()))
    _importers[root].forget_changed(sources)
    return _importers[root]


def _choose_names(root: Path, source: bytes) -> "Importer":
    own = {*PARTS, *(path.stem for path in root.iterdir() if _is_module(path))}
    own_name = re.escape(root.name.encode(errors="replace"))
    names_itself = root.name not in own and not _is_library(root)
    names_itself &= bool(re.search(rb"^\s*(from|import)\s+%s\b" % own_name, source, re.MULTILINE))
    namesakes = [name for name in list(sys.modules) if name.rpartition(".")[2] == root.name]
    imported = next((name for name in namesakes if _places(name) == {root}), None)
    climbs = re.search(rb"^\s*from\s+\.\.", source, re.MULTILINE)
    as_package = names_itself or climbs or (imported is not None and "tasks" not in sys.modules)
    free = all(_places(part) <= {root / part} for part in PARTS)
    package, aliases = "", {}
    if as_package or not free:
        package = imported or _package_name(root, name_is_free=root.name not in own)
        aliases = {name: f"{package}.{name}" for name in own}
        if names_itself and package != root.name:
            aliases[root.name] = package
    taken = {name for name in aliases if not all(_holds(root, place) for place in _places(name))}
    if free and not taken:
        sys.path.insert(0, str(root))
    if package and not imported:
        sys.path.append(_ForSpawned(root, package, aliases, taken))
    return Importer(root, package, aliases, taken, lends_later=not imported)


class Importer:
    """`package` is blank for a folder that is only on `sys.path`. `aliases` leads from each name that the folder's
    files may write to its module's own. Those in `taken` mean something else in this process, except while it loads.

    With `lends_later` that also goes for a file that is first imported afterwards. It is off for a package that the
    application had imported, whose other modules expect the application's names.
    """

    def __init__(
        self, root: Path, package: str, aliases: dict[str, str], taken: set[str], *, lends_later: bool
    ) -> None:
        self._root, self._prefix = root, package and f"{package}."
        self._aliases, self._taken, self._lends_later = aliases, taken, lends_later
        self._sources: Mapping[Path, bytes] = {}
        self._loading = 0  # how many imports are under way, in all threads
        self._displaced: dict[str, ModuleType] = {}
        if package.startswith(_MADE_UP) and package not in sys.modules:
            spec = ModuleSpec(package, None, is_package=True)
            spec.submodule_search_locations = [str(root)]
            sys.modules[package] = importlib.util.module_from_spec(spec)
        if package:
            sys.meta_path.insert(0, self)

    def forget_changed(self, sources: Mapping[Path, bytes]) -> None:
        """So that a process which serves a folder again sees its edits. Cron files are always read afresh."""
        for path, source in self._sources.items():
            if path.parent.name == "cron" or sources.get(path) != source:
                short = f"{path.parent.name}.{path.stem}"
                for name in (self._prefix + short, short):
                    if path in _places(name, loaded=True):
                        del sys.modules[name]
                        getattr(sys.modules.get(name.rpartition(".")[0]), "__dict__", {}).pop(path.stem, None)
        self._sources = sources

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Lend the folder the names that are taken."""
        with _lending:
            if not self._loading:
                self._displaced = self._pop_taken()
            self._loading += 1
        try:
            yield
        finally:
            with _lending:
                self._loading -= 1
                if not self._loading:
                    self._pop_taken()
                    sys.modules.update(self._displaced)

    def load(self, path: Path) -> ModuleType:
        # Cached bytecode is judged by size and whole seconds, so it would hide a quick change from 9 to 8.
        before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            return importlib.import_module(f"{self._prefix}{path.parent.name}.{path.stem}")
        finally:
            sys.dont_write_bytecode = before

    def late_imports(self) -> Iterator[tuple[Path, int, str]]:
        """Where a function imports a taken name. By the time that it ran, it would get somebody else's module."""
        names = [name for name in list(sys.modules) if self._taken and name.startswith(self._prefix)]
        for path in {Path(file) for name in names if (file := getattr(sys.modules[name], "__file__", None))}:
            nodes = ast.walk(ast.parse(path.read_bytes())) if path.suffix == ".py" else ()
            functions = (node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
            for node in {node for function in functions for node in ast.walk(function)}:
                if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
                    written = (
                        [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
                    )
                    for name in {str(name).partition(".")[0] for name in written} & self._taken:
                        yield path, node.lineno, name

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """Python asks this of every import that is new to it."""
        top, dot, rest = name.partition(".")
        short = name.removeprefix(self._prefix)
        if short != name and any(_holds(self._root, place) for place in _places(short, loaded=True)):
            same = short  # the application has imported it already
        elif top in self._aliases and (self._loading or top not in self._taken):
            same = self._aliases[top] + dot + rest
        elif short != name and self._taken and self._lends_later:
            spec = PathFinder.find_spec(name, path)
            if spec is not None and isinstance(spec.loader, SourceFileLoader):
                spec.loader = _Lent(name, spec.loader.path, self)
            return spec
        else:
            return None
        return ModuleSpec(name, _Alias(same), origin=str(self._root / top))

    def _pop_taken(self) -> dict[str, ModuleType]:
        return {
            name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] in self._taken
        }


class _Alias(importlib.abc.Loader):
    """Loads a module by giving it another's place in `sys.modules`, which Python reads back after an import."""

    def __init__(self, same: str) -> None:
        self._same = same

    def create_module(self, spec: ModuleSpec) -> None:
        importlib.import_module(self._same)  # now, so that a circular import never meets the empty stand-in

    def exec_module(self, module: ModuleType) -> None:
        for name in list(sys.modules):
            if f"{name}.".startswith(f"{self._same}."):
                sys.modules[module.__name__ + name.removeprefix(self._same)] = sys.modules[name]


class _Lent(SourceFileLoader):
    """Runs one of a folder's files with the folder's names in place."""

    def __init__(self, name: str, path: str, importer: Importer) -> None:
        super().__init__(name, path)
        self._loading = importer.loading

    def exec_module(self, module: ModuleType) -> None:
        with self._loading():
            super().exec_module(module)


class _ForSpawned(str):
    """An entry of `sys.path` that names no folder. It gives a process that a task spawns the same importer.

    `multiprocessing` tells a new process nothing about imports but `sys.path`, which it pickles.
    """

    arguments: tuple[Path, str, dict[str, str], set[str]]

    def __new__(cls, root: Path, package: str, aliases: dict[str, str], taken: set[str]) -> "_ForSpawned":
        entry = super().__new__(cls, root / "__duebook__")
        entry.arguments = root, package, aliases, taken
        return entry

    def __reduce__(self) -> tuple[object, ...]:
        return _inherit, self.arguments


def _inherit(root: Path, package: str, aliases: dict[str, str], taken: set[str]) -> _ForSpawned:
    if root not in _importers:
        _importers[root] = Importer(root, package, aliases, taken, lends_later=True)
    return _ForSpawned(root, package, aliases, taken)


def _package_name(root: Path, *, name_is_free: bool) -> str:
    """The folder's own if that can be had, in which case it is made importable."""
    if name_is_free and "." not in root.name and _places(root.name) <= {root}:
        sys.path.append(str(root.parent))
        return root.name
    return _MADE_UP + digest(str(root))


def _holds(root: Path, place: Path) -> bool:
    """Whether it is one of the folder's own modules, and not a library in a virtual environment there."""
    return place.is_relative_to(root) and "site-packages" not in place.parts[len(root.parts) :]


def _is_module(path: Path) -> bool:
    """A folder with no `__init__.py` gives way to an installed package of its name, as Python has it."""
    if not path.stem.isidentifier() or path.stem.startswith("__") or path.stem in sys.stdlib_module_names:
        return False
    if path.suffix == ".py" or (path / "__init__.py").exists():
        return True
    return not path.suffix and any(path.glob("*.py")) and not _is_library(path)


def _is_library(path: Path) -> bool:
    """Whether its name imports a real module that is neither itself nor a part of a served folder.

    Any plain folder on `sys.path` can be imported too, such as pywin32's `lib`, and those do not count.
    """
    others = (place for place in _places(path.name) if not {place, place.parent} & {path, *_importers})
    return any(
        not place.is_dir() or (place / "__init__.py").exists() or place.parent.name.endswith("-packages")
        for place in others
    )


def _places(name: str, *, loaded: bool = False) -> set[Path]:
    """The folders or the file that a name stands for now; with `loaded`, only if it is imported."""
    if name in sys.modules:
        spec = inspect.getattr_static(sys.modules[name], "__spec__", None)  # getattr would wake a lazy module
    else:
        spec = None if loaded or not name.isidentifier() else importlib.util.find_spec(name)
    if not isinstance(spec, ModuleSpec):
        return set()
    return {Path(place).resolve() for place in spec.submodule_search_locations or [spec.origin or name]}
