"""What a runner does on every system. The commands are Python, since Windows has no sh."""

import hashlib
import json
import os
import sys

import pytest

from duebook.core.plan import Action
from duebook.time.instants import format_instant
from duebook.work.frame import frame
from duebook.work.output import CHUNK_BYTES, HEAD_BYTES, TAIL_BYTES, Transcript
from support.jobs import is_running, until

AWAIT_GO = "while not os.path.exists('go'): time.sleep(0.02)"


def python(*lines):
    prelude = "import json, os, sys, time; write = sys.stdout.buffer.write"
    return (sys.executable, "-uS", "-c", "\n".join((prelude, *lines)))


def test_a_job_keeps_both_streams_as_bytes_and_its_exit_code(worker):
    fire = worker.run(python(r"write(b'out\xff\0'); os.write(2, b'err'); sys.exit(3)"))
    assert (fire.state, fire.exit_code, fire.error) == ("failed", 3, "The command exited with code 3.")
    assert worker.output(fire.id) == b"out\xff\0err"
    assert [holder.kind for holder in worker.book.dump().holders] == ["worker"]
    worker.launcher.close()
    until(lambda: len(os.listdir(worker.book.store.lock_folder)) == 1)


def test_a_job_gets_its_folder_input_settings_and_fire(worker, monkeypatch):
    monkeypatch.setenv("FROM_WORKER", "w")
    monkeypatch.setenv("BOTH", "worker")
    monkeypatch.setenv("DUEBOOK_RESUMED", "1")
    report = python("print(json.dumps([os.getcwd(), sys.stdin.read(), dict(os.environ)]))")
    fire = worker.run(report, env={"BOTH": "job"}, stdin="x" * 200_000)
    folder, given, env = json.loads(worker.output(fire.id))
    assert (fire.state, fire.exit_code, fire.error) == ("completed", 0, None)
    assert os.path.samefile(folder, worker.folder)
    assert given == "x" * 200_000
    assert "DUEBOOK_RESUMED" not in env
    assert env.items() >= {
        ("FROM_WORKER", "w"),
        ("BOTH", "job"),
        ("DUEBOOK_FIRE_ID", str(fire.id)),
        ("DUEBOOK_SCHEDULE_ID", str(fire.schedule.id)),
        ("DUEBOOK_ATTEMPT", "1"),
        ("DUEBOOK_DUE_AT", format_instant(fire.due)),
        ("DUEBOOK_COALESCED", "1"),
    }


def test_an_alarm_is_told_which_fire_failed(worker):
    alarm = json.dumps(worker.command(python("print(os.environ['DUEBOOK_FAILED_FIRE_ID'])")))
    worker.add(
        Action("job"), worker.command(python("1 / 0")), on_failure=Action("job"), on_failure_payload=alarm
    )
    failed = worker.launch()
    worker.finish()
    worker.launch()
    assert int(worker.output(worker.finish().id)) == failed


def test_a_command_that_cannot_start_fails_with_the_reason(worker):
    worker.add(Action("job"), {"argv": "damaged"})
    worker.launch()
    fires = [
        worker.finish(),
        worker.run(("no-such-program",)),
        worker.run(("echo hello",)),
        worker.run(python(), cwd=str(worker.folder / "missing")),
    ]
    for fire, said in zip(fires, ["stored command", "not found: 'no-such", "sh -c", "is gone"], strict=True):
        assert (fire.state, fire.exit_code) == ("failed", None)
        assert said in fire.error


def test_output_can_be_followed_while_the_lease_is_renewed(worker):
    worker.add_job(python("write(b'one')", AWAIT_GO, "write(b'two')"))
    fire_id = worker.launch()
    transcript = Transcript(worker.book, fire_id)
    assert until(transcript.more) == b"one"
    first = worker.book.dump().holders
    until(lambda: [h.until for h in worker.book.dump().holders] != [h.until for h in first])
    (worker.folder / "go").touch()
    assert worker.finish().state == "completed"
    assert transcript.more() == b"two"


def test_output_up_to_the_bound_is_kept_whole(worker):
    fire = worker.run(python("sys.stdout.write('0123456789abcdef' * 65536)"))
    assert worker.output(fire.id) == b"0123456789abcdef" * 65536


def test_longer_output_keeps_head_and_tail_and_counts_the_rest(worker):
    whole = b"".join(b"%07d " % n for n in range(400_000))
    half = "for n in range({}): write(b'%07d ' % n)"
    worker.add_job(python(half.format(200_000), AWAIT_GO, half.format("200_000, 400_000")))
    fire_id = worker.launch()
    until(lambda: worker.output(fire_id).endswith(b"0199999 "))
    (worker.folder / "go").touch()
    worker.finish()
    head, marker, tail = worker.output(fire_id).split(b"\n")
    assert head == whole[:HEAD_BYTES]
    assert whole.endswith(tail)
    assert TAIL_BYTES - CHUNK_BYTES <= len(tail) <= TAIL_BYTES
    assert marker.decode() == f"[duebook: {len(whole) - len(head) - len(tail):,} bytes dropped]"


def test_each_attempt_keeps_its_own_output(worker):
    line = python("write(os.environ['DUEBOOK_ATTEMPT'].encode()); sys.exit(1)")
    worker.add(Action("job", retries=1, backoff_ms=1), worker.command(line))
    for _ in range(2):
        fire_id = worker.launch()
        worker.finish()
    assert worker.output(fire_id) == b"1\n[duebook: attempt 2]\n2"


def test_one_attempt_launched_twice_runs_once(worker):
    worker.add_job(python("print('ran', file=open('runs', 'a'))"))
    fire_id = worker.launch()
    worker.launcher.launch(fire_id, 1, alone=True)
    worker.launcher.launch(fire_id, 7)
    assert sorted(worker.exit() for _ in range(3)) == [(fire_id, n, None) for n in (1, 1, 7)]
    assert worker.lines("runs") == ["ran"]


def test_a_timeout_fails_the_fire(worker):
    fire = worker.run(python("time.sleep(600)"), timeout_ms=200)
    assert fire.state == "failed"
    assert "timed out" in fire.error


@pytest.mark.parametrize(("code", "state"), [(0, "waiting"), (1, "completed")])
def test_a_check_wakes_its_session_only_if_it_passes(worker, code, state):
    check = python(rf"write('é\0'.encode() * 500_000 + b'end'); sys.exit({code})")
    schedule = worker.add(
        Action("prompt", "s", check="success"), {"text": "t", "mode": "self", "check": worker.command(check)}
    )
    worker.launch()
    fire = worker.finish()
    assert (fire.state, fire.exit_code) == (state, code)
    assert fire.result == ("é\ufffd" * 2000 + "end")[-4000:]
    whole = "é\0".encode() * 500_000 + b"end"
    assert worker.book.schedule(schedule.id).digest == hashlib.sha256(whole).hexdigest()


@pytest.mark.parametrize("check", [("no-such-program",), python("time.sleep(600)")], ids=["missing", "slow"])
def test_a_check_that_gives_no_answer_fails(worker, check):
    worker.add(
        Action("prompt", "s", check="success", timeout_ms=200),
        {"text": "t", "mode": "self", "check": worker.command(check)},
    )
    worker.launch()
    assert worker.finish().state == "failed"


@pytest.mark.parametrize("words", [("{text}",), ()], ids=["argument", "input"])
def test_a_resume_command_is_handed_the_framed_prompt(worker, words):
    report = python("print(json.dumps([sys.argv[1:], sys.stdin.buffer.read().decode(), dict(os.environ)]))")
    worker.book.describe_session("s", json.dumps(worker.command((*report, *words))), "", False)
    worker.add(Action("prompt", "s"), {"text": "Look at $(this)\nand é"})
    worker.launch()
    fire = worker.finish()
    arguments, given, env = json.loads(worker.output(fire.id))
    text = frame(fire, fire.schedule)
    assert fire.state == "delivered"
    assert (arguments, given) == (([text], "") if words else ([], text))
    assert (env["DUEBOOK_RESUMED"], env["DUEBOOK_SESSION"]) == ("1", "s")


def test_a_fire_says_that_what_its_command_left_running_was_ended(worker):
    fire = worker.run("sleep 600 & echo $!")
    assert (fire.state, is_running(int(worker.output(fire.id)))) == ("completed", False)
    assert "left a process running, which was ended" in fire.error


def test_what_a_command_may_leave_running_lives_on_and_can_still_write(worker):
    fire = worker.run("(until [ -e go ]; do sleep 0.02; done; echo late && touch done) &", leaves=True)
    assert (fire.state, fire.error) == ("completed", None)
    (worker.folder / "go").touch()
    until((worker.folder / "done").exists)
