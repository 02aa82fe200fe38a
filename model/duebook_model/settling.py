"""T1 to T5: what an outcome does to its fire."""

from duebook_model.commands import Outcome
from duebook_model.draft import Draft
from duebook_model.lifecycle import end_fire, expire_if_over, wait_again
from duebook_model.records import Fire


def settle(d: Draft, holder: str, outcome: Outcome) -> bool:
    """T1."""
    fire = d.fires.get(outcome.fire)
    if fire is None or (fire.state, fire.attempt, fire.holder) != ("running", outcome.attempt, holder):
        d.reach("T1 stale")
        return False
    expire_if_over(d, fire.schedule)
    if outcome.outcome != "returned" and outcome.result is not None:
        fire = d.change_fire(fire.id, result=outcome.result)
    if outcome.outcome == "failed":
        _fail(d, fire)
    elif outcome.outcome == "returned":
        d.reach("T4")
        d.log_fire("returned", fire)
        wait_again(d, fire)
    elif outcome.outcome == "checked" and fire.way == "check":
        _take_check(d, fire, outcome)
    else:
        d.reach("T2")
        end_fire(d, fire.id, "delivered" if fire.way in ("handover", "resume") else "completed")
    return True


def _fail(d: Draft, fire: Fire) -> None:
    """T3."""
    fire = d.change_fire(fire.id, failures=fire.failures + 1)
    d.edge("T3 retries", fire.failures - fire.action.retries)
    last_chance = fire.failures > fire.action.retries or (fire.ordinary and d.schedules[fire.schedule].ended)
    if fire.way in ("task", "job", "check") and last_chance:
        d.reach("T3 failed")
        end_fire(d, fire.id, "failed")
        return
    backoff_ms = fire.action.backoff_ms * 2 ** (fire.failures - 1)
    d.reach("T3 longest wait" if backoff_ms > d.limits.max_backoff_ms else "T3 retry")
    d.log_fire("retry", fire)
    wait_again(
        d, d.change_fire(fire.id, ready=max(fire.due, d.wall + min(backoff_ms, d.limits.max_backoff_ms)))
    )


def _take_check(d: Draft, fire: Fire, outcome: Outcome) -> None:
    """T5."""
    action, schedule = fire.action, d.schedules[fire.schedule]
    satisfies = action.until_success and outcome.passed
    wakes = (
        (action.check == "success" and outcome.passed)
        or (action.check == "change" and schedule.digest not in (None, outcome.digest))
        or satisfies
    )
    d.change_schedule(schedule.id, digest=outcome.digest)
    if satisfies and not schedule.ended:
        d.reach("T5 satisfied")
        d.change_schedule(schedule.id, satisfied=True)
        for other in d.waiting_fires(schedule.id):
            if other.ordinary and other.checking:
                end_fire(d, other.id, "cancelled", "satisfied")
    if wakes:
        d.reach("T5 wakes")
        d.log_fire("checked", fire)
        wait_again(d, d.change_fire(fire.id, checking=False, failures=0))
    else:
        d.reach("T5 quiet")
        end_fire(d, fire.id, "completed", "quiet")
