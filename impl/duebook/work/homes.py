"""A task's home: the module that defines it, which tells `billing.cleanup` from `users.cleanup`.

A home must be the same in every process and release, so it holds no more of the file's path than an import would.
"""

import os
import re
import sys
from functools import cache

_OUTER_FOLDERS = 2
"""How many folders above its package another process may have imported a file through."""


@cache
def homes_of(file: str, module: str) -> tuple[str, ...]:
    """The home to store, and then the others by which a process could know the same file."""
    typed_in = module == "__main__" and not hasattr(sys.modules[module], "__file__")
    if typed_in or not os.path.isfile(file):
        return (module,)
    path = os.path.splitext(file)[0].removesuffix(os.sep + "__init__")
    parts = [part for part in os.path.splitdrive(path)[1].split(os.sep) if part]
    names = [".".join(parts[-depth:]) for depth in range(1, len(parts) + 1)]
    least = own = min(_depth_in_package(path), len(names))
    if module in names:
        own = max(own, names.index(module) + 1)
    if _is_in_served_folder(path, parts):
        least, own = 2, max(own, 3)
    return tuple(dict.fromkeys([names[own - 1], *names[least - 1 : own + _OUTER_FOLDERS]]))


def home_before_naming(file: str, folder: str) -> str:
    """The home of a named folder's file while the folder had no name, and was called that on disk.

    A folder that has moved keeps its schedules by taking a name such as `shop-0123abcd`, which ends in a digest.
    """
    return f"{re.sub('-[0-9a-f]{8}$', '', folder)}.tasks.{os.path.splitext(os.path.basename(file))[0]}"


def _depth_in_package(path: str) -> int:
    folder = os.path.dirname(path)
    inside = folder != path and os.path.exists(os.path.join(folder, "__init__.py"))
    return 1 + _depth_in_package(folder) if inside else 1


def _is_in_served_folder(path: str, parts: list[str]) -> bool:
    """Every folder imports its files as `tasks.NAME`, so only its own name tells them apart.

    A name with a digit, such as `releases/42`, would change at the next deploy.
    """
    in_tasks = len(parts) > 2 and parts[-2] == "tasks" and _depth_in_package(path) == 1
    return in_tasks and not any(map(str.isdigit, parts[-3]))
