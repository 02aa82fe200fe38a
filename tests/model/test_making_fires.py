import pytest

from support.story import DAY, HOUR, MINUTE, NOW, PROMPT, SECOND, T0, Story


def test_an_interval_counts_from_its_anchor_however_late_the_worker_is():
    story = Story()
    story.add()
    story.wait(MINUTE + 7 * SECOND)
    story.settle(*story.step())
    story.wait(53 * SECOND - 1)
    assert story.step() == []
    story.wait(1)
    assert story.step() == [2]
    assert story.fires("occurrence") == [(T0 + MINUTE,), (T0 + 2 * MINUTE,)]


@pytest.mark.parametrize(
    ("missed", "counts", "skips"),
    [("skip", [], [("missed", 5)]), ("latest", [5], []), ("all", [1, 1, 1], [("overflow", 2)])],
)
def test_an_outage_follows_the_missed_policy(missed, counts, skips):
    story = Story(catch_up=3)
    story.add(missed=missed)
    story.wait(5 * MINUTE + 45 * SECOND)
    story.step()
    assert [fire.count for fire in story.state.fires] == counts
    assert story.skips() == skips


@pytest.mark.parametrize(("late_ms", "state"), [(30 * SECOND, "active"), (30 * SECOND + 1, "missed")])
def test_the_grace_includes_its_last_millisecond(late_ms, state):
    story = Story()
    story.add(NOW, missed="skip")
    story.wait(late_ms)
    story.step()
    assert story.schedule().state == state


def test_a_backlog_causes_no_misses():
    story = Story()
    for _ in range(4):
        story.add(NOW, missed="skip")
    for _ in range(4):
        assert len(story.step(sweep=1)) == 1
        story.wait(25 * SECOND)
    assert story.skips() == []


def test_one_fire_runs_and_one_waits_absorbing_the_rest():
    story = Story()
    story.add()
    for _ in range(4):
        story.wait(MINUTE)
        story.step()
    assert story.fires("state", "count") == [("running", 1), ("waiting", 3)]


def test_a_window_leaves_out_its_end_and_leaves_one_notice():
    story = Story()
    story.add(action=PROMPT, for_ms=2 * MINUTE)
    for _ in range(3):
        story.wait(MINUTE)
        story.step()
    assert story.schedule().state == "expired"
    assert story.fires("kind", "state") == [("occurrence", "missed"), ("notice", "waiting")]
    assert story.ask("idle") == [2]


def test_a_schedule_that_has_used_its_times_ends_with_its_last_fire():
    story = Story()
    story.add(times=1)
    story.wait(MINUTE)
    (fire,) = story.step()
    assert story.schedule().state == "active"
    story.settle(fire)
    assert story.schedule().state == "done"


def test_jitter_puts_every_fire_off_by_the_same_offset():
    story = Story()
    story.add(jitter_ms=9_999, overlap="allow")
    story.wait(2 * MINUTE + 10 * SECOND)
    story.step()
    assert [fire.due - fire.occurrence for fire in story.state.fires] == [5_761, 5_761]


def test_a_short_step_back_is_waited_out():
    story = Story()
    story.add()
    story.wait(MINUTE)
    story.settle(*story.step())
    story.wall -= 3 * HOUR
    assert story.step() == []
    story.wall += 3 * HOUR
    assert story.step() == []


def test_after_a_correction_a_schedule_goes_on_from_the_true_time():
    story = Story()
    story.add()
    story.wall += 400 * DAY
    story.step(offer=None)
    story.wall = T0 + 10 * SECOND
    story.step()
    story.wait(50 * SECOND)
    story.step()
    assert story.fires("state", "occurrence") == [("cancelled", None), ("running", T0 + MINUTE)]


def test_an_occurrence_that_ran_in_a_false_future_does_not_run_again():
    story = Story()
    story.add({"kind": "every", "every_ms": DAY})
    story.wall += DAY
    story.settle(*story.step())
    story.wall -= DAY
    story.step()
    story.wait(DAY)
    assert story.step() == []
    assert story.skips() == [("repeated", 1)]


def test_a_one_shot_from_a_false_future_can_be_given_a_new_rule():
    story = Story()
    story.add({"kind": "once", "after_ms": DAY})
    story.wall += DAY
    (fire,) = story.step()
    story.wall -= DAY
    story.send("edit", id=1, changes={"rule": {"kind": "every", "every_ms": MINUTE}})
    story.settle(fire)
    story.wait(MINUTE)
    assert story.step() == [2]


def test_history_is_pruned_by_count_and_never_takes_an_open_fire():
    story = Story(keep_events=2, prune_batch=1)
    story.add(NOW)
    story.add(NOW)
    story.step()
    story.settle(1)
    for _ in range(3):
        story.add()
    story.step()
    assert story.fires("id", "state") == [(2, "running")]
    assert [schedule.id for schedule in story.state.schedules] == [2, 3, 4, 5]
