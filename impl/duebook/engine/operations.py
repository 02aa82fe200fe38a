"""The commands of the specification, one transaction each. Workers, front doors and the fuzzer all call these."""

import json
import time
from collections.abc import Callable, Collection, Sequence
from types import EllipsisType
from typing import Any, TypeVar

from duebook.core import clocks, controls, holders, planning, queues, sessions, transitions
from duebook.core.change import Change, no_fire, no_schedule
from duebook.core.holders import Probe, Settled, Stepped
from duebook.core.plan import Plan
from duebook.core.records import EVERY_QUEUE, Fire, Holder, Limits, Offer, Outcome, Queue, Schedule, Session
from duebook.core.settling import Begun
from duebook.core.words import AddResult, Boundary
from duebook.engine.detours import Detours
from duebook.engine.kept import Kept
from duebook.engine.reading import MAX_ID, Reading, checked_id
from duebook.errors import Refused, StoreUnavailable
from duebook.store import facts, output
from duebook.store.base import Forecast, Store
from duebook.store.transaction import Transaction

T = TypeVar("T")
Reply = TypeVar("Reply", Stepped, Settled)


BREATH_S = 0.002
"""The pause between commands that follow each other at once, in which another process can take the write lock."""

OUTPUT_FIRES = output.KEPT_FIRES


class Operations(Reading):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._kept = Kept()
        self._detours = Detours()
        self._in_backlog = False
        self._told: dict[str, set[int]] = {}  # the kills that each holder knows of

    def close(self) -> None:
        self.store.close()

    def _command(
        self,
        command: Callable[[Change], T],
        holder: str | None = None,
        fires_of: Callable[[T], list[Fire]] | None = None,
    ) -> T:
        """`fires_of` picks out the fires in the reply, which are given their payloads."""

        def work(transaction: Transaction) -> tuple[T, Change]:
            change = Change(transaction)
            clocks.read_clock(change)
            reply = command(change)
            change.flush()
            if fires_of is not None:
                transaction.load_payloads(fires_of(reply))
            return reply, change

        return self._commit(work, holder)

    def _commit(
        self,
        work: Callable[[Transaction], tuple[T, Change]],
        holder: str | None,
        beside: bool = False,
        forecast: Forecast | None = None,
    ) -> T:
        reply, change = self.store.write(work, holder, beside, forecast)
        self.store.announce(change, holder)
        return reply

    # Users

    def add(
        self, plans: Sequence[Plan], scope: planning.Key | None = None, *, deferring: bool = False
    ) -> list[tuple[Schedule, AddResult]]:
        """Each schedule, and what became of it. `scope` is an owner and a key prefix (U4).

        With `deferring`, a keyed one-shot that has its fire is not run again for being given another time.
        """
        return self._command(
            lambda change: [each for page in planning.add(change, plans, scope, deferring) for each in page]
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

    def pause(self, schedule_id: int, until: int | None = None) -> Schedule:
        return self._control(schedule_id, lambda change, schedule: controls.pause(change, schedule, until))[0]

    def move(self, schedule_id: int, session_id: str) -> Schedule:
        return self._control(
            schedule_id, lambda change, schedule: sessions.move(change, schedule, session_id)
        )[0]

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

    def delete(self, schedule_id: int, *, whole: bool = True) -> bool:
        """False if it had already ended.

        One command ends a batch of its waiting fires. With `whole`, it is repeated until none is left.
        """

        def command(change: Change) -> tuple[bool, bool]:
            schedule = change.schedule(checked_id(schedule_id, no_schedule))
            return sessions.delete_with_offspring(change, schedule), schedule.wake == 0

        began = time.monotonic()
        deleted, more = self._command(command)
        while whole and more:
            time.sleep(
                min(time.monotonic() - began, 0.1)
            )  # so that other processes get the write lock half the time
            began = time.monotonic()
            more = self._command(command)[1]
        return deleted

    def cancel(self, fire_id: int) -> None:
        self._on_fire(fire_id, controls.cancel)

    def kill(self, fire_id: int) -> Fire:
        """A waiting fire is cancelled. A running one ends once its holder has stopped it."""
        return self._on_fire(fire_id, controls.kill)

    def report(self, fire_id: int, report: str, failed: bool = False) -> None:
        self._on_fire(fire_id, lambda change, fire: controls.report(change, fire, report, failed))

    def _on_fire(self, fire_id: int, control: Callable[[Change, Fire], None]) -> Fire:
        def command(change: Change) -> list[Fire]:
            control(change, fire := change.fire(checked_id(fire_id, no_fire)))
            return [fire]

        return self._command(command, fires_of=list)[0]

    def retry(self, fire_ids: Sequence[int]) -> list[Fire | Refused]:
        """For each, the new fire or the refusal. It is one commit, so give it some hundreds at a time."""
        ids = [fire_id if 0 < fire_id < MAX_ID else 0 for fire_id in fire_ids]
        return self._command(
            lambda change: controls.retry(change, ids),
            fires_of=lambda replies: [each for each in replies if isinstance(each, Fire)],
        )

    def dismiss(self, fire_ids: Sequence[int]) -> int:
        """How many of them were failures that nobody had yet retried or dismissed."""
        ids = [fire_id for fire_id in fire_ids if 0 < fire_id < MAX_ID]
        return self._command(lambda change: controls.dismiss(change, ids))

    def backfill(self, schedule_id: int, start: int, until: int) -> list[Fire]:
        return self._command(
            lambda c: controls.backfill(c, c.schedule(checked_id(schedule_id, no_schedule)), start, until),
            fires_of=list,
        )

    def hold(self, queue: str | None, held: bool) -> None:
        """None is every queue."""
        self._command(lambda change: queues.hold(change, queue or EVERY_QUEUE, held))

    def set_queue(
        self,
        name: str,
        concurrency: int | None = None,
        rate: int | None = None,
        per_ms: int = 1000,
        keep: Collection[str] = (),
    ) -> Queue:
        """The specification's `limit`. It sets both limits, and None is no limit.

        One that `keep` names is given as it stands under the queue's lock, so no other caller's change is lost.
        """

        def command(change: Change) -> Queue:
            old = change.rows.queue_to_change(name)
            most = old.concurrency if "concurrency" in keep else concurrency
            pace = (old.rate, old.per_ms or per_ms) if "rate" in keep else (rate, per_ms)
            return queues.limit(change, name, most, *pace)

        return self._command(command)

    def restore(self, floor: int) -> None:
        """U18: give out ids from `floor` on. A store does this by itself when it finds that it has been restored."""

        def work(transaction: Transaction) -> tuple[None, Change]:
            clocks.read_clock(change := Change(transaction))
            change.flush()
            schedule, fire, event = transaction.last_ids()
            transaction.skip_ids(max(schedule, floor), max(fire, floor), event)
            return None, change

        self._commit(work, None)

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
        boundary: Boundary | None = None,
        busy: Collection[str] = (),
        begun: Sequence[Begun] = (),
    ) -> Stepped:
        """Settle, make and claim in one commit. `me` is the record that the holder joins with.

        Settling them changes the fires that it returns, so take their ids and attempts first.
        """

        def command(transaction: Transaction, change: Change, sent: Sequence[Outcome]) -> Stepped:
            stepped = holders.step(change, me, lease_ms, begun, sent, probe, sweep, offer, boundary, busy)
            change.flush()
            holders.prune(change)
            transaction.load_payloads(stepped.started)
            return stepped

        def forecast(kept: list[Fire]) -> Forecast | None:
            if self.store.single_machine or me.is_host or self._detours.are_needed():
                return None
            known = {fire.id for fire in kept}
            named = [outcome.fire for outcome in outcomes] + [fire_id for fire_id, _ in begun]
            absent = [fire_id for fire_id in named if fire_id not in known]
            return Forecast([fire.schedule.id for fire in kept], absent, 0 if self._in_backlog else sweep)

        stepped, accepted = self._as_holder(
            me.id,
            outcomes,
            command,
            lambda record: me.session is None and (record is not None or not me.patterns),
            forecast_from=forecast,
        )
        self._in_backlog = stepped.more
        if stepped.joined:
            self._kept.forget(me.id)
        self._kept.add(stepped.started)
        return stepped._replace(accepted=accepted, wait_ms=min(stepped.wait_ms, self._detours.wait_ms(me.id)))

    def _as_holder(
        self,
        holder: str,
        outcomes: Sequence[Outcome],
        command: Callable[[Transaction, Change, Sequence[Outcome]], Reply],
        serves_many: Callable[[Holder | None], bool],
        beside: bool = False,
        forecast_from: Callable[[list[Fire]], Forecast | None] = lambda kept: None,
    ) -> tuple[Reply, list[bool]]:
        """Run a command that settles outcomes, and say which were accepted.

        A holder that serves many schedules never waits long for one, except that a host waits to join. An outcome
        that has to be put off counts as accepted, since nothing more is needed of the caller.
        """
        detours = self._detours
        earlier: list[Outcome] = detours.take(holder)
        sent = [*outcomes, *earlier] if earlier else outcomes
        passed_over: Collection[int] = ()
        kept = self._kept.take(outcomes)
        forecast = forecast_from(kept)
        may_pass = forecast is not None  # reading ahead is impatient too

        def work(transaction: Transaction) -> tuple[Reply, Change]:
            nonlocal passed_over, may_pass, kept
            change = Change(transaction)
            clocks.read_clock(change)
            if serves_many(change.holders.get(holder)):
                may_pass = not detours.are_needed()
                transaction.be_impatient(pass_over=not may_pass)
            fires, kept = kept, []  # for the first try only
            if fires and not change.last_event and transaction.still_current([f.schedule for f in fires]):
                change.keep(fires)
            reply = command(transaction, change, sent)
            passed_over = transaction.passed_over
            return reply, change

        try:
            try:
                reply = self._commit(work, holder, beside, forecast)
            except StoreUnavailable as problem:
                if problem.code != "store_busy" or not may_pass:
                    raise
                detours.begin()
                reply = self._commit(work, holder, beside)
        except BaseException:
            detours.put_off(holder, earlier)
            raise
        self._told.pop(holder, None)
        if reply.killed:
            self._told[holder] = set(reply.killed)
        if not passed_over:
            return reply, reply.accepted[: len(outcomes)]
        detours.put_off(holder, [outcome for outcome in sent if outcome.fire in passed_over])
        return reply, [
            ok or each.fire in passed_over for each, ok in zip(outcomes, reply.accepted, strict=False)
        ]

    def settle(
        self,
        holder_id: str,
        lease_ms: int,
        outcomes: Sequence[Outcome] = (),
        *,
        begun: Sequence[Begun] = (),
        leave: bool = False,
        beside: bool = False,
    ) -> Settled:
        """Renew, settle, and perhaps leave. Returns which outcomes were accepted, and whether it was a holder.

        With `beside`, it need not wait for a step of the same holder.
        """

        def command(transaction: Transaction, change: Change, sent: Sequence[Outcome]) -> Settled:
            reply = holders.settle(change, holder_id, lease_ms, begun, sent, leave)
            change.flush()
            return reply

        def serves_many(holder: Holder | None) -> bool:
            return holder is not None and holder.session is None and not leave

        settled, accepted = self._as_holder(holder_id, outcomes, command, serves_many, beside)
        if leave:
            self._kept.forget(holder_id)
        return settled._replace(accepted=accepted)

    def adopt(self, me: Holder, lease_ms: int, fire_id: int, attempt: int) -> Fire:
        return self._command(lambda c: holders.adopt(c, me, lease_ms, [(fire_id, attempt)]), me.id, list)[0]

    def adopt_all(self, me: Holder, lease_ms: int, attempts: Sequence[tuple[int, int]]) -> list[Fire]:
        """`adopt` for each fire and attempt, in one commit. Those that are stale are left out."""
        try:
            return self._command(lambda change: holders.adopt(change, me, lease_ms, attempts), me.id, list)
        except Refused as refusal:
            if refusal.code != "stale_attempt":
                raise
            return []

    def peek(
        self,
        me: Holder,
        *,
        probe: Probe,
        offer: Offer | None = None,
        boundary: Boundary | None = None,
        busy: Collection[str] = (),
    ) -> int:
        """The milliseconds until a step would have something to do or to tell, as the store stands. Read-only."""

        def work(transaction: Transaction) -> int:
            if not self._told.get(me.id, set()).issuperset(transaction.killed(me.id)):
                return 0
            return holders.wait_ms(Change(transaction), me, probe, offer, boundary, busy)

        return min(self.store.read(work), self._detours.wait_ms(me.id))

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
