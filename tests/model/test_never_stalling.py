"""A schedule runs its present action, trouble stays where it is, and news reaches its session."""

import pytest

from support.story import DAY, EVERY_MINUTE, HOUR, MINUTE, NOW, OFFER, PROMPT, SECOND, T0, TASK, Story

RENAMED = OFFER | {"tasks": {"renamed": 1}}


@pytest.mark.parametrize("attempted", [False, True])
def test_a_waiting_fire_takes_the_edit(attempted):
    story = Story()
    story.add(EVERY_MINUTE, TASK | {"retries": 3})
    story.wait(MINUTE)
    story.step(offer=OFFER if attempted else RENAMED)
    story.send("edit", id=1, changes={"action": TASK | {"target": "renamed"}})
    if attempted:
        story.settle(1, "failed")
    story.wait(SECOND)
    assert story.step(offer=RENAMED) == [1]


def test_a_failed_resume_raises_the_alarm_and_is_tried_again_at_the_next_occurrence():
    story = Story()
    story.send("session", id="chat", resume="resume it")
    story.add(EVERY_MINUTE, PROMPT, on_failure=TASK)
    story.wait(MINUTE)
    story.step()
    story.settle(1, "failed")
    assert [story.fire(fire).kind for fire in story.step()] == ["alarm"]
    story.wait(MINUTE)
    assert story.step() == [1]


def test_a_task_that_costs_more_than_the_whole_room_runs():
    story = Story()
    story.add(NOW)
    assert story.step(offer=OFFER | {"tasks": {"report": 99}}) == [1]


def test_after_a_crash_the_lost_tasks_run_side_by_side_with_new_ones():
    story = Story()
    for _ in range(3):
        story.add(NOW)
    story.step("first")
    story.add(NOW, TASK | {"queue": "urgent"})
    assert story.step("second", dead=["first"]) == [1, 2, 3, 4]


def test_a_backlog_in_one_queue_does_not_keep_another_from_its_turn():
    story = Story()
    for _ in range(9):
        story.add(NOW, TASK | {"queue": "bulk"})
    story.wait(SECOND)
    urgent = story.add(NOW, TASK | {"queue": "urgent"})
    assert urgent in [story.fire(fire).schedule for fire in story.step(sweep=2)]


def test_a_catch_up_is_spread_over_several_steps():
    story = Story(batch=10)
    for _ in range(3):
        story.add(EVERY_MINUTE, missed="all")
    story.wait(20 * MINUTE)
    for made in (20, 40, 60):
        story.step(offer=None)
        assert len(story.state.fires) == made


def test_a_deleted_backlog_is_cleared_in_batches_and_none_of_it_starts():
    story = Story(batch=2)
    story.add(EVERY_MINUTE, missed="all")
    story.wait(7 * MINUTE)
    story.send("delete", id=1)
    assert story.fires("state").count(("cancelled",)) == 2
    assert story.step() == []
    assert set(story.fires("state")) == {("cancelled",)}


def test_large_payloads_are_claimed_few_at_a_time():
    story = Story(cost_chars=2)
    for _ in range(3):
        story.add(NOW, TASK | {"payload": "x" * 20})
    assert story.step() == [1]


@pytest.mark.parametrize("policy", [{"missed": "skip"}, {"max_late_ms": MINUTE}, {"end": T0 + HOUR}])
def test_news_waits_for_its_session(policy):
    story = Story()
    story.add(EVERY_MINUTE, PROMPT | {"check": "success", "until_success": True}, **policy)
    story.wait(MINUTE)
    story.step()
    story.settle(1, "checked", passed=True)
    story.wait(DAY)
    story.step()
    assert story.ask("idle") == [1]
