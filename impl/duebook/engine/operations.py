"""The commands of the specification, one transaction each. Workers, front doors and the fuzzer all call these."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from duebook.core import clocks, controls, holders, planning, sessions, transitions
from duebook.core.change import Change, no_fire, no_schedule
from duebook.core.holders import Probe, Stepped
from duebook.core.plan import Plan
from duebook.core.records import Fire, Holder, Limits, Offer, Outcome, Schedule, Session
from duebook.engine.reading import Reading, checked_id
from duebook.store import output
from duebook.store.base import Store
from duebook.store.transaction import Transaction

T = TypeVar("T")

OUTPUT_FIRES = 100
"""Each schedule keeps the output of this many fires."""


class _Kept(NamedTuple):
    """What a holder's last step started. If nothing has touched it since, settling need not load it again."""

    holder: str
    fires: list[Fire]
    last_event: int


class Operations(Reading):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._kept: list[_Kept] = []

    def close(self) -> None:
        self.store.close()

    def _command(self, command: Callable[[Change], T], holder: str | None = None) -> T:
        def work(transaction: Transaction) -> tuple[T, Change]:
            change = Change(transaction)
            clocks.read_clock(change)
            reply = command(change)
            change.flush()
            return reply, change

        return self._commit(work, holder)

    def _commit(
        self, work: Callable[[Transaction], tuple[T, Change]], holder: str | None, beside: bool = False
    ) -> T:
        reply, change = self.store.write(work, holder, beside)
        self.store.announce(change, holder)
        return reply

    # Users

    def add(self, plans: Sequence[Plan], scope: planning.Key | None = None) -> list[tuple[Schedule, str]]:
        """Each schedule, with `created`, `edited` or `unchanged`. `scope` is an owner and a key prefix (U4)."""
        return self._command(
            lambda change: [each for page in planning.add(change, plans, scope) for each in page]
        )

    def add_in_bulk(self, plans: Sequence[Plan], deleting: Sequence[int] = ()) -> list[int]:
        """`add`, keeping only the ids in memory. The schedules in `deleting` are deleted in the same commit."""

        def command(change: Change) -> list[int]:
            for schedule_id in sorted(deleting):
                transitions.delete(change, change.schedule(schedule_id))
            return [s.id for page in planning.add(change, plans, None) for s, _ in page]

        return self._command(command)

    def edit(
        self, schedule_id: int, changes: dict[str, Any] | Callable[[Schedule], dict[str, Any]]
    ) -> Schedule:
        """`changes` names fields of `Plan` and `Terms`; a function can work them out from the locked schedule."""

        def edit(change: Change, schedule: Schedule) -> None:
            planning.edit(change, schedule, changes(schedule) if callable(changes) else changes)

        return self._control(schedule_id, edit)[0]

    def pause(self, schedule_id: int) -> Schedule:
        return self._control(schedule_id, transitions.pause)[0]

    def resume(self, schedule_id: int) -> Schedule:
        return self._control(schedule_id, transitions.resume)[0]

    def trigger(self, schedule_id: int) -> Fire:
        return self._control(schedule_id, controls.trigger)[1]

    def _control(self, schedule_id: int, control: Callable[[Change, Schedule], T]) -> tuple[Schedule, T]:
        def command(change: Change) -> tuple[Schedule, T]:
            schedule = controls.advanced(change, checked_id(schedule_id, no_schedule))
            return schedule, control(change, schedule)

        return self._command(command)

    def delete(self, schedule_id: int) -> bool:
        """False if it had already ended."""
        return self._command(
            lambda c: transitions.delete(c, c.schedule(checked_id(schedule_id, no_schedule)))
        )

    def cancel(self, fire_id: int) -> None:
        self._command(lambda change: controls.cancel(change, change.fire(checked_id(fire_id, no_fire))))

    def report(self, fire_id: int, report: str) -> None:
        self._command(
            lambda change: controls.report(change, change.fire(checked_id(fire_id, no_fire)), report)
        )

    def describe_session(self, session_id: str, resume: str | None, machine: str, child: bool) -> Session:
        """The specification's `session`."""
        return self._command(lambda change: sessions.describe(change, session_id, resume, machine, child))

    def stop_session(self, session_id: str) -> None:
        self._command(lambda change: sessions.stop(change, session_id))

    # Holders

    def step(
        self,
        me: Holder,
        lease_ms: int,
        *,
        probe: Probe,
        outcomes: Sequence[Outcome] = (),
        sweep: int = 0,
        offer: Offer | None = None,
        boundary: str | None = None,
    ) -> Stepped:
        """Settle, make and claim in one commit. `me` is the record that the holder joins with.

        The next step may change the fires that this one returns, so take their ids and attempts first.
        """
        last_event = 0

        def work(transaction: Transaction) -> tuple[Stepped, Change]:
            nonlocal last_event
            change = Change(transaction)
            clocks.read_clock(change)
            self._reuse(transaction, change, me.id, outcomes)
            stepped = holders.step(change, me, lease_ms, outcomes, probe, sweep, offer, boundary)
            change.flush()
            holders.prune(change)
            last_event = change.last_event
            return stepped, change

        stepped = self._commit(work, me.id)
        if stepped.started and me.session is None:
            self._kept = [_Kept(me.id, stepped.started, last_event)]
        return stepped

    def _reuse(
        self, transaction: Transaction, change: Change, holder: str, outcomes: Sequence[Outcome]
    ) -> None:
        if not outcomes:
            return
        kept, self._kept = self._kept, []  # used once: a step that fails leaves its records half changed
        if kept and kept[0].holder == holder and not change.last_event:
            schedules = {fire.schedule: None for fire in kept[0].fires}
            if transaction.still_current(schedules, kept[0].last_event):
                change.keep(schedules)

    def settle(
        self,
        holder_id: str,
        lease_ms: int,
        outcomes: Sequence[Outcome] = (),
        *,
        leave: bool = False,
        beside: bool = False,
    ) -> tuple[list[bool], bool]:
        """Renew, settle, and perhaps leave. Returns which outcomes were accepted, and whether it was a holder.

        With `beside`, it need not wait for a step of the same holder.
        """

        def work(transaction: Transaction) -> tuple[tuple[list[bool], bool], Change]:
            change = Change(transaction)
            clocks.read_clock(change)
            self._reuse(transaction, change, holder_id, outcomes)
            reply = holders.settle(change, holder_id, lease_ms, outcomes, leave)
            change.flush()
            return reply, change

        return self._commit(work, holder_id, beside)

    def adopt(self, me: Holder, lease_ms: int, fire_id: int, attempt: int) -> Fire:
        return self._command(lambda change: holders.adopt(change, me, lease_ms, fire_id, attempt), me.id)

    def peek(
        self, me: Holder, *, probe: Probe, offer: Offer | None = None, boundary: str | None = None
    ) -> int:
        """The milliseconds until a step would have something to do, as the store stands. Read-only."""
        return self.store.read(
            lambda t: holders.wait_ms(Change(t), me, probe, offer, boundary, t.first_wake())
        )

    # Beside the specification

    def append_output(
        self, fire_id: int, attempt: int, position: int, data: bytes, drop: tuple[int, int] | None = None
    ) -> bool:
        """Keep a chunk, and drop those that start in the half-open range `drop`. Safe to repeat.

        False if the attempt is no longer the current one, whose output is then not kept.
        """

        def work(transaction: Transaction) -> bool:
            found = transaction.fires([fire_id], {})
            if not found or (found[0].state, found[0].attempt) != ("running", attempt):
                return False
            output.append(transaction, found[0].schedule.id, fire_id, output.Chunk(attempt, position, data))
            if drop is not None:
                output.drop(transaction, fire_id, attempt, *drop)
            if position == 0:
                output.keep_newest(transaction, found[0].schedule.id, OUTPUT_FIRES)
            return True

        return self.store.write(work)

    def configure(self, **limits: int) -> Limits:
        """Change limits for every process that uses the store."""

        def work(transaction: Transaction) -> Limits:
            new = transaction.limits._replace(**limits)
            given = {
                name: value for name, value in new._asdict().items() if value != Limits._field_defaults[name]
            }
            transaction.query("UPDATE store SET limits = ?1", json.dumps(given))
            return new

        return self.store.write(work)

    def use_zone_data(self, version: str) -> None:
        """Recompute stored next times if this zone data is newer than any that the store has seen."""
        query = "SELECT zone_data FROM store"
        if self.store.read(lambda transaction: transaction.query(query)[0][0]) >= version:
            return

        def work(transaction: Transaction) -> tuple[None, Change]:
            change = Change(transaction)
            ((seen,),) = transaction.query(query)
            if seen >= version:  # a worker that started at the same moment has done it
                return None, change
            if seen:
                clocks.rezone(change)
            transaction.query("UPDATE store SET zone_data = ?1", version)
            return None, change

        self._commit(work, None)
