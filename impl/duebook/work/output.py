"""An attempt's output: bounded, and cut into chunks for the store."""

import os
import threading
from typing import NamedTuple

from duebook.engine.reading import Reading

HEAD_BYTES = TAIL_BYTES = 512 * 1024
CHUNK_BYTES = 64 * 1024
LAST_CHARACTERS = 4000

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

    def add(self, data: bytes) -> None:
        with self._lock:
            room = HEAD_BYTES - len(self._head)
            self._head += data[:room]
            self._tail += data[room:]
            del self._tail[:-TAIL_BYTES]
            self._total += len(data)

    def unsaved(self) -> list[Piece]:
        """Call `saved` for each piece once it is in the store."""
        with self._lock:
            parts = ((0, self._head), (self._total - len(self._tail), self._tail))
            return [
                _piece(start + offset, bytes(part[offset : offset + CHUNK_BYTES]))
                for start, part in parts
                for offset in range(max(self._saved - start, 0), len(part), CHUNK_BYTES)
            ]

    def saved(self, piece: Piece) -> None:
        self._saved = piece.position + len(piece.data)


class Capture(Kept):
    """A command's output, read without ever blocking the command."""

    def __init__(self, source: int) -> None:
        import hashlib

        super().__init__()
        self._source = source
        self._digest = hashlib.sha256()
        self._last = b""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def finish(self, timeout_s: float) -> bool:
        """Whether the stream came to its end in time. A process that is still running may hold the pipe."""
        self._reader.join(timeout_s)
        return not self._reader.is_alive()

    def digest(self) -> str:
        """Of the whole output, including what was dropped."""
        with self._lock:
            return self._digest.hexdigest()

    def last_text(self) -> str:
        # PostgreSQL's text cannot hold NUL.
        return self._last.decode(errors="replace").replace("\0", "\ufffd")[-LAST_CHARACTERS:]

    def _read(self) -> None:
        while data := os.read(self._source, CHUNK_BYTES):
            with self._lock:
                self.add(data)
                self._last = (self._last + data[-_LAST_BYTES:])[-_LAST_BYTES:]
                self._digest.update(data)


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
