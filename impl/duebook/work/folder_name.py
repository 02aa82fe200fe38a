"""The name that a folder gives itself, which keeps its tasks apart from those of other folders on a store."""

import os
import re

from duebook.errors import Refused

SETTINGS = "duebook.toml"

_NAME = re.compile(r"[A-Za-z0-9_.-]{1,100}")


def folder_name(folder: str | os.PathLike[str]) -> str | None:
    path = os.path.join(folder, SETTINGS)
    if not os.path.exists(path):
        return None
    import tomllib

    with open(path, encoding="utf-8-sig") as file:
        settings = tomllib.loads(file.read())
    name = settings.get("name")
    if settings.keys() != {"name"} or not isinstance(name, str) or not _NAME.fullmatch(name):
        form = 'one line like name = "billing", of up to 100 letters, digits and . _ -'
        raise Refused("invalid_folder", f"It must hold {form}")
    return name


def name_of_folder_holding(task_file: str) -> str | None:
    folder, part = os.path.split(os.path.dirname(task_file))
    try:
        return folder_name(folder) if part == "tasks" else None
    except (OSError, ValueError, Refused):  # serving the folder reports it, once
        return None
