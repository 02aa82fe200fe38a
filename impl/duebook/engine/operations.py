"""The commands of the specification, one transaction each. Workers, front doors and the fuzzer all call these."""

import json
from collections.abc import Callable, Collection, Sequence
from types import EllipsisType
from typing import Any, NamedTuple, TypeVar

from duebook.core import clocks, controls, holders, planning, sessions, transitions
from duebook.core.change import Change, no_fire, no_schedule
from duebook.core.holders import Probe, Settled, Stepped
from duebook.core.plan import Plan
from duebook.core.records import Fire, Holder, Limits, Offer, Outcome, Schedule, Session
from duebook.engine.detours import Detours
from duebook.engine.reading import Reading, checked_id
from duebook.errors import StoreUnavailable
from duebook.store import facts, output
from duebook.store.base import Store
from duebook.store.transaction import Transaction

T = TypeVar("T")
Reply = TypeVar("Reply", Stepped, Settled)


OUTPUT_FIRES = output.KEPT_FIRES


class _Kept(NamedTuple):
    """What a holder's last step started. If nothing has touched it since, settling need not load it again."""

    holder: str
    fires: list[Fire]
    last_event: int


class Operations(Reading):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._kept: list[_Kept] = []
        self._detours = Detours()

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
        schedule, fire = self._control(schedule_id, controls.trigger)
        fire.long_payload = schedule.long_payload
        return fire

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

        def command(transaction: Transaction, change: Change, sent: Sequence[Outcome]) -> Stepped:
            nonlocal last_event
            stepped = holders.step(change, me, lease_ms, sent, probe, sweep, offer, boundary)
            change.flush()
            holders.prune(change)
            transaction.load_payloads(stepped.started)
            last_event = change.last_event
            return stepped

        stepped, accepted = self._as_holder(me.id, outcomes, command, lambda _: me.session is None)
        if stepped.started and me.session is None:
            self._kept = [_Kept(me.id, stepped.started, last_event)]
        return stepped._replace(accepted=accepted)

    def _as_holder(
        self,
        holder: str,
        outcomes: Sequence[Outcome],
        command: Callable[[Transaction, Change, Sequence[Outcome]], Reply],
        serves_many: Callable[[Holder | None], bool],
        beside: bool = False,
    ) -> tuple[Reply, list[bool]]:
        """Run a command that settles outcomes, and say which were accepted.

        A holder that serves many schedules never waits long for one. An outcome that it has to put off counts as
        accepted, since nothing more is needed of the caller.
        """
        detours = self._detours
        earlier: list[Outcome] = detours.take(holder)
        sent = [*outcomes, *earlier] if earlier else outcomes
        passed_over: Collection[int] = ()
        may_pass = False

        def work(transaction: Transaction) -> tuple[Reply, Change]:
            nonlocal passed_over, may_pass
            change = Change(transaction)
            clocks.read_clock(change)
            if serves_many(change.holders.get(holder)):
                may_pass = not detours.are_needed()
                transaction.be_impatient(pass_over=not may_pass)
            self._reuse(transaction, change, holder, sent)
            reply = command(transaction, change, sent)
            passed_over = transaction.passed_over
            return reply, change

        try:
            try:
                reply = self._commit(work, holder, beside)
            except StoreUnavailable as problem:
                if problem.code != "store_busy" or not may_pass:
                    raise
                detours.begin()
                reply = self._commit(work, holder, beside)
        except BaseException:
            detours.put_off(holder, earlier)
            raise
        if not passed_over:
            return reply, reply.accepted[: len(outcomes)]
        detours.put_off(holder, [outcome for outcome in sent if outcome.fire in passed_over])
        return reply, [
            ok or each.fire in passed_over for each, ok in zip(outcomes, reply.accepted, strict=False)
        ]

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
    ) -> Settled:
        """Renew, settle, and perhaps leave. Returns which outcomes were accepted, and whether it was a holder.

        With `beside`, it need not wait for a step of the same holder.
        """

        def command(transaction: Transaction, change: Change, sent: Sequence[Outcome]) -> Settled:
            reply = holders.settle(change, holder_id, lease_ms, sent, leave)
            change.flush()
            return reply

        def serves_many(holder: Holder | None) -> bool:
            return holder is not None and holder.kind == "worker" and not leave

        settled, accepted = self._as_holder(holder_id, outcomes, command, serves_many, beside)
        return settled._replace(accepted=accepted)

    def adopt(self, me: Holder, lease_ms: int, fire_id: int, attempt: int) -> Fire:
        def work(transaction: Transaction) -> tuple[Fire, Change]:
            change = Change(transaction)
            clocks.read_clock(change)
            fire = holders.adopt(change, me, lease_ms, fire_id, attempt)
            change.flush()
            transaction.load_payloads([fire])
            return fire, change

        return self._commit(work, me.id)

    def peek(
        self, me: Holder, *, probe: Probe, offer: Offer | None = None, boundary: str | None = None
    ) -> int:
        """The milliseconds until a step would have something to do, as the store stands. Read-only."""
        wait_ms = self.store.read(
            lambda t: holders.wait_ms(Change(t), me, probe, offer, boundary, t.first_wake())
        )
        return min(wait_ms, self._detours.wait_ms(me.id))

    def held_by(self, holder_id: str) -> list[Fire]:
        """For a holder that has lost the reply to a step."""
        over = self._detours.attempts_of(holder_id)
        return [fire for fire in super().held_by(holder_id) if (fire.id, fire.attempt) not in over]

    # Beside the specification

    def append_output(
        self, fire_id: int, attempt: int, position: int, data: bytes, drop: tuple[int, int] | None = None
    ) -> bool:
        return self.append_outputs([(fire_id, attempt, position, data, drop)])[0]

    def append_outputs(self, pieces: Sequence[output.Piece]) -> list[bool]:
        """Keep chunks of output, in one commit. Safe to repeat.

        Says of each whether it was kept, which it is not if its attempt is no longer the current one.
        """
        return self.store.write(lambda transaction: output.append(transaction, pieces))

    def set_fact(self, name: str, value: str | None, *, expect: str | EllipsisType | None = ...) -> bool:
        """Keep a small text under a name, or with None forget it.

        With `expect`, only if that is its present value; the result says whether it was.
        """
        return self.store.write(lambda transaction: facts.put(transaction, name, value, expect))

    def configure(self, **limits: int) -> Limits:
        """Change limits for every process that uses the store."""

        def work(transaction: Transaction) -> Limits:
            new = transaction.limits._replace(**limits)
            given = {
                name: value for name, value in new._asdict().items() if value != Limits._field_defaults[name]
            }
            transaction.query("UPDATE store SET settings = ?1", json.dumps(given))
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
