"""What a waiting fire waits for, in words."""

from duebook.core.change import Change
from duebook.core.records import EVERY_QUEUE, Fire
from duebook.core.waiting import Cause, what_it_waits_for
from duebook.report.remedies import Remedy
from duebook.store.transaction import Transaction
from duebook.time.durations import format_duration
from duebook.time.instants import format_human
from duebook.values import session_name


def end_of_maintenance(queue: str) -> Remedy:
    return Remedy("End it", ("resume", "--all") if queue == EVERY_QUEUE else ("resume", "--queue", queue))


def queue_words(queue: str) -> str:
    return "all queues" if queue == EVERY_QUEUE else f"queue {queue}"


def waits_for(transaction: Transaction, fire_id: int, zone: str | None = None) -> tuple[Cause, str] | None:
    """The cause, and words that can follow "It waits for". None if the fire is not waiting."""
    if not transaction.bare_fires([fire_id], {}):
        return None
    fire: Fire = (change := Change(transaction)).fire(fire_id)
    if (wait := what_it_waits_for(change, fire)) is None:
        return None
    until = "" if wait.until is None else format_human(wait.until, zone or fire.schedule.terms.zone)
    queue = change.queues.get(fire.action.queue)
    match wait.cause:
        case "approval":
            words = f"your approval of its command: duebook approve {fire.schedule.id}"
        case "pause":
            words = f"its schedule's pause to end{until and f', at {until}'}"
        case "earlier_fire":
            words = f"{f'fire {wait.fire}' if wait.fire else 'an earlier fire'} of its schedule to end"
        case "lock":
            words = f"the lock {wait.name}" + (f", behind fire {wait.fire}" if wait.fire else "")
        case "time":
            words = f"its {'next attempt' if fire.attempt else 'time'}, at {until}"
        case "maintenance":
            name = wait.name or EVERY_QUEUE
            words = f"the maintenance of {queue_words(name)} to end: {end_of_maintenance(name).typed}"
        case "session":
            live = any(holder.serves(wait.name) for holder in transaction.holders)
            words = f"session {session_name(wait.name or '')}{' to finish its turn' if live else ', which is cold'}"
        case "concurrency" if queue is not None:
            words = f"a place in queue {queue.id}, whose concurrency is {queue.concurrency}"
        case "rate" if queue is not None:
            words = f"the rate of queue {queue.id}, {queue.rate} in {format_duration(queue.per_ms or 0)}"
        case _:
            words = f"a worker of queue {wait.name} that serves it and has room"
    return wait.cause, words
