"""A path made absolute as its user's shell would have it."""

import os
from contextlib import suppress


def as_typed(path: str | os.PathLike[str] = os.curdir) -> str:
    """The system gives the current folder with its links resolved, so in `app/current` it names one release.

    The shell's `PWD` keeps the link, and the path then follows the next deploy.
    """
    path = os.path.expanduser(path)
    here = os.environ.get("PWD", "")
    typed = os.path.normpath(os.path.join(here, path))
    with suppress(OSError, ValueError):
        if (
            os.path.isabs(here)
            and os.path.samefile(here, os.curdir)
            and os.path.realpath(typed) == os.path.realpath(path)
        ):
            return typed
    return os.path.abspath(path)
