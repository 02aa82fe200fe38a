"""Paths that users give: bounded in length, and made absolute as their shell would have it."""

import os
from contextlib import suppress

from duebook.errors import Refused

LONGEST_PATH = 4096


def bounded(
    path: str | os.PathLike[str], code: str = "invalid_folder", what: str = "The folder's path"
) -> str:
    """Call it before following a path's links, which takes time by the square of its length."""
    given = os.fspath(path)
    if len(given) > LONGEST_PATH:
        raise Refused(code, f"{what} is over {LONGEST_PATH:,} characters long.")
    return given


def as_typed(path: str | os.PathLike[str] = os.curdir) -> str:
    """The system gives the current folder with its links resolved, so in `app/current` it names one release.

    The shell's `PWD` keeps the link, and the path then follows the next deploy.
    """
    path = os.path.expanduser(bounded(path))
    here = os.environ.get("PWD", "")
    typed, plain = os.path.normpath(os.path.join(here, path)), os.path.abspath(path)
    with suppress(OSError, ValueError):
        if (
            typed != plain
            and os.path.isabs(here)
            and os.path.samefile(here, os.curdir)
            and os.path.realpath(typed) == os.path.realpath(path)
        ):
            return typed
    return plain
