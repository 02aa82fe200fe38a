"""`AsyncBook`: a `Book` for `async def` code. Each call is the book's own, made on another thread."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import inspect
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from duebook.book import Book, ScheduleId
from duebook.book import open as open_book
from duebook.errors import Refused, quoted
from duebook.handle import Handle
from duebook.options import DeferOptions, Duration, takes
from duebook.report.views import Schedule

if TYPE_CHECKING:
    from duebook.time.clock import Clock
    from duebook.work.kinds import Work

P = ParamSpec("P")
R = TypeVar("R")

THREADS = 64
"""Started only as needed. Adds that overlap share a commit, and a call that waits for a lock holds up no other."""


@functools.lru_cache(maxsize=1)
def _threads(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS, "duebook-async")


async def _on_thread(call: Callable[[], R], *, finish: bool = False) -> R:
    """A call that has begun cannot be cancelled. With `finish`, a cancellation is put off until it has ended."""
    future = _threads(os.getpid()).submit(contextvars.copy_context().run, call)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        while finish and not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.001)
        raise


def _awaited(
    method: Callable[Concatenate[Book, P], R],
) -> Callable[Concatenate[AsyncBook, P], Coroutine[Any, Any, R]]:
    @functools.wraps(method)
    async def call(self: AsyncBook, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await self._call(lambda: method(self.sync, *args, **kwargs))

    return call


class AsyncBook:
    """Has `Book`'s methods, to be awaited. `sync` is the book itself; both may be used, from any loop or thread."""

    def __init__(self, book: Book) -> None:
        if not isinstance(book, Book):
            advice = "Use duebook.open_async(location), or give it what duebook.open returns."
            raise Refused("invalid_store", f"AsyncBook was given a {quoted(type(book).__name__)}. {advice}")
        self.sync = book
        self.tasks, self.location, self.owner = book.tasks, book.location, book.owner
        self._connection: Any = None

    def __repr__(self) -> str:
        return f"<AsyncBook {self.location}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def for_owner(self, owner: str) -> Self:
        return self._view(self.sync.for_owner(owner), self._connection)

    def within(self, connection: object) -> Self:
        """As `Book.within`, with an asynchronous session or connection or a plain one."""
        return self._view(self.sync.within(connection), connection)

    def _view(self, book: Book, connection: object) -> Self:
        view = type(self)(book)
        view._connection = connection
        return view

    async def _call(self, call: Callable[[], R]) -> R:
        # A session waits for its pool here: on a thread, it could keep out the calls that would free it.
        if inspect.iscoroutinefunction(getattr(type(self._connection), "connection", None)):
            await self._connection.connection()
        # The application rolls back when it is cancelled, and must not find its connection still in use.
        return await _on_thread(call, finish=self._connection is not None)

    @takes(DeferOptions)
    async def defer(self, work: Work, /, **options: Unpack[DeferOptions]) -> AsyncHandle:
        """As `Book.defer`."""
        return AsyncHandle(await self._call(lambda: self.sync.defer(work, **options)))

    async def handle(self, schedule: ScheduleId) -> AsyncHandle:
        return AsyncHandle(await _on_thread(lambda: self.sync.handle(schedule)))

    async def each_schedule(self, **filters: Any) -> AsyncIterator[Schedule]:
        """As `Book.each_schedule`, for `async for`."""
        each = await _on_thread(lambda: self.sync.each_schedule(**filters))
        while page := await _on_thread(lambda: list(islice(each, 500))):
            for schedule in page:
                yield schedule

    def serving(self, folder: str | os.PathLike[str] | None = None, **options: Any) -> Any:
        """A worker for `async with`. Its async tasks run on this loop."""
        return self.sync.serving(folder, **options)

    async def serve(self, folder: str | os.PathLike[str] | None = None, **options: Any) -> None:
        await self.sync.serve(folder, **options)

    def stop(self) -> None:
        self.sync.stop()

    add = _awaited(Book.add)
    add_plan = _awaited(Book.add_plan)
    add_many = _awaited(Book.add_many)
    declare = _awaited(Book.declare)
    declared = _awaited(Book.declared)
    schedule = _awaited(Book.schedule)
    schedules = _awaited(Book.schedules)
    fire = _awaited(Book.fire)
    fires = _awaited(Book.fires)
    events = _awaited(Book.events)
    output = _awaited(Book.output)
    edit = _awaited(Book.edit)
    edit_with = _awaited(Book.edit_with)
    pause = _awaited(Book.pause)
    resume = _awaited(Book.resume)
    trigger = _awaited(Book.trigger)
    delete = _awaited(Book.delete)
    cancel = _awaited(Book.cancel)
    kill = _awaited(Book.kill)
    retry = _awaited(Book.retry)
    dismiss = _awaited(Book.dismiss)
    backfill = _awaited(Book.backfill)
    pause_all = _awaited(Book.pause_all)
    resume_all = _awaited(Book.resume_all)
    set_queue = _awaited(Book.set_queue)
    queues = _awaited(Book.queues)
    keep_history = _awaited(Book.keep_history)
    limits = _awaited(Book.limits)
    check = _awaited(Book.check)
    backup = _awaited(Book.backup)
    copy_to = _awaited(Book.copy_to)
    now = _awaited(Book.now)
    now_ms = _awaited(Book.now_ms)
    activate = _awaited(Book.activate)
    run_due = _awaited(Book.run_due)
    advance = _awaited(Book.advance)
    close = _awaited(Book.close)


class AsyncHandle:
    """`Handle`, to be awaited."""

    def __init__(self, handle: Handle) -> None:
        self.sync, self.id = handle, handle.id

    def __repr__(self) -> str:
        return f"<AsyncHandle {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AsyncHandle) and self.sync == other.sync

    def __hash__(self) -> int:
        return hash(self.sync)

    async def status(self) -> str:
        return await _on_thread(self.sync.status)

    async def result(self, timeout: Duration | None = None) -> Any:
        return await self.sync.result_async(timeout)

    async def cancel(self) -> bool:
        return await _on_thread(self.sync.cancel)


class _Opening:
    """To await, or to use with `async with`, which also closes the book."""

    def __init__(self, open: Callable[[], Book]) -> None:
        self._open = open

    def __await__(self) -> Generator[Any, None, AsyncBook]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncBook:
        self._book = AsyncBook(await _on_thread(self._open))
        return self._book

    async def __aexit__(self, *exception: object) -> None:
        await self._book.close()


def open_async(
    location: str | os.PathLike[str] | None = None, *, clock: Clock | None = None, create: bool = True
) -> _Opening:
    """`duebook.open` inside an event loop: `await` it, or use it with `async with`."""
    return _Opening(lambda: open_book(location, clock=clock, create=create))
