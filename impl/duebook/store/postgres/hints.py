"""Hints between machines, by NOTIFY. Holders also poll, so one that is lost costs only time."""

import os
import socket
import threading
import zlib
from contextlib import closing, suppress

import psycopg

from duebook.core.change import Change
from duebook.errors import StoreError
from duebook.store.doorbell import Doorbell
from duebook.store.postgres.connections import connect
from duebook.store.postgres.url import Address
from duebook.store.postgres.wire import Wire

RECONNECT_S = 1.0
MAX_NAMED = 500  # a notification holds under 8,000 bytes
_EVERYONE = "all"


def _word(session: str | None) -> str:
    """Any role in the database can listen, so a session's id is not spelled out."""
    return "workers" if session is None else f"{zlib.crc32(session.encode()):x}"


def hint_for(change: Change) -> str:
    """Whom a change concerns. Empty if nobody."""
    concerned = [session for session in {None, *change.news_for} if change.concerns(session)]
    return _EVERYONE if len(concerned) > MAX_NAMED else " ".join(map(_word, concerned))


class Listener:
    """A thread that keeps a connection listening, for a doorbell to read."""

    def __init__(self, address: Address, doorbell: Doorbell, session: str | None) -> None:
        self._address, self._doorbell = address, doorbell
        self._words = {_EVERYONE, _word(session)}
        self._pid = os.getpid()
        self._stopped, self._ended = threading.Event(), threading.Event()
        threading.Thread(target=self._run, name="duebook-listener", daemon=True).start()

    def stop(self) -> None:
        if self._pid == os.getpid():  # or the thread stayed with the parent
            self._stopped.set()
            self._ended.set()

    def _run(self) -> None:
        while not self._stopped.is_set():
            with suppress(StoreError, psycopg.Error, OSError), closing(connect(self._address)) as wire:
                if not wire.prepares:
                    return  # behind a pooler, LISTEN would stay with a session that other clients use
                wire.query(f"LISTEN {self._address.channel}")
                self._ended.clear()
                if not self._stopped.is_set():
                    self._doorbell.watch(line := _Line(wire, self._words, self._ended))
                    self._ended.wait()
                    line.reading.acquire()  # for good, since the connection is about to be freed
            self._stopped.wait(RECONNECT_S)


class _Line:
    def __init__(self, wire: Wire, words: set[str], ended: threading.Event) -> None:
        self._connection, self._words, self._ended = wire.pgconn, words, ended
        # libpq closes its own descriptor when the server goes, before a selector could be told.
        self._socket = socket.socket(fileno=socket.dup(wire.pgconn.socket))
        self.fileno = self._socket.fileno
        self.reading = threading.Lock()

    def hear(self) -> bool:
        if not self.reading.acquire(blocking=False):
            raise ConnectionError
        try:
            self._connection.consume_input()
            hints = [hint.extra for hint in iter(self._connection.notifies, None)]
        except psycopg.Error:
            raise ConnectionError from None
        finally:
            self.reading.release()
        return not self._words.isdisjoint(b" ".join(hints).decode(errors="replace").split())

    def close(self) -> None:
        self._socket.close()
        self._ended.set()
