"""`Book`: an open store, as Python programs use it."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, Unpack

from duebook import values
from duebook.core import records
from duebook.core.change import by_id, no_fire, no_schedule
from duebook.engine.group_commit import GroupCommit
from duebook.engine.operations import Operations
from duebook.engine.paging import each_schedule
from duebook.engine.presence import live_holders, offered_machine
from duebook.errors import Refused, StoreError, quoted
from duebook.handle import Handle
from duebook.options import RULES, AddOptions, DeferOptions, Duration, EditOptions, takes
from duebook.plans import PYTHON, Door, Plan, for_owner
from duebook.report.reader import Reader
from duebook.report.views import Fire, Schedule
from duebook.store import open_store
from duebook.time.clock import Clock
from duebook.time.durations import parse_duration
from duebook.time.instants import to_datetime
from duebook.time.manual import ManualClock
from duebook.work.kinds import Work
from duebook.work.register import TaskSet
from duebook.work.task import Task

if TYPE_CHECKING:
    from duebook.hosting import Hosting
    from duebook.report.audit.whole import Breach
    from duebook.work.output import Transcript
    from duebook.worker.serving import Serving
    from duebook.worker.settings import ServeOptions

Path = str | os.PathLike[str]
ScheduleId = int | str | Schedule | Handle
Progress = Callable[[int, int], None]
"""Is told how many are done, and of how many."""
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
        self._engine = engine
        self.tasks = TaskSet()
        self._owner: str | None = None
        self._adding = GroupCommit(engine.add)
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
        view._engine = enlisted(self._engine, connection)
        view._adding, view._servings = GroupCommit(view._engine.add), _Servings()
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
        found = self._engine.store.read(lambda transaction: transaction.prefixed(*scope))
        return [self._view(record) for record in sorted(found, key=by_id) if not record.ended]

    @takes(DeferOptions)
    def defer(self, work: Work, /, **options: Unpack[DeferOptions]) -> Handle:
        """Run once: now, or `after` or `at`. With a `key`, asking again returns the first handle."""
        named = [name for name in RULES if not values.is_blank(options.get(name))]
        if not named:
            options["after"] = 0
        elif named[-1] in ("every", "cron"):
            raise Refused("invalid_selector", "defer runs once. Use add for every and cron.")
        plan = Plan(work, **options)
        first = self._fired_already(plan) if plan.at is not None else None
        return Handle(self, (first or self.add_plan(plan)).id)

    def _fired_already(self, plan: Plan) -> Schedule | None:
        """A repeated request works its `at` out afresh, which must not make it other work."""
        owner = self._own(plan.owner)
        for old in self.schedules(all=True, owner=owner, key=plan.key) if plan.key else ():
            same = (old.record.terms, old.record.payload) == (plan.terms, plan.payload)
            if old.owner == owner and same and old.record.made and old.state != "cancelled":
                return old
        return None

    def handle(self, schedule: ScheduleId) -> Handle:
        return Handle(self, self.schedule(schedule).id)

    def _admit(self, given: list[Plan]) -> list[Plan]:
        if stranger := [plan for plan in given if not isinstance(plan, Plan)][:1]:
            raise Refused("invalid_plan", f"{quoted(stranger[0])} is not a duebook.Plan.")
        self._serve({plan.work for plan in given} | {plan.alarm for plan in given if plan.alarm})
        if self._owner is None and not any(plan.owner for plan in given):
            return given
        return [for_owner(plan, owner) if (owner := self._own(plan.owner)) else plan for plan in given]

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

    def fires(self, schedule: ScheduleId | None = None, *, limit: int | None = None) -> list[Fire]:
        """Newest first."""
        return self.reader.fires(_optional(schedule), limit=_limit(limit))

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

    def pause(self, schedule: ScheduleId) -> Schedule:
        return self._view(self._engine.pause(self._id(schedule)))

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

    def keep_history(self, events: int) -> None:
        """Set how many events the store keeps, for every process. A fire takes about three."""
        self._require_whole("The length of history").configure(
            keep_events=values.count(events, "events", 1000)
        )

    # The whole store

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
