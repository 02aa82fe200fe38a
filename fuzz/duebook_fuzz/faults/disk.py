"""A SQLite VFS that knows what a power cut would leave of its files, and can fail any write or sync.

While it is the default, the product's connections use it without knowing.
"""

import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import apsw

NAME = "duebook-faulty"
SECTOR = 512
CUTS = ("dropped", "torn", "kept")
"""What becomes of the changes that were not synced: none survives, a random part does, or all do."""


class Unsynced(NamedTuple):
    """Bytes written at `offset`; with no bytes, a truncation there."""

    offset: int
    data: bytes | None

    def apply(self, content: bytearray) -> None:
        content.extend(bytes(max(0, self.offset - len(content))))
        if self.data is None:
            del content[self.offset :]
        else:
            content[self.offset : self.offset + len(self.data)] = self.data

    def sectors(self) -> list["Unsynced"]:
        if self.data is None:
            return [self]
        starts = range(-(self.offset % SECTOR), len(self.data), SECTOR)
        return [Unsynced(self.offset + max(at, 0), self.data[max(at, 0) : at + SECTOR]) for at in starts]


class Disk(apsw.VFS):
    """`before` is called with `write`, `truncate`, `sync` or `delete` before each is done, and may raise.

    Only the files in `folder` are watched. No sync reaches the real disk, which is not what is being tested.
    """

    def __init__(self) -> None:
        self.base = apsw.vfs_names()[0]
        super().__init__(NAME, self.base, makedefault=True)
        self.watch(Path(), lambda operation: None)

    def watch(self, folder: Path, before: Callable[[str], None]) -> None:
        self.folder, self.before = folder.resolve(), before
        self.durable = defaultdict[str, bytearray](bytearray)
        self.unsynced = defaultdict[str, list[Unsynced]](list)
        self.deleted: dict[str, bytearray] = {}  # these may come back until their folder is synced

    def xOpen(self, name: Any, flags: list[int]) -> apsw.VFSFile:
        path = Path(name.filename() if isinstance(name, apsw.URIFilename) else name or "")
        return (
            _File(self, path.name, name, flags)
            if path.parent == self.folder
            else _Unwatched(self.base, name, flags)
        )

    def xDelete(self, filename: str, syncdir: bool) -> None:
        path = Path(filename)
        if path.parent == self.folder and path.exists():
            self.before("delete")
            self.unsynced.pop(path.name, None)
            if (content := self.durable.pop(path.name, None)) and not syncdir:
                self.deleted[path.name] = content
        if os.path.exists(filename):
            super().xDelete(filename, False)

    def after_cut(self, cut: str, rng: Random) -> dict[str, bytes]:
        """The files, by name, if the power went now."""
        files = {}
        for name in sorted(self.durable.keys() | self.unsynced.keys()):
            content = bytearray(self.durable.get(name, b""))
            for change in [] if cut == "dropped" else self.unsynced.get(name, []):
                pieces = [change]
                if cut == "torn" and (luck := rng.random()) < 0.3:
                    pieces = [piece for piece in change.sectors() if luck < 0.2 and rng.random() < 0.5]
                for piece in pieces:
                    piece.apply(content)
            files[name] = bytes(content)
        for name, content in self.deleted.items():
            if cut == "dropped" or (cut == "torn" and rng.random() < 0.5):
                files[name] = bytes(content)
        return files


class _Unwatched(apsw.VFSFile):
    def xSync(self, flags: int) -> None:
        pass


class _File(apsw.VFSFile):
    def __init__(self, disk: Disk, short_name: str, name: Any, flags: list[int]) -> None:
        # SQLite syncs the folder with the first sync of a journal or log that it may have made.
        self._syncs_folder = not flags[0] & apsw.SQLITE_OPEN_MAIN_DB
        super().__init__(disk.base, name, flags)
        self._disk, self._name = disk, short_name

    def xWrite(self, data: Any, offset: int) -> None:
        self._disk.before("write")
        super().xWrite(data, offset)
        self._disk.unsynced[self._name].append(Unsynced(offset, bytes(data)))

    def xTruncate(self, newsize: int) -> None:
        self._disk.before("truncate")
        super().xTruncate(newsize)
        self._disk.unsynced[self._name].append(Unsynced(newsize, None))

    def xSync(self, flags: int) -> None:
        disk = self._disk
        disk.before("sync")
        for change in disk.unsynced.pop(self._name, []):
            change.apply(disk.durable[self._name])
        if self._syncs_folder:
            self._syncs_folder = False
            disk.deleted.clear()
