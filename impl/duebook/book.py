"""`Book`: an open store, as Python programs use it."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, Unpack

from duebook import failures, queues, values
from duebook.core import records
from duebook.core.change import by_id, no_fire, no_schedule
from duebook.engine.group_commit import GroupCommit
from duebook.engine.operations import Operations
from duebook.engine.paging import each_schedule
from duebook.engine.presence import live_holders, offered_machine
from duebook.errors import Refused, StoreError, quoted
from duebook.failures import FireFilters, Progress, Retried
from duebook.handle import Handle
from duebook.options import (
    RULES,
    AddOptions,
    DeferOptions,
    Duration,
    EditOptions,
    Instant,
    takes,
)
from duebook.plans import PYTHON, Door, Plan, for_owner
from duebook.queues import Queue, QueueLimits
from duebook.report.filters import Filters, Since
from duebook.report.views import Fire, Schedule
from duebook.store import open_store
from duebook.time.clock import Clock
from duebook.time.durations import parse_duration
from duebook.time.instants import format_human, parse_end, to_datetime
from duebook.time.manual import ManualClock
from duebook.work.kinds import Work
from duebook.work.register import TaskSet
from duebook.work.task import Task, refuse_unknown

if TYPE_CHECKING:
    from duebook.hosting import Hosting
    from duebook.report.audit.whole import Breach
    from duebook.report.reader import Reader
    from duebook.work.output import Transcript
    from duebook.worker.serving import Serving
    from duebook.worker.settings import ServeOptions

Path = str | os.PathLike[str]
ScheduleId = int | str | Schedule | Handle
FireId = int | str | Fire


def open(location: Path | None = None, *, clock: Clock | None = None, create: bool = True) -> Book:
    """Open a SQLite file or a `postgresql://` URL; by default `DUEBOOK_STORE`, else the user's own store.

    A store that is not there is made, or without `create` refused.
    """
    if not isinstance(location, str | os.PathLike | None):
        message = f"The store {quoted(location)} must be a file's path or a postgresql:// URL."
        raise Refused("invalid_store", message)
    if clock is not None and (isinstance(clock, type) or not hasattr(clock, "read")):
        raise Refused(
            "invalid_clock", f"clock {quoted(clock)} must be a clock, such as duebook.ManualClock()."
        )
    return Book(Operations(open_store(location, clock=clock, create=create)))


class _Servings(set["Serving"]):
    """A book's workers, and what one that is still starting on another thread must know."""

    stops = 0
    closer: threading.Thread | None = None


class Book:
    """Safe to share between threads, and to open before a fork. A call that changes anything returns after the
    change is on disk."""

    def __init__(self, engine: Operations) -> None:
        self.tasks = TaskSet()
        self._owner: str | None = None
        self._use(engine)

    def _use(self, engine: Operations) -> None:
        self._engine = engine
        self._adding = GroupCommit(engine.add)
        self._deferring = GroupCommit(partial(engine.add, deferring=True))
        self._servings = _Servings()

    def __repr__(self) -> str:
        return f"<Book {self.location}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop this book's workers, wait for them, and close the store."""
        self._servings.closer = threading.current_thread()
        servings = list(self._servings)
        self.stop()

        def finish() -> None:
            for serving in servings:
                serving.wait()
            self._engine.close()

        if any(serving.waits_for_caller() for serving in servings):
            threading.Thread(target=finish, name="duebook-close", daemon=True).start()
        else:
            finish()

    def for_owner(self, owner: str) -> Self:
        """This book as one owner sees it: what it adds is theirs, and nobody else's schedules exist."""
        view = copy.copy(self)
        view._owner = self._own(values.name(owner, "owner"))
        return view

    def within(self, connection: object) -> Self:
        """This book with its changes made inside an application's transaction on the store's database.

        `connection` is psycopg's, SQLAlchemy's (or a session) or Django's. The changes are kept if the application
        commits, and not otherwise. Reads see only what has been committed.
        """
        from duebook.engine.enlisting import enlisted

        view = copy.copy(self)
        view._use(enlisted(self._engine, connection))
        return view

    @property
    def location(self) -> str:
        """The store's path or URL, without its password."""
        return self._engine.store.shown

    @property
    def machine(self) -> str:
        """This machine as the store's jobs know it: `*` if no other can open the store."""
        return offered_machine(self._engine.store)

    @property
    def owner(self) -> str | None:
        """Whom `for_owner` made this book for."""
        return self._owner

    @property
    def reader(self) -> Reader:
        """Status, searches and explanations, as the command line and the page give them."""
        from duebook.report.reader import Reader

        return Reader(self._engine, self._owner)

    @property
    def hosting(self) -> Hosting:
        """Agents' sessions, as an inbox and the hosts' adapters need them."""
        from duebook.hosting import Hosting

        return Hosting(self._engine, self._owner)

    def now(self) -> datetime:
        """By the store's clock."""
        return to_datetime(self._engine.now())

    def now_ms(self) -> int:
        return self._engine.now()

    # Adding

    @takes(AddOptions)
    def add(self, work: Work, /, **options: Unpack[AddOptions]) -> Schedule:
        """Schedule a task, `Job` or `Prompt` with one of `at`, `after`, `every` and `cron`; see docs/python.md."""
        return self.add_plan(Plan(work, **options))

    def add_plan(self, plan: Plan) -> Schedule:
        record, change = self._adding.add(self._admit([plan])[0])
        return Schedule(record, self._engine, change)

    def add_many(self, plans: Iterable[Plan], *, deleting: Iterable[ScheduleId] = ()) -> list[int]:
        """All or none, in one transaction, which also deletes the schedules in `deleting`. Returns the plans' ids."""
        return self._engine.add_in_bulk(self._admit(_listed(plans)), [self._id(each) for each in deleting])

    def declare(self, prefix: str, plans: Iterable[Plan]) -> list[Schedule]:
        """Make the schedules whose keys start with `prefix` exactly these, in one transaction."""
        prefix, admitted = values.name(prefix, "prefix"), self._admit(_listed(plans))
        for plan in admitted:  # the next call would not find these, to keep or to cancel them
            if not (plan.key or "").startswith(prefix):
                has = "no key" if plan.key is None else f"the key {quoted(plan.key)}"
                advice = f"Give each a key that starts with {quoted(prefix)}."
                raise Refused("invalid_plan", f"A declared plan has {has}. {advice}")
            if plan.owner != self._owner:
                advice = "Declare it through book.for_owner(...)."
                raise Refused("wrong_owner", f"A declared plan has the owner {quoted(plan.owner)}. {advice}")
        added = self._engine.add(admitted, (self._owner, prefix))
        return [Schedule(record, self._engine, change) for record, change in added]

    def declared(self, prefix: str) -> list[Schedule]:
        """The active and paused schedules whose keys start with `prefix`, oldest first."""
        scope = self._owner, values.name(prefix, "prefix")
        found = self._engine.store.read(
            lambda rows: rows.schedules([each.id for each in rows.prefixed(*scope, ()) if not each.ended])
        )
        return [self._view(record) for record in sorted(found, key=by_id)]

    @takes(DeferOptions)
    def defer(self, work: Work, /, **options: Unpack[DeferOptions]) -> Handle:
        """Run once: now, or `after` or `at`. With a `key`, asking again returns the first handle."""
        named = [name for name in RULES if not values.is_blank(options.get(name))]
        if not named:
            options["after"] = 0
        elif named[-1] in ("every", "cron"):
            raise Refused("invalid_selector", "defer runs once. Use add for every and cron.")
        (plan,) = self._admit([Plan(work, **options)])
        return Handle(self, (self._adding if plan.key is None else self._deferring).add(plan)[0].id)

    def handle(self, schedule: ScheduleId) -> Handle:
        return Handle(self, self.schedule(schedule).id)

    def _admit(self, given: list[Plan]) -> list[Plan]:
        if stranger := [plan for plan in given if not isinstance(plan, Plan)][:1]:
            raise Refused("invalid_plan", f"{quoted(stranger[0])} is not a duebook.Plan.")
        self._serve({plan.work for plan in given} | {plan.alarm for plan in given if plan.alarm})
        if self._owner is None and not any(plan.owner for plan in given):
            return given
        owned = [(plan, self._own(plan.owner)) for plan in given]
        # A store of format 1 has owners' prompts under bare session ids, and another id would replace them.
        keys = {
            (owner, plan.key) for plan, owner in owned if owner and plan.key and plan.terms.action.session
        }
        stored = self._engine.store.read(lambda rows: rows.keyed(keys, False)) if keys else []
        known = {(record.owner, record.key): record.session for record in stored}
        return [
            for_owner(plan, owner, known.get((owner, plan.key))) if owner else plan for plan, owner in owned
        ]

    def _serve(self, works: Iterable[object]) -> None:
        for work in works:
            if isinstance(work, Task):
                self.tasks.include(work)

    def _own(self, owner: str | None) -> str | None:
        if self._owner is not None and owner not in (None, self._owner):
            raise Refused("wrong_owner", f"This book is for {quoted(self._owner)}, not {quoted(owner)}.")
        return self._owner or owner

    # Reading

    def schedule(self, schedule: ScheduleId) -> Schedule:
        record = self._engine.schedule(_number(schedule, "schedule"))
        if self._owner is not None and record.owner != self._owner:
            raise no_schedule(record.id)
        return self._view(record)

    def schedules(
        self, *, all: bool = False, owner: str | None = None, key: str | None = None, limit: int | None = None
    ) -> list[Schedule]:
        """The active and paused ones, soonest first; with `all`, also the ended ones, newest first."""
        return [
            self._view(record) for record in self._engine.schedules(**self._filters(all, owner, key, limit))
        ]

    def each_schedule(
        self, *, all: bool = False, owner: str | None = None, key: str | None = None, limit: int | None = None
    ) -> Iterator[Schedule]:
        """`schedules`, read a page at a time."""
        return map(self._view, each_schedule(self._engine, **self._filters(all, owner, key, limit)))

    def _filters(self, ended: bool, owner: str | None, key: str | None, limit: int | None) -> dict[str, Any]:
        owner, key = values.optional_name(owner, "owner"), values.optional_name(key, "key")
        return {"ended": ended, "owner": self._own(owner), "key": key, "limit": _limit(limit)}

    def fire(self, fire: FireId) -> Fire:
        record = self._engine.fire(_number(fire, "fire"))
        if self._owner is not None and record.schedule.owner != self._owner:
            raise no_fire(record.id)
        return Fire(record, self._engine)

    @takes(FireFilters)
    def fires(
        self, schedule: ScheduleId | None = None, *, limit: int | None = None, **filters: Unpack[FireFilters]
    ) -> list[Fire]:
        """Newest first. `since` is a time, or a length of time before now."""
        return self.reader.fires(_optional(schedule), self._fire_filters(filters), limit=_limit(limit))

    def _fire_filters(self, given: Mapping[str, Any]) -> Filters:
        refuse_unknown(given, tuple(FireFilters.__annotations__))
        return self.reader.filters(**given)

    def events(self, schedule: ScheduleId | None = None, *, limit: int | None = None) -> list[dict[str, Any]]:
        """Newest first, as `duebook events --json` gives them."""
        events = self.reader.each_event(_optional(schedule))
        return [event.to_json() for event in islice(events, _limit(limit))]

    def output(self, fire: FireId) -> bytes:
        """What it has written so far."""
        return self.transcript(fire).more()

    def transcript(self, fire: FireId) -> Transcript:
        """Its output, to be read as it grows."""
        from duebook.work.output import Transcript

        return Transcript(self._engine, self.fire(fire).id)

    # Changing

    @takes(EditOptions)
    def edit(self, schedule: ScheduleId, /, **options: Unpack[EditOptions]) -> Schedule:
        """Change what is named and keep the rest. None puts an option back to its default."""
        return self.edit_with(schedule, lambda old: options)

    def edit_with(
        self, schedule: ScheduleId, options_for: Callable[[Schedule], Mapping[str, Any]], door: Door = PYTHON
    ) -> Schedule:
        """`edit` with options that depend on the schedule. It is locked meanwhile, so no other edit is lost."""

        def changes(record: records.Schedule) -> dict[str, Any]:
            options = options_for(self._view(record))
            self._serve([options.get("action"), options.get("on_failure")])
            return door.changes(record.plan, options, self.tasks)

        return self._view(self._engine.edit(self._id(schedule), changes))

    def pause(self, schedule: ScheduleId, until: Instant | None = None) -> Schedule:
        """With `until`, it resumes by itself. A local time is read in the schedule's zone, and a date is included."""
        until_ms = None if values.is_blank(until) else parse_end(until, self.schedule(schedule).zone, "until")
        return self._view(self._engine.pause(self._id(schedule), until_ms))

    def resume(self, schedule: ScheduleId) -> Schedule:
        return self._view(self._engine.resume(self._id(schedule)))

    def trigger(self, schedule: ScheduleId) -> Fire:
        """Make one extra fire now. The schedule's own times stay as they are."""
        return Fire(self._engine.trigger(self._id(schedule)), self._engine)

    def delete(self, schedule: ScheduleId) -> bool:
        """Cancel it and its waiting fires; a running one finishes. False if it had already ended."""
        return self._engine.delete(self._id(schedule))

    def cancel(self, fire: FireId) -> None:
        """Cancel one waiting fire."""
        self._engine.cancel(self.fire(fire).id)

    def kill(self, fire: FireId) -> Fire:
        """Have a running fire stopped, wherever it runs, or cancel a waiting one. It is not retried."""
        return Fire(self._engine.kill(self.fire(fire).id), self._engine)

    @takes(FireFilters)
    def retry(
        self,
        *fires: FireId | Iterable[FireId],
        schedule: ScheduleId | None = None,
        progress: Progress | None = None,
        **filters: Unpack[FireFilters],
    ) -> Retried:
        """Run these fires again, or the failures that the filters of `fires` find. Returns the new fires."""
        return failures.retry(self._engine, self._chosen(fires, schedule, filters), bool(fires), progress)

    @takes(FireFilters)
    def dismiss(
        self,
        *fires: FireId | Iterable[FireId],
        schedule: ScheduleId | None = None,
        progress: Progress | None = None,
        **filters: Unpack[FireFilters],
    ) -> int:
        """Accept failures, chosen as for `retry`, so that `status` no longer counts them. Returns how many."""
        return failures.dismiss(self._engine, self._chosen(fires, schedule, filters), progress)

    def _chosen(
        self, named: Sequence[Any], schedule: ScheduleId | None, filters: Mapping[str, Any]
    ) -> list[int]:
        if bool(named) != all(
            each is False or values.is_blank(each) for each in (schedule, *filters.values())
        ):
            raise Refused("invalid_selector", "Give either fires, or filters such as the state failed.")
        if not named:
            number = None if schedule is None else self.schedule(schedule).id
            return failures.found(self._engine, self._owner, number, self._fire_filters(filters))
        lists = [
            each if isinstance(each, Iterable) and not isinstance(each, str) else [each] for each in named
        ]
        return sorted({self.fire(fire).id for fires in lists for fire in fires})

    def backfill(self, schedule: ScheduleId, *, start: Since, until: Since | None = None) -> list[Fire]:
        """Make a fire for each occurrence from `start` up to `until` or now, whether or not it has run before."""
        from duebook.time.past import parse_since, parse_until

        zone, now_ms = self.schedule(schedule).zone, self.now_ms()
        start_ms = parse_since(start, zone, "start", now_ms)
        until_ms = now_ms + 1 if values.is_blank(until) else parse_until(until, zone, "until", now_ms)
        if start_ms > now_ms or start_ms >= until_ms:
            why = "is in the future. Give an earlier one"
            if start_ms <= now_ms:
                why = (
                    f"is not before the end, {format_human(until_ms, zone)}. A time without its full date is the "
                    "last such that has passed, so give the end's date, or no end for now"
                )
            raise Refused("empty_window", f"The start, {format_human(start_ms, zone)}, {why}.")
        made = self._engine.backfill(self._id(schedule), start_ms, until_ms)
        return [Fire(record, self._engine) for record in made]

    # The whole store

    def pause_all(self, queue: str | None = None) -> None:
        """Start no more fires, in one queue or in any. They are still made, and wait for `resume_all`."""
        queues.hold(self._require_whole("A queue"), queue, True)

    def resume_all(self, queue: str | None = None) -> None:
        """Undo `pause_all`, for one queue or for all. Schedules that were paused singly stay so."""
        queues.hold(self._require_whole("A queue"), queue, False)

    @takes(QueueLimits)
    def set_queue(self, name: str, /, **limits: Unpack[QueueLimits]) -> Queue:
        """Limit a queue across all workers, as in `rate="5/s", concurrency=2`. None removes a limit."""
        return queues.set_limits(self._require_whole("A queue"), name, limits)

    def queues(self) -> list[Queue]:
        """Those that have a limit or are paused."""
        return queues.listed(self._engine)

    def keep_history(
        self,
        events: int | None = None,
        *,
        keys: Duration | None = None,
        failures: Duration | None = None,
        results: Duration | None = None,
        fires: int | None = None,
    ) -> None:
        """Set, for every process, how many events are kept, and what outlasts that count.

        That is keys, failures and results for a length of time, and each live schedule's newest `fires`.
        """
        counts = {"events": (events, 1000), "fires": (fires, 0)}
        lengths = {"keys": keys, "failures": failures, "results": results}
        limits = {f"keep_{k}": values.count(n, k, least) for k, (n, least) in counts.items() if n is not None}
        limits |= {f"keep_{k}_ms": parse_duration(v, k) for k, v in lengths.items() if v is not None}
        self._require_whole("The length of history").configure(**limits)

    def check(self) -> list[Breach]:
        """Audit the rows and the event log against the invariants."""
        from duebook.report.audit.whole import audit

        return audit(self._require_whole("The audit"), payloads=True)

    def limits(self) -> records.Limits:
        """The settings that every process of this store shares."""
        return self._engine.limits()

    def backup(self, file: Path, *, replace: bool = False) -> str:
        """Write the store as of one instant to a SQLite file, while workers go on. Returns its path."""
        from duebook.store.backup import back_up

        return back_up(self._require_whole("A backup").store, file, replace=replace)

    def copy_to(
        self, location: Path, *, live: bool = False, progress: Progress | None = None
    ) -> dict[str, int]:
        """Copy everything into a new store of either kind; with `live`, even while it is served. Counts the rows."""
        from duebook.store.backup import copy_to

        engine = self._require_whole("A copy")
        return copy_to(engine.store, location, [] if live else live_holders(engine), progress)

    def _require_whole(self, what: str) -> Operations:
        if self._owner is not None:
            raise Refused(
                "wrong_owner", f"{what} concerns every owner. Use the book that for_owner came from."
            )
        return self._engine

    def _id(self, schedule: ScheduleId) -> int:
        return _number(schedule, "schedule") if self._owner is None else self.schedule(schedule).id

    def _view(self, record: records.Schedule) -> Schedule:
        return Schedule(record, self._engine)

    # Serving

    def activate(self, folder: Path) -> list[Schedule]:
        """Load a folder's `tasks/`, and make its schedules those of its `cron/`. Serving a folder does this."""
        from duebook.sources.folder.declaring import PREFIX, Declaration

        new = Declaration(folder, [schedule.record for schedule in self.declared(PREFIX)])
        schedules = self.declare(new.prefix, new.plans)
        schedules = [self.pause(s) if s.key in new.paused and s.state == "active" else s for s in schedules]
        for prefix in new.former:
            self.declare(prefix, [])
        new.log_cancelled()
        self.tasks.include_folder(new.id, new.folder.tasks.values())
        return schedules

    def serving(self, folder: Path | None = None, **options: Unpack[ServeOptions]) -> Serving:
        """A worker to use with `with` or `async with`. docs/workers.md lists the options."""
        from duebook.worker.serving import Serving

        serving = Serving(self._engine, self.tasks, self._servings, **options)
        if folder is not None:
            try:
                self.activate(folder)
            except BaseException:
                self._servings.discard(serving)
                raise
        return serving

    def serve(self, folder: Path | None = None, **options: Unpack[ServeOptions]) -> Any:
        """Run a worker until `stop`, `close`, SIGTERM or Ctrl-C. Inside an event loop, await the result."""
        servings, stops = self._servings, self._servings.stops

        def overtaken() -> bool:
            return servings.stops != stops or servings.closer not in (None, threading.current_thread())

        from duebook.worker.serving import running_loop

        try:
            serving = self.serving(folder, **options)
            if overtaken():
                serving.stop()
            return serving.run() if running_loop() is None else serving.run_async()
        except StoreError as problem:
            if problem.code != "store_closed" or not overtaken():
                raise
            return None

    def stop(self) -> None:
        """Ask this book's workers to stop, without waiting. A task may call it."""
        self._servings.stops += 1
        for serving in list(self._servings):
            serving.stop()

    def run_due(self) -> None:
        """Run everything that is due, and return when nothing is due or running."""
        self.serving().run(when_idle=lambda wait_ms: True)

    def advance(self, duration: Duration) -> None:
        """With a `ManualClock`: let this much time pass, running each fire at its time."""
        clock = self._engine.store.clock
        if not isinstance(clock, ManualClock):
            raise Refused("no_manual_clock", "advance needs duebook.open(..., clock=duebook.ManualClock()).")
        target_ms = clock.wall_ms + parse_duration(duration, "duration")

        def pass_time(wait_ms: int) -> bool:
            left_ms = max(target_ms - clock.wall_ms, 0)  # a task may have moved the clock itself
            clock.advance_ms(min(wait_ms, left_ms))
            return wait_ms > left_ms

        self.serving().run(when_idle=pass_time)


def _listed(plans: Iterable[Plan]) -> list[Plan]:
    if not isinstance(plans, Iterable):
        raise Refused("invalid_plan", f"plans {quoted(plans)} must be a list of duebook.Plan.")
    return list(plans)


def _number(given: object, what: str) -> int:
    if isinstance(given, Fire if what == "schedule" else (Schedule, Handle)):  # its id would name a stranger
        advice = "Give its schedule_id." if what == "schedule" else "book.fires(schedule) lists its fires."
        raise Refused(f"{what}_not_found", f"{quoted(given)} is not a {what}. {advice}")
    number = getattr(given, "id", given)
    if isinstance(number, str) and (digits := number.strip().lstrip("#")).isascii() and digits.isdigit():
        number = int(digits[:20])
    if isinstance(number, bool) or not isinstance(number, int):
        raise Refused(
            f"{what}_not_found", f"There is no {what} {quoted(given)}. An id is a number, such as 12."
        )
    return number


def _optional(schedule: ScheduleId | None) -> int | None:
    return None if schedule is None else _number(schedule, "schedule")


def _limit(limit: int | None) -> int | None:
    return None if limit is None else values.count(limit, "limit", 0)
