"""Keyed work runs once, and a busy neighbour erases nothing."""

from support.story import DAY, EVERY_MINUTE, HOUR, MINUTE, NOW, T0, TASK, Story

SHORT_LOG = {"keep_events": 10, "prune_batch": 2}


def run(story, outcome="ok", **fields):
    for fire in story.step():
        story.settle(fire, outcome, **fields)


def make_noise(story):
    for _ in range(12):
        story.add(NOW)
        run(story)


def kept(story):
    return {schedule.id for schedule in story.state.schedules} & {1, 2, 3, 4}


def four_endings():
    story = Story(**SHORT_LOG)
    story.add(NOW, key="order")
    run(story)
    story.add(NOW)
    run(story, "failed")
    story.add(NOW)
    run(story, result="receipt")
    story.add(NOW)
    run(story)
    return story


def test_keys_and_failures_outlive_a_busy_neighbour_by_30_days_and_results_by_one():
    story = four_endings()
    for time_ms, left in [(0, {1, 2, 3}), (DAY, {1, 2}), (29 * DAY - 1, {1, 2}), (1, set())]:
        story.wait(time_ms)
        make_noise(story)
        assert kept(story) == left


def test_a_leap_of_the_wall_clock_ages_nothing():
    story = four_endings()
    story.wall += 3650 * DAY
    make_noise(story)
    assert kept(story) == {1, 2, 3}


def test_a_live_schedule_keeps_its_newest_fires():
    story = Story(**SHORT_LOG, keep_fires=2)
    story.add(EVERY_MINUTE)
    for _ in range(5):
        story.wait(MINUTE)
        run(story)
    make_noise(story)
    assert [fire.id for fire in story.state.fires if fire.schedule == 1] == [4, 5]


def test_a_change_of_policy_runs_keyed_work_neither_beside_itself_nor_again():
    story = Story()
    story.add(NOW, key="order")
    story.step()
    assert story.add(NOW, TASK | {"retries": 5}, key="order") == 1
    story.settle(1)
    assert story.add(NOW, TASK | {"queue": "other"}, key="order") == 1
    assert story.step() == []
    assert story.add(NOW, TASK | {"payload": "other work"}, key="order") == 2


def test_a_repeated_defer_moves_a_call_only_until_it_is_due():
    story = Story()
    for at in (T0 + HOUR, T0 + MINUTE, T0 + DAY):
        plan = {"rule": {"kind": "once", "at": at}, "action": TASK, "key": "order"}
        story.wait(40_000)
        story.send("add", plans=[plan], deferring=True)
    story.wait(DAY)
    story.step()
    assert story.fires("due") == [(T0 + MINUTE,)]


def test_an_unused_session_goes_and_one_with_a_schedule_stays():
    story = Story(**SHORT_LOG)
    story.send("session", id="unused")
    story.add({"kind": "once", "after_ms": 99 * DAY}, creator="used")
    story.wait(30 * DAY)
    make_noise(story)
    assert [session.id for session in story.state.sessions] == ["used"]
