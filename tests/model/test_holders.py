from support.story import DAY, JOB, MINUTE, NOW, OFFER, SECOND, TASK, Story


def test_stale_attempt_cannot_settle():
    story = Story()
    story.add(NOW)
    story.step("slow")
    story.wait(MINUTE)
    assert story.step("quick") == [1]
    assert not story.settle(1, holder="slow", attempt=1)
    assert not story.settle(1, holder="quick", attempt=1)
    assert story.settle(1)


def test_neither_a_new_worker_nor_a_wall_step_takes_a_live_lease():
    story = Story()
    story.add(NOW)
    story.step("first")
    story.wait(MINUTE - 1)
    story.wall += DAY
    assert story.step("second") == []


def test_a_provably_dead_holder_is_released_at_once():
    story = Story()
    story.add(NOW)
    story.step("first")
    assert story.step("second", dead=["first"]) == [1]


def test_a_job_outlives_its_worker_while_its_runner_lives():
    story = Story()
    story.add(NOW, JOB)
    story.step("first")
    story.send("adopt", holder="runner", lease_ms=MINUTE, fire=1, attempt=1)
    assert story.send("adopt", holder="twin", lease_ms=MINUTE, fire=1, attempt=1) == {
        "error": "stale_attempt"
    }
    story.wait(DAY)
    assert story.step("second", dead=["first"], alive=["runner"]) == []
    assert story.step("second", dead=["runner"]) == [1]


def test_retries_back_off_and_then_fail_with_an_alarm():
    story = Story()
    story.add(NOW, TASK | {"retries": 2}, on_failure=JOB)
    for wait_ms in (SECOND, 2 * SECOND):
        story.settle(*story.step(), "failed")
        story.wait(wait_ms - 1)
        assert story.step() == []
        story.wait(1)
    story.settle(*story.step(), "failed")
    assert story.fires("kind", "state", "cause") == [("occurrence", "failed", None), ("alarm", "waiting", 1)]
    assert story.schedule().state == "failed"


def test_only_failures_in_a_row_pause_a_schedule():
    story = Story()
    story.add(pause_after=2)
    states = []
    for outcome in ("failed", "ok", "failed", "failed"):
        story.wait(MINUTE)
        story.settle(*story.step(), outcome)
        states.append(story.schedule().state)
    assert states == ["active", "active", "active", "paused"]


def test_a_task_that_kills_its_worker_takes_no_other_fire_with_it():
    story = Story(lone_losses=1)
    story.add(NOW)
    story.add(NOW)
    assert story.step("first") == [1, 2]
    assert story.step("second", dead=["first"]) == [1]
    assert story.step("third", dead=["second"]) == [2]
    story.settle(2)
    assert story.fires("state") == [("failed",), ("completed",)]


def test_a_full_queue_does_not_hold_up_another():
    story = Story()
    for queue in ("slow", "slow", "mail"):
        story.add(NOW, TASK | {"queue": queue})
    started = story.step(offer=OFFER | {"rooms": {"slow": 1}})
    assert [story.fire(fire).schedule for fire in started] == [1, 3]


def test_a_worker_claims_only_tasks_whose_code_it_has():
    story = Story()
    story.add(NOW, TASK | {"target": "unknown"})
    story.add(NOW)
    assert story.step() == [2]
