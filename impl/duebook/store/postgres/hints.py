"""Hints between machines, by NOTIFY. Holders also poll, so one that is lost costs only time."""

import os
import selectors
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
    """A thread with a connection of its own, which rings a doorbell."""

    def __init__(self, address: Address, doorbell: Doorbell, session: str | None) -> None:
        self._address, self._doorbell = address, doorbell
        self._words = {_EVERYONE, _word(session)}
        self._pid = os.getpid()
        self._stopped = threading.Event()
        self._alarm, self._button = socket.socketpair()
        threading.Thread(target=self._run, name="duebook-listener", daemon=True).start()

    def stop(self) -> None:
        if self._pid != os.getpid():
            return  # the thread stayed with the parent, which shares the button
        self._stopped.set()
        with suppress(OSError), self._button:
            self._button.send(b"\0")

    def _run(self) -> None:
        with self._alarm:
            while not self._stopped.is_set():
                with suppress(StoreError, psycopg.Error):
                    self._listen()
                    return
                self._stopped.wait(RECONNECT_S)

    def _listen(self) -> None:
        with closing(connect(self._address)) as wire, selectors.DefaultSelector() as selector:
            if not wire.prepares:
                return  # behind a pooler, LISTEN would stay with a session that other clients use
            wire.query(f"LISTEN {self._address.channel}")
            self._doorbell.ring()  # for whatever happened while nobody listened
            selector.register(wire.pgconn.socket, selectors.EVENT_READ)
            selector.register(self._alarm, selectors.EVENT_READ)
            while not self._stopped.is_set():
                wire.pgconn.consume_input()
                while hint := wire.pgconn.notifies():
                    if self._words.intersection(hint.extra.decode(errors="replace").split()):
                        self._doorbell.ring()
                selector.select()
