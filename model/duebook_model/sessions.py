"""S1 to S6: whether and how a prompt can get to its session."""

from attrs import evolve

from duebook_model.commands import Step
from duebook_model.draft import Draft
from duebook_model.queues import recent
from duebook_model.records import Action, Fire, Holder, Schedule, Session

DELIVERIES = {
    "idle": ("followup", "steer", "interrupt"),
    "step": ("steer", "interrupt"),
    "tool": ("interrupt",),
    None: (),
}


def is_host(c: Step) -> bool:
    return c.session is not None or bool(c.patterns)


def serves(host: Holder | Step, session: str | None) -> bool:
    """S1: whether the host delivers this session's prompts."""
    return session is not None and (
        session == host.session
        or any(
            session.startswith(pattern.prefix) and session[len(pattern.prefix) :].endswith(pattern.suffix)
            for pattern in host.patterns
        )
    )


def in_scope(host: Step, schedule: Schedule) -> bool:
    """S1: whether the schedule prompts, or was made by, a session that the host serves."""
    return serves(host, schedule.plan.action.session) or serves(host, schedule.plan.creator)


def live(d: Draft, session: str) -> bool:
    """S1: whether some host serves the session."""
    return any(serves(holder, session) for holder in d.holders.values())


def stopped(d: Draft, action: Action) -> bool:
    return action.kind == "prompt" and d.sessions[action.target].stopped


def need(d: Draft, session: str) -> Session:
    """S2: the session's record, made if there is none."""
    if session not in d.sessions:
        renew(d, Session(session))
    return d.sessions[session]


def renew(d: Draft, session: Session) -> None:
    """S2: store the record, to be kept for a while even if nothing uses it."""
    d.sessions[session.id] = evolve(session, keep=d.age + d.limits.keep_keys_ms)


def check_may_own(d: Draft, name: str) -> None:
    """W1, U2: neither a stopped session nor a child has a host or new schedules."""
    session = need(d, name)
    if session.stopped:
        d.refuse("S1", "session_stopped")
    if session.child:
        d.refuse("S1", "child_session")


def reachable(d: Draft, fire: Fire) -> bool:
    """S3: whether the fire's session is live, or can still be resumed for it."""
    session = d.sessions[fire.action.target]
    if live(d, session.id):
        return True
    return session.resume is not None and fire.failures <= fire.action.retries


def resumable(d: Draft, fire: Fire) -> bool:
    """S4: a cold session is resumed for one fire at a time."""
    session = fire.action.target
    if live(d, session) or not reachable(d, fire):
        return False
    return not any(
        other.state == "running" and other.way == "resume" and other.action.session == session
        for other in d.open.values()
    )


def handed_over(d: Draft, c: Step, fire: Fire) -> bool:
    """S5: whether the host can take this prompt at the boundary that it has come to."""
    session = fire.action.session
    if not serves(c, session) or fire.checking or fire.action.delivery not in DELIVERIES[c.boundary]:
        return False
    return session not in c.busy


def wake_up(d: Draft, fire: Fire) -> bool:
    """S6: count a waking of the fire's session. If that is spent, put the fire off instead, and return False."""
    session = d.sessions[fire.action.target]
    limits = [(d.limits.wakes_per_hour, 3_600_000), (d.limits.wakes_per_day, 86_400_000)]
    spent_ms, longest_ms = 0, 0
    for most, length_ms in limits:
        if most > 0:
            longest_ms = length_ms
            if len(wakes := recent(d, session.wakes, length_ms)) >= most:
                spent_ms = max(spent_ms, sorted(wakes)[-most] + length_ms - d.steady)
    if spent_ms:
        d.log_fire("throttled", d.change_fire(fire.id, ready=d.wall + spent_ms))
        return False
    d.sessions[session.id] = evolve(session, wakes=tuple(recent(d, (*session.wakes, d.steady), longest_ms)))
    return True
