"""One try at a task's fire: what the task can know and ask, calling it, and how the call finished."""

from __future__ import annotations

import logging
import os
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from datetime import datetime
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar, cast

from duebook.errors import Error, Refused
from duebook.time.durations import parse_duration
from duebook.time.instants import to_datetime
from duebook.work import tracing
from duebook.work.around import Around, await_within, call_within

if TYPE_CHECKING:
    from duebook.work.task import Duration, Task

R = TypeVar("R")

MAX_ERROR = 16_000
_CAUSE_CHARACTERS = 500

log = logging.getLogger("duebook.task")
current_attempt: ContextVar[Attempt | None] = ContextVar("duebook_attempt", default=None)

_LAZY = (GeneratorType, AsyncGeneratorType, map, filter, zip, enumerate)
_OUR_FILES = (__file__, call_within.__code__.co_filename)


class Retry(Exception):
    """Raise it in a task to run the same fire again `after` that long. It uses none of the fire's retries."""

    def __init__(self, why: str = "", *, after: Duration = 1) -> None:
        if isinstance(why, int | float):
            raise Refused("invalid_duration", f"Write duebook.Retry(after={why}).")
        super().__init__(why)
        self.after_ms = parse_duration(after, "after")


class Fail(Exception):
    """Raise it in a task to fail its fire for good, whatever retries are left."""


class Call(NamedTuple):
    """All that running a fire's task takes, in plain values, so that it can be sent to another process."""

    fire_id: int
    attempt: int
    address: str
    payload: str
    queue: str = "default"
    schedule_id: int = 0
    due_ms: int = 0
    occurrences: int = 1
    is_last: bool = True
    timeout_ms: int | None = None
    owner: str | None = None
    principal: str | None = None
    cause: int | None = None
    lock: str | None = None
    metered: bool = False
    trace: str | None = None
    sort: Any = None  # the dispatcher's own note, which stays in its process


class Finish(NamedTuple):
    """How a call finished: as one of the store's outcomes, or in one of three more ways.

    `spent`: it failed with no retry left, and has logged that. `stopped`: it had been asked to stop. `left`: its
    event loop was shutting down.
    """

    word: Literal["ok", "failed", "fatal", "postponed", "returned", "spent", "stopped", "left"]
    result: str | None = None
    error: str | None = None
    after_ms: int = 0


OK = Finish("ok")


class Port(Protocol):
    """An attempt's way to its worker."""

    def write(self, attempt: Attempt, data: bytes) -> None: ...

    def is_async(self, address: str) -> bool: ...

    def note_waits(self, attempt: Attempt, queues: tuple[str, ...]) -> None: ...


def current() -> Attempt:
    """Inside a running task: its fire's id, attempt, due time and so on."""
    if (attempt := current_attempt.get()) is None:
        raise Error("no_current_task", "duebook.current() works only inside a task.")
    return attempt


def in_fire() -> bool:
    return type(current_attempt.get()) is Attempt


class Attempt:
    """`fire_id` is the same on every attempt, so an effect keyed by it happens once.

    `cancelled` turns true when the attempt has timed out or been killed, or its worker cannot wait any longer.
    """

    cancelled = False
    starved = False  # it waits for other work, for which its worker has no room
    threads: set[object] | None = None  # the calls that an async one has running in threads
    awaited: dict[object, str] | None = None

    def __init__(self, call: Call, task: Task[..., Any], port: Port | None = None) -> None:
        self.call, self.task = call, task
        self.port = port  # None once it has ended

    def __repr__(self) -> str:
        return f"<duebook attempt {self.attempt} of fire {self.fire_id}>"

    @property
    def fire_id(self) -> int:
        return self.call.fire_id

    @property
    def attempt(self) -> int:
        return self.call.attempt

    @property
    def is_last(self) -> bool:
        """Whether a failure now would fail the fire for good."""
        return self.call.is_last

    @property
    def schedule_id(self) -> int:
        return self.call.schedule_id

    @property
    def queue(self) -> str:
        return self.call.queue

    @property
    def due_at(self) -> datetime:
        return to_datetime(self.call.due_ms)

    @property
    def coalesced(self) -> int:
        """The occurrences that this fire stands for."""
        return max(self.call.occurrences, 1)

    @property
    def owner(self) -> str | None:
        return self.call.owner

    @property
    def principal(self) -> str | None:
        """Whom the task acts for. None unless its schedule names someone."""
        return self.call.principal

    @property
    def failed_fire_id(self) -> int | None:
        """In an `on_failure` task, the fire that failed."""
        return self.call.cause

    @property
    def timeout_ms(self) -> int | None:
        return self.call.timeout_ms

    def run(self, task: Task[..., Any], around: Sequence[Around] = ()) -> Finish:
        """Call this, and `run_async`, in a context of its own."""
        try:
            current_attempt.set(self)
            if task.around or tracing.MODULE in sys.modules:
                around = _all_around(task, around)
            if around:
                result = call_within(around, self, self._call_sync)
            elif (result := task.function() if self.call.payload == "{}" else self._call()) is not None:
                result = _awaited(result)
            return OK if result is None else self._success(result)
        except BaseException as problem:  # a task's sys.exit() is its failure, not the worker's end
            return self._failure(problem)

    async def run_async(self, task: Task[..., Any], around: Sequence[Around] = ()) -> Finish:
        try:
            current_attempt.set(self)
            around = _all_around(task, around)
            result = await (await_within(around, self, self._call) if around else self._call())
            return OK if result is None else self._success(result)
        except BaseException as problem:
            return self._failure(problem)

    def _call(self) -> Any:
        task, payload = self.task, self.call.payload
        if payload == "{}":
            return task.function()
        try:
            arguments = task.annotations.arguments_of(payload)
        except Refused as refusal:  # they were added by the task's name, or for its earlier code
            raise Fail(refusal.message) from None
        return task.function(**arguments)

    def _call_sync(self) -> Any:
        return _awaited(self._call())

    def _success(self, result: object) -> Finish:
        """The work is done, so a result that cannot be kept does not fail the fire and run it again."""
        if isinstance(result, CoroutineType):
            result.close()
            raise Fail(f"Task {self.task.name} returned a coroutine, whose body did not run. Await it.")
        if isinstance(result, _LAZY) or type(result).__module__ == "itertools":
            kind = type(result).__name__
            raise Fail(f"Task {self.task.name} returned a {kind}, whose body did not run. Return a list.")
        try:
            return Finish("ok", self.task.annotations.result_text(result))
        except Exception as problem:
            why = problem.message if isinstance(problem, Error) else _described(problem)
            return Finish(
                "ok", error=storable(f"The task ran to its end, but its result was not kept. {why}")
            )

    def _failure(self, problem: BaseException) -> Finish:
        while isinstance(problem, BaseExceptionGroup) and len(problem.exceptions) == 1:
            if not problem.subgroup((Retry, Fail)):
                break
            problem = problem.exceptions[0]  # raised inside a TaskGroup
        if isinstance(problem, Retry):
            why = f"The task asked to be run again. {problem}"
            return Finish("postponed", error=storable(why), after_ms=problem.after_ms)
        finish = Finish("fatal" if isinstance(problem, Fail) else "failed", error=_error_of(problem))
        asyncio = sys.modules.get("asyncio")
        cut_off = self.cancelled or (asyncio is not None and isinstance(problem, asyncio.CancelledError))
        if (self.is_last or finish.word == "fatal") and self.port is not None and not cut_off:
            self._log_failure(problem)
            return finish if finish.word == "fatal" else finish._replace(word="spent")
        return finish

    def _log_failure(self, problem: BaseException) -> None:
        """Here, and not in the worker's loop, since an error tracker wants the exception and its frames."""
        port, self.port = self.port, None  # the fire has this traceback already, so it is not output too
        try:
            log_failure(self.task.name, self.fire_id, self.attempt, problem)
        except Exception:  # the application's handlers may raise anything
            pass
        finally:
            self.port = port


def log_failure(name: str, fire_id: int, attempt: int, cause: BaseException | str) -> None:
    """A fire's last failure. Its message names no fire, so that a tracker groups those of one task."""
    extra = {"task": name, "fire": fire_id, "attempt": attempt}
    message = f"Task {name.replace('%', '%%')} failed for good: fire %d, attempt %d."
    sentry = sys.modules.get("sentry_sdk")
    last_event = getattr(sentry, "last_event_id", lambda: None)
    before = last_event()
    if isinstance(cause, str):
        log.error(f"{message} %s", fire_id, attempt, cause, extra=extra)
    else:
        log.error(message, fire_id, attempt, exc_info=cause, extra=extra)
    if sentry is not None and last_event() == before:  # from its version 3, a log's errors are not events
        if isinstance(cause, str):
            sentry.capture_message(f"Task {name} failed for good. {cause}", "error", extras=extra)
        else:
            sentry.capture_exception(cause, extras=extra)


def _awaited(result: Any) -> Any:
    if type(result) is CoroutineType:  # an async function behind a sync decorator
        import asyncio

        return asyncio.run(result)
    return result


def _all_around(task: Task[..., Any], around: Sequence[Around]) -> Sequence[Around]:
    if tracing.MODULE in sys.modules and tracing.is_set_up():
        return (tracing.span, *around, *task.around)
    return (*around, *task.around) if task.around else around


class DirectCall(Attempt):
    """What `current` gives in a task that no fire runs. Its fire id is negative, and new at each call."""

    def __init__(self, task: Task[..., Any], payload: str = "{}") -> None:
        fire_id, action = -1 - int.from_bytes(os.urandom(6)), task.action
        call = Call(fire_id, 1, action.address, payload, action.queue, due_ms=time.time_ns() // 1_000_000)
        super().__init__(call, task)


def call_directly(task: Task[..., Any], call: Callable[[], R]) -> R:
    """A task that another task calls shares its attempt."""
    attempt = current_attempt.get() or DirectCall(task)

    async def awaited(coroutine: Awaitable[Any]) -> Any:
        token = current_attempt.set(attempt)
        try:
            return await coroutine
        finally:
            current_attempt.reset(token)

    token = current_attempt.set(attempt)
    try:
        result = call()
    finally:
        current_attempt.reset(token)
    return cast(R, awaited(result)) if isinstance(result, CoroutineType) else result


def storable(error: str) -> str:
    """PostgreSQL's text holds no NUL, and neither store holds half of a surrogate pair."""
    return error[-MAX_ERROR:].replace("\0", "\\x00").encode(errors="backslashreplace").decode().rstrip()


def _error_of(problem: BaseException) -> str:
    """Its traceback. Lists and notifications show only the last line, so that is made to say what went wrong."""
    text, cause = storable(_traceback(problem)), storable(_cause(problem)[:_CAUSE_CHARACTERS])
    return text if text.rpartition("\n")[2].startswith(cause) else storable(f"{text}\n\n{cause}")


def _cause(problem: BaseException) -> str:
    """The type and the first line of an exception, or of the first in a group."""
    import traceback

    while isinstance(problem, BaseExceptionGroup):
        problem = problem.exceptions[0]
    try:
        parts = traceback.format_exception_only(type(problem), problem)
    except Exception:  # as in `_traceback`
        return ""
    head, _, rest = next(part for part in parts if not part.startswith(" ")).partition("\n")
    return head + rest.strip().partition("\n")[0] if head.endswith(": ") else head


def _traceback(problem: BaseException) -> str:
    import traceback

    frames = problem.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename in _OUR_FILES:
        frames = frames.tb_next
    BaseException.with_traceback(problem, frames)  # for the log too
    try:
        return "".join(traceback.format_exception(type(problem), problem, frames))
    except Exception:  # some exceptions raise when they are asked for an attribute that they lack
        return "".join([*traceback.format_tb(frames), _described(problem)])


def _described(value: object) -> str:
    import reprlib

    brief = reprlib.Repr()
    brief.maxother = 200
    return brief.repr(value)
