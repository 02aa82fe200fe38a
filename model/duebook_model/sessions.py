"""S1 to S5: whether and how a prompt can get to its session."""

from duebook_model.draft import Draft
from duebook_model.records import Action, Fire, Session

DELIVERIES = {
    "idle": ("followup", "steer", "interrupt"),
    "step": ("steer", "interrupt"),
    "tool": ("interrupt",),
    None: (),
}


def live(d: Draft, session: str) -> bool:
    """S1."""
    return any(holder.session == session for holder in d.holders.values())


def stopped(d: Draft, action: Action) -> bool:
    return action.kind == "prompt" and d.sessions[action.target].stopped


def need(d: Draft, session: str) -> Session:
    """S2."""
    if session not in d.sessions:
        d.reach("S2")
        d.sessions[session] = Session(session)
    return d.sessions[session]


def check_may_own(d: Draft, name: str) -> None:
    """W1, U2: neither a stopped session nor a child has a host or new schedules."""
    session = need(d, name)
    if session.stopped:
        d.refuse("S1", "session_stopped")
    if session.child:
        d.refuse("S1", "child_session")


def reachable(d: Draft, fire: Fire) -> bool:
    """S3."""
    session = d.sessions[fire.action.target]
    if live(d, session.id):
        return True
    if session.resume is not None:
        d.edge("S3 retries", fire.failures - fire.action.retries)
    return session.resume is not None and fire.failures <= fire.action.retries


def resumable(d: Draft, fire: Fire) -> bool:
    """S4."""
    session = fire.action.target
    if live(d, session) or not reachable(d, fire):
        return False
    d.reach("S4")
    return not any(
        other.state == "running" and other.way == "resume" and other.action.session == session
        for other in d.open.values()
    )


def handed_over(fire: Fire, session: str, boundary: str | None) -> bool:
    """S5."""
    return (
        fire.action.session == session and not fire.checking and fire.action.delivery in DELIVERIES[boundary]
    )
