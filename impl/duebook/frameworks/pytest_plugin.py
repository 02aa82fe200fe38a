"""Fixtures for an application's tests: a book on a manual clock, in which a task that fails fails the test.

pytest loads this in every project where Duebook is installed, so the rest of Duebook is imported only on use.
"""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

import duebook

if TYPE_CHECKING:
    from duebook import Attempt, Book, ManualClock


class Failure(NamedTuple):
    """One failed attempt. `exception` is None if nothing was raised here: a job's exit code, say, or a timeout."""

    task: str
    fire_id: int
    exception: BaseException | None
    error: str


class Failures:
    """The failures in one test that nothing has expected yet."""

    def __init__(self, book: Book) -> None:
        self._book = book
        self._unexpected: list[Failure] = []
        self._seen: set[tuple[int, int]] = set()  # each fire and attempt
        book.tasks.around.append(self._watching)

    @contextmanager
    def _watching(self, attempt: Attempt) -> Iterator[None]:
        try:
            yield
        except duebook.Retry:  # the task is steering, not failing
            self._seen.add((attempt.fire_id, attempt.attempt))
            raise
        except BaseException as problem:
            if not _is_interruption(problem) and attempt.task is not None:
                self._seen.add((attempt.fire_id, attempt.attempt))
                self._unexpected.append(Failure(attempt.task.name, attempt.fire_id, problem, repr(problem)))
            raise

    def _gather(self) -> None:
        """Add the failures that only the store knows of."""
        try:
            fires = self._book.fires(limit=None)
        except duebook.StoreError as problem:
            if problem.code != "store_closed":
                raise
            return
        reported = {failure.fire_id for failure in self._unexpected}
        for fire in reversed(fires):
            is_new = (fire.id, fire.attempt) not in self._seen and fire.id not in reported
            if is_new and fire.error and fire.state in ("failed", "waiting"):
                self._seen.add((fire.id, fire.attempt))
                self._unexpected.append(
                    Failure(fire.work.get("task") or fire.name, fire.id, None, fire.error)
                )

    @contextmanager
    def expected(
        self, task: Any = None, raises: type[BaseException] | tuple[type[BaseException], ...] | None = None
    ) -> Iterator[list[Failure]]:
        """Inside, this task (or any) must fail at least once, and may fail again. The list is filled at the end."""
        __tracebackhide__ = True
        self._gather()
        before, found = len(self._unexpected), list[Failure]()
        yield found
        self._gather()
        # The first is a Django task's.
        name = getattr(task, "module_path", None) or getattr(task, "name", task)
        found += [
            failure
            for failure in self._unexpected[before:]
            if name in (None, failure.task) and (raises is None or isinstance(failure.exception, raises))
        ]
        self._unexpected[before:] = [failure for failure in self._unexpected[before:] if failure not in found]
        if not found:
            pytest.fail(
                f"{name or 'A task'} was expected to fail{f' with {raises}' if raises else ''}, and did not."
            )

    def require_none(self) -> None:
        __tracebackhide__ = True
        self._gather()
        if not self._unexpected:
            return
        (first, *others), self._unexpected = self._unexpected, []
        more = f"\n{len(others)} more attempts failed." if others else ""
        advice = "If that is what you are testing, use `with duebook_failures.expected(task):`."
        raise AssertionError(
            f"{first.task} failed in fire {first.fire_id}: {first.error}{more}\n{advice}"
        ) from first.exception


def _is_interruption(problem: BaseException) -> bool:
    """The worker stopped it. If that was for a timeout, the store says so."""
    return not isinstance(problem, Exception | SystemExit | pytest.fail.Exception)


_FAILURES = pytest.StashKey[Failures]()


@pytest.fixture
def duebook_clock() -> ManualClock:
    """The clock of `duebook_book`. Override it to start at another time."""
    return duebook.ManualClock()


@pytest.fixture
def duebook_store(tmp_path: Path) -> str:
    """Where `duebook_book` is kept. Override it with a PostgreSQL URL to test code that uses `within`."""
    return str(tmp_path / "duebook.db")


@pytest.fixture
def duebook_book(
    request: pytest.FixtureRequest, duebook_store: str, duebook_clock: ManualClock
) -> Iterator[Book]:
    """A book whose time passes only by `advance`. A task that fails in it fails the test, unless it is expected."""
    with duebook.open(duebook_store, clock=duebook_clock) as book, ExitStack() as stack:
        failures = request.node.stash[_FAILURES] = Failures(book)
        if in_django := sys.modules.get("duebook.django"):
            stack.enter_context(in_django.use_book(book))
        yield book
        if _FAILURES in request.node.stash:
            failures.require_none()  # of other fixtures' teardown


@pytest.fixture
def duebook_failures(request: pytest.FixtureRequest, duebook_book: Book) -> Failures:
    """`with duebook_failures.expected(task, raises=Error) as failures:` lets a task of `duebook_book` fail."""
    found: Failures = request.node.stash[_FAILURES]
    return found


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    failures = item.stash.get(_FAILURES, None)
    if failures is None:
        return (yield)
    try:
        result = yield
    except BaseException as problem:
        del item.stash[_FAILURES]
        try:
            failures.require_none()
        except AssertionError as unexpected:  # probably the cause
            problem.add_note(str(unexpected))
        raise
    failures.require_none()
    return result
