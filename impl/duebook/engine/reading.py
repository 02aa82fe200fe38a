"""The read-only operations. None changes anything, even when something is overdue (I11)."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from duebook.core.change import Change, by_id, no_fire, no_schedule
from duebook.core.records import Event, Fire, Holder, Limits, Queue, Schedule, Session
from duebook.core.waiting import Wait, what_it_waits_for
from duebook.store import facts, lookups, output
from duebook.store.base import Store
from duebook.store.transaction import Transaction

T = TypeVar("T")

MAX_ID = 2**53


class Dump(NamedTuple):
    """The whole state, each list in order."""

    limits: Limits
    mark: int
    last_ids: tuple[int, int, int]
    schedules: list[Schedule]
    fires: list[Fire]
    holders: list[Holder]
    sessions: list[Session]
    events: list[Event]
    queues: list[Queue]
    clock: tuple[int, int, list[int], int | None]  # the steady mark, the age, the peaks and the latest retry


class Reading:
    def __init__(self, store: Store) -> None:
        self.store = store

    def now(self) -> int:
        """The store's wall reading: on PostgreSQL, the server's."""
        return self.store.read(lambda transaction: transaction.wall_ms)

    def limits(self) -> Limits:
        return self.store.read(lambda transaction: transaction.limits)

    def schedule(self, schedule_id: int) -> Schedule:
        return self.store.read(lambda transaction: _schedule(transaction, schedule_id))

    def schedules(self, **filters: Any) -> list[Schedule]:
        """See `duebook.store.lookups.schedules`."""
        return self.store.read(lambda transaction: lookups.schedules(transaction, **filters))

    def fire(self, fire_id: int) -> Fire:
        found = self.store.read(lambda transaction: transaction.fires([checked_id(fire_id, no_fire)], {}))
        if not found:
            raise no_fire(fire_id)
        return found[0]

    def fires(self, schedule_id: int | None = None, **filters: Any) -> list[Fire]:
        """Newest first. See `duebook.store.lookups.fires`."""

        def work(transaction: Transaction) -> list[Fire]:
            if schedule_id is not None:
                _schedule(transaction, schedule_id)
            return lookups.fires(transaction, schedule=schedule_id, **filters)

        return self.store.read(work)

    def fire_ids(self, **filters: Any) -> list[int]:
        """`fires`, for when the records are not needed. A schedule is given as `schedule`."""
        return self.store.read(lambda transaction: lookups.fire_ids(transaction, **filters))

    def events(self, schedule_id: int | None = None, *, limit: int | None = None) -> list[Event]:
        """Newest first."""

        def work(transaction: Transaction) -> list[Event]:
            if schedule_id is None:
                return lookups.events(transaction, limit=limit)
            return lookups.trail(transaction, _schedule(transaction, schedule_id).last_event, limit)

        return self.store.read(work)

    def output(self, fire_id: int, attempt: int = 0, position: int = 0) -> list[output.Chunk]:
        """A command's output from that attempt and position on. A gap in positions is where bytes were dropped."""
        fire_id = checked_id(fire_id, no_fire)
        return self.store.read(lambda transaction: output.chunks(transaction, fire_id, attempt, position))

    def session(self, session_id: str) -> Session | None:
        return self.store.read(lambda transaction: transaction.session(session_id))

    def sessions(self) -> list[Session]:
        return self.store.read(lookups.sessions)

    def queues(self) -> list[Queue]:
        """Those that are held or have a limit, by name. The name `*` stands for every queue."""
        return self.store.read(lookups.queues)

    def killed(self, holder_id: str) -> list[int]:
        """The holder's running fires that it must stop."""
        return self.store.read(lambda transaction: transaction.killed(holder_id))

    def waits_for(self, fire_id: int) -> Wait | None:
        """What keeps a waiting fire from starting. None if it is not waiting."""

        def work(transaction: Transaction) -> Wait | None:
            return what_it_waits_for(change := Change(transaction), change.fire(checked_id(fire_id, no_fire)))

        return self.store.read(work)

    def fact(self, name: str) -> str | None:
        return self.store.read(lambda transaction: facts.get(transaction, name))

    def facts(self, prefix: str) -> dict[str, str]:
        """Those whose names start with the prefix, in order."""
        return self.store.read(lambda transaction: facts.starting_with(transaction, prefix))

    def holders(self) -> list[Holder]:
        """Those whose leases hold. One of them may still be provably dead; see `duebook.engine.presence`."""
        return self.store.read(lambda t: sorted((h for h in t.holders if h.holds(t.steady_ms)), key=by_id))

    def held_by(self, holder_id: str) -> list[Fire]:
        """For a holder that has lost the reply to a step."""
        return self.store.read(lambda transaction: transaction.fires(transaction.held_by(holder_id), {}))

    def dump(self) -> Dump:
        def work(transaction: Transaction) -> Dump:
            return Dump(
                transaction.limits,
                transaction.mark_ms,
                transaction.last_ids(),
                lookups.schedules(transaction, ended=True)[::-1],
                lookups.fires(transaction)[::-1],
                sorted(transaction.holders, key=by_id),
                lookups.sessions(transaction),
                lookups.events(transaction)[::-1],
                lookups.queues(transaction),
                (transaction.steady_mark_ms, transaction.age_ms, transaction.peaks, transaction.retried_ms),
            )

        return self.store.read(work)


def checked_id(given: int, missing: Callable[[object], Exception]) -> int:
    """An id that a store cannot even hold names nothing."""
    if not 0 < given < MAX_ID:
        raise missing(given if given < MAX_ID else "with so large an id")
    return given


def _schedule(transaction: Transaction, schedule_id: int) -> Schedule:
    found = transaction.schedules([checked_id(schedule_id, no_schedule)])
    if not found:
        raise no_schedule(schedule_id)
    return found[0]
