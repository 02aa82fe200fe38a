"""The project's book: which store the settings mean, and fresh database connections for each of its tasks."""

import asyncio
import os
import tempfile
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from typing import Any
from urllib.parse import quote, urlencode

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, reset_queries

from duebook.book import Book
from duebook.book import open as open_book
from duebook.work.around import Manager

POLICIES = ("max_retries", "backoff", "timeout")
_OPTIONS = ("store", "database", *POLICIES)
_NOT_FOR_LIBPQ = ("pool", "isolation_level", "assume_role", "server_side_binding", "prepare_threshold")

_books: dict[str, Book] = {}
_opening = threading.Lock()
_in_place: list[Book] = []


def get_book(backend: str = "default") -> Book:
    """The book of an entry in TASKS. It is opened on first use, and shared by all threads."""
    if _in_place:
        return _in_place[-1]
    location = location_of(backend)  # each time, since a test run renames the database
    with _opening:
        if location not in _books:
            _books[location] = open_book(location)
            _books[location].tasks.around.append(fresh_connections)
        return _books[location]


@contextmanager
def use_book(book: Book) -> Iterator[None]:
    """For tests: inside, `get_book` and the backend use this book."""
    _in_place.append(book)
    book.tasks.around.append(fresh_connections)
    try:
        yield
    finally:
        book.tasks.around.remove(fresh_connections)
        _in_place.pop()


def close_books() -> None:
    with _opening:
        while _books:
            _books.popitem()[1].close()


def options_of(backend: str) -> dict[str, Any]:
    tasks = getattr(settings, "TASKS", None) or {}
    if backend != "default" and backend not in tasks:
        raise ImproperlyConfigured(f"TASKS has no entry {backend!r}.")
    given = {name.lower(): value for name, value in tasks.get(backend, {}).get("OPTIONS", {}).items()}
    if unknown := [name for name in given if name not in _OPTIONS]:
        raise ImproperlyConfigured(
            f"TASKS[{backend!r}]['OPTIONS'] has no option {unknown[0]!r}. The options are: {', '.join(_OPTIONS)}."
        )
    return given


def database_of(backend: str) -> Any:
    return connections[options_of(backend).get("database", "default")]


def named_store(backend: str) -> str:
    """Blank if the store is to follow Django's database."""
    return (
        os.fspath(options_of(backend).get("store") or "").strip()
        or os.environ.get("DUEBOOK_STORE", "").strip()
    )


def location_of(backend: str) -> str:
    if named := named_store(backend):
        return named
    database = database_of(backend)
    if database.vendor == "postgresql":
        return _url(database.settings_dict)
    if database.vendor != "sqlite":
        raise ImproperlyConfigured(
            f"Duebook cannot keep its store in {database.display_name}. Set TASKS[{backend!r}]['OPTIONS']['store'] "
            "to a file's path or a postgresql:// URL."
        )
    # Two libraries must not write one SQLite file, so the store lies beside Django's.
    if database.is_in_memory_db():
        return os.path.join(_scratch().name, "duebook.db")
    return os.path.splitext(str(database.settings_dict["NAME"]))[0] + ".duebook.db"


@cache
def _scratch() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="duebook-django-")


def _url(database: dict[str, Any]) -> str:
    given = database["OPTIONS"]
    options = {
        name: value
        for name, value in given.items()
        if name not in _NOT_FOR_LIBPQ and isinstance(value, str | int | os.PathLike)
    }
    if role := given.get("assume_role"):
        options["options"] = f"{options.get('options', '')} -c role={role}".strip()
    options |= {
        name.lower(): database[name] for name in ("HOST", "PORT", "USER", "PASSWORD") if database[name]
    }
    return f"postgresql:///{quote(database['NAME'] or '', safe='')}?{urlencode(options, quote_via=quote)}"


def fresh_connections() -> Manager:
    """What Django does around a request, for a task: none starts on a connection that the database has dropped."""
    return _around_sync_task() if asyncio._get_running_loop() is None else _around_async_task()


@contextmanager
def _around_sync_task() -> Iterator[None]:
    _close_old(probe=True)
    try:
        yield
    finally:
        _close_old()


@asynccontextmanager
async def _around_async_task() -> AsyncIterator[None]:
    """Its queries get a thread of their own, as an async view's do, and the connection ends with that thread."""
    async with ThreadSensitiveContext():
        try:
            yield
        finally:
            await sync_to_async(connections.close_all)()


def _close_old(probe: bool = False) -> None:
    reset_queries()
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.close_if_unusable_or_obsolete()
            if probe and connection.connection is not None and not connection.is_usable():
                connection.close()
