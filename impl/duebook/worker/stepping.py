"""A worker's step as two commands at once, for a store that takes many writers."""

import threading
from collections.abc import Callable

from duebook.core.holders import Stepped

SPLIT_FROM = 200
"""With fewer outcomes, a second commit costs more than it saves."""


def side_by_side(settle: Callable[[], list[bool]], step: Callable[[], Stepped]) -> Stepped:
    """While the server writes for one, this process works on the other.

    If either fails, the other may have committed. That is as after a commit whose reply was lost.
    """
    settled: list[list[bool] | Exception] = []

    def run() -> None:
        try:
            settled.append(settle())
        except Exception as problem:
            settled.append(problem)

    thread = threading.Thread(target=run, name="duebook-settle", daemon=True)
    thread.start()
    try:
        stepped = step()
    finally:
        thread.join()
    if isinstance(settled[0], Exception):
        raise settled[0]
    return stepped._replace(
        accepted=settled[0], busy=True, wait_ms=0
    )  # it did not see what the settling freed
