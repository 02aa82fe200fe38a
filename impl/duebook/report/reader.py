"""`Book.reader`: all that the reading commands and the page ask of a store."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from duebook.core import records
from duebook.core.change import by_id, no_schedule
from duebook.core.occurrences import first_after
from duebook.engine import paging
from duebook.engine.operations import OUTPUT_FIRES, Operations
from duebook.errors import Refused, quoted
from duebook.report.census import Census, maybe_sandboxed
from duebook.report.events import Event
from duebook.report.filters import (
    NO_FILTERS,
    Filters,
    Since,
    parse_queue,
    parse_state,
    parse_task,
)
from duebook.report.views import Fire, Schedule
from duebook.store import browsing, lookups
from duebook.store.transaction import Transaction
from duebook.time.past import parse_since, parse_until
from duebook.values import is_blank
from duebook.work.kinds import job_of, stored_work

if TYPE_CHECKING:
    from pathlib import Path

    from duebook.notify.targets import Targets
    from duebook.report.explain import Answer
    from duebook.report.metrics import Meter
    from duebook.report.status import Status
    from duebook.report.timeline import Timeline

T = TypeVar("T")

VIEWS = browsing.VIEWS


class Page(NamedTuple, Generic[T]):
    """`more` is the id at which the next page starts."""

    rows: list[T]
    more: int | None


class Reader:
    """What concerns the whole store is refused to one owner's book."""

    def __init__(self, engine: Operations, owner: str | None = None) -> None:
        self._engine, self._store, self._owner = engine, engine.store, owner
        self._census = Census(engine.store)

    def _whole(self) -> Operations:
        if self._owner is not None:
            raise Refused("wrong_owner", "The whole store is not one owner's to read. Name a schedule.")
        return self._engine

    def _record(self, schedule_id: int) -> records.Schedule:
        record = self._engine.schedule(schedule_id)
        if self._owner is not None and record.owner != self._owner:
            raise no_schedule(schedule_id)
        return record

    # The whole store

    def status(self, *, whole: bool = False) -> Status:
        """With `whole`, every schedule is judged, however many there are."""
        from duebook.report.status import status_in

        census = Census(self._store, whole=True) if whole else self._census
        return self._whole().store.read(lambda transaction: status_in(self._store, transaction, census))

    def meter(self, kept_in: Path | None = None) -> Meter:
        from duebook.report.metrics import Meter

        return Meter(self._whole().store, self._census, kept_in)

    def targets(self) -> Targets:
        from duebook.notify.targets import Targets

        return Targets(self._whole().store)

    def notifies(self) -> bool:
        """Whether the store has a target for notifications."""
        return bool(self._store.read(lambda transaction: transaction.query("SELECT 1 FROM targets LIMIT 1")))

    def uses_sandbox(self, *, whole: bool = False) -> bool:
        """Whether an active or a paused schedule asks for it."""
        for schedule_id in self._whole().store.read(lambda t: maybe_sandboxed(t, whole)):
            with suppress(Refused):
                record = self._engine.schedule(schedule_id)
                if (job := job_of(stored_work(record.terms.action, record.payload))) and job.command.sandbox:
                    return True
        return False

    @property
    def file(self) -> str | None:
        """The store's file, if it is one."""
        return self._store.location if self._store.single_machine else None

    # Schedules

    def schedules(
        self, view: str, text: str = "", start: int | None = None, size: int = 50
    ) -> Page[Schedule]:
        """A page of one of `VIEWS`, newest first, or of those in it that show every word of `text`.

        The view `coming` is the soonest, in their order; as that keeps changing, it has one page.
        """
        from duebook.report.search import search

        if view not in VIEWS:
            raise Refused("invalid_view", f"view {quoted(view)} is not one of {', '.join(VIEWS)}.")
        named = (
            [int(digits)]
            if (digits := text.lstrip("#")).isascii() and digits.isdigit() and len(digits) < 16
            else []
        )

        def read(transaction: Transaction) -> Page[Schedule]:
            top = browsing.last_schedule(transaction, start)
            if text:
                ids, more = search(transaction, view, text, top, size)
                ids = ([] if start else named) + [each for each in ids if each not in named]
            elif view == "coming":
                ids, more = browsing.soonest(transaction, size), None
            else:
                ids = browsing.newest(transaction, view, top, size + 1)
                more = ids.pop() if len(ids) > size else None
            found = {record.id: record for record in transaction.schedules(ids)}
            return Page([Schedule(found[each], self._engine) for each in ids if each in found], more)

        return self._whole().store.read(read)

    def timeline(self, schedules: Sequence[Schedule], span: str | None) -> Timeline:
        from duebook.report.timeline import timeline

        return self._store.read(
            lambda transaction: timeline(transaction, [s.record for s in schedules], span)
        )

    def time_asked(self, schedule: Schedule, text: str, zone: str, field: str) -> int:
        """The past time that a text names. A whole day stands for the schedule's first occurrence in it."""
        now_ms = self._engine.now()
        at_ms, end_ms = (parse(text, zone, field, now_ms) for parse in (parse_since, parse_until))
        first = first_after(schedule.record, at_ms - 1)
        return first if first is not None and first < end_ms else at_ms

    def why(self, schedule_id: int, at_ms: int, zone: str | None = None) -> Answer:
        """What became of one time of a schedule, told in `zone`, by default the schedule's."""
        from duebook.report.explain import why

        record = self._record(schedule_id)

        def read(transaction: Transaction) -> Answer:
            (schedule,) = transaction.schedules([record.id]) or [record]
            return why(transaction, schedule, at_ms, zone or record.terms.zone)

        answer = self._store.read(read)
        if answer.cause in ("overdue", "waiting", "session_cold"):
            answer.sentences.extend(Schedule(record, self._engine).warnings)
        return answer

    # Fires

    def filters(
        self,
        *,
        state: str | None = None,
        task: object = None,
        queue: str | None = None,
        since: Since | None = None,
        handled: bool | None = None,
        outstanding: bool | None = False,
        zone: str = "UTC",
        flags: bool = False,
    ) -> Filters:
        """Checked. A local time is read in `zone`. With `flags`, a refusal names them as the command line does."""
        dashes = "--" if flags else ""
        return Filters(
            parse_state(state, f"{dashes}state"),
            *parse_task(task, f"{dashes}task"),
            parse_queue(queue, f"{dashes}queue"),
            None if is_blank(since) else parse_since(since, zone, f"{dashes}since", self._engine.now()),
            handled,
            bool(outstanding),
        )

    def likely_meant(self, task: str | None = None, queue: str | None = None) -> list[str]:
        """A sentence for each name that looks like a slip for one in the newest fires or soonest schedules."""
        from difflib import get_close_matches

        if not task and not queue:
            return []
        actions = {fire.action for fire in self._whole().fires(limit=paging.PAGE)}
        actions |= {schedule.terms.action for schedule in self._engine.schedules(limit=paging.PAGE)}
        tasks = {action.target.rpartition("/")[2] for action in actions if action.kind == "task"}
        found = []
        for what, given, known in (("task", task, tasks), ("queue", queue, {a.queue for a in actions})):
            if given and (name := given.rpartition("/")[2]) not in known:
                by_case = {each.lower(): each for each in sorted(known)}
                last = name.lower().rpartition(".")[2]
                for near in [last] if last in by_case else get_close_matches(name.lower(), by_case, 1, 0.8):
                    found.append(
                        f"No recent work has the {what} {quoted(given)}. Did you mean {by_case[near]}?"
                    )
        return found

    def fires(
        self,
        schedule_id: int | None = None,
        filters: Filters = NO_FILTERS,
        *,
        before: int | None = None,
        limit: int | None = None,
    ) -> list[Fire]:
        """Newest first. `before` is a fire's id."""
        if schedule_id is not None:
            self._record(schedule_id)
        owner = self._owner if schedule_id is None else None
        found = self._engine.fires(schedule_id, owner=owner, before=before, limit=limit, **filters._asdict())
        return [Fire(record, self._engine) for record in found]

    def each_fire(self, schedule_id: int | None = None, filters: Filters = NO_FILTERS) -> Iterator[Fire]:
        """`fires`, read a page at a time."""
        page = self.fires(schedule_id, filters, limit=paging.PAGE)
        while page:
            yield from page
            page = self.fires(schedule_id, filters, before=page[-1].id, limit=paging.PAGE)

    def waiting(self, schedule: Schedule, limit: int) -> list[Fire]:
        """The first of a schedule's waiting fires."""
        record = schedule.record
        if not record.open and not record.asides:
            return []
        ids = self._store.read(lambda transaction: browsing.first_waiting(transaction, record, limit))
        found = self._store.read(lambda transaction: transaction.fires(ids, {}))
        return [Fire(each, self._engine) for each in sorted(found, key=by_id)]

    def running(self, limit: int) -> list[Fire]:
        found = self._whole().store.read(lambda transaction: browsing.running(transaction, limit))
        return [Fire(record, self._engine) for record in found]

    def no_output(self, fire: Fire) -> str:
        """What to say of a fire that has no output."""
        if fire.ended_at is None:
            return "It has written nothing yet."
        newer = self._store.read(lambda t: browsing.newer_outputs(t, fire.schedule_id, fire.id))
        if fire.attempt and newer >= OUTPUT_FIRES:
            return f"Its output has been pruned: a schedule keeps that of its newest {OUTPUT_FIRES} fires."
        return "It wrote nothing." if fire.attempt else "It never started."

    # Events

    def events(self, schedule_id: int | None = None, start: int | None = None, size: int = 50) -> Page[Event]:
        """Newest first, from the event `start`."""
        if schedule_id is None:
            found = self._whole().store.read(
                lambda t: lookups.events(t, before=None if start is None else start + 1, limit=size + 1)
            )
        else:
            last_event = self._record(schedule_id).last_event
            found = self._store.read(lambda t: lookups.trail(t, start or last_event, size + 1))
            found = [event for event in found if event.schedule == schedule_id]
        return Page(list(map(Event, found[:size])), found[size].id if len(found) > size else None)

    def each_event(self, schedule_id: int | None = None) -> Iterator[Event]:
        """`events`, read a page at a time."""
        page = self.events(schedule_id, size=paging.PAGE)
        yield from page.rows
        while page.more is not None:
            page = self.events(schedule_id, page.more, paging.PAGE)
            yield from page.rows
