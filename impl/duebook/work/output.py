"""An attempt's output: bounded, and cut into chunks for the store."""

import threading
from math import inf
from time import monotonic
from typing import NamedTuple

from duebook.core.records import Outcome
from duebook.engine.operations import Operations
from duebook.engine.reading import Reading

HEAD_BYTES = TAIL_BYTES = 512 * 1024
CHUNK_BYTES = 64 * 1024
LAST_CHARACTERS = 4000

SAVE_EVERY_S = 0.25
SAVED_BYTES_PER_S = 1 << 20
"""After saving much, it waits longer, so that talkative attempts cannot load the store."""
COMMIT_BYTES = 4 << 20

_LAST_BYTES = 4 * LAST_CHARACTERS + 3


class Piece(NamedTuple):
    """A chunk to keep, and the range of earlier ones that it pushes out of the tail."""

    position: int
    data: bytes
    drop: tuple[int, int] | None


class Kept:
    """The head is kept for good, and the tail rolls. A gap in positions shows what was dropped."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._head, self._tail = bytearray(), bytearray()
        self._total = self._saved = 0
        self._offered: list[Piece] = []

    def add(self, data: bytes) -> None:
        with self._lock:
            room = HEAD_BYTES - len(self._head)
            self._head += data[:room]
            self._tail += data[room:]
            del self._tail[:-TAIL_BYTES]
            self._total += len(data)

    def unsaved(self) -> list[Piece]:
        """Call `saved` for each piece once it is in the store.

        One whose reply was lost may be stored and followed already, so it is given again unchanged.
        """
        with self._lock:
            offered = [piece for piece in self._offered if piece.position >= self._saved]
            first = offered[-1].position + len(offered[-1].data) if offered else self._saved
            parts = ((0, self._head), (self._total - len(self._tail), self._tail))
            fresh = [
                _piece(start + offset, bytes(part[offset : offset + CHUNK_BYTES]))
                for start, part in parts
                for offset in range(max(first - start, 0), len(part), CHUNK_BYTES)
            ]
            self._offered = offered or fresh
            return offered + fresh

    def saved(self, piece: Piece) -> None:
        self._saved = piece.position + len(piece.data)
        if self._offered and piece is self._offered[-1]:
            self._offered = []


class Capture:
    """What an outcome needs of a command's whole output, including what was dropped."""

    def __init__(self) -> None:
        import hashlib

        self._digest, self._last = hashlib.sha256(), b""

    def add(self, data: bytes) -> None:
        self._last = (self._last + data[-_LAST_BYTES:])[-_LAST_BYTES:]
        self._digest.update(data)

    def digest(self) -> str:
        return self._digest.hexdigest()

    def last_text(self) -> str:
        # PostgreSQL's text cannot hold NUL.
        return self._last.decode(errors="replace").replace("\0", "\ufffd")[-LAST_CHARACTERS:]


class Outputs:
    """What running attempts have written, on its way to the store."""

    def __init__(self, engine: Operations) -> None:
        self._engine = engine
        self._lock = threading.RLock()
        self._kept: dict[tuple[int, int], Kept] = {}
        self._unsaved: set[tuple[int, int]] = set()
        self._save_at = 0.0

    def write(self, fire_id: int, attempt: int, data: bytes) -> bool:
        """Safe from any thread. Returns whether it is news that there is something to save."""
        key = fire_id, attempt
        with self._lock:
            (self._kept.get(key) or self._kept.setdefault(key, Kept())).add(data)
            if is_news := not self._unsaved:
                self._save_at = max(self._save_at, monotonic() + SAVE_EVERY_S / 5)  # a quick one ends first
            self._unsaved.add(key)
        return is_news

    def due_at(self) -> float:
        return self._save_at if self._unsaved else inf

    def save(self, ended: list[Outcome]) -> None:
        """Call it before settling, since the store takes output only from an attempt that is running."""
        if not self._kept:
            return
        over = {(outcome.fire, outcome.attempt) for outcome in ended}
        is_due = monotonic() >= self._save_at
        with self._lock:
            keys = set(self._unsaved) if is_due else self._unsaved & over
            self._unsaved -= keys
        pieces = [(key, piece) for key in keys if key in self._kept for piece in self._kept[key].unsaved()]
        try:
            size = self._store(pieces, over)
        except BaseException:
            with self._lock:
                self._unsaved |= keys
            raise
        if is_due and keys:
            self._save_at = monotonic() + SAVE_EVERY_S + min(size / SAVED_BYTES_PER_S, 5)
        with self._lock:
            for key in over:
                self._kept.pop(key, None)

    def _store(self, pieces: list[tuple[tuple[int, int], Piece]], over: set[tuple[int, int]]) -> int:
        first = size = total = 0
        for position, (_, piece) in enumerate(pieces, 1):
            size += len(piece.data)
            if size >= COMMIT_BYTES or position == len(pieces):
                page = pieces[first:position]
                stored = self._engine.append_outputs([(*key, *each) for key, each in page])
                for (key, each), is_current in zip(page, stored, strict=True):
                    self._kept[key].saved(each)
                    if not is_current:
                        over.add(key)
                first, size, total = position, 0, total + size
        return total


def _piece(position: int, data: bytes) -> Piece:
    tail_start = position + len(data) - TAIL_BYTES
    return Piece(position, data, (HEAD_BYTES, tail_start) if tail_start > HEAD_BYTES else None)


class Transcript:
    """A fire's stored output for people, with a line where bytes were dropped or a later attempt begins."""

    def __init__(self, book: Reading, fire_id: int) -> None:
        self._book, self._fire_id = book, fire_id
        self._attempt = self._position = 0
        self._mid_line = False

    def more(self) -> bytes:
        """What has been stored since the last call."""
        text = bytearray()
        for chunk in self._book.output(self._fire_id, self._attempt, self._position):
            markers = []
            if chunk.attempt != self._attempt:
                if self._attempt:
                    markers.append(f"[duebook: attempt {chunk.attempt}]\n")
                self._attempt, self._position = chunk.attempt, 0
            if chunk.position > self._position:
                markers.append(f"[duebook: {chunk.position - self._position:,} bytes dropped]\n")
            if markers and self._mid_line:
                text += b"\n"
            text += "".join(markers).encode() + chunk.data
            self._position = chunk.position + len(chunk.data)
            self._mid_line = not chunk.data.endswith(b"\n")
        return bytes(text)
