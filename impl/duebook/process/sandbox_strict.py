"""The strict sandbox, for an agent's command: it writes only in its own folder and in a temporary one."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from os.path import realpath

import attrs

from duebook.process.start import Guarded

STOPPED = re.compile(
    r"^.*(?:Read-only file system|Bad owner or permissions on|no new privileges|must be owned by uid 0"
    r"|detected dubious ownership|Operation not permitted).*",
    re.MULTILINE,
)
"""How programs say that the sandbox stood in their way."""


@attrs.frozen
class Strict(Guarded):
    """`own` is the folder that it may write, less `read_only`.

    With `watches` it shares its user's processes, so that `kill -0` and `pgrep` answer as they do outside.
    """

    own: str = ""
    read_only: tuple[str, ...] = ()
    watches: bool = False


@contextlib.contextmanager
def scratch(guarded: Guarded) -> Iterator[dict[str, str]]:
    """The settings that point a strict command to a temporary folder, which lasts as long as the block."""
    if not isinstance(guarded, Strict):
        yield {}
        return
    with tempfile.TemporaryDirectory(prefix="duebook-", ignore_cleanup_errors=True) as folder:
        yield dict.fromkeys(("TMPDIR", "XDG_CACHE_HOME"), realpath(folder))
