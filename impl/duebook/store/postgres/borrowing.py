"""Finding the psycopg connection under what an application gives to `within`, and having it alone for a moment.

No framework is imported here: an application that hands over one of its objects has imported it already.
"""

import asyncio
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, TypeVar

import psycopg

from duebook.errors import Refused

T = TypeVar("T")
Connection = psycopg.Connection[Any] | psycopg.AsyncConnection[Any]
Lender = Callable[[], AbstractContextManager[Connection]]
"""Asked anew for each change, since a session has another connection after each commit."""

LOOP_PATIENCE_S = 60.0
_INSTEAD = "Or add after your commit, with a key, so that it is safe to repeat."


def unfit(how: str) -> Refused:
    return Refused("invalid_connection", f"The connection given to within() {how}. Nothing was stored.")


def lender_of(given: Any) -> Lender:
    """Call it where the application does: an asynchronous connection belongs to the loop that is running."""
    loop = _Loop()
    find: Callable[[], Connection]
    if isinstance(given, psycopg.Connection | psycopg.AsyncConnection):
        find = lambda: given  # noqa: E731
    elif _is(given, "sqlalchemy.ext.asyncio", "AsyncSession", "async_scoped_session", "AsyncConnection"):
        # A scoped session is chosen by the task that asks, so ask now.
        find = partial(_under_async_sqlalchemy, given() if callable(given) else given, loop)
    elif _is(given, "sqlalchemy.orm", "Session", "scoped_session") or _is(given, "sqlalchemy", "Connection"):
        find = partial(_under_sqlalchemy, given() if callable(given) else given)
    elif _is(given, "django.utils.connection", "ConnectionProxy") or _is(
        given, "django.db.backends.base.base", "BaseDatabaseWrapper"
    ):
        find = partial(_under_django, given)
    else:
        raise _unknown(given)
    return partial(_lend, find, loop, threading.Lock())


@contextmanager
def _lend(find: Callable[[], Connection], loop: "_Loop", turn: threading.Lock) -> Iterator[Connection]:
    with turn:
        connection = find()
        with connection.lock if isinstance(connection, psycopg.Connection) else loop.holding(connection):
            yield connection


def _is(given: object, module: str, *names: str) -> bool:
    return any(isinstance(given, getattr(sys.modules.get(module), name, ())) for name in names)


def _unknown(given: object) -> Refused:
    kind = type(given)  # its repr could hold a password
    library = kind.__module__.partition(".")[0]
    if library in ("psycopg2", "asyncpg", "pg8000"):
        advice = f"Duebook cannot join a transaction of {library}. Connect with psycopg 3. {_INSTEAD}"
    elif library in ("sqlalchemy", "psycopg_pool"):
        advice = "Give the session or the connection that your transaction runs on."
    else:
        advice = "Give a psycopg 3 connection, a SQLAlchemy session or connection, or Django's connection."
    return Refused("invalid_connection", f"within() was given a {kind.__module__}.{kind.__name__}. {advice}")


def _under_sqlalchemy(given: Any) -> Connection:
    connection = given if _is(given, "sqlalchemy", "Connection") else given.connection()
    if connection.closed:
        raise unfit("is closed")
    found = connection.connection.driver_connection
    if not isinstance(found, psycopg.Connection | psycopg.AsyncConnection):
        raise Refused(
            "invalid_connection",
            f"Duebook cannot join a transaction of {connection.dialect.name}+{connection.dialect.driver}. Start "
            f"the engine's URL with postgresql+psycopg://, which serves sync and async engines alike. {_INSTEAD}",
        )
    if not connection.in_transaction():
        connection.begin()  # as its first statement would; otherwise its commit() would do nothing
    return found


def _under_async_sqlalchemy(given: Any, loop: "_Loop") -> Connection:
    if loop.is_elsewhere():
        found: Connection = loop.run(given.run_sync(_under_sqlalchemy))
        return found
    try:
        return _under_sqlalchemy(getattr(given, "sync_session", None) or given.sync_connection)
    except sys.modules["sqlalchemy.exc"].MissingGreenlet:
        raise unfit(
            "has yet to connect, which must be awaited. Use `await duebook.AsyncBook(book).within(session).defer(...)`"
        ) from None


def _under_django(wrapper: Any) -> Connection:
    if wrapper.vendor != "postgresql":
        raise unfit(f"is to {wrapper.display_name}, not to the store's PostgreSQL database")
    if wrapper.get_autocommit():  # which also connects
        raise unfit("is outside `with transaction.atomic()`")
    if wrapper.needs_rollback:
        raise unfit("is in a transaction that has failed")
    if not isinstance(found := wrapper.connection, psycopg.Connection):
        raise _unknown(found)
    return found


class _Loop:
    """The event loop, if any, on which `within` was called. The change itself may be made on another thread."""

    def __init__(self) -> None:
        self._loop = asyncio._get_running_loop()

    def is_elsewhere(self) -> bool:
        return (
            self._loop is not None
            and self._loop.is_running()
            and self._loop is not asyncio._get_running_loop()
        )

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        assert self._loop is not None
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            return future.result(LOOP_PATIENCE_S)
        except TimeoutError:
            future.cancel()
            raise unfit("is busy, or its event loop is blocked") from None

    @contextmanager
    def holding(self, connection: psycopg.AsyncConnection[Any]) -> Iterator[None]:
        if self._loop is None or not self.is_elsewhere():
            yield  # a statement that is under way is seen, and refused
            return
        self.run(connection.lock.acquire())
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(connection.lock.release)
