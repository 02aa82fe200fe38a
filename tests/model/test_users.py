import json
from random import Random

import pytest

from duebook_fuzz.generate.world import World
from duebook_fuzz.run import Run
from duebook_model import State, command_from_json, command_to_json, from_json, to_json
from support.story import EVERY_MINUTE, HOUR, JOB, MINUTE, SECOND, T0, TASK, Story


def test_the_same_key_is_a_no_op_an_edit_or_another_owners():
    story = Story()
    plan = {"rule": EVERY_MINUTE, "action": TASK, "key": "report"}
    replies = [
        story.send("add", plans=[each]) for each in (plan, plan, plan | {"times": 3}, plan | {"owner": "ann"})
    ]
    assert [tuple(reply["schedules"][0].values()) for reply in replies] == [
        (1, "created"),
        (1, "unchanged"),
        (1, "edited"),
        (2, "created"),
    ]


def test_a_scope_cancels_only_the_schedules_that_it_no_longer_lists():
    story = Story()
    for key in ("app:kept", "app:gone", "other:kept"):
        story.add(key=key)
    kept = {"rule": EVERY_MINUTE, "action": TASK, "key": "app:kept"}
    story.send("add", plans=[kept], scope={"owner": None, "prefix": "app:"})
    assert [schedule.state for schedule in story.state.schedules] == ["active", "cancelled", "active"]


def test_a_pause_holds_waiting_fires_and_a_resume_goes_on_from_now():
    story = Story()
    story.add()
    story.wait(MINUTE)
    story.send("pause", id=1)
    story.wait(HOUR)
    assert story.step() == []
    story.send("resume", id=1)
    assert story.step() == [1]
    assert story.fires("count") == [(1,)]


def test_an_edit_first_accounts_for_the_past_under_the_old_rule():
    story = Story()
    story.add()
    story.wait(MINUTE)
    story.send("edit", id=1, changes={"rule": {"kind": "every", "every_ms": HOUR}, "action": JOB})
    assert (story.fire(1).due, story.fire(1).action.kind) == (T0 + MINUTE, "job")


def test_editing_another_field_does_not_put_off_a_reminder():
    story = Story()
    story.add({"kind": "once", "after_ms": HOUR})
    story.wait(MINUTE)
    story.send("edit", id=1, changes={"missed": "skip"})
    assert story.schedule().anchor == T0 + HOUR


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"rule": {"kind": "cron", "cron": "0 0 30 2 *", "zone": "UTC"}}, "invalid_rule"),
        ({"rule": {"kind": "every", "every_ms": 999}}, "frequency_too_high"),
        ({"end": T0 + HOUR, "for_ms": HOUR}, "invalid_window"),
        ({"end": T0}, "not_future"),
        ({"for_ms": MINUTE}, "empty_window"),
        ({"times": 0}, "invalid_policy"),
        ({"action": TASK | {"check": "success"}}, "invalid_action"),
    ],
)
def test_one_bad_plan_refuses_the_whole_command(fields, code):
    story = Story()
    good = {"rule": EVERY_MINUTE, "action": TASK}
    assert story.send("add", plans=[good, good | fields]) == {"error": code}
    assert story.state == State()


def test_states_and_commands_survive_json_and_can_be_hashed():
    world = World(Random(1))
    run = Run(world.config.limits)
    for _ in range(200):
        move = world.next_move()
        world.observe(move, *run.play(move))
        command = command_from_json(move.command)
        assert {command} == {command_from_json(json.loads(json.dumps(command_to_json(command))))}
        assert {run.state} == {from_json(State, json.loads(json.dumps(to_json(run.state))))}


def test_a_new_start_sets_the_phase_of_an_interval_even_if_it_has_passed():
    story = Story()
    story.add()
    story.send("edit", id=1, changes={"start": T0 - 45 * SECOND})
    story.wait(15 * SECOND)
    assert [story.fire(fire).due for fire in story.step()] == [T0 + 15 * SECOND]


def test_a_later_start_waits_for_a_running_fire_and_withdraws_a_waiting_one():
    story = Story()
    story.add(action=TASK | {"retries": 1})
    story.wait(MINUTE)
    (fire,) = story.step()
    later = {"start": T0 + HOUR}
    assert story.send("edit", id=1, changes=later) == {"error": "fire_running"}
    story.settle(fire, "failed")
    assert story.send("edit", id=1, changes=later) == {}
    story.wait(HOUR - MINUTE)
    story.step()
    assert story.fires("state", "due") == [("cancelled", T0 + MINUTE), ("running", T0 + HOUR)]


def test_a_one_shot_cannot_be_given_a_start_after_its_time():
    story = Story()
    story.add({"kind": "once", "after_ms": MINUTE})
    assert story.send("edit", id=1, changes={"start": T0 + HOUR}) == {"error": "empty_window"}
