"""Who a holder is, and what this machine can prove about the others."""

import json
import math
import os
import time
from functools import cache
from typing import Any

from duebook.core.records import Holder
from duebook.core.words import HolderKind
from duebook.engine.reading import Reading
from duebook.errors import StoreError, StoreUnavailable
from duebook.process import locks
from duebook.store.base import Store

DEFAULT_LEASE_MS = 60_000
RECHECK_S = 0.25


@cache
def machine_name() -> str:
    """The name by which jobs ask for this machine."""
    if name := os.environ.get("DUEBOOK_MACHINE", "").strip():
        return name
    import _socket

    return str(_socket.gethostname())


def offered_machine(store: Store) -> str:
    """A store that only one machine can open keeps its jobs when that machine is renamed."""
    return "*" if store.single_machine else machine_name()


class Presence:
    """A new holder's record and its OS lock. Close it after leaving the store."""

    def __init__(
        self, store: Store, kind: HolderKind, session: str | None = None, port: int = 0, **about: Any
    ) -> None:
        described = json.dumps({"pid": os.getpid(), **about})
        self.holder = Holder(os.urandom(6).hex(), kind, session, machine_name(), port, described)
        self._lock: locks.HolderLock | None = None
        try:
            self._lock = locks.HolderLock(store.lock_folder, self.holder.id)
        except OSError as problem:
            if not store.single_machine:  # to the others it is then as a holder on another machine
                return
            message = f"A lock cannot be made in {store.lock_folder}: {problem.strerror}."
            if problem.errno in locks.NO_ROOM:
                raise StoreUnavailable("store_unavailable", message) from problem
            raise StoreError("store_inaccessible", message) from problem

    @property
    def descriptor(self) -> int | None:
        return None if self._lock is None else self._lock.descriptor

    def close(self) -> None:
        if self._lock is not None:
            self._lock.close()


class Prober:
    """A `Probe` by OS locks. A holder found alive is not tried again for a moment, which can only delay its release."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._proofs: dict[str, str] = {}
        self._expires = 0.0
        self.shortest_lease_ms = math.inf  # of the workers on this machine that it has found alive

    def __call__(self, holder: Holder) -> str:
        if (now := time.monotonic()) >= self._expires:
            self._proofs, self._expires = {}, now + RECHECK_S
        proof = self._proofs.get(holder.id)
        if proof is None:
            proof = self._proofs[holder.id] = locks.probe(self._store.lock_folder, holder.id)
        if proof == "alive" and holder.kind == "worker":
            self.shortest_lease_ms = min(self.shortest_lease_ms, max(holder.until - holder.granted, 1000))
        if proof == "unknown" and self._store.vouches_for(holder):
            return "alive"
        return proof

    def forget_released(self, released: list[str]) -> None:
        """Remove the lock files of released holders that are dead. One that only stalled still needs its own."""
        for holder_id in released:
            if locks.probe(self._store.lock_folder, holder_id) == "dead":
                locks.forget(self._store.lock_folder, holder_id)


def live_holders(book: Reading) -> list[Holder]:
    probe = Prober(book.store)
    return [holder for holder in book.holders() if probe(holder) != "dead"]
