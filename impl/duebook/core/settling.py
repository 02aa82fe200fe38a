"""How an attempt ends: settled by its holder (rules T), or lost with it (L5)."""

from collections.abc import Sequence

from duebook.core.change import Change
from duebook.core.records import Fire, Holder, Outcome
from duebook.core.transitions import end_fire, end_waiting, expire, wait_again

COMMAND_WAYS = ("job", "check", "resume")
ERROR_IN_EVENT = 200


def settle_all(change: Change, holder: Holder | None, outcomes: Sequence[Outcome]) -> list[bool]:
    """T1: apply each outcome that is of a current attempt of this holder, and say which were."""
    if holder is None or not outcomes:
        return [False] * len(outcomes)
    change.load_fires([outcome.fire for outcome in outcomes])
    fires, lane, accepted = change.fires, "@" + holder.id, []
    for outcome in outcomes:
        fire = fires.get(outcome.fire)
        if fire is None or fire.lane != lane or fire.attempt != outcome.attempt:
            accepted.append(False)
            continue
        accepted.append(True)
        if fire.id == holder.suspect:
            holder.suspect = None
        _settle(change, fire, outcome)
    return accepted


def _settle(change: Change, fire: Fire, outcome: Outcome) -> None:
    if fire.schedule.end is not None:
        expire(change, fire.schedule)
    word = outcome.outcome
    if word == "returned":  # T4
        change.log("returned", fire.schedule, fire, attempt=fire.attempt)
        wait_again(change, fire)
        return
    if outcome.result is not None:
        fire.result = outcome.result
    fire.error = outcome.error
    fire.exit_code = outcome.exit_code
    if word == "failed":
        _fail(change, fire)
    elif word == "checked" and fire.way == "check":
        _check(change, fire, outcome)
    else:  # T2
        end_fire(change, fire, "delivered" if fire.way == "handover" or fire.way == "resume" else "completed")


def _fail(change: Change, fire: Fire) -> None:
    """T3: a failed attempt is tried again after a wait that doubles, until the retries are spent."""
    fire.failures += 1
    spent = fire.failures > fire.action.retries or (not fire.aside and fire.schedule.ended)
    if spent and fire.way in ("task", "job", "check"):
        end_fire(change, fire, "failed")
        return
    why = {"error": fire.error.strip()[-ERROR_IN_EVENT:]} if fire.error else {}
    change.log("retry", fire.schedule, fire, attempt=fire.attempt, reason=None, span=None, **why)
    backoff_ms = min(fire.action.backoff_ms << min(fire.failures - 1, 53), change.limits.max_backoff_ms)
    fire.ready = max(fire.due, change.wall + backoff_ms)
    wait_again(change, fire)


def _check(change: Change, fire: Fire, outcome: Outcome) -> None:
    """T5: a check has run. Either its prompt goes on to the session, or the fire ends quietly."""
    schedule, action = fire.schedule, fire.action
    last = action.until_success and outcome.passed
    changed = schedule.digest is not None and schedule.digest != outcome.digest
    wakes = last or (outcome.passed if action.check == "success" else changed)
    schedule.digest = outcome.digest
    change.redefined[schedule] = None
    if last and not schedule.ended:
        schedule.satisfied = 1
        schedule.next = None
        end_waiting(change, schedule, "cancelled", "satisfied", lambda f: f.checking and not f.aside)
    if not wakes:
        end_fire(change, fire, "completed", "quiet")
        return
    change.log("checked", schedule, fire, attempt=fire.attempt)
    fire.checking = 0
    fire.failures = 0
    wait_again(change, fire)


def lose(change: Change, fire: Fire, holder: Holder, reason: str) -> None:
    """L5: the holder of a running fire is gone, so the fire waits for another, unless that keeps happening."""
    expire(change, fire.schedule)
    blameless = fire.way == "task" and reason == "left"
    if not blameless and (holder.kind == "runner" or fire.way not in COMMAND_WAYS):
        fire.losses += 1
    change.log("lost", fire.schedule, fire, attempt=fire.attempt)
    if fire.losses > change.limits.lone_losses:
        fire.error = f"Its holder died or stalled in {fire.losses} attempts."
        end_fire(change, fire, "failed", "losses")
    else:
        wait_again(change, fire)
