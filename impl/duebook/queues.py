"""A queue's limits across all workers: as people write them, and as they are shown."""

import re
from typing import Any, NamedTuple, TypedDict

from duebook import values
from duebook.core import records
from duebook.engine.operations import Operations
from duebook.errors import Refused, quoted
from duebook.time.durations import format_duration, parse_duration
from duebook.work.task import refuse_unknown

EVERY_QUEUE = records.EVERY_QUEUE
MAX_RATE = 10_000

_RATE = re.compile(r"(\d[\d,_]*(?:\.\d+)?|\.\d+) ?(?:(?:/|per |an? |each |every ) ?(.+))?")


class QueueLimits(TypedDict, total=False):
    rate: str | float | None
    concurrency: int | None


class Queue(NamedTuple):
    """`rate` is text such as `5/s`. The name `*` stands for every queue, and can only be paused."""

    name: str
    concurrency: int | None = None
    rate: str | None = None
    paused: bool = False

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


def parse_rate(value: object, field: str = "rate") -> tuple[int, int]:
    """How many fires may start, and in how many milliseconds. A bare number is for a second."""
    from fractions import Fraction

    is_number = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= MAX_RATE
    text = " ".join(str(value).lower().split()) if is_number or isinstance(value, str) else ""
    refusal = Refused(
        "invalid_policy", f"{field} {quoted(value)} is not a rate. Write it like 5/s, 100/m or 20/15m."
    )
    if len(text) > 100 or not (found := _RATE.fullmatch(text)) or re.search(r",(?!\d{3}\b)", found[1]):
        raise refusal
    starts, span = Fraction(re.sub("[,_]", "", found[1])), found[2] or "s"
    try:
        per_ms = parse_duration(span if span[0] in "0123456789." else f"1{span}", field)
    except Refused:
        raise refusal from None
    if not starts or not per_ms:
        raise Refused(
            "invalid_policy", f"{field} {quoted(value)} lets nothing start. Pause the queue instead."
        )
    if starts.denominator != 1:  # 2.5 a second is one in every 400 ms
        starts, per_ms = Fraction(1), -(-per_ms // starts)
    if starts > MAX_RATE:
        advice = "Give the same pace over a shorter time."
        raise Refused("invalid_policy", f"{field} {quoted(value)} counts over {MAX_RATE:,} fires. {advice}")
    return int(starts), per_ms


def format_rate(starts: int, per_ms: int) -> str:
    return f"{starts}/{re.sub('^1(?=[a-z]+$)', '', format_duration(per_ms))}"


def listed(engine: Operations) -> list[Queue]:
    return [_view(record) for record in engine.queues() if _view(record) != Queue(record.id)]


def set_limits(engine: Operations, name: str, limits: QueueLimits) -> Queue:
    """A limit that is not named stays as it is."""
    name = values.queue_name(name)
    refuse_unknown(limits, ("rate", "concurrency"))
    if not limits:
        raise Refused("nothing_to_change", "Give a rate or a concurrency. None removes either.")
    rate, most = limits.get("rate"), limits.get("concurrency")
    starts, per_ms = (None, 1000) if values.is_blank(rate) else parse_rate(rate)
    most = None if values.is_blank(most) else values.count(most, "concurrency", 1)
    return _view(engine.set_queue(name, most, starts, per_ms, keep={"rate", "concurrency"} - limits.keys()))


def hold(engine: Operations, name: str | None, held: bool) -> None:
    if name is not None:
        name = values.queue_name(name)
        if not held and Queue(EVERY_QUEUE, paused=True) in listed(engine):
            message = (
                f"Every queue is paused, so {name} cannot go on alone. Resume all, and pause the others."
            )
            raise Refused("all_paused", message)
    engine.hold(name, held)


def _view(record: records.Queue) -> Queue:
    rate = None if record.rate is None else format_rate(record.rate, record.per_ms or 1000)
    return Queue(record.id, record.concurrency, rate, bool(record.held))
