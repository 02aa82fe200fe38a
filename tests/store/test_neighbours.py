"""What was acknowledged is kept, whatever else the process does with a SQLite store's files."""

import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

import pytest

import duebook
from duebook.store import open_store
from duebook.store.sqlite import file

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs open-file-description locks")
posix = pytest.mark.skipif(os.name != "posix", reason="an open file cannot be deleted")


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "duebook.db")


def read_with_sqlite3(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("SELECT count(*) FROM schedules").fetchall()


def read_every_file(path):
    for suffix in ("", "-wal", "-shm"):
        with suppress(FileNotFoundError):
            Path(path + suffix).read_bytes()


def elsewhere(path, code):
    program = f"import duebook, sys\nwith duebook.open(sys.argv[1]) as book:\n    {code}"
    return subprocess.Popen([sys.executable, "-c", program, path], stdout=subprocess.PIPE, text=True)


def count_elsewhere(path):
    return int(elsewhere(path, "print(len(book.schedules()))").communicate()[0])


@posix
@pytest.mark.parametrize("guarded", [pytest.param(True, marks=linux), False])
@pytest.mark.parametrize("intrude", [read_with_sqlite3, read_every_file])
def test_adds_are_kept_after_another_open_and_close_of_the_files(path, intrude, guarded, monkeypatch):
    if not guarded:
        monkeypatch.setattr(file, "can_guard", lambda path: False)
    with duebook.open(path) as book:
        book.add("work", after=60)
        intrude(path)
        elsewhere(path, "book.add('work', after=60)").communicate()
        book.add("work", after=60)
        assert count_elsewhere(path) == len(book.schedules()) == 3


@posix
def test_a_commit_to_a_log_that_was_deleted_is_not_acknowledged(path, monkeypatch):
    monkeypatch.setattr(file, "can_guard", lambda path: False)

    def work(transaction):
        transaction.mark_ms += 1
        read_with_sqlite3(path)

    with closing(open_store(path)) as store:
        with pytest.raises(duebook.StoreUnavailable, match="may not have been saved"):
            store.write(work)
        store.write(lambda transaction: None)


@linux
def test_writers_take_turns_while_another_thread_opens_and_closes_the_files(path):
    done = threading.Event()

    def intrude():
        while not done.wait(0.0005):
            read_every_file(path)
            read_with_sqlite3(path)

    with duebook.open(path) as book:
        intruder = threading.Thread(target=intrude)
        intruder.start()
        try:
            other = elsewhere(path, "print(*[book.add('work', after=60).id for _ in range(300)])")
            ids = []
            while other.poll() is None:
                ids.append(book.add("work", after=60).id)
        finally:
            done.set()
            intruder.join()
        ids += map(int, other.communicate()[0].split())
        assert sorted(ids) == sorted(schedule.id for schedule in book.schedules())


@linux
def test_a_snapshot_holds_after_the_files_were_opened_and_closed(path):
    with duebook.open(path) as book:
        book.add_many([duebook.Plan("work", after=60)] * 200)

    def work(transaction):
        read_every_file(path)
        rewrite = "UPDATE schedules SET streak = 7; PRAGMA wal_checkpoint"
        elsewhere(
            path, f"import apsw; apsw.Connection(sys.argv[1]).execute({rewrite!r}).fetchall()"
        ).communicate()
        return transaction.query("SELECT DISTINCT streak FROM schedules")

    with closing(open_store(path)) as store:
        assert store.read(work) == [(0,)]


def test_a_file_with_an_applications_tables_is_read_but_not_written(path):
    with duebook.open(path) as book, closing(sqlite3.connect(path)) as connection:
        book.add("work", after=60)
        connection.execute("CREATE TABLE orders (id)")
        with pytest.raises(duebook.StoreError, match=r"not Duebook's \(orders\).*duebook copy"):
            book.add("work", after=60)
        assert len(book.schedules()) == 1
        connection.executescript("DROP TABLE orders; ANALYZE")
        assert book.add("work", after=60).id == 2


def test_the_last_to_close_folds_the_log(path):
    with duebook.open(path) as first, duebook.open(path) as second:
        first.add("work", after=60)
        second.add("work", after=60)
    assert sorted(os.listdir(os.path.dirname(path))) == ["duebook.db", "duebook.db-ids"]


def test_so_does_a_program_that_never_closes_its_book(path):
    program = "import duebook, sys; book = duebook.open(sys.argv[1]); book.add('work', after=60)"
    subprocess.run([sys.executable, "-c", program, path], check=True)
    assert not os.path.exists(path + "-wal")


@linux
@pytest.mark.parametrize("suffixes", [["-wal"], ["-wal", "-shm"]])
def test_commits_outlive_a_log_that_is_deleted_by_hand(path, suffixes):
    with duebook.open(path) as book:
        book.add("work", after=60)
        for suffix in suffixes:
            os.unlink(path + suffix)
        book.add("work", after=60)
        assert count_elsewhere(path) == len(book.schedules()) == 2
