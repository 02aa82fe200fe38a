"""The runner: a detached process that holds one fire, runs its command, and records how that went."""

import contextlib
import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from typing import TypeVar

from duebook.core.records import Fire, Holder, Outcome
from duebook.engine.operations import Operations
from duebook.engine.presence import Presence
from duebook.errors import Error, Refused, StoreError, StoreUnavailable
from duebook.process import detach
from duebook.process.start import Ending
from duebook.process.tree import Tree
from duebook.store import open_store
from duebook.time.clock import StoppedClock
from duebook.work.assignment import outcome_of, start_for
from duebook.work.output import Capture, Piece

T = TypeVar("T")

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 1.0
_OUTPUT_BYTES_PER_S = 256 * 1024
_DRAIN_S = 2.0


def _persist(call: Callable[[], T]) -> T:
    """Try until the store is back. Each call made this way is safe to repeat after a lost reply."""
    pause_s = _FIRST_PAUSE_S
    while True:
        try:
            return call()
        except StoreError as error:
            if not isinstance(error, StoreUnavailable) and error.code != "commit_unknown":
                raise
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 2 * _LONGEST_PAUSE_S)


def _described(error: Exception) -> str:
    return error.message if isinstance(error, Error) else repr(error)


def _noting_strays(outcome: Outcome, ending: Ending) -> Outcome:
    if ending.ended:
        which = (
            "a process running, which was"
            if ending.ended == 1
            else f"{ending.ended} processes running, which were"
        )
        advice = (
            " Wait for them in the command, or add it with --leave-running."
            if outcome.outcome == "ok"
            else ""
        )
        outcome.error = f"{outcome.error or ''} The command left {which} ended.{advice}".strip()
    return outcome


class Runner:
    """The holder of a fire that it has adopted."""

    def __init__(self, book: Operations, me: Holder, lease_ms: int, fire: Fire, tree: Tree) -> None:
        self._book, self._me, self._lease_ms, self._fire, self._tree = book, me, lease_ms, fire, tree
        self._renewed = time.monotonic()
        self._current, self._killed = True, False
        self._capture = Capture(tree.output)
        self._unsaved: list[Piece] = []
        self._flushes = 0

    def run(self) -> None:
        fire = self._fire
        outcomes = []
        try:
            ending = self._run_command()
        except Exception as error:
            outcomes.append(Outcome(fire.id, fire.attempt, "failed", error=_described(error)))
        else:
            # Leaving with no outcome loses the fire (L4), which then runs again.
            if not ending.lost:
                outcomes.append(_noting_strays(outcome_of(fire, ending, self._capture), ending))
        self._tree.close()
        with contextlib.suppress(StoreError):  # The outcome matters more.
            _persist(self._save_output)
        _persist(lambda: self._book.settle(self._me.id, self._lease_ms, outcomes, leave=True))

    def _run_command(self) -> Ending:
        fire, tree = self._fire, self._tree
        start = _persist(lambda: start_for(self._book, fire))
        # With the schedule's age, the name differs from that of any fire of a store that was here before.
        turn = os.path.join(self._book.store.lock_folder, f"fire-{fire.id}-{fire.schedule.created}.turn")
        waited = False
        while self._current and not tree.take_turn(turn):
            waited = True
            time.sleep(_FIRST_PAUSE_S)
            self._tend()
        if waited or self._renewal_is_due():
            _persist(self._renew)
        if not self._current or fire.killed:
            return Ending(lost=True)
        tree.start(start)
        pause_s = _FIRST_PAUSE_S
        while (ending := tree.wait(min(pause_s, self._lease_ms / 6000))) is None:
            pause_s = self._tend()
            if not self._current or self._killed:
                tree.stop()
        if not self._capture.finish(_FIRST_PAUSE_S if start.leaves else _DRAIN_S) and start.leaves:
            tree.discard_output()
        return ending

    def _tend(self) -> float:
        """Renew and save what is due. Returns a pause, so that a talkative command cannot load the store."""
        written = 0
        try:
            if self._renewal_is_due():
                self._renew()
            written = self._save_output()
            self._killed = bool(self._book.killed(self._me.id))
        except StoreError:  # The command goes on whatever ails the store.
            return _LONGEST_PAUSE_S
        self._flushes += 1
        return min(_FIRST_PAUSE_S + self._flushes / 100, _LONGEST_PAUSE_S) + written / _OUTPUT_BYTES_PER_S

    def _renewal_is_due(self) -> bool:
        return time.monotonic() - self._renewed >= self._lease_ms / 3000

    def _renew(self) -> None:
        asked = time.monotonic()
        self._current &= self._book.settle(self._me.id, self._lease_ms)[1]
        self._renewed = asked

    def _save_output(self) -> int:
        # A piece whose reply was lost may be stored and followed already, so it is sent again unchanged.
        return self._save(self._unsaved) + self._save(self._capture.unsaved())

    def _save(self, pieces: list[Piece]) -> int:
        for piece in pieces:
            self._unsaved = [piece]
            self._current = self._current and self._book.append_output(
                self._fire.id, self._fire.attempt, *piece
            )
            self._capture.saved(piece)
        self._unsaved = []
        return sum(len(piece.data) for piece in pieces)


def _adopt(book: Operations, me: Holder, lease_ms: int, fire_id: int, attempt: int) -> Fire | None:
    """H2. None if the attempt is stale."""
    try:
        return book.adopt(me, lease_ms, fire_id, attempt)
    except Refused as refusal:
        if refusal.code == "holder_conflict":  # An earlier try was committed, and its reply lost.
            return next(iter(book.held_by(me.id)), None)
        if refusal.code == "stale_attempt":
            return None
        raise


def _handle(request: bytes, reply: Callable[[bytes], None]) -> None:
    order = json.loads(request)
    os.environ.clear()
    os.environ.update(order["environ"])
    lease_ms, fire_id, attempt = order["lease_ms"], order["fire_id"], order["attempt"]
    with contextlib.ExitStack() as stack:
        try:
            tree = Tree()
            clock = StoppedClock(*order["readings"]) if order["readings"] else None
            book = Operations(_persist(lambda: open_store(order["location"], clock=clock)))
            stack.callback(book.close)
            presence = _persist(lambda: Presence(book.store, "runner", fire=fire_id))
            stack.callback(presence.close)
            fire = _persist(lambda: _adopt(book, presence.holder, lease_ms, fire_id, attempt))
        except Exception as error:
            reply(json.dumps(f"The job's runner could not start: {_described(error)}").encode())
            return
        reply(b"null")
        if fire is not None:
            # After an error the lock's file stays: it proves this holder dead, which frees its fire at once.
            on_success = stack.pop_all()
            Runner(book, presence.holder, lease_ms, fire, tree).run()
            on_success.close()


if __name__ == "__main__":
    # What is loaded here is loaded once for all runners.
    with contextlib.suppress(ImportError):
        importlib.import_module(f"duebook.store.{sys.argv[-1]}.store")
    detach.serve(_handle)
