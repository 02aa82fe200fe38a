"""Whether a task is in the middle of cleaning up, where an exception would leave the cleaning half done."""

import ast
import linecache
from functools import cache
from types import FrameType

from duebook.process import channel
from duebook.work.attempt import Attempt

_BOTTOM = (Attempt.run.__code__, Attempt.run_async.__code__)


def is_cleaning_up(frame: FrameType | None) -> bool:
    """In a `finally` block or a context manager's exit; or halfway through a message to the worker."""
    while frame is not None and (code := frame.f_code) not in _BOTTOM:
        if code.co_name in ("__exit__", "__aexit__") or code.co_filename == channel.__file__:
            return True
        if any(frame.f_lineno in block for block in _finally_blocks(code.co_filename)):
            return True
        frame = frame.f_back
    return False


@cache
def _finally_blocks(file: str) -> list[range]:
    """Compiled code does not mark them, so they are read from the source."""
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
    except (SyntaxError, ValueError):
        return []
    blocks = [node.finalbody for node in nodes if isinstance(node, ast.Try | ast.TryStar) and node.finalbody]
    return [range(block[0].lineno, (block[-1].end_lineno or 0) + 1) for block in blocks]
