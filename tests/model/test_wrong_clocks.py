"""Nothing runs that nobody asked for, and a wrong clock takes away nothing that somebody did."""

import pytest

from support.story import DAY, HOUR, MINUTE, NOW, OFFER, PROMPT, SECOND, T0, TASK, Story

HOURLY = {"kind": "every", "every_ms": HOUR}
YEARLY = {"kind": "cron", "cron": "@yearly", "zone": "UTC"}
TEN_YEARS = 3650 * DAY
NO_ROOM = OFFER | {"other_room": 0}


def step_at(story, wall, **fields):
    """One step with a wrong wall clock, which is then put right."""
    true, story.wall = story.wall, wall
    started = story.step(**fields)
    story.wall = true
    return started


@pytest.mark.parametrize("plan", [{"rule": YEARLY}, {"rule": HOURLY, "missed": "all"}])
@pytest.mark.parametrize("readings", [[0], [T0 - TEN_YEARS, 0], [T0 - 4 * HOUR]])
def test_a_reading_from_the_past_makes_no_fire_from_before_a_schedule_existed(plan, readings):
    story = Story()
    story.wait(MINUTE)
    story.add(**plan)
    for wall in readings:
        step_at(story, wall)
    story.step()
    assert story.state.fires == ()


def test_a_false_future_and_then_a_false_past_make_no_fire_from_before_a_schedule_existed():
    story = Story()
    story.wait(MINUTE)
    story.add(YEARLY)
    step_at(story, T0 + 99 * DAY)
    step_at(story, 0)
    assert story.step() == []


def test_a_schedule_that_is_added_during_a_reading_of_1970_owes_nothing_for_the_years_since():
    story = Story()
    story.wait(MINUTE)
    story.step()
    true, story.wall = story.wall, 0
    story.add(YEARLY)
    story.wall = true
    assert story.step() == []


def test_a_fire_that_waited_through_a_reading_of_1970_still_runs():
    story = Story()
    story.add(HOURLY)
    story.wait(HOUR)
    story.step(offer=NO_ROOM)
    assert step_at(story, 0) == []
    (fire,) = story.step()
    assert (story.fire(fire).due, story.fire(fire).count) == (T0 + HOUR, 1)


def test_a_schedule_from_a_false_future_catches_up_after_a_real_outage():
    story = Story()
    story.wall += TEN_YEARS
    story.add(HOURLY)
    story.wall = T0
    story.step()
    story.wait(DAY)
    (fire,) = story.step()
    assert story.fire(fire).count == 24


def test_a_correction_keeps_the_real_occurrence_that_a_false_fire_stood_for():
    story = Story()
    story.add(HOURLY)
    story.wait(HOUR + MINUTE)
    step_at(story, T0 + TEN_YEARS, offer=NO_ROOM)
    assert story.step() == [1]
    assert story.fires("due", "count") == [(T0 + HOUR, 1)]


@pytest.mark.parametrize(
    "plan",
    [
        {"rule": HOURLY, "for_ms": DAY},
        {"rule": {"kind": "once", "at": T0 + HOUR}, "missed": "skip"},
        {"rule": {"kind": "once", "at": T0 + HOUR}, "max_late_ms": DAY},
        {"rule": {"kind": "once", "at": T0 + HOUR}, "end": T0 + DAY},
    ],
)
def test_what_a_false_future_ended_comes_back_and_runs_at_its_time(plan):
    story = Story()
    story.add(**plan)
    assert step_at(story, T0 + TEN_YEARS) == []
    assert story.schedule().ended
    assert story.step() == []
    story.wait(HOUR)
    assert [story.fire(fire).due for fire in story.step()] == [T0 + HOUR]


def test_a_correction_brings_back_neither_what_was_deleted_nor_the_end_of_a_pause():
    story = Story()
    deleted, paused = story.add(HOURLY, for_ms=DAY), story.add(HOURLY, for_ms=DAY)
    story.send("pause", id=paused, until=T0 + 5 * HOUR)
    story.wall += TEN_YEARS
    story.step()
    story.send("delete", id=deleted)
    story.wall = T0
    story.step()
    assert [schedule.state for schedule in story.state.schedules] == ["expired", "paused"]


def test_a_reading_of_1970_brings_back_no_window_that_really_ended():
    story = Story()
    story.add(HOURLY, for_ms=2 * HOUR)
    story.wait(DAY)
    story.step()
    step_at(story, 0)
    assert story.schedule().state == "expired"


def test_a_revived_window_tells_its_session_of_no_expiry():
    story = Story()
    story.add(HOURLY, PROMPT, for_ms=DAY)
    step_at(story, T0 + TEN_YEARS)
    assert story.ask("idle") == []


def test_a_postponed_overdue_one_shot_runs_once_at_its_new_time():
    story = Story()
    story.add(NOW, TASK)
    story.wait(MINUTE)
    story.send("edit", id=1, changes={"rule": {"kind": "once", "after_ms": HOUR}})
    story.wait(HOUR - SECOND)
    assert story.step() == []
    story.wait(SECOND)
    (fire,) = story.step()
    story.settle(fire)
    assert story.schedule().state == "done"
