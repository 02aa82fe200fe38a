"""One try at a task's fire: calling the function, and turning what happened into an outcome."""

from __future__ import annotations

import json
import logging
import math
import os
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from datetime import UTC, datetime
from types import CoroutineType
from typing import Any, TypeVar, cast

from duebook.core.records import Fire, Outcome
from duebook.core.values import MAX_RESULT_BYTES
from duebook.errors import Error
from duebook.time.instants import to_datetime
from duebook.work.task import Task

R = TypeVar("R")

MAX_ERROR = 16_000

log = logging.getLogger("duebook.task")
_current: ContextVar[Attempt] = ContextVar("duebook_attempt")
_encode = json.JSONEncoder(allow_nan=False, default=str, separators=(",", ":")).encode


def current() -> Attempt:
    """Inside a running task: its fire's id, attempt, due time and so on."""
    try:
        return _current.get()
    except LookupError:
        raise Error("no_current_task", "duebook.current() works only inside a task.") from None


def in_fire() -> bool:
    return type(_current.get(None)) is Attempt


class Attempt:
    """`fire_id` is the same on every attempt, so an effect keyed by it happens once."""

    __slots__ = ("_fire", "attempt", "began", "cost", "fire_id", "task")

    def __init__(self, fire: Fire, task: Task[..., Any] | None, cost: int = 1) -> None:
        self._fire = fire
        self.fire_id = fire.id
        self.attempt = fire.attempt
        self.task = task  # None for a command
        self.cost = cost
        self.began = 0.0

    @property
    def schedule_id(self) -> int:
        return self._fire.schedule.id

    @property
    def due_at(self) -> datetime:
        return to_datetime(self._fire.due)

    @property
    def coalesced(self) -> int:
        """The occurrences that this fire stands for."""
        return max(self._fire.count, 1)

    @property
    def owner(self) -> str | None:
        return self._fire.schedule.owner

    @property
    def principal(self) -> str | None:
        """Whom the task acts for. None unless its schedule names someone."""
        return self._fire.action.principal

    @property
    def failed_fire_id(self) -> int | None:
        """In an `on_failure` task, the fire that failed."""
        return self._fire.cause

    @property
    def timeout_ms(self) -> int | None:
        return self._fire.action.timeout_ms

    def call(self, task: Task[..., Any]) -> Any:
        """Call this in a context of its own."""
        _current.set(self)
        payload = self._fire.payload
        return task.function() if payload == "{}" else task.function(**json.loads(payload))

    def run(self, task: Task[..., Any]) -> Outcome:
        try:
            result = self.call(task)
            if type(result) is CoroutineType:  # an async function behind a sync decorator
                import asyncio

                result = asyncio.run(result)
        except BaseException as problem:  # a task's sys.exit() is its failure, not the worker's end
            return self.failure(problem)
        return Outcome(self.fire_id, self.attempt, "ok", None if result is None else result_text(result))

    async def run_async(self, task: Task[..., Awaitable[Any]]) -> Outcome:
        try:
            result = await self.call(task)
        except BaseException as problem:
            return self.failure(problem)
        return Outcome(self.fire_id, self.attempt, "ok", None if result is None else result_text(result))

    def failure(self, problem: BaseException) -> Outcome:
        import traceback

        frames = problem.__traceback__
        while frames is not None and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        try:
            lines = traceback.format_exception(type(problem), problem, frames)
        except Exception:  # some exceptions raise when they are asked for an attribute that they lack
            lines = [*traceback.format_tb(frames), _described(problem)]
        return self.failed("".join(lines))

    def failed(self, error: str) -> Outcome:
        storable = error[-MAX_ERROR:].replace("\0", "\\x00").encode(errors="backslashreplace").decode()
        return Outcome(self.fire_id, self.attempt, "failed", error=storable.rstrip())

    def returned(self) -> Outcome:
        return Outcome(self.fire_id, self.attempt, "returned")


class DirectCall(Attempt):
    """What `current` gives in a task that no fire runs. Its fire id is negative, and new at each call."""

    schedule_id = 0
    coalesced = 1
    owner = principal = failed_fire_id = timeout_ms = None

    def __init__(self, task: Task[..., Any], payload: str = "{}") -> None:
        self.fire_id, self.attempt, self.task = -1 - int.from_bytes(os.urandom(6)), 1, task
        self._called_at, self._payload = datetime.now(UTC), payload

    def call(self, task: Task[..., Any]) -> Any:
        _current.set(self)
        return task.function(**json.loads(self._payload))

    @property
    def due_at(self) -> datetime:
        return self._called_at


def call_directly(task: Task[..., Any], call: Callable[[], R]) -> R:
    """A task that another task calls shares its attempt."""
    attempt = _current.get(None) or DirectCall(task)

    async def awaited(coroutine: Awaitable[Any]) -> Any:
        token = _current.set(attempt)
        try:
            return await coroutine
        finally:
            _current.reset(token)

    token = _current.set(attempt)
    try:
        result = call()
    finally:
        _current.reset(token)
    return cast(R, awaited(result)) if isinstance(result, CoroutineType) else result


def _described(value: object) -> str:
    import reprlib

    brief = reprlib.Repr()
    brief.maxother = 200
    try:
        return brief.repr(value)
    except Exception:  # an integer of thousands of digits
        return f"<a huge {type(value).__name__}>"


def _json_safe(value: object) -> object:
    """With text for the keys and numbers that JSON lacks, so that one of them does not cost the whole result."""
    if isinstance(value, dict):
        return {_safe_key(key): _json_safe(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_json_safe(each) for each in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _safe_key(key: object) -> object:
    return _json_safe(key) if isinstance(key, str | int | float | None) else str(key)


def json_text(value: object) -> str:
    """Valid JSON for any value."""
    try:
        return _encode(value)
    except Exception:
        try:
            return _encode(_json_safe(value))
        except Exception:  # it holds itself, or something that cannot be made text
            return _encode(_described(value))


def result_text(result: object) -> str:
    """The work is done, so a result that cannot be kept as it is does not fail the fire and run it again."""
    text = json_text(result)
    if len(text) > MAX_RESULT_BYTES:
        log.warning("A task's result of %d bytes was not kept. The most is %d.", len(text), MAX_RESULT_BYTES)
        return _encode(f"[a result of {len(text):,} bytes was not kept; the most is {MAX_RESULT_BYTES:,}]")
    return text
