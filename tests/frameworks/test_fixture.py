"""The pytest fixtures, as a project's own test run meets them."""

import re
import subprocess
import sys

THEIR_TESTS = """
import asyncio, time
import pytest, duebook

@duebook.task
def fine():
    return duebook.current().due_at.hour

@duebook.task
def broken():
    raise KeyError("the cause")

@duebook.task
def steering():
    if duebook.current().attempt == 1:
        raise duebook.Retry(after="10m")

@duebook.task(timeout=0.05, max_retries=0)
async def hanging():
    await asyncio.sleep(60)

def test_passes_by_the_manual_clock(duebook_book):
    schedule = duebook_book.add(fine, cron="0 8 * * *")
    handle = duebook_book.defer(steering)
    duebook_book.advance("3d")
    assert [fire.result for fire in duebook_book.fires(schedule)] == [8, 8, 8]
    assert handle.status() == "completed"

def test_fails_though_a_retry_is_left(duebook_book):
    duebook_book.defer(broken)
    duebook_book.run_due()

def test_fails_with_the_cause_beside_its_own_error(duebook_book):
    handle = duebook_book.defer(broken)
    duebook_book.run_due()
    assert handle.status() == "completed"

def test_fails_on_a_timeout(duebook_book):
    duebook_book.defer(hanging)
    duebook_book.run_due()

def test_passes_when_expected(duebook_book, duebook_failures):
    with duebook_failures.expected(broken, raises=KeyError) as failures:
        duebook_book.defer(broken)
        duebook_book.advance("1h")
    assert len(failures) == 4
    with duebook_failures.expected(hanging):
        duebook_book.defer(hanging)
        duebook_book.run_due()

def test_fails_when_another_is_expected(duebook_book, duebook_failures):
    with duebook_failures.expected(broken, raises=ValueError):
        duebook_book.defer(broken)
        duebook_book.run_due()

def test_fails_when_nothing_fails_as_expected(duebook_failures):
    with duebook_failures.expected():
        pass
"""


def test_a_failing_task_fails_the_test_unless_it_is_expected(tmp_path):
    (tmp_path / "test_theirs.py").write_text(THEIR_TESTS)
    command = [sys.executable, "-m", "pytest", "-v", "--disable-plugin-autoload", "--show-capture=no"]
    run = subprocess.run(
        [*command, "-p", "duebook.frameworks.pytest_plugin"], cwd=tmp_path, capture_output=True, text=True
    )
    verdicts = re.findall(r"::test_(passes|fails)_\w+ (\w+)", run.stdout)
    assert len(verdicts) == THEIR_TESTS.count("def test_"), run.stdout
    assert set(verdicts) == {("passes", "PASSED"), ("fails", "FAILED")}, run.stdout
    assert 'raise KeyError("the cause")' in run.stdout
    assert re.search(r"'waiting' == 'completed'\n(E .*\n)*E +broken failed in fire 1: KeyError", run.stdout)
