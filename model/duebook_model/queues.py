"""Q1 to Q3: the limits that a queue has across all workers."""

from collections.abc import Sequence

from attrs import evolve

from duebook_model.draft import Draft
from duebook_model.records import Fire


def held(d: Draft, queue: str) -> bool:
    """Q1: whether this queue, or every queue, is held for maintenance."""
    return any(each.held and each.id in (queue, "*") for each in d.queues.values())


def has_rate(d: Draft, queue: str) -> bool:
    return queue in d.queues and d.queues[queue].rate is not None


def full(d: Draft, name: str, chosen: int) -> bool:
    """Q1. `chosen` counts its fires that this step is about to start."""
    if (queue := d.queues.get(name)) is None:
        return False
    running = [fire for fire in d.running_fires() if fire.action.queue == name and fire.way != "handover"]
    if queue.concurrency is not None and len(running) + chosen >= queue.concurrency:
        return True
    if queue.rate is not None and queue.per_ms is not None:
        metered = sum(fire.metered for fire in running) + chosen
        if metered + len(recent(d, queue.starts, queue.per_ms)) >= queue.rate:
            return True
    return False


def stop_metering(d: Draft, fire: Fire, may_have_begun: bool = True) -> None:
    """Q2: it has begun by now, if it ever will, so its place in the rate counts from now."""
    if not fire.metered:
        return
    d.change_fire(fire.id, metered=False)
    queue = d.queues.get(fire.action.queue)
    if may_have_begun and queue is not None and queue.per_ms is not None:
        starts = sorted([*recent(d, queue.starts, queue.per_ms), d.steady])
        d.queues[queue.id] = evolve(queue, starts=tuple(starts))


def recent(d: Draft, readings: Sequence[int], length_ms: int) -> list[int]:
    """Q3: a reading that is far ahead is from before the clock restarted."""
    return [reading for reading in readings if abs(d.steady - reading) < length_ms]
