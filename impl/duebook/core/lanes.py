"""A *lane* groups the open fires that the same holders can take, so that a worker reads none that it cannot.

Lanes are texts in one index, where they sort in this order:

| Lane | Its fires |
|---|---|
| `@HOLDER` | are running |
| `held` | wait for a resume, an approval or an earlier fire of their schedule |
| `in line` | wait for their lock |
| `inbox` | wait for their session's host |
| `job/QUEUE/MACHINE`, `task/QUEUE/ADDRESS` | wait for a worker |

A fire with a priority or with losses is in `job:PRIORITY:0/...` or `task:PRIORITY:LOSSES/...` instead.
"""

from functools import lru_cache
from typing import NamedTuple

HELD = "held"
IN_LINE = "in line"
INBOX = "inbox"


class Lane(NamedTuple):
    kind: str
    queue: str
    where: str  # a task's address, or a command's machine
    priority: int
    losses: int


def lane_for(kind: str, queue: str, where: str, priority: int = 0, losses: int = 0) -> str:
    return f"{kind}:{priority}:{losses}/{queue}/{where}" if priority or losses else f"{kind}/{queue}/{where}"


@lru_cache(maxsize=16384)
def read_lane(lane: str) -> Lane:
    head, _, rest = lane.partition("/")
    queue, _, where = rest.partition("/")
    kind, priority, losses = head.split(":") if head.count(":") == 2 else (head, "0", "0")
    return Lane(kind, queue, where, int(priority), int(losses))
