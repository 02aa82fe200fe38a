"""What happens to a store's file and rows behind Duebook's back."""

import os
import shutil

import apsw
import pytest

import duebook
from support.cli import Cli

NOT_UTF8 = "CAST(x'ff80' AS TEXT)"
HUGE = 9 * 10**18
calls = []


@duebook.task(max_retries=0)
def note_accident(name):
    calls.append(name)


def alter(path, sql):
    connection = apsw.Connection(str(path))
    connection.execute(sql)
    connection.close()


@pytest.mark.parametrize(
    "damage",
    [
        f"UPDATE schedules SET terms = {NOT_UTF8} WHERE id = 1",
        f"UPDATE schedules SET payload = {NOT_UTF8} WHERE id = 1",
        f"UPDATE schedules SET key = {NOT_UTF8} WHERE id = 1",
        f"UPDATE schedules SET created = {HUGE}, end_at = {HUGE} WHERE id = 1",
        f"UPDATE fires SET action = {NOT_UTF8} WHERE id = 1",
        f"UPDATE fires SET payload = {NOT_UTF8} WHERE id = 1",
        f"UPDATE fires SET due = -{HUGE} WHERE id = 1",
        "DELETE FROM schedules WHERE id = 1",
        "UPDATE log SET events = '{' WHERE id = 1",
        f"UPDATE log SET events = {NOT_UTF8} WHERE id = 1",
        """UPDATE log SET events = json_insert(events, '$[0][6]', NULL, '$[0][7]', '{"z": 1}') WHERE id = 1""",
        "INSERT INTO sessions (id, resume, machine, child, stopped, hosts) VALUES ('s', '{', '', 0, 0, 0)",
        "INSERT INTO holders (id, kind, session, machine, port, granted, until, about)"
        f" VALUES ('h', 'worker', NULL, '', 99999999, 0, {HUGE}, '{{')",
    ],
)
def test_one_damaged_row_stops_neither_the_other_schedules_nor_the_listings(tmp_path, damage):
    path = tmp_path / "app.db"
    calls.clear()
    with duebook.open(path, clock=duebook.ManualClock("2030-01-07T00:00:00Z")) as book:
        book.trigger(book.add(note_accident, arguments={"name": "damaged"}, every=60))
        sound = book.add(note_accident, arguments={"name": "sound"}, every=60)
        alter(path, damage)
        assert sound.warnings
        book.advance(130)
    assert calls.count("sound") == 2
    cli = Cli(path, tmp_path)
    assert sound.id in [schedule["id"] for schedule in cli.json("list")]
    assert len([fire for fire in cli.json("fires") if fire["schedule_id"] == sound.id]) == 2
    assert cli.json("events")[-1]["id"] == 1
    for command in (["list"], ["fires"], ["events"], ["events", sound.id], ["session", "list"]):
        cli.ok(*command)


def test_a_command_with_a_damaged_byte_is_not_run_changed(tmp_path):
    path = tmp_path / "app.db"
    with duebook.open(path) as book:
        book.add(duebook.Job(["touch", "made-x"], cwd=tmp_path), after=0)
        alter(path, f"UPDATE schedules SET payload = replace(payload, 'made-x', 'made-' || {NOT_UTF8})")
        book.run_due()
        assert [fire.state for fire in book.fires()] == ["failed"]
    assert not list(tmp_path.glob("made-*"))


def test_a_worker_whose_store_is_deleted_ends_and_spares_the_next_store(tmp_path):
    with Cli(tmp_path / "app.db", tmp_path) as cli:
        cli.ok("add", "--every", "1s", "--session", "s", "--prompt", "old")
        worker = cli.serve()
        os.remove(cli.store)
        with duebook.open(cli.store) as book:
            book.add("new", after=3600)
            assert worker.wait(60) == 1
            assert "was deleted, moved or replaced" in worker.stderr.read()
            book.add("newer", after=7200)
        assert [schedule["task"] for schedule in cli.json("list")] == ["new", "newer"]
        cli.ok("check")


def test_a_new_store_does_not_share_the_log_index_of_a_deleted_one(tmp_path):
    path = tmp_path / "app.db"
    with duebook.open(path) as old, open(f"{path}-shm", "rb") as index:
        old.add("old", after=60)
        path.unlink()
        with duebook.open(path):
            assert not os.path.samestat(os.fstat(index.fileno()), os.stat(f"{path}-shm"))


def test_a_store_that_is_swapped_refuses_more_work_and_both_files_stay_whole(tmp_path):
    path, spare, moved = (tmp_path / name for name in ("app.db", "spare.db", "moved.db"))
    with duebook.open(spare) as book:
        book.add("restored", after=60)
    with duebook.open(path) as book:
        book.add("first", after=60)
        book.add("second", after=120)
        path.rename(moved)
        shutil.copy(spare, path)
        with pytest.raises(duebook.StoreError) as refusal:
            book.add("lost", after=60)
        assert refusal.value.code == "store_replaced"
    for file, tasks in ((path, ["restored"]), (moved, ["first", "second"])):
        with duebook.open(file) as book:
            assert [schedule.to_json()["task"] for schedule in book.schedules()] == tasks
