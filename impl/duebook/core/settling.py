"""How an attempt ends: settled by its holder (rules T), or lost with it (L4, L5)."""

from collections.abc import Sequence

from duebook.core.change import Change
from duebook.core.queues import unmeter
from duebook.core.records import Fire, Holder, Outcome, scatter
from duebook.core.staging import cut_off, late_at, restage
from duebook.core.transitions import count_failure, end_fire, end_waiting, expire, wait_again

COMMAND_WAYS = ("job", "check", "resume")
ERROR_IN_EVENT = 200
TOGETHER_MS = 1000
"""Retries that are this close are spread out."""

Begun = tuple[int, int]
"""A fire and its attempt, whose first line has run."""


def settle_all(
    change: Change, holder: Holder | None, begun: Sequence[Begun], outcomes: Sequence[Outcome]
) -> list[bool]:
    """T1: apply each outcome that is of a current attempt of this holder, and say which were."""
    if holder is None or not (outcomes or begun):
        return [False] * len(outcomes)
    change.load_fires([outcome.fire for outcome in outcomes] + [fire_id for fire_id, _ in begun])
    fires, lane, accepted = change.fires, "@" + holder.id, []
    for fire_id, attempt in begun:
        fire = fires.get(fire_id)
        if fire is not None and fire.metered and (fire.lane, fire.attempt) == (lane, attempt):
            unmeter(change, fire)
    for outcome in outcomes:
        fire = fires.get(outcome.fire)
        if fire is None or fire.lane != lane or fire.attempt != outcome.attempt:
            accepted.append(False)
            continue
        accepted.append(True)
        if fire.id == holder.suspect:
            holder.suspect = None
        _settle(change, holder, fire, outcome)
    if change.queues and any(queue.concurrency for queue in change.queues.values()):
        change.ring_everyone()
    return accepted


def _settle(change: Change, holder: Holder, fire: Fire, outcome: Outcome) -> None:
    word = outcome.outcome
    if fire.metered:
        unmeter(change, fire, began=word != "returned")
    if fire.schedule.end is not None:
        expire(change, fire.schedule)
    if word != "returned":
        if outcome.result is not None:
            fire.result = outcome.result
        fire.error = outcome.error
        fire.exit_code = outcome.exit_code
    if fire.killed:
        end_fire(change, fire, "cancelled", "killed")
    elif word == "ok" or (word == "checked" and fire.way != "check"):  # T2
        end_fire(change, fire, "delivered" if fire.way == "handover" or fire.way == "resume" else "completed")
    elif word == "failed":
        _fail(change, fire)
    elif word == "returned":  # T4
        change.log_attempt("returned", fire)
        wait_again(change, fire)
    elif word == "checked":
        _check(change, fire, outcome)
    elif word == "fatal":  # T6
        fire.failures += 1
        end_fire(change, fire, "failed", "fatal")
    elif word == "postponed":
        _postpone(change, fire, outcome.after_ms)
    else:  # T7
        blameworthy = fire.losses >= change.limits.lone_losses
        alone = blameworthy and not any(f is not fire and f.way == "task" for f in change.held_by(holder))
        _count_loss(change, fire, alone, outcome.error)


def _next_try(change: Change, fire: Fire, wait_ms: int) -> int:
    return max(fire.ready, change.wall + wait_ms)


def _log_with_error(change: Change, kind: str, fire: Fire, error: str | None) -> None:
    why = {"error": error.strip()[-ERROR_IN_EVENT:]} if error else {}
    change.log_attempt(kind, fire, **why)


def _fail(change: Change, fire: Fire) -> None:
    """T3: a failed attempt is tried again after a wait that doubles, until the retries are spent."""
    rows = change.rows
    fire.failures += 1
    wait_ms = min(fire.action.backoff_ms << min(fire.failures - 1, 53), change.limits.max_backoff_ms)
    if rows.retried_ms is not None and abs(change.wall - rows.retried_ms) < TOGETHER_MS:
        wait_ms += scatter(fire.id + fire.failures) % (wait_ms // 2 + 1)
    next_try = _next_try(change, fire, wait_ms)
    spent = fire.failures > fire.action.retries
    if fire.way in ("task", "job", "check") and (spent or cut_off(fire) or next_try >= late_at(change, fire)):
        end_fire(change, fire, "failed")
        return
    rows.retried_ms, fire.ready = change.wall, next_try
    _log_with_error(change, "stranded" if spent else "retry", fire, fire.error)
    if spent:
        change.notify()
    wait_again(change, fire)
    if spent and fire.state == "waiting" and not fire.aside:
        count_failure(change, fire)
        restage(change, fire.schedule)


def _postpone(change: Change, fire: Fire, after_ms: int) -> None:
    """T6: the attempt asks for another at a time of its choosing, which uses no retry."""
    fire.postponements += 1
    change.revised_fires[fire] = None
    if fire.postponements > (most := change.limits.max_postponements):
        fire.error = "\n".join(
            filter(None, [fire.error, f"It asked to be tried again more than {most} times."])
        )
        end_fire(change, fire, "failed", "postponements")
    else:
        fire.ready = _next_try(change, fire, after_ms)
        _log_with_error(change, "postponed", fire, fire.error)
        wait_again(change, fire)


def _check(change: Change, fire: Fire, outcome: Outcome) -> None:
    """T5: a check has run. Either its prompt goes on to the session, or the fire ends quietly."""
    schedule, action = fire.schedule, fire.action
    last = action.until_success and outcome.passed
    changed = schedule.digest is not None and schedule.digest != outcome.digest
    news = last or (changed and action.check == "change")
    schedule.digest = outcome.digest
    change.redefined[schedule] = None
    if last and not schedule.ended:
        schedule.satisfied = 1
        schedule.next = None
        end_waiting(
            change, schedule, lambda f: ("cancelled", "satisfied") if f.checking and not f.aside else None
        )
    if not (news or (outcome.passed and action.check == "success")):
        end_fire(change, fire, "completed", "quiet")
        return
    change.log_attempt("checked", fire)
    fire.checking, fire.failures, fire.news = 0, 0, int(news)
    change.revised_fires[fire] = None
    wait_again(change, fire)


def lose_all(change: Change, holder: Holder, reason: str) -> None:
    """L4: the holder is gone, so its running fires wait for another."""
    fires = change.held_by(holder)
    tasks = sum(fire.way == "task" for fire in fires)
    for fire in fires:
        if fire.metered:
            unmeter(change, fire)
        expire(change, fire.schedule)
        never_started = fire.way in COMMAND_WAYS and holder.kind != "runner"
        if fire.killed:
            end_fire(change, fire, "cancelled", "killed")
        elif never_started or (fire.way == "task" and reason == "left"):
            change.log_attempt("lost", fire)
            wait_again(change, fire)
        else:
            _count_loss(change, fire, alone=tasks == 1)
    if fires and change.queues:
        change.ring_everyone()


def _count_loss(change: Change, fire: Fire, alone: bool, cause: str | None = None) -> None:
    """L5: a fire that keeps being lost fails. A task is blamed only if no other was running beside it."""
    fire.losses += 1
    _log_with_error(change, "lost", fire, cause)
    if fire.losses > change.limits.lone_losses and (alone or fire.way != "task"):
        fire.error = cause or f"Its holder died or stalled in {fire.losses} attempts."
        end_fire(change, fire, "failed", "losses")
    else:
        wait_again(change, fire)
