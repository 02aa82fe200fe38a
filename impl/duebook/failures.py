"""Retrying and dismissing fires, a page to a transaction, so that workers go on between pages."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypedDict

from duebook.engine.operations import BREATH_S, Operations
from duebook.errors import Refused
from duebook.report.filters import Filters, Since
from duebook.report.views import Fire
from duebook.work.task import Task

PAGE = 500

Progress = Callable[[int, int], None]
"""Is told how many are done, and of how many."""


class FireFilters(TypedDict, total=False):
    state: str | None
    task: str | Task[..., Any] | None
    queue: str | None
    since: Since | None
    outstanding: bool | None


class Retried(list[Fire]):
    """The new fires. `refused` says, by id, why each of the others got none."""

    def __init__(self) -> None:
        self.refused: dict[int, Refused] = {}


def found(engine: Operations, owner: str | None, schedule: int | None, filters: Filters) -> list[int]:
    """Oldest first, the failures that nobody has retried or dismissed. The filters may name another bad end."""
    state = filters.state or "failed"
    if state not in ("failed", "missed", "cancelled"):
        raise Refused("not_retriable", f"The state {state} is no failure. Give failed, missed or cancelled.")
    wanted = filters._replace(state=state, handled=False)._asdict()
    return sorted(engine.fire_ids(schedule=schedule, owner=owner, **wanted))


def retry(engine: Operations, ids: Sequence[int], named: bool, progress: Progress | None) -> Retried:
    """Filters also find alarms, which are passed over. If fires were `named` and none can be retried, it raises."""
    made = Retried()
    for page in _pages(ids, progress):
        for old, new in zip(page, engine.retry(page), strict=True):
            if not isinstance(new, Refused):
                made.append(Fire(new, engine))
            elif named or new.code != "not_retriable":
                made.refused[old] = new
    if named and made.refused and not made:
        raise next(iter(made.refused.values()))
    return made


def dismiss(engine: Operations, ids: Sequence[int], progress: Progress | None) -> int:
    return sum(engine.dismiss(page) for page in _pages(ids, progress))


def _pages(ids: Sequence[int], progress: Progress | None) -> Iterator[Sequence[int]]:
    for start in range(0, len(ids), PAGE):
        time.sleep(BREATH_S if start else 0)
        yield ids[start : start + PAGE]
        if progress is not None:
            progress(min(start + PAGE, len(ids)), len(ids))
