"""A command that brings work forward must ring those who sleep. Without the ring it waits for their next poll."""

from collections.abc import Iterator, Sequence

from duebook.core.change import Change
from duebook.core.lanes import HELD, IN_LINE, INBOX
from duebook.core.records import EVERY_QUEUE, NEVER, Fire, Holder, Schedule
from duebook_fuzz.subject.snapshot import Snapshot
from duebook_fuzz.trace import Failure

Times = dict[tuple[str | None, str], int]
"""When some work is due, by who would do it (a session's host, or None for a worker) and what it is."""


def check_ports(announced: list[Change], ports: list[int], sender: str | None, snapshot: Snapshot) -> None:
    """On SQLite, the doorbell of each other holder whom the news concerns is rung."""
    for change in announced:
        for holder in snapshot.holders if change.news or change.news_for else ():
            if holder.id != sender and holder.port not in ports and change.concerns(holder.session):
                raise Failure("ring", f"there is news for {holder.id}, and its doorbell is not rung")


def check_rings(announced: list[Change], sender: str | None, snapshot: Snapshot) -> None:
    """`announced` is what the command gave to the store to ring about."""
    for queue in _opened_queues(snapshot) if snapshot.earlier_queues else ():
        for waiting in snapshot.fires.records.values():
            if queue in (waiting.action.queue, EVERY_QUEUE) and waiting.state == "waiting":
                asleep = {None, *[holder.session for holder in snapshot.holders if holder.id != sender]}
                _require_rings(
                    announced, waiting, {}, {k: at for k, at in _of_fire(waiting).items() if k[0] in asleep}
                )
    for old_session, session in snapshot.sessions.changes:
        stopped = session and session.stopped and not (old_session and old_session.stopped)
        if session and stopped and not any(change.concerns(session.id) for change in announced):
            raise Failure("ring", f"session {session.id} was stopped with no ring for its hosts")
    for old_schedule, schedule in snapshot.schedules.changes:
        if schedule and (times := _of_schedule(schedule)):
            _require_rings(announced, schedule, _of_schedule(old_schedule) if old_schedule else {}, times)
    for old_fire, fire in snapshot.fires.changes:
        if fire and (times := _of_fire(fire)):
            hosts = [each for each in snapshot.holders if each.patterns and each.id != sender]
            before = _of_fire(old_fire, hosts) if old_fire else {}
            _require_rings(announced, fire, before, _of_fire(fire, hosts) if hosts else times)


def _opened_queues(snapshot: Snapshot) -> Iterator[str]:
    """Those in which a hold or a limit stands less in the way than it did."""
    now = {queue["id"]: queue for queue in snapshot.queues}
    for old in snapshot.earlier_queues:
        new = now.get(old["id"], {})
        freed = old["held"] and not new.get("held")
        if freed or any(
            old[limit] and old[limit] < (new.get(limit) or NEVER) for limit in ("concurrency", "rate")
        ):
            yield old["id"]
    for before, fire in snapshot.fires.changes:
        if before and before.state == "running" and (queue := now.get(before.action.queue)):
            ended = fire is None or (fire.state, fire.attempt) != ("running", before.attempt)
            # Until a metered fire has begun, nobody can tell when its place in the rate comes free.
            begun = before.metered and (ended or (fire and not fire.metered))
            if begun or (ended and queue["concurrency"] and before.way != "handover"):
                yield queue["id"]


def _require_rings(announced: list[Change], record: Schedule | Fire, before: Times, after: Times) -> None:
    for (session, what), at in after.items():
        sooner = at < before.get((session, what), NEVER)
        if sooner and not any(change.concerns(session) for change in announced):
            work = f"the {what} of {type(record).__name__.lower()} {record.id}"
            raise Failure("ring", f"{work} came forward with no ring for {session or 'the workers'}")


def _of_schedule(schedule: Schedule) -> Times:
    if schedule.ended:
        return {}
    due = schedule.next_due if schedule.state == "active" else schedule.resume_at
    return {
        (None, what): at for what, at in (("next occurrence", due), ("end", schedule.end)) if at is not None
    }


def _of_fire(fire: Fire, hosts: Sequence[Holder] = ()) -> Times:
    """`hosts` serve sessions by patterns, and are rung under their own session, or with the workers."""
    times: Times = {}
    if fire.state == "running" and fire.killed and fire.way != "handover":
        times[None, "kill"] = 0
    if fire.state == "waiting" and fire.lane not in (HELD, IN_LINE):
        if fire.lane != INBOX:
            times[None, f"start in lane {fire.lane}"] = fire.ready
        if fire.action.session is not None and not fire.checking:
            times[fire.action.session, "handover"] = fire.ready
            for host in hosts:
                if host.serves(fire.action.session):
                    times[host.session, "handover"] = fire.ready
    return times
