"""The commands with which an operator steps in."""

from support.story import DAY, EVERY_MINUTE, HOUR, JOB, MINUTE, NOW, PROMPT, T0, TASK, Story


def test_a_retry_reopens_a_failed_one_shot_once_and_keeps_its_time():
    story = Story()
    story.add(NOW)
    story.step()
    story.settle(1, "failed")
    story.wait(DAY)
    assert story.send("retry", fires=[1, 1, 9]) == {"fires": [2, "already_retried", "fire_not_found"]}
    assert story.step() == [2]
    story.settle(2)
    assert (story.schedule().state, story.fire(2).due) == ("done", T0)


def test_a_killed_fire_blocks_the_next_until_it_has_stopped_and_is_not_retried():
    story = Story()
    story.add(EVERY_MINUTE, TASK | {"retries": 3})
    story.send("trigger", id=1)
    story.send("trigger", id=1)
    story.step()
    story.send("kill", fire=1)
    assert story.step() == []
    assert story.send("settle", holder="worker", lease_ms=MINUTE)["killed"] == [1]
    story.settle(1, "failed")
    assert story.step() == [2]
    assert story.fire(1).state == "cancelled"


def test_a_backfill_runs_the_past_in_order_and_never_the_future():
    story = Story()
    story.add({"kind": "cron", "cron": "@hourly", "zone": "UTC"})
    assert story.send("backfill", id=1, start=T0 - 2 * HOUR, until=T0 + DAY) == {"fires": [1, 2, 3]}
    for fire, hours in [(1, 2), (2, 1), (3, 0)]:
        assert story.step() == [fire]
        assert story.fire(fire).due == T0 - hours * HOUR
        story.settle(fire)


def test_maintenance_drops_nothing_even_under_skip():
    story = Story()
    story.add(NOW, missed="skip")
    story.send("hold", queue="*", held=True)
    assert story.step() == []
    story.wait(DAY)
    story.send("hold", queue="*", held=False)
    assert story.step() == [1]


def test_a_silence_is_logged_once_until_the_next_success():
    story = Story()
    story.add(EVERY_MINUTE, alert_after_ms=HOUR)
    for succeeds in (False, True, False):
        story.wait(HOUR)
        story.step()
        if succeeds:
            story.settle(1)
    assert [event.at for event in story.state.events if event.kind == "overdue"] == [T0 + HOUR, T0 + 3 * HOUR]


def test_failed_reports_in_a_row_pause_a_schedule():
    story = Story(report_streak=2)
    story.add(EVERY_MINUTE, PROMPT)
    for failed, state in [(True, "active"), (False, "active"), (True, "active"), (True, "paused")]:
        story.wait(MINUTE)
        (fire,) = story.ask("idle")
        story.settle(fire)
        story.send("report", fire=fire, report="how it went", failed=failed)
        assert story.schedule().state == state


def test_a_job_waits_for_approval():
    story = Story()
    story.add(NOW, JOB | {"approved": False})
    assert story.step() == []
    story.send("edit", id=1, changes={"action": JOB})
    assert story.step() == [1]


def test_a_moved_schedule_takes_its_waiting_prompt_to_the_new_session():
    story = Story()
    story.add(NOW, PROMPT, creator="chat")
    story.send("move", id=1, session="new")
    assert story.ask("idle") == []
    assert story.ask("idle", "new") == [1]


def test_deleting_a_dedicated_sessions_schedule_deletes_what_that_session_made():
    story = Story()
    story.add(EVERY_MINUTE, PROMPT | {"target": "dedicated"}, creator="chat")
    story.add(EVERY_MINUTE, JOB, creator="dedicated")
    story.add(EVERY_MINUTE, JOB, creator="chat")
    story.send("delete", id=1)
    assert [schedule.state for schedule in story.state.schedules] == ["cancelled", "cancelled", "active"]
