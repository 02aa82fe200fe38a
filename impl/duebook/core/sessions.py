"""Sessions: how often one may be woken, and the commands that describe, stop and change them (S6, U11, U12, U19)."""

import attrs

from duebook.core.change import Change
from duebook.core.plan import Action
from duebook.core.records import Fire, Schedule, Session, readings_text
from duebook.core.staging import cut_off, restage_all, restage_prompts
from duebook.core.transitions import delete, end_waiting
from duebook.core.words import FireEnd
from duebook.errors import Refused, quoted

HOUR_MS, DAY_MS = 3_600_000, 86_400_000


def unstopped(change: Change, session_id: str) -> Session:
    session = change.session(session_id)
    if session.stopped:
        raise Refused("session_stopped", f"Session {quoted(session_id)} has been stopped. Use a new session.")
    return session


def usable_session(change: Change, session_id: str) -> Session:
    """A session that may own schedules and receive prompts."""
    session = unstopped(change, session_id)
    if session.child:
        raise Refused(
            "child_session",
            "A child session cannot own schedules. Ask the parent session to schedule this.",
        )
    return session


def admit(change: Change, session_id: str) -> None:
    """U2: refuse unless the session may have one more schedule."""
    usable_session(change, session_id)
    cap = change.limits.session_cap
    if sum(not schedule.ended for schedule in change.scope(session_id)) >= cap:
        raise Refused(
            "too_many_schedules",
            f"This session already has {cap} schedules, which is the most allowed. Delete one first.",
        )


def wake_for(change: Change, fire: Fire) -> bool:
    """S6: count a wake of the fire's session. If it has had all that it may, the fire is put off instead."""
    session, steady = change.session(fire.action.target), change.steady
    limits = [(change.limits.wakes_per_hour, HOUR_MS), (change.limits.wakes_per_day, DAY_MS)]
    limits, wakes = [(most, length) for most, length in limits if most > 0], session.wakes
    spent_ms = 0
    for most, length in limits:
        if len(recent := sorted(wake for wake in wakes if abs(steady - wake) < length)) >= most:
            spent_ms = max(spent_ms, recent[-most] + length - steady)
    if spent_ms:
        fire.ready = change.wall + spent_ms
        change.log_attempt("throttled", fire)
        change.notify()
        return False
    longest = max((length for _, length in limits), default=0)
    session.wakes_text = readings_text([wake for wake in (*wakes, steady) if abs(steady - wake) < longest])
    change.changed_sessions[session] = None
    return True


def describe(change: Change, session_id: str, resume: str | None, machine: str, child: bool) -> Session:
    """U11: record how a session is resumed, and whether it is another's child."""
    session = unstopped(change, session_id)
    is_new = session in change.changed_sessions
    change.renew(session)
    if is_new or (session.resume, session.machine, bool(session.child)) != (resume, machine, child):
        session.resume, session.machine, session.child = resume, machine, int(child)
        change.log("session", subject=session_id)
        restage_prompts(change, change.scope(session_id))
    return session


def stop(change: Change, session_id: str) -> None:
    """U12: end a session for good, and with it every prompt for it."""
    session = change.session(session_id)
    if session.stopped:
        return
    session.stopped = 1
    change.renew(session)
    change.news_for.add(session_id)
    change.log("stopped", subject=session_id)

    def ending(fire: Fire) -> tuple[FireEnd, str] | None:
        return ("cancelled", "stopped") if fire.action.session == session_id and not cut_off(fire) else None

    for schedule in change.scope(session_id):
        if schedule.session == session_id and not schedule.ended:
            delete(change, schedule)
        end_waiting(change, schedule, ending)


def delete_with_offspring(change: Change, schedule: Schedule) -> bool:
    """U8: delete a schedule. If it had a session of its own, so too whatever that session scheduled."""
    deleted, session = delete(change, schedule), schedule.session
    if session is not None and schedule.creator not in (None, session):
        for other in change.scope(session):
            if other.creator == session and not other.ended:
                delete_with_offspring(change, other)
    return deleted


def move(change: Change, schedule: Schedule, session_id: str) -> None:
    """U19: give a schedule, which has been advanced, to another session."""
    home = schedule.session if schedule.creator is None else schedule.creator
    if home is None:
        raise Refused(
            "invalid_action", f"Schedule {schedule.id} belongs to no session, so it cannot be moved."
        )
    if home == session_id:
        return
    if running := next((fire for fire in change.each_open(schedule) if fire.state == "running"), None):
        raise Refused(
            "fire_running",
            f"Fire {running.id} is running. Move its schedule when it has ended.",
        )
    admit(change, session_id)

    def moved(action: Action) -> Action:
        return attrs.evolve(action, target=session_id) if action.session == home else action

    terms = schedule.terms
    alarm = terms.on_failure and moved(terms.on_failure)
    schedule.terms = attrs.evolve(terms, action=moved(terms.action), on_failure=alarm)
    if schedule.creator is not None:
        schedule.creator = session_id
    for fire in change.each_open(schedule):
        if fire.action.session == home:
            fire.action, fire.failures = moved(fire.action), 0
            change.revised_fires[fire] = None
    change.redefined[schedule] = None
    change.log("moved", schedule, subject=session_id)
    restage_all(change, schedule)
