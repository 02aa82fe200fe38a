"""T1 to T7: what an outcome does to its fire."""

from duebook_model.commands import Outcome
from duebook_model.draft import Draft
from duebook_model.leases import count_loss
from duebook_model.lifecycle import count_failure, cut_off, end_fire, expire_if_over, late_from, wait_again
from duebook_model.occurrences import scatter
from duebook_model.queues import stop_metering
from duebook_model.records import Fire


def current_attempt(d: Draft, holder: str, id: int, attempt: int) -> Fire | None:
    """T1: the fire, if this holder is running this attempt of it."""
    fire = d.fires.get(id)
    return fire if fire and (fire.state, fire.attempt, fire.holder) == ("running", attempt, holder) else None


def settle(d: Draft, holder: str, outcome: Outcome) -> bool:
    """T1: apply an outcome if it is of the current attempt, and say whether it was."""
    if (fire := current_attempt(d, holder, outcome.fire, outcome.attempt)) is None:
        return False
    word = outcome.outcome
    stop_metering(d, fire, may_have_begun=word != "returned")
    expire_if_over(d, fire.schedule)
    if word != "returned" and outcome.result is not None:
        fire = d.change_fire(fire.id, result=outcome.result)
    if fire.killed:
        end_fire(d, fire.id, "cancelled", "killed")
    elif word == "failed":
        _fail(d, fire)
    elif word == "returned":
        d.log_fire("returned", fire)
        wait_again(d, fire)
    elif word == "checked" and fire.way == "check":
        _take_check(d, fire, outcome)
    elif word == "fatal":
        end_fire(d, d.change_fire(fire.id, failures=fire.failures + 1).id, "failed", "fatal")
    elif word == "postponed":
        _postpone(d, fire, outcome.after_ms)
    elif word == "lost":
        count_loss(d, fire, d.running_fires(holder))
    else:
        end_fire(d, fire.id, "delivered" if fire.way in ("handover", "resume") else "completed")
    return True


def _fail(d: Draft, fire: Fire) -> None:
    """T3: try again after a wait, until the retries are spent."""
    fire = d.change_fire(fire.id, failures=fire.failures + 1)
    spent = fire.failures > fire.action.retries
    next_try, late = _next_try(d, fire, _backoff_ms(d, fire)), late_from(d, fire)
    too_late = late is not None and next_try >= late
    if fire.way in ("task", "job", "check") and (spent or too_late or cut_off(d, fire)):
        end_fire(d, fire.id, "failed")
        return
    d.retried = d.wall
    d.log_fire("stranded" if spent else "retry", fire)
    wait_again(d, d.change_fire(fire.id, ready=next_try))
    if spent and fire.ordinary and d.fires[fire.id].state == "waiting":
        count_failure(d, fire)


def _backoff_ms(d: Draft, fire: Fire) -> int:
    """T3: the wait doubles, and fires that fail together come back apart."""
    wait_ms: int = min(fire.action.backoff_ms * 2 ** (fire.failures - 1), d.limits.max_backoff_ms)
    if d.retried is not None and abs(d.wall - d.retried) < 1000:
        return wait_ms + scatter(fire.id + fire.failures) % (wait_ms // 2 + 1)
    return wait_ms


def _next_try(d: Draft, fire: Fire, wait_ms: int) -> int:
    """T3: a small step back of the clock is waited out."""
    return max(fire.ready, d.wall + wait_ms)


def _postpone(d: Draft, fire: Fire, after_ms: int) -> None:
    """T6: it uses no retry, so it has a bound of its own."""
    fire = d.change_fire(fire.id, postponements=fire.postponements + 1)
    if fire.postponements > d.limits.max_postponements:
        end_fire(d, fire.id, "failed", "postponements")
        return
    d.log_fire("postponed", fire)
    wait_again(d, d.change_fire(fire.id, ready=_next_try(d, fire, after_ms)))


def _take_check(d: Draft, fire: Fire, outcome: Outcome) -> None:
    """T5: a check has run. Either its prompt goes on to the session, or the fire ends quietly."""
    action, schedule = fire.action, d.schedules[fire.schedule]
    satisfies = action.until_success and outcome.passed
    news = satisfies or (action.check == "change" and schedule.digest not in (None, outcome.digest))
    wakes = news or (action.check == "success" and outcome.passed)
    d.change_schedule(schedule.id, digest=outcome.digest)
    if satisfies and not schedule.ended:
        d.change_schedule(schedule.id, satisfied=True)
        for other in d.waiting_fires(schedule.id):
            if other.ordinary and other.checking:
                end_fire(d, other.id, "cancelled", "satisfied")
    if wakes:
        d.log_fire("checked", fire)
        wait_again(d, d.change_fire(fire.id, checking=False, failures=0, news=news))
    else:
        end_fire(d, fire.id, "completed", "quiet")
