"""Noticing that a SQLite store has been restored, so that it never gives out an id a second time.

A copy cannot tell from its own bytes that the original went on after it. So a small file beside the store, `-ids`,
notes the last ids given out, for which file, and when. A store is taken for a restored one if that note is missing,
is about another file, is ahead of the store, or has itself been copied. A false alarm only leaves a gap in the ids.
"""

import os
import struct
import sys
import time
from contextlib import suppress

from duebook.store.sqlite.guard import open_beside

SUFFIX = "-ids"
_NOTE = struct.Struct(
    "<Qqqq"
)  # the store's inode, the last schedule, the last fire, and nanoseconds since 1970
_SLACK_NS = 2_000_000_000  # between reading the clock and the file system's own reading, which may be coarse


class Origin:
    """For use under the store's write lock."""

    def __init__(self, path: str) -> None:
        self._path, self._inode = path, os.stat(path).st_ino & (2**64 - 1)
        self._file = open_beside(path, SUFFIX)
        self._noted: tuple[int, int] | None = None

    def is_restored(self, schedule: int, fire: int) -> bool:
        """Given the last ids that the store itself knows of."""
        noted = self._noted or self._read()
        return noted is None or schedule < noted[0] or fire < noted[1]

    def _read(self) -> tuple[int, int] | None:
        self._file.seek(0)
        if len(note := self._file.read(_NOTE.size)) != _NOTE.size:
            return None
        inode, schedule, fire, written_ns = _NOTE.unpack(note)
        found = os.fstat(self._file.fileno())
        # A copy has a new time of modification or, if that was kept, a later time of change.
        kept_time = sys.platform != "win32" and found.st_ctime_ns > found.st_mtime_ns + 1_000_000
        copied = kept_time or abs(found.st_mtime_ns - written_ns) > _SLACK_NS
        return None if copied or inode != self._inode else (schedule, fire)

    def note(self, schedule: int, fire: int) -> None:
        """After a commit, so that a crash can leave the note behind the store but never ahead of it."""
        if self._noted != (schedule, fire):
            self._noted = schedule, fire
            with suppress(OSError):  # the commit stands
                note = _NOTE.pack(self._inode, schedule, fire, time.time_ns())
                if sys.platform == "win32":
                    self._file.seek(0)
                    self._file.write(note)
                else:
                    os.pwrite(self._file.fileno(), note, 0)

    def close(self) -> None:
        self._file.close()


def adopt(path: str) -> None:
    """Declare that the store at this path is the original."""
    origin = Origin(path)
    origin.note(0, 0)
    origin.close()


def disown(path: str) -> None:
    """Declare that it is a copy."""
    with open_beside(path, SUFFIX) as file:
        file.truncate()
