from support.story import DAY, JOB, MINUTE, NOW, PROMPT, SECOND, Story


def test_a_prompt_reaches_only_its_own_session():
    story = Story()
    story.add(NOW, PROMPT)
    assert story.step() == story.ask("idle", session="other") == []
    assert story.ask("idle") == [1]


def test_a_follow_up_waits_for_the_end_of_the_turn_and_a_steer_does_not():
    story = Story()
    for delivery in ("followup", "steer", "interrupt"):
        story.add(NOW, PROMPT | {"delivery": delivery})
    assert [story.ask(boundary) for boundary in (None, "tool", "step", "idle")] == [[], [3], [2], [1]]


def test_a_host_that_dies_before_acknowledging_gets_the_same_fire_again():
    story = Story()
    story.add(NOW, PROMPT)
    story.step("old host", session="chat", boundary="idle")
    story.wait(MINUTE)
    assert story.ask("idle") == [1]
    assert story.fire(1).attempt == 2


def test_a_reminder_waits_for_its_session_but_a_skipping_prompt_does_not():
    story = Story()
    story.add(NOW, PROMPT)
    story.add(NOW, PROMPT, missed="skip")
    story.step()
    story.wait(DAY)
    assert story.ask("idle") == [1]
    assert story.fire(2).state == "missed"


def test_a_cold_session_is_resumed_for_one_fire_at_a_time():
    story = Story()
    story.send("session", id="chat", resume="agent --resume")
    story.add(NOW, PROMPT)
    story.add(NOW, PROMPT)
    assert story.step() == [1]
    story.settle(1)
    assert story.step() == [2]
    assert story.fires("state", "way") == [("delivered", "resume"), ("running", "resume")]


def test_stopping_a_session_cancels_its_prompts_and_lets_its_jobs_go_on():
    story = Story()
    story.add(action=PROMPT)
    story.add(action=JOB, creator="chat")
    story.send("stop", id="chat")
    assert [schedule.state for schedule in story.state.schedules] == ["cancelled", "active"]
    assert story.add(action=PROMPT) == "session_stopped"


def test_a_child_session_owns_nothing():
    story = Story()
    story.send("session", id="chat", child=True)
    assert story.add(action=JOB, creator="chat") == "child_session"


def test_a_check_wakes_the_session_once_and_ends_the_schedule():
    story = Story()
    story.add(action=PROMPT | {"check": "success", "until_success": True})
    for passed in (False, False, True):
        story.wait(MINUTE)
        story.settle(*story.step(), "checked", passed=passed)
    story.settle(*story.ask("idle"))
    assert story.fires("state") == [("completed",), ("completed",), ("delivered",)]
    assert story.schedule().state == "done"


def test_a_change_check_is_quiet_until_the_output_changes():
    story = Story()
    story.add(action=PROMPT | {"check": "change"})
    for digest in ("red", "red", "green"):
        story.wait(MINUTE)
        story.settle(*story.step(), "checked", digest=digest)
    assert story.ask("idle") == [3]


def test_a_report_is_taken_after_the_schedule_is_deleted_and_settles_nothing():
    story = Story()
    story.add(action=PROMPT)
    story.wait(MINUTE + SECOND)
    story.ask("idle")
    story.send("delete", id=1)
    assert story.send("report", fire=1, report="CI is green") == {}
    assert story.fires("state", "report") == [("running", "CI is green")]
