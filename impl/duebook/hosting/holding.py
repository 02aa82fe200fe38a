"""`Holding`: a host's lease on its sessions, under which it takes prompts and settles them."""

import logging
import threading
from collections.abc import Callable, Collection
from typing import Any

import attrs

from duebook import values
from duebook.core.claiming import DELIVERIES
from duebook.core.records import Holder, Offer, Outcome
from duebook.core.words import Boundary as Boundary
from duebook.core.words import Verdict
from duebook.engine.operations import Operations
from duebook.engine.presence import DEFAULT_LEASE_MS, Prober, offered_machine
from duebook.errors import Refused, StoreError, quoted
from duebook.report.views import Fire
from duebook.work.frame import framed

BOUNDARIES = tuple(DELIVERIES)
ADOPTION_S = 10.0
"""How long closing waits for a runner that is starting to take its command over."""
RETRY_S = 0.05

log = logging.getLogger("duebook.inbox")


@attrs.frozen
class Delivery:
    """A prompt that has been taken. Give `text` to the model of `session`. `fire_id` is the same if it comes again."""

    text: str
    fire_id: int
    schedule_id: int
    attempt: int
    session: str
    owner: str | None
    fire: Fire = attrs.field(eq=False, repr=False)

    def to_json(self) -> dict[str, Any]:
        return {**self.fire.to_json(), "fire_id": self.fire_id, "session": self.session, "text": self.text}


def is_quiet(engine: Operations, host: Holder, boundary: Boundary) -> bool:
    _require_open(engine, host.session)
    offer = Offer({}, offered_machine(engine.store), 1, {}, 1)
    return engine.peek(host, probe=Prober(engine.store), offer=offer, boundary=boundary) > 0


def _require_open(engine: Operations, session: str | None) -> None:
    """A stop leaves nothing to wake for, so only the record shows it."""
    record = None if session is None else engine.session(session)
    if record is not None and record.stopped:
        name = quoted(values.session_name(record.id))
        raise Refused("session_stopped", f"Session {name} has been stopped. Use a new session.")


def lease_ms_of(lease: object) -> int:
    from duebook.worker.settings import parse_lease

    return DEFAULT_LEASE_MS if lease is None else parse_lease(lease)


class Holding:
    """From its making until `close`, a thread renews the lease, makes the fires and runs the checks and jobs.

    `on_wake` is called on that thread whenever there may be something new to take. Any thread may call any method.
    """

    def __init__(self, engine: Operations, host: Holder, lease_ms: int, on_wake: Callable[[], None]) -> None:
        from duebook.worker.loop import Worker

        self._engine, self._host, self._on_wake = engine, host, on_wake
        self._lease_ms = lease_ms
        self._lock = threading.RLock()
        self.is_open = True
        self.problem: Exception | None = None  # what ended the thread
        self._out: dict[int, Delivery] = {}  # by fire: taken, and not yet settled
        self._unsettled: list[Outcome] = []  # kept until a commit is known to hold them
        self._unsure = False  # a step may have taken fires that no caller got
        self._worker = Worker(
            engine,
            session=host.session,
            patterns=host.patterns,
            lease_ms=self._lease_ms,
            grace_s=ADOPTION_S,
            on_wake=on_wake,
        )
        self._worker.start()
        self._thread = threading.Thread(target=self._serve, name="duebook-inbox", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Give back what was not acknowledged, and leave."""
        with self._lock:
            self.is_open = False
            try:
                self._settle(list(self._out.values()), "returned")
            except StoreError as problem:
                log.warning("%s Prompts that were not acknowledged will come again.", problem)
        self._worker.stop()
        self._thread.join()

    def take(self, boundary: Boundary, busy: Collection[str] = ()) -> tuple[list[Delivery], float]:
        """What is due, and the seconds until something may be. The sessions in `busy` are handed nothing."""
        engine, worker = self._engine, self._worker
        with self._lock:
            if not self.is_open:
                return [], 0
            if self.problem is not None:
                raise self.problem
            _require_open(engine, self._host.session)
            if self._unsure:
                held = engine.held_by(worker.holder.id)
                taken = {(fire.id, fire.attempt) for fire in held if fire.way == "handover"}
                strays = taken - {(each.fire_id, each.attempt) for each in self._out.values()}
                self._unsettled += [Outcome(*stray, "returned") for stray in sorted(strays)]
                self._unsure = False
            self._settle([], "ok")
            if wait_ms := engine.peek(worker.holder, probe=worker.probe, boundary=boundary, busy=busy):
                return [], wait_ms / 1000
            self._unsure = True
            stepped = engine.step(
                worker.holder, self._lease_ms, probe=worker.probe, boundary=boundary, busy=busy
            )
            worker.probe.forget_released(stepped.released)
            worker.ring()  # the step may have made a check, and a holder's own commits do not wake it
            deliveries = [
                Delivery(
                    framed(engine, fire),
                    fire.id,
                    fire.schedule.id,
                    fire.attempt,
                    values.session_name(fire.action.target),
                    fire.schedule.owner,
                    Fire(fire, engine),
                )
                for fire in stepped.started
            ]
            self._out.update({each.fire_id: each for each in deliveries})
            self._unsure = False
            return deliveries, RETRY_S

    def is_checking(self, boundary: Boundary) -> bool:
        """Whether a check is running that may yet wake the session at this boundary."""
        return any(
            fire.checking
            and fire.action.delivery in DELIVERIES[boundary]
            and self._host.serves(fire.action.target)
            for fire in self._engine.fires(state="running")
        )

    def end(self, deliveries: list[Delivery], *, delivered: bool) -> bool:
        """False if one was no longer held here."""
        with self._lock:
            return (
                self._settle(deliveries, "ok" if delivered else "returned")
                if self.is_open
                else not deliveries
            )

    def _settle(self, deliveries: list[Delivery], outcome: Verdict) -> bool:
        for each in deliveries:
            if self._out.get(each.fire_id) == each:
                del self._out[each.fire_id]
            # An outcome replaces the fire's exit code, and that of its check is worth keeping.
            exit_code = None if each.fire.record.failures else each.fire.exit_code
            self._unsettled.append(Outcome(each.fire_id, each.attempt, outcome, exit_code=exit_code))
        if not self._unsettled:
            return True
        accepted = self._engine.settle(self._worker.holder.id, self._lease_ms, self._unsettled)[0]
        self._unsettled = []
        self._worker.ring()  # a fire that was held behind these is now free
        return all(accepted[len(accepted) - len(deliveries) :])

    def _serve(self) -> None:
        try:
            self._worker.run()
        except Exception as problem:
            self.problem = problem
            if not isinstance(problem, Refused):
                log.error(
                    "The inbox of %s has stopped: %s",
                    quoted(self._host.session or self._host.patterns),
                    problem,
                )
        finally:
            self._on_wake()
