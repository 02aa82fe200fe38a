"""`AsyncInbox`: the inbox for an event loop, which it never blocks."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Self, TypeVar

from duebook.agents.inbox import Delivery, Inbox

if TYPE_CHECKING:
    from duebook.book import Book
    from duebook.options import Duration

T = TypeVar("T")


class AsyncInbox:
    """`Inbox` with `async with` and `await`. A call that is cancelled loses no prompt."""

    def __init__(
        self,
        book: Book,
        session: str | None = None,
        *,
        sessions: str | None = None,
        lease: Duration | None = None,
    ) -> None:
        self._inbox = Inbox(book, session, sessions=sessions, lease=lease)
        self.session = self._inbox.session

    async def __aenter__(self) -> Self:
        await _or_undone(self._inbox.__enter__, Inbox.close)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await _finished(self._inbox.close)

    def busy(self, session: str, owner: str | None = None) -> AbstractContextManager[None]:
        """It never waits, so it is for a plain `with`."""
        return self._inbox.busy(session, owner)

    async def take(self, boundary: str = "idle") -> list[Delivery]:
        return await _or_undone(lambda: self._inbox.take(boundary), self._inbox.give_back)

    async def wait(self, timeout: Duration | None = None, boundary: str = "idle") -> list[Delivery]:
        loop, rung = asyncio.get_running_loop(), asyncio.Event()

        def ring() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(rung.set)

        with self._inbox.watching(timeout, boundary, ring) as look:
            while True:
                rung.clear()
                deliveries, sleep_s = await _or_undone(look, lambda seen: self._inbox.give_back(seen[0]))
                if sleep_s is None:
                    return deliveries
                with suppress(TimeoutError):
                    async with asyncio.timeout(sleep_s):
                        await rung.wait()

    @asynccontextmanager
    async def receive(
        self, timeout: Duration | None = None, boundary: str = "idle"
    ) -> AsyncIterator[list[Delivery]]:
        deliveries = await self.wait(timeout, boundary)
        try:
            yield deliveries
        except BaseException:
            await self.give_back(deliveries)
            raise
        await self.acknowledge(deliveries)

    async def acknowledge(self, deliveries: Delivery | Iterable[Delivery]) -> bool:
        return await _finished(lambda: self._inbox.acknowledge(deliveries))

    async def give_back(self, deliveries: Delivery | Iterable[Delivery]) -> bool:
        return await _finished(lambda: self._inbox.give_back(deliveries))


async def _finished(work: Callable[[], T]) -> T:
    return await _or_undone(work, lambda _: None)


async def _or_undone(work: Callable[[], T], undo: Callable[[T], object]) -> T:
    """A thread cannot be cancelled, so a caller that is waits for it, and undoes what it did."""
    loop = asyncio.get_running_loop()
    running = loop.run_in_executor(None, work)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.shield(asyncio.ensure_future(_undo(running, undo)))
        raise


async def _undo(running: asyncio.Future[T], undo: Callable[[T], object]) -> None:
    # It failed, so there is nothing to undo; or the store is away, and it is tried again.
    with suppress(Exception):
        await asyncio.to_thread(undo, await running)
