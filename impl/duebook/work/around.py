"""`around=`: the application's own context managers, entered around each attempt."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, ExitStack
from typing import TYPE_CHECKING, Any

from duebook.errors import Refused, quoted

if TYPE_CHECKING:
    from duebook.work.attempt import Attempt

Manager = AbstractContextManager[Any] | AbstractAsyncContextManager[Any]
Around = Callable[[], Manager] | Callable[["Attempt"], Manager]
"""It makes a context manager for one attempt, and is given the attempt if it needs an argument."""

_takes_attempt: dict[object, bool] = {}


def listed(around: Around | Iterable[Around] | None) -> tuple[Around, ...]:
    given = () if around is None else around if isinstance(around, list | tuple) else (around,)
    for each in given:
        made_already = hasattr(each, "__enter__") or hasattr(each, "__aenter__")
        if not callable(each) or (made_already and not isinstance(each, type)):
            advice = "Pass the function that makes one, without calling it: each attempt needs its own."
            raise Refused("invalid_policy", f"around {quoted(each)} must make a context manager. {advice}")
    return tuple(given)


def _made(around: Callable[..., Manager], attempt: Attempt) -> Manager:
    if around not in _takes_attempt:
        try:
            inspect.signature(around).bind()
            _takes_attempt[around] = False
        except TypeError:
            _takes_attempt[around] = True
        except ValueError:  # a built-in with no signature
            _takes_attempt[around] = False
    return around(attempt) if _takes_attempt[around] else around()


def call_within(arounds: Sequence[Around], attempt: Attempt, call: Callable[[], Any]) -> Any:
    """The first is outermost. If one swallows the task's exception, the result is None."""
    with ExitStack() as stack:
        for position, around in enumerate(arounds):
            manager = _made(around, attempt)
            if not isinstance(manager, AbstractContextManager):
                import asyncio

                inner = asyncio.to_thread(call_within, arounds[position + 1 :], attempt, call)
                return asyncio.run(_await_inside(manager, inner))
            stack.enter_context(manager)
        return call()


async def _await_inside(manager: AbstractAsyncContextManager[Any], inner: Awaitable[Any]) -> Any:
    async with manager:
        return await inner


async def await_within(
    arounds: Sequence[Around], attempt: Attempt, call: Callable[[], Awaitable[Any]]
) -> Any:
    async with AsyncExitStack() as stack:
        for around in arounds:
            manager = _made(around, attempt)
            if isinstance(manager, AbstractAsyncContextManager):
                await stack.enter_async_context(manager)
            else:
                stack.enter_context(manager)
        return await call()
