"""Lateness, locks, rates, priorities, and how often a session is woken."""

from support.story import DAY, EVERY_MINUTE, HOUR, MINUTE, NOW, OFFER, PROMPT, SECOND, T0, TASK, Story

HOURLY = {"kind": "every", "every_ms": HOUR}
LOCKED = TASK | {"lock": "sync:42", "retries": 1}
NO_ROOM = OFFER | {"other_room": 0}


def test_allowed_lateness_replaces_the_grace_and_bounds_every_policy():
    story = Story()
    for missed in ("skip", "latest", "all"):
        story.add({"kind": "every", "every_ms": DAY}, missed=missed, max_late_ms=2 * HOUR)
    story.wait(DAY + 2 * HOUR)
    for fire in story.step():
        story.settle(fire)
    story.wait(DAY + 1)
    story.step()
    assert story.fires("state") == [("completed",)] * 3
    assert story.skips() == [("missed", 1)] * 3


def test_a_fire_that_is_too_late_still_runs_for_the_newer_occurrence_that_it_absorbed():
    story = Story()
    story.add(HOURLY, max_late_ms=90 * MINUTE)
    for _ in range(2):
        story.wait(HOUR)
        story.step(offer=NO_ROOM)
    story.wait(45 * MINUTE)
    assert story.step() == [1]
    assert story.fire(1).due == T0 + 2 * HOUR


def test_a_pause_ends_by_itself_and_the_occurrence_at_its_end_runs():
    story = Story()
    story.add(HOURLY)
    story.send("pause", id=1, until=T0 + 3 * HOUR)
    story.wait(3 * HOUR)
    story.step()
    assert story.fires("due", "count") == [(T0 + 3 * HOUR, 1)]


def test_a_date_that_is_no_longer_excluded_gets_no_fire_afterwards():
    story = Story()
    story.add(HOURLY, exclude={"zone": "UTC", "dates": [["2027-01-01", "2027-01-02"]]})
    story.wait(DAY + MINUTE)
    assert story.step() == []
    story.send("edit", id=1, changes={"exclude": None})
    assert story.step() == []


def test_a_stored_interval_of_24_hours_keeps_its_time_when_it_becomes_a_day():
    story = Story()
    story.add({"kind": "every", "every_ms": DAY}, key="nightly")
    story.wait(5 * HOUR)
    story.add({"kind": "calendar", "days": 1, "zone": "UTC"}, key="nightly")
    story.wait(19 * HOUR)
    story.step()
    assert story.fires("due") == [(T0 + DAY,)]


def test_fires_with_one_lock_run_one_at_a_time_in_order_through_a_retry():
    story = Story()
    for queue in ("a", "b"):
        story.add(NOW, LOCKED | {"queue": queue})
        story.wait(1)
    (first,) = story.step()
    assert story.fire(first).schedule == 1
    story.settle(first, "failed")
    assert story.step() == []
    story.wait(SECOND)
    assert story.step() == [first]
    story.settle(first)
    assert len(story.step()) == 1


def test_a_paused_schedule_blocks_no_lock():
    story = Story()
    story.add(NOW, LOCKED)
    story.send("pause", id=1)
    story.add(NOW, LOCKED)
    assert story.step() == [2]


def test_a_rate_counts_from_when_fires_began_whatever_the_wall_clock_does():
    story = Story()
    story.send("limit", queue="default", rate=2)
    for _ in range(5):
        story.add(NOW)
    assert story.step() == [1, 2]
    story.wait(SECOND)
    assert story.step(begun=[{"fire": 1, "attempt": 1}]) == []
    story.wall += DAY
    assert story.step() == []
    story.wait(SECOND)
    assert story.step() == [3]


def test_concurrency_holds_across_workers_and_the_higher_priority_goes_first():
    story = Story()
    story.send("limit", queue="default", concurrency=1)
    story.add(NOW)
    story.wait(1)
    urgent = story.add(NOW, TASK | {"priority": 1})
    assert [story.fire(fire).schedule for fire in story.step("one", sweep=1)] == [urgent]
    assert story.step("two") == []


def test_fires_that_fail_together_come_back_apart():
    story = Story()
    for _ in range(5):
        story.add(NOW, TASK | {"retries": 1})
    for fire in story.step():
        story.settle(fire, "failed")
    waits = [ready - T0 for (ready,) in story.fires("ready")]
    assert len(set(waits)) == 5
    assert waits[0] == min(waits) == SECOND and max(waits) <= 1500


def test_a_postponement_uses_no_retry_and_cannot_loop_for_ever():
    story = Story(max_postponements=2)
    story.add(NOW)
    for _ in range(3):
        assert story.step() == [1]
        story.settle(1, "postponed", after_ms=30 * SECOND)
        story.wait(30 * SECOND)
    assert story.fires("state", "failures") == [("failed", 0)]


def test_beyond_its_limit_a_sessions_prompts_coalesce():
    story = Story(wakes_per_hour=2)
    story.add(EVERY_MINUTE, PROMPT)
    for _ in range(61):
        story.wait(MINUTE)
        for fire in story.ask("idle"):
            story.settle(fire)
    assert story.fires("state", "count") == [("delivered", 1), ("delivered", 1), ("delivered", 59)]


def test_one_host_serves_many_sessions_but_not_the_busy_one():
    story = Story()
    for session in ("chat:1", "chat:2", "other"):
        story.add(NOW, PROMPT | {"target": session})
    patterns = [{"prefix": "chat:", "suffix": ""}]
    assert story.step("host", patterns=patterns, boundary="idle", busy=["chat:1"]) == [2]
