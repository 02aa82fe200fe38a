"""The commands that describe and stop a session (U11, U12)."""

from duebook.core.change import Change
from duebook.core.records import Session
from duebook.core.staging import restage_session
from duebook.core.transitions import delete, end_waiting
from duebook.errors import Refused, quoted


def usable_session(change: Change, session_id: str) -> Session:
    """A session that may own schedules and receive prompts."""
    session = _unstopped(change, session_id)
    if session.child:
        raise Refused(
            "child_session",
            "A child session cannot own schedules. Ask the parent session to schedule this.",
        )
    return session


def describe(change: Change, session_id: str, resume: str | None, machine: str, child: bool) -> Session:
    """U11: record how a session is resumed, and whether it is another's child."""
    session = _unstopped(change, session_id)
    is_new = session in change.changed_sessions
    if is_new or (session.resume, session.machine, bool(session.child)) != (resume, machine, child):
        session.resume, session.machine, session.child = resume, machine, int(child)
        change.changed_sessions[session] = None
        change.log("session", subject=session_id)
        restage_session(change, session_id)
    return session


def stop(change: Change, session_id: str) -> None:
    """U12: end a session for good, and with it every prompt for it."""
    session = change.session(session_id)
    if session.stopped:
        return
    session.stopped = 1
    change.changed_sessions[session] = None
    change.news_for.add(session_id)
    change.log("stopped", subject=session_id)
    for schedule in change.scope(session_id):
        if schedule.session == session_id:
            delete(change, schedule)
        end_waiting(change, schedule, "cancelled", "stopped", lambda fire: fire.action.session == session_id)


def _unstopped(change: Change, session_id: str) -> Session:
    session = change.session(session_id)
    if session.stopped:
        raise Refused("session_stopped", f"Session {quoted(session_id)} has been stopped. Use a new session.")
    return session
