"""Where notifications go, and how far each place has been told. A target's URL is a secret, and is never shown."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import attrs

from duebook.errors import Refused, quoted
from duebook.notify.digest import Digest
from duebook.notify.services import describe, send
from duebook.store.base import Store
from duebook.store.transaction import Transaction

T = TypeVar("T")

MOST_TARGETS = 20
LONGEST_URL = 4000

QUIET_MS = 5000
"""A message waits until no notice has come for this long, so that a burst of failures is one message."""
GATHERING_MS = 60_000
"""But it waits no longer than this."""
SENDING_MS = 30_000
"""A sender that has recorded nothing after this long is taken to have died."""
RETRY_MS, LONGEST_RETRY_MS = 2000, 600_000
SPACING_MS, LONGEST_SPACING_MS = 5000, 300_000
"""The gap between messages doubles while they keep coming."""


def _digest(given: Any) -> Digest:
    return given if isinstance(given, Digest) else Digest(**given)


@attrs.define
class Target:
    """Its times are readings of the steady clock. `sender` names the process that is sending `sending`."""

    id: int
    url: str = attrs.field(repr=False)
    shown: str = ""
    gathered: Digest = attrs.field(factory=Digest, converter=_digest)
    first_gathered: int = 0
    last_gathered: int = 0
    sending: Digest = attrs.field(factory=Digest, converter=_digest)
    sender: str | None = None
    tried: int = 0
    failures: int = 0
    error: str | None = None
    sent: int = 0
    spacing_ms: int = 0

    @property
    def waiting(self) -> int:
        return len(self.gathered) + len(self.sending)

    def is_due(self, steady_ms: int, hurry: bool) -> bool:
        """Whether to start a sender now. In a `hurry`, nothing more is waited for to be gathered."""

        def within(since: int, length_ms: int) -> bool:
            return since <= steady_ms < since + length_ms  # an earlier reading means that the clock restarted

        if self.sender is not None:
            return not within(self.tried, SENDING_MS)
        if self.sending:
            return not within(self.tried, min(RETRY_MS << min(self.failures - 1, 20), LONGEST_RETRY_MS))
        gathering = within(self.last_gathered, QUIET_MS) and within(self.first_gathered, GATHERING_MS)
        return bool(self.gathered) and (hurry or not (gathering or within(self.tried, self.spacing_ms)))

    def hand_to(self, sender: str, steady_ms: int) -> None:
        if self.sender is not None:
            self.record("Its sender stopped before it had finished.")
        if not self.sending:
            calm = not 0 <= steady_ms - self.tried < 2 * self.spacing_ms + GATHERING_MS
            self.spacing_ms = (
                SPACING_MS if calm else min(2 * self.spacing_ms or SPACING_MS, LONGEST_SPACING_MS)
            )
        self.sending.take_in(self.gathered)
        self.gathered, self.sender, self.tried = Digest(), sender, steady_ms

    def record(self, error: str | None) -> None:
        """How the sending went."""
        self.sender, self.error = None, error
        if error is None:
            self.sending, self.failures, self.sent = Digest(), 0, self.sent + 1
        else:
            self.failures += 1

    def to_json(self) -> dict[str, Any]:
        counts = {"sent": self.sent, "waiting": self.waiting, "failed_tries": self.failures}
        return {"id": self.id, "target": self.shown, **counts, "error": self.error}


def read(transaction: Transaction) -> list[Target]:
    rows = transaction.query("SELECT id, url, progress FROM targets ORDER BY id")
    return [Target(id, url, **json.loads(progress)) for id, url, progress in rows]


def change(store: Store, work: Callable[[Transaction, list[Target]], T]) -> T:
    """Run `work` on all the targets, with them locked, and save the list as it leaves it."""

    def locked(transaction: Transaction) -> T:
        transaction.query("UPDATE targets SET url = url")
        targets = read(transaction)
        before = {target.id for target in targets}
        result = work(transaction, targets)
        for gone in before - {target.id for target in targets}:
            transaction.query("DELETE FROM targets WHERE id = ?1", gone)
        for target in targets:
            progress = json.dumps({k: v for k, v in attrs.asdict(target).items() if k not in ("id", "url")})
            transaction.query(_UPDATE if target.id in before else _INSERT, target.id, target.url, progress)
        return result

    return store.write(locked)


_INSERT = "INSERT INTO targets (id, url, progress) VALUES (?1, ?2, ?3)"
_UPDATE = "UPDATE targets SET url = ?2, progress = ?3 WHERE id = ?1"


class Targets:
    """The commands of `duebook notify`. A target is named by its id, or by its URL."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def all(self) -> list[Target]:
        return self._store.read(read)

    def add(self, url: str) -> tuple[Target, bool]:
        """The target, and whether it is new."""
        if len(url := url.strip()) > LONGEST_URL:
            raise Refused(
                "invalid_target", f"The URL is {len(url):,} characters long. The most is {LONGEST_URL:,}."
            )
        shown = describe(url)

        def work(transaction: Transaction, targets: list[Target]) -> tuple[Target, bool]:
            if same := [target for target in targets if target.url == url]:
                return same[0], False
            if len(targets) >= MOST_TARGETS:
                raise Refused(
                    "too_many_targets", f"There are {MOST_TARGETS} targets already. Remove one first."
                )
            targets.append(Target(max((target.id for target in targets), default=0) + 1, url, shown))
            return targets[-1], True

        return change(self._store, work)

    def remove(self, name: str) -> Target:
        def work(transaction: Transaction, targets: list[Target]) -> Target:
            targets.remove(target := _named(targets, name))
            if not targets:
                transaction.query("DELETE FROM outbox")
            return target

        return change(self._store, work)

    def test(self, name: str | None = None) -> list[tuple[Target, str | None]]:
        """Send a message now, to one target or to all. Returns each with its error, if it had one."""
        from concurrent.futures import ThreadPoolExecutor

        targets = self.all() if name is None else [_named(self.all(), name)]
        if not targets:
            raise Refused("target_not_found", "There is no target. Add one with: duebook notify add URL")
        body = f"This is a test. Failures in {self._store.shown} will be told here."
        with ThreadPoolExecutor(len(targets)) as threads:
            errors = threads.map(
                lambda target: send(target.url, "Duebook: a test", body, alarm=False), targets
            )
            tried = list(zip(targets, errors, strict=True))
        mended = {target.id for target, error in tried if error is None and target.failures}

        def hasten(transaction: Transaction, found: list[Target]) -> None:
            """A message that was refused need not wait out its pause, now that the target answers."""
            for target in found:
                if target.id in mended and target.sender is None:
                    target.tried = transaction.steady_ms - LONGEST_RETRY_MS

        if mended:
            change(self._store, hasten)
        return tried


def _named(targets: list[Target], name: str) -> Target:
    for target in targets:
        if name.strip().lstrip("#") in (str(target.id), target.url):
            return target
    which = quoted(name) if name.strip().lstrip("#").isdigit() else "with that URL"
    raise Refused("target_not_found", f"There is no target {which}. See their ids with: duebook notify list")
