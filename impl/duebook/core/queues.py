"""A queue's hold and its limits, which count across all workers (rules Q and U17)."""

from duebook.core.change import PAGE, Change
from duebook.core.records import EVERY_QUEUE, NEVER, Fire, Queue
from duebook.core.staging import late_at, restage
from duebook.errors import Refused

MAX_RATE = 10_000


def free_places(change: Change, queue: Queue) -> int:
    """Q1: how many more fires may start in a queue that has a limit."""
    return min(places_left(change, queue))


def full_for_ms(change: Change, queue: Queue) -> int:
    """How long it is until time alone lets another fire start. 0 if one may now."""
    by_concurrency, by_rate = places_left(change, queue)
    if by_concurrency <= 0:
        return NEVER
    if by_rate > 0:
        return 0
    per_ms = queue.per_ms or 0
    oldest = change.rows.nth_start(queue.id, change.steady - per_ms, -by_rate)
    return NEVER if oldest is None else oldest + per_ms - change.steady


def places_left(change: Change, queue: Queue) -> tuple[int, int]:
    """The places that its concurrency leaves, and that its rate does."""
    running = [
        (action, way, metered) for id, action, way, metered in change.rows.running() if id not in change.fires
    ]
    running += [
        (fire.action, fire.way, fire.metered) for fire in change.fires.values() if fire.state == "running"
    ]
    own = [(way, metered) for action, way, metered in running if action.queue == queue.id]
    by_concurrency = by_rate = NEVER
    if queue.concurrency is not None:
        by_concurrency = queue.concurrency - sum(way != "handover" for way, _ in own)
    if queue.rate is not None and queue.per_ms is not None:
        # Read after the fires, so that one which begins meanwhile is counted twice rather than not at all.
        starts = change.rows.count_starts(
            queue.id, change.steady - queue.per_ms, change.steady + queue.per_ms
        )
        starts += sum(begun is queue for begun, _, _ in change.new_starts)
        by_rate = queue.rate - starts - sum(metered for _, metered in own)
    return by_concurrency, by_rate


def unmeter(change: Change, fire: Fire, began: bool = True) -> None:
    """Q2: the place that a metered fire kept in its queue's rate counts from now."""
    fire.metered = 0
    change.changed_fires[fire] = None
    change.ring_everyone()
    queue = change.queues.get(fire.action.queue)
    if began and queue is not None and queue.rate is not None:
        change.new_starts.append((queue, fire.id, fire.attempt))


def hold(change: Change, name: str, held: bool) -> None:
    """U17: let no fire of a queue start, or let them again. Freeing every queue frees each."""
    were_held = {queue.id for queue in change.queues.values() if queue.held}
    for each in sorted(change.queues) if name == EVERY_QUEUE and not held else [name]:
        queue = change.rows.queue_to_change(each)
        if bool(queue.held) != held:
            queue.held = int(held)
            change.log("held" if held else "freed", subject=each)
        _save(change, queue)
        change.queues[each] = queue
    _review_lateness(change, were_held)


def _review_lateness(change: Change, were_held: set[str]) -> None:
    """A2 and U17: a fire cannot turn late while its queue is held, and has its whole max_late again afterwards."""
    after_id = 0
    while page := change.rows.schedules_with_max_late(after_id, PAGE):
        for schedule in change.merge(page):
            for fire in change.each_open(schedule) if were_held else ():
                was_held = EVERY_QUEUE in were_held or fire.action.queue in were_held
                if was_held and fire.state == "waiting" and late_at(change, fire) != NEVER:
                    fire.freed = max(fire.freed or 0, change.wall)
                    change.revised_fires[fire] = None
                    change.log_attempt("spared", fire)
            restage(change, schedule)
        after_id = page[-1].id
        change.flush()


def limit(change: Change, name: str, concurrency: int | None, rate: int | None, per_ms: int) -> Queue:
    """U17: set both of a queue's limits. None is no limit."""
    if concurrency is not None and concurrency < 1:
        raise Refused("invalid_policy", f"concurrency is {concurrency}. Give 1 or more.")
    if rate is not None and not 1 <= rate <= MAX_RATE:
        raise Refused(
            "invalid_policy", f"The rate allows {rate:,} fires in its period. Give 1 to {MAX_RATE:,}."
        )
    if per_ms < 1:
        raise Refused("invalid_policy", f"The rate's period is {per_ms} ms. Give 1 or more.")
    queue, given = change.rows.queue_to_change(name), (concurrency, rate, None if rate is None else per_ms)
    if (queue.concurrency, queue.rate, queue.per_ms) != given:
        queue.concurrency, queue.rate, queue.per_ms = given
        change.log("limited", subject=name)
    _save(change, queue)
    return queue


def _save(change: Change, queue: Queue) -> None:
    change.rows.save_queue(queue)
    change.ring_everyone()
