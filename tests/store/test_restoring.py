"""An id means one thing: however a store is restored, it gives out no id again. A backup is read as it is."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import duebook
from support.postgres import programs

FORMATS = Path(__file__).parent / "formats"


def use(location):
    """Returns the ids of a new schedule and of a new fire."""
    with duebook.open(location) as book:
        schedule = book.add("work", after=3600)
        return schedule.id, book.trigger(schedule).id


def assert_above(new, old):
    assert new[0] > old[0] and new[1] > old[1]


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "data" / "duebook.db"
    use(path)
    return path


def test_a_store_that_is_only_reopened_counts_on(location):
    assert [use(location), use(location), use(location)] == [(1, 1), (2, 2), (3, 3)]


def by_backup(path, saved):
    with duebook.open(path) as book:
        book.backup(saved)


def by_sqlites_backup(path, saved):
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(saved)) as target:
        source.backup(target)


@pytest.mark.parametrize("save", [by_backup, by_sqlites_backup, shutil.copy])
@pytest.mark.parametrize("restore", [shutil.copy, shutil.copy2])
@pytest.mark.parametrize("in_place", [True, False])
def test_a_restored_file_gives_out_no_id_again(path, tmp_path, save, restore, in_place):
    save(path, tmp_path / "saved.db")
    last = use(path)
    for round in range(2):
        target = path if in_place else tmp_path / f"restored{round}.db"
        restore(tmp_path / "saved.db", target)
        first = use(target)
        assert_above(first, last)
        last = use(target)
        assert last == (first[0] + 1, first[1] + 1)


@pytest.mark.skipif(os.name != "posix", reason="Windows keeps no time of change")
def test_a_restored_folder_gives_out_no_id_again(path, tmp_path):
    shutil.copytree(path.parent, tmp_path / "saved")
    last = use(path)
    shutil.copytree(tmp_path / "saved", path.parent, dirs_exist_ok=True)
    assert_above(use(path), last)


def test_a_backup_of_an_empty_store_gives_out_no_id_again(tmp_path):
    by_backup(tmp_path / "new.db", tmp_path / "saved.db")
    last = use(tmp_path / "new.db")
    assert_above(use(tmp_path / "saved.db"), last)


def test_a_refused_first_write_does_not_spend_the_jump(path, tmp_path):
    by_backup(path, tmp_path / "saved.db")
    last = use(path)
    with duebook.open(tmp_path / "saved.db") as book:
        with pytest.raises(duebook.Refused):
            book.pause(99)
        assert book.add("work", after=60).id > last[0]


@pytest.mark.parametrize("save", [by_backup, shutil.copy])
def test_a_read_only_backup_is_checked_and_restored_with_its_bytes_unchanged(path, tmp_path, save, location):
    (folder := tmp_path / "shelf").mkdir()
    save(path, saved := folder / "saved #1?.db")
    saved.chmod(0o400)
    before = saved.read_bytes()
    with duebook.open(saved, create=False) as book:
        assert book.check() == []
        assert book.copy_to(location)["schedules"] == 1
    assert (saved.read_bytes(), os.listdir(folder)) == (before, [saved.name])


def test_a_backup_that_is_being_read_sees_its_own_first_write(path, tmp_path):
    by_backup(path, tmp_path / "saved.db")
    with duebook.open(tmp_path / "saved.db") as reader, duebook.open(tmp_path / "saved.db") as writer:
        writer.add("work", after=60)
        assert len(reader.schedules()) == len(writer.schedules()) == 2


def test_a_backup_copied_into_a_new_store_gives_out_no_id_again(location, tmp_path, request):
    use(location)
    by_backup(location, tmp_path / "saved.db")
    last = use(location)
    with duebook.open(tmp_path / "saved.db") as saved:
        saved.copy_to(location + "_2")
    assert_above(use(location + "_2"), last)


def test_a_dump_that_is_loaded_again_gives_out_no_id_again(postgres_url, postgres_server):
    use(postgres_url)
    schema = postgres_url.split("=")[-1]
    dump = subprocess.check_output([programs() / "pg_dump", "--clean", "-n", schema, postgres_server.url])
    last = use(postgres_url)
    subprocess.run(
        [programs() / "psql", "-q", postgres_server.url], input=dump, check=True, capture_output=True
    )
    first = use(postgres_url)
    assert_above(first, last)
    postgres_server.sql(f"VACUUM (FULL, FREEZE) {schema}.origin")
    assert use(postgres_url) == (first[0] + 1, first[1] + 1)


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_a_backup_of_format_1_is_checked_as_it_is(tmp_path, mode):
    shutil.copy(FORMATS / "1.sqlite", saved := tmp_path / "saved.db")
    with closing(sqlite3.connect(saved)) as connection:
        connection.execute(f"PRAGMA journal_mode = {mode}")
    saved.chmod(0o600 if mode == "delete" else 0o400)
    before = saved.read_bytes()
    with duebook.open(saved) as book:
        assert book.check() == []
        assert (saved.read_bytes(), os.listdir(tmp_path)) == (before, [saved.name])
        book.backup(tmp_path / "again.db")
    saved.chmod(0o600)
    # A file in WAL mode was in use, and is simply upgraded.
    assert (use(saved)[0] > 10**9) == (mode == "delete")
