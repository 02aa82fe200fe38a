"""Real dsh, after `duebook setup dsh`, against a scripted model server."""

import json
import os
import shutil
import subprocess

import pytest

from hosts.rig import scenarios
from hosts.rig.drivers import Dsh

pytestmark = pytest.mark.xdist_group("dsh")


def what_is_missing():
    if not Dsh.program():
        return "dsh is not installed: run .ci/install-hosts"
    if absent := [name for name in ("unshare", "nsenter", "ip", "bwrap") if not shutil.which(name)]:
        return f"dsh is run in a namespace of its own, which needs {', '.join(absent)}"
    if subprocess.run(["unshare", "--map-root-user", "--net", "true"]).returncode:
        return "this machine does not allow user namespaces"
    return None


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    if reason := what_is_missing():
        (pytest.fail if os.environ.get("DUEBOOK_REQUIRE_ALL") == "1" else pytest.skip)(reason)
    with scenarios.staged(Dsh, tmp_path_factory.mktemp("dsh"), "--hung-after", "1s") as stage:
        yield stage


@pytest.fixture(scope="module")
def window(stage):
    return stage.host.open()


def test_a_fire_wakes_its_idle_session_and_no_other(stage, window):
    scenarios.idle_follow_up(stage, window)


def test_follow_ups_wait_for_a_busy_turn_and_come_as_one(stage, window):
    scenarios.coalesced_after_a_busy_turn(stage, window)


def test_a_steer_lands_after_the_running_tool_call(stage, window):
    scenarios.steer_mid_turn(stage, window)


def test_an_interrupt_aborts_a_hung_tool_call(stage, window):
    scenarios.abort_of_a_hung_call(stage, window)


def test_a_closed_session_is_resumed_with_its_history(stage):
    scenarios.resume_when_cold(stage, None)


def test_attach_new_opens_one_conversation_for_all_its_fires(stage, window):
    scenarios.dedicated_session(stage, window)


def test_a_sub_agent_cannot_schedule(stage, window):
    scenarios.child_owns_nothing(stage, window)


def test_a_headless_run_ends_and_leaves_its_session_resumable(stage):
    scenarios.one_shot_run_ends(stage, None)


def test_a_resume_has_no_more_permission_than_the_run_that_scheduled_it(stage):
    scenarios.no_more_permission_when_resumed(stage, None)


def test_the_plugin_restarts_a_killed_bridge(stage, window):
    scenarios.adapter_comes_back_after_a_kill(stage, window)


def test_a_watch_goes_on_with_the_window_closed_and_the_user_is_told(stage):
    scenarios.watch_with_the_window_closed(stage, None)


def test_jobs_follow_the_operators_latest_word_without_a_restart(stage, window):
    def answer():
        _, call = stage.create_call(check_command="true")
        reply = json.loads(stage.result_after(stage.say(window, call)))
        return reply.get("code") or reply["status"]

    stage.host.setup("--hung-after", "1s", "--allow-check", "true")
    assert answer() == "scheduled"
    stage.host.setup("--hung-after", "1s", "--no-jobs")
    assert answer() == "jobs_not_allowed"
