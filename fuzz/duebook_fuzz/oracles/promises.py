"""Promises 2 to 7 of SPEC.md, judged by what a user would see.

The invariants check that the rules do nothing forbidden. These check that the rules are any good: both the model
and the product can keep every rule and still fail here. They keep no memory, so a search can call them on any
edge. Those that need a memory or true time are in `true_time`.
"""

from collections import Counter
from collections.abc import Callable

from duebook_fuzz.oracles import occurrences
from duebook_fuzz.oracles.change import OPEN, ORDINARY, UNENDED, Change, is_held, room_of
from duebook_fuzz.trace import Json, require
from duebook_model import from_json
from duebook_model.records import Fire, Plan

# P2: a schedule runs its present action


def every_attempt_runs_the_present_action(change: Change) -> None:
    for fire in change.started:
        if fire.kind in ORDINARY:
            present = change.schedules[fire.schedule].plan.action
            require(fire.action == present, "P2", "an action that was edited away has started", fire)


def no_fire_waits_for_a_worker_of_the_old_release(change: Change) -> None:
    """After a deploy nobody serves the old name, so such a fire would block its schedule for ever."""
    touched = {each.id for each in change.changed_schedules} | {f.schedule for f in change.changed_fires}
    for fire in change.open:
        if fire.state == "waiting" and fire.kind in ORDINARY and fire.schedule in touched:
            present = change.schedules[fire.schedule].plan.action
            require(fire.action == present, "P2", "a fire waits with an action that was edited away", fire)


def a_failed_resume_silences_no_later_occurrence(change: Change) -> None:
    for event in change.events:
        schedule = change.schedules.get(event.schedule or 0)
        if schedule and event.fire and event.count and schedule.plan.overlap == "coalesce":
            first = next((f for f in change.open if f.schedule == schedule.id and f.kind in ORDINARY), None)
            if first and first.state == "waiting" and first.action.kind == "prompt" and not first.checking:
                # Later in this very command it may have failed once more, or been edited to fewer retries.
                failed_now = first.id in change.settled or change.logged("edited")
                given_up = first.failures > first.action.retries and not failed_now
                require(
                    not given_up, "P2", "a new occurrence waits behind a resume that nobody will try", first
                )


def no_prompt_is_given_up_in_silence(change: Change) -> None:
    for fire in change.changed_fires:
        old = change.old_fires.get(fire.id)
        if old and fire.state == "waiting" and _has_no_resume_left(fire) and not _has_no_resume_left(old):
            told = any((event.kind, event.fire) == ("stranded", fire.id) for event in change.events)
            require(told or not change.is_logged, "P2", "a prompt is stranded, and nobody is told", fire)


def _has_no_resume_left(fire: Fire) -> bool:
    return fire.action.kind == "prompt" and not fire.checking and fire.failures > fire.action.retries


def a_hold_makes_no_fire_late(change: Change) -> None:
    """While its queue is held it is not dropped for being late, and afterwards it has its whole time again."""
    for fire in change.open if change.command["command"] == "hold" else ():
        freed = is_held(change.before, fire) and not is_held(change.after, fire)
        bounded = change.schedules[fire.schedule].plan.max_late_ms is not None and not fire.news
        if freed and bounded and (fire.state, fire.kind) == ("waiting", "occurrence"):
            counts_from = max(fire.due, fire.freed or 0)
            require(counts_from >= change.wall, "P2", "the time of a hold counts as lateness", fire)
    for event in change.events:
        if (event.kind, event.reason) == ("missed", "late") and (late := change.fires.get(event.fire or 0)):
            require(not is_held(change.after, late), "P2", "a held fire was dropped for being late", late)


def a_worker_with_room_takes_what_is_due(change: Change) -> None:
    """A task that costs more than the room must not starve (P2), nor one queue wait for another's trouble (P5)."""
    offer = change.command.get("offer")
    if not offer or change.is_host or offer.get("most") is not None or not change.is_logged:
        return
    # A fire that was chosen and then could not start has taken room all the same.
    if any(event.kind in ("missed", "cancelled", "shifted", "throttled") for event in change.events):
        return
    if any(
        fire.way == "resume" for fire in change.started
    ):  # and another for its session may have been chosen
        return
    mine = [
        fire for fire in change.open if fire.state == "running" and fire.holder == change.command["holder"]
    ]
    if any(fire.way == "task" and fire.losses >= max(1, change.limits.lone_losses) for fire in mine):
        return  # a task that has been in that many crashes is tried alone
    busy = {fire.action.queue for fire in change.started} | {queue.id for queue in change.after.queues}
    for fire in change.open if "*" not in busy else ():
        room = room_of(offer, fire.action.queue)
        if room > 0 and fire.action.queue not in busy and _is_due(change, fire):
            cost = _cost(change, offer, fire)
            if cost is not None:
                require(cost <= room, "P2", "a fire that costs more than the room does not start", fire)
                require(False, "P5", "a fire waits, though its own queue has room and no trouble", fire)


def _is_due(change: Change, fire: Fire) -> bool:
    """Whether nothing about the fire, its schedule or its lock is a reason to wait."""
    schedule, action = change.schedules[fire.schedule], fire.action
    if fire.state != "waiting" or change.wall < fire.ready or not action.approved or action.lock is not None:
        return False
    if fire.losses >= min(2, max(1, change.limits.lone_losses)):
        return False
    return fire.kind not in ORDINARY or (schedule.state == "active" and not change.overlaps(fire))


def _cost(change: Change, offer: Json, fire: Fire) -> int | None:
    """None unless the worker plainly serves the fire."""
    if fire.action.kind == "task":
        cost: int | None = offer.get("tasks", {}).get(fire.action.target)
        return cost
    if fire.action.kind == "prompt" and not fire.checking:
        session = change.sessions[fire.action.target]
        resuming = any(
            (f.state, f.way, f.action.target) == ("running", "resume", session.id) for f in change.open
        )
        if (
            session.resume is None
            or resuming
            or change.is_live(session.id)
            or fire.failures > fire.action.retries
        ):
            return None
    return offer.get("command_cost", 1) if offer.get("machine") == "*" else None


# P3: nothing runs that nobody asked for, and a wrong clock takes nothing away


def a_postponed_one_shot_does_not_run_at_its_old_time(change: Change) -> None:
    for schedule in change.changed_schedules:
        was = change.old_schedules.get(schedule.id)
        if was and was.plan.rule.kind == "once" and was.anchor != schedule.anchor:
            for fire in change.open:
                of_old_time = fire.schedule == schedule.id and fire.occurrence == was.anchor
                waits = of_old_time and fire.state == "waiting" and not fire.news
                require(not waits, "P3", "a one-shot will run now, and again at its new time", fire)


def a_correction_drops_no_real_occurrence(change: Change) -> None:
    for old in change.before.fires if change.corrected else ():
        schedule, fire = change.old_schedules[old.schedule], change.fires.get(old.id)
        if fire and old.state == "waiting" and old.first is not None and fire.occurrence is None:
            real = occurrences.between(schedule, old.first, min(change.wall, old.last or 0))
            if real and real[0] == old.first and not change.logged("cancelled", "rescheduled"):
                newest = (occurrences.between(schedule, old.first, change.wall) or real)[-1]
                has_fire = any(
                    (f.schedule, f.occurrence) == (old.schedule, newest) for f in change.before.fires
                )
                require(has_fire, "P3", "a correction dropped an occurrence that had really come", old)


def a_correction_brings_back_what_a_false_future_ended(change: Change) -> None:
    for schedule in change.after.schedules if change.corrected else ():
        too_soon = schedule.state == "expired" and change.wall < (schedule.end or 0)
        if schedule.state == "missed" and change.wall < schedule.anchor:
            own = [fire for fire in change.before.fires if fire.schedule == schedule.id]
            too_soon = not any(fire.attempt or fire.state == "cancelled" for fire in own)
        # One that was made after this reading shows that the reading is the wrong one.
        if too_soon and schedule.before is not None and schedule.created <= change.wall:
            session = schedule.plan.action.session
            stopped = session is not None and change.sessions[session].stopped
            require(stopped, "P3", "a schedule stays ended, though its time has not come", schedule)


# P4: keyed work runs once, and a busy neighbour erases nothing


def a_change_of_policy_runs_nothing_again(change: Change) -> None:
    if change.command["command"] != "add" or change.corrected:
        return
    keyed = {(s.plan.owner, s.plan.key): s for s in change.before.schedules if s.plan.key is not None}
    for given, reply in zip(change.command["plans"], change.reply["schedules"], strict=True):
        old = keyed.get((given.get("owner"), given.get("key")))
        if (
            old
            and old.state != "cancelled"
            and _work_and_timing(old.plan) == _work_and_timing(from_json(Plan, given))
        ):
            goes_on = reply["id"] == old.id and change.schedules[old.id].cursor >= old.cursor
            require(goes_on, "P4", "the same work under the same key will run again", old)


def _work_and_timing(plan: Plan) -> tuple[object, ...]:
    work = plan.action.kind, plan.action.target, plan.action.payload, plan.creator
    return *work, plan.rule, plan.start, plan.end, plan.for_ms, plan.times


def a_live_schedule_keeps_its_newest_fires(change: Change) -> None:
    for id in change.old_fires.keys() - change.fires.keys():
        schedule = change.schedules.get(change.old_fires[id].schedule)
        if schedule and schedule.state in UNENDED:
            newer = sum(fire.schedule == schedule.id and fire.id > id for fire in change.after.fires)
            require(newer >= change.limits.keep_fires, "P4", "a live schedule lost its recent history", id)


# P5: trouble in one schedule or queue stays there


def a_backlog_leaves_other_queues_their_turn(change: Change) -> None:
    if not change.reply.get("more") or change.is_host or change.corrected or change.leapt:
        return
    with_fires = {fire.schedule for fire in change.before.fires if fire.state in OPEN}
    queues = {
        s.plan.action.queue for s in change.before.schedules if s.state in UNENDED or s.id in with_fires
    }
    if (
        change.command["sweep"] < len(queues)
        or len(change.events) >= change.limits.batch
        or not change.is_logged
    ):
        return
    served = {change.old_schedules[e.schedule].plan.action.queue for e in change.events if e.schedule}
    for schedule in change.before.schedules:
        if schedule.plan.action.queue not in served:
            require(not occurrences.has_due(schedule, change.wall), "P5", "a queue got no turn", schedule)


def a_task_that_kills_its_worker_fails_no_other(change: Change) -> None:
    for event in change.events:
        fire = change.old_fires.get(event.fire or 0)
        if fire and event.reason == "losses" and fire.way == "task":
            beside = [
                other.id
                for other in change.before.fires
                if (other.state, other.way, other.holder) == ("running", "task", fire.holder)
                and other.id not in (fire.id, *change.settled)
            ]
            require(not beside, "P5", f"a task is blamed for a crash that fires {beside} were in too", fire)


def no_schedule_piles_up_alarms_or_takes_long_to_delete(change: Change) -> None:
    if change.logged("made", "alarm"):
        alarms = Counter(fire.schedule for fire in change.open if fire.kind == "alarm")
        require(max(alarms.values(), default=0) <= change.limits.aside_cap, "P5", "alarms pile up", alarms)
    if change.command["command"] == "delete":
        ended = Counter(
            fire.schedule
            for fire in change.changed_fires
            if fire.state not in OPEN and fire.kind in ORDINARY and not change.corrected
        )
        # Advancing the schedule may drop one batch, and deleting it clears another.
        most = 2 * change.limits.batch
        require(max(ended.values(), default=0) <= most, "P5", "one transaction has no bound", ended)


# P6: news reaches its session


def news_from_a_check_is_never_dropped(change: Change) -> None:
    digests: dict[int, str] = {}
    for id, outcome in change.settled.items():
        old, fire = change.old_fires[id], change.fires.get(id)
        if outcome["outcome"] == "checked" and old.way == "check" and not old.killed:
            known = digests.get(old.schedule, change.old_schedules[old.schedule].digest)
            digests[old.schedule] = digest = outcome.get("digest", "")
            passed = old.action.until_success and outcome.get("passed")
            if fire and (passed or (old.action.check == "change" and known not in (None, digest))):
                require(fire.news, "P6", "what a check found is not kept for its session", fire)
    for event in change.events:
        fire = change.fires.get(event.fire or 0)
        if fire and fire.news and event.kind in ("missed", "cancelled"):
            by_a_user = event.reason in ("cancelled", "killed", "deleted", "stopped")
            require(by_a_user, "P6", f"what a check found was dropped as {event.reason}", fire)


# P7: an id means one thing


def no_id_is_given_out_twice(change: Change) -> None:
    """A restored store may have given out any id up to its floor, in the time that the backup has forgotten."""
    before, after, floor = change.before, change.after, change.command.get("floor", 0)
    for kind, was, now, new in (
        (
            "schedule",
            before.last_schedule,
            after.last_schedule,
            change.schedules.keys() - change.old_schedules.keys(),
        ),
        ("fire", before.last_fire, after.last_fire, change.fires.keys() - change.old_fires.keys()),
    ):
        fresh = now >= max(was, floor) and all(was < id <= now for id in new)
        require(fresh, "P7", f"a {kind}'s id can be given out again", now)


CHECKS: tuple[Callable[[Change], None], ...] = (
    every_attempt_runs_the_present_action,
    no_fire_waits_for_a_worker_of_the_old_release,
    a_failed_resume_silences_no_later_occurrence,
    no_prompt_is_given_up_in_silence,
    a_hold_makes_no_fire_late,
    a_worker_with_room_takes_what_is_due,
    a_postponed_one_shot_does_not_run_at_its_old_time,
    a_correction_drops_no_real_occurrence,
    a_correction_brings_back_what_a_false_future_ended,
    a_change_of_policy_runs_nothing_again,
    a_live_schedule_keeps_its_newest_fires,
    a_backlog_leaves_other_queues_their_turn,
    a_task_that_kills_its_worker_fails_no_other,
    no_schedule_piles_up_alarms_or_takes_long_to_delete,
    news_from_a_check_is_never_dropped,
    no_id_is_given_out_twice,
)


def check_promises(change: Change) -> None:
    for check in CHECKS:
        check(change)
