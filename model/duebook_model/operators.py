"""U13 to U19: the commands with which an operator steps in."""

from itertools import chain, islice

from attrs import evolve

from duebook_model import plans, queues, sessions, users
from duebook_model.commands import Backfill, Cancel, Dismiss, Hold, Kill, Limit, Move, Reply, Restore, Retry
from duebook_model.draft import Draft
from duebook_model.lifecycle import late_from, make_fire, reopen
from duebook_model.occurrences import not_excluded
from duebook_model.records import OPEN, Action, Fire, Queue


def _prepare(d: Draft, id: int) -> str | None:
    """U13: make a schedule ready for a replay, or return the code that says why it cannot have one."""
    schedule = users.advanced(d, id)
    if schedule.sealed:
        return "schedule_ended"
    if sessions.stopped(d, schedule.plan.action):
        return "session_stopped"
    if schedule.state == "paused":
        return "schedule_paused"
    if schedule.ended and schedule.state != "expired":
        reopen(d, id, "active")
        if not schedule.once:
            d.change_schedule(id, cursor=min(schedule.cursor, d.mark), began=min(schedule.began, d.mark))
    return None


def retry(d: Draft, c: Retry) -> Reply:
    """U14: for each fire that did not succeed, make a rerun or say why there can be none."""
    existing = set(d.fires)
    return {"fires": [_rerun(d, id) if id in existing else "fire_not_found" for id in c.fires]}


def _rerun(d: Draft, id: int) -> int | str:
    """U14: the new fire's id, or a refusal's code."""
    fire = d.fires[id]
    if not fire.ordinary or fire.state not in ("failed", "missed", "cancelled"):
        return "not_retriable"
    if fire.handled == "retried":
        return "already_retried"
    if refusal := _prepare(d, fire.schedule):
        return refusal
    d.change_fire(id, handled="retried")
    action = d.schedules[fire.schedule].plan.action
    return make_fire(d, fire.schedule, "rerun", action, cause=id, due=fire.due, count=fire.count).id


def backfill(d: Draft, c: Backfill) -> Reply:
    """U15: make a fire for each past instant of the rule in a range."""
    if refusal := _prepare(d, c.id):
        d.refuse("U13", refusal)
    schedule, cap = d.schedules[c.id], d.limits.backfill_cap
    plan = schedule.plan
    runs = not_excluded(plan.rule, schedule.anchor, plan.exclude, c.start - 1, min(c.until - 1, d.wall))
    instants = list(islice(chain.from_iterable(runs), cap + 1))
    if not instants:
        d.refuse("U15", "empty_window")
    if len(instants) > cap:
        d.refuse("U15", "too_many_fires")
    fires = [make_fire(d, c.id, "backfill", plan.action, due=instant, count=1) for instant in instants]
    return {"fires": [fire.id for fire in fires]}


def kill(d: Draft, c: Kill) -> Reply:
    """U16: a running fire ends only when its holder has stopped it, so nothing starts beside it."""
    fire = users.named_fire(d, c.fire)
    if fire.state not in OPEN:
        d.refuse("U16", "fire_ended")
    if fire.state == "waiting":
        return users.cancel(d, Cancel(c.fire))
    if not fire.killed:
        d.log_fire("killed", d.change_fire(fire.id, killed=True))
    return {}


def dismiss(d: Draft, c: Dismiss) -> Reply:
    """U16: note that somebody has seen these failures."""
    dismissed = 0
    for id in c.fires:
        if (fire := d.fires.get(id)) and fire.state == "failed" and fire.handled is None:
            d.log("dismissed", d.change_fire(id, handled="dismissed").schedule, fire=id)
            dismissed += 1
    return {"dismissed": dismissed}


def hold(d: Draft, c: Hold) -> Reply:
    """U17: let no fire of a queue start, or let them again."""
    held = [fire for fire in d.open.values() if queues.held(d, fire.action.queue)]
    for name in sorted(d.queues) if c.queue == "*" and not c.held else [c.queue]:
        queue = d.queues.get(name, Queue(name))
        if queue.held != c.held:
            _put_queue(d, evolve(queue, held=c.held))
            d.log("held" if c.held else "freed", subject=name)
    for fire in sorted(held, key=lambda fire: (fire.schedule, fire.id)):
        if fire.state == "waiting" and late_from(d, fire) is not None:
            _spare(d, fire)
    return {}


def _spare(d: Draft, fire: Fire) -> None:
    """U17: its queue is no longer held, so its lateness counts from now."""
    d.log_fire("spared", d.change_fire(fire.id, freed=max(fire.freed or 0, d.wall)))


def limit(d: Draft, c: Limit) -> Reply:
    """U17: set how many of a queue's fires may run at once, and how often one may start."""
    counts = [count for count in (c.concurrency, c.rate, c.per_ms) if count is not None]
    if min(counts) < 1 or (c.rate or 0) > 10_000:
        d.refuse("U17", "invalid_policy")
    old = d.queues.get(c.queue, Queue(c.queue))
    new = evolve(old, concurrency=c.concurrency, rate=c.rate, per_ms=c.per_ms)
    if c.rate is None:
        new = evolve(new, per_ms=None, starts=())
    if new != old:
        _put_queue(d, new)
        d.log("limited", subject=c.queue)
    return {}


def _put_queue(d: Draft, queue: Queue) -> None:
    """A queue has a record only while it is held or has a limit."""
    d.queues[queue.id] = queue
    if queue == Queue(queue.id):
        del d.queues[queue.id]


def restore(d: Draft, c: Restore) -> Reply:
    """U18: go on above every id that the store can have given out since its backup."""
    d.last_schedule, d.last_fire = max(d.last_schedule, c.floor), max(d.last_fire, c.floor)
    return {}


def move(d: Draft, c: Move) -> Reply:
    """U19: give a schedule, with its waiting prompts, to another session."""
    plan = users.unended(d, c.id).plan
    home = plan.action.session if plan.creator is None else plan.creator
    if home is None:
        d.refuse("U19", "invalid_action")
    if home == c.session:
        return {}
    if any(fire.state == "running" for fire in d.open_fires(c.id)):
        d.refuse("U19", "fire_running")
    plans.admit(d, c.session)

    def moved(action: Action) -> Action:
        return evolve(action, target=c.session) if action.session == home else action

    creator = None if plan.creator is None else c.session
    on_failure = None if plan.on_failure is None else moved(plan.on_failure)
    d.change_schedule(
        c.id, plan=evolve(plan, action=moved(plan.action), on_failure=on_failure, creator=creator)
    )
    for fire in d.waiting_fires(c.id):
        if fire.action.session == home:
            d.change_fire(fire.id, action=moved(fire.action), failures=0)
    d.log("moved", c.id, subject=c.session)
    return {}
