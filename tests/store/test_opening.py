"""A store is made safely, and anything that is not a store of this format is left as it was."""

import os
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import apsw
import psycopg
import pytest

from duebook.errors import Refused, StoreError
from duebook.store import open_store
from duebook.store.base import FORMAT_VERSION
from support.stores import add, once, operations, together

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


def tamper(location, *, sqlite, postgres):
    if "://" not in location:
        with closing(apsw.Connection(location)) as connection:
            connection.execute(sqlite)
        return
    url, schema = location.split("?schema=")
    with psycopg.connect(url) as connection:
        connection.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}; SET search_path = {schema}; {postgres}")


def fingerprint(location):
    if "://" not in location:
        return Path(location).read_bytes()
    url, schema = location.split("?schema=")
    with psycopg.connect(url) as connection:
        listed = "SELECT oid::regclass::text, relkind FROM pg_class WHERE relnamespace = %s::regnamespace"
        return {
            name: kind == "r" and connection.execute(f"SELECT xmin::text, * FROM {name}").fetchall()
            for name, kind in connection.execute(listed, [schema]).fetchall()
        }


def assert_refused_untouched(location, code):
    before = fingerprint(location)
    with pytest.raises(StoreError) as refusal:
        open_store(location)
    assert refusal.value.code == code
    assert fingerprint(location) == before


@pytest.fixture
def used(location):
    with closing(operations(location)) as book:
        add(book, once())
    return location


def test_what_was_committed_is_there_after_reopening(used):
    with closing(operations(used)) as book:
        assert [(s.id, s.state) for s in book.schedules()] == [(1, "active")]


def test_threads_that_start_together_make_one_store(location):
    def start(_):
        with closing(operations(location)) as book:
            return add(book, once()).id

    assert sorted(together(8, start)) == list(range(1, 9))


def test_processes_that_start_together_make_one_store(location):
    program = (
        "import sys, duebook.book, duebook.store.postgres.store, duebook.store.sqlite.store; print(flush=True);"
        "print(duebook.open(sys.stdin.read()).add('work', after=60).id)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    started = [subprocess.Popen([sys.executable, "-c", program], **pipes) for _ in range(4)]
    for process in started:
        process.stdout.readline()
    ids = together(4, lambda number: int(started[number].communicate(location)[0]))
    assert sorted(ids) == [1, 2, 3, 4]


def test_a_newer_format_is_refused_untouched(used):
    tamper(
        used,
        sqlite=f"PRAGMA user_version = {FORMAT_VERSION + 1}",
        postgres="UPDATE store SET duebook_format = duebook_format + 1",
    )
    assert_refused_untouched(used, "store_too_new")


@pytest.mark.parametrize("table", ["orders", "store"])
def test_another_programs_tables_are_refused_untouched(location, table):
    sql = f"CREATE TABLE {table} (id integer); INSERT INTO {table} VALUES (7)"
    tamper(location, sqlite=sql, postgres=sql)
    assert_refused_untouched(location, "not_a_store")


@pytest.mark.parametrize(
    "sql", ["DELETE FROM store", "UPDATE store SET settings = '{'", "DROP TABLE holders"]
)
def test_a_damaged_store_is_refused_untouched(used, sql):
    tamper(used, sqlite=sql, postgres=sql)
    assert_refused_untouched(used, "store_damaged")


@pytest.mark.parametrize("content", [b"x", b"# notes\n" * 500])
def test_a_file_that_is_no_database_is_refused_untouched(tmp_path, content):
    (tmp_path / "notes").write_bytes(content)
    assert_refused_untouched(str(tmp_path / "notes"), "not_a_store")
    assert os.listdir(tmp_path) == ["notes"]


def test_a_file_that_was_cut_short_is_refused_untouched(tmp_path):
    path = str(tmp_path / "cut.db")
    with closing(operations(path)) as book:
        book.add([once()] * 500)
    os.truncate(path, os.path.getsize(path) // 2)
    assert_refused_untouched(path, "store_damaged")


@posix
def test_a_new_stores_files_are_private_whatever_the_umask(tmp_path):
    before = os.umask(0)
    try:
        with closing(operations(str(tmp_path / "new" / "duebook.db"))) as book:
            add(book, once())
            modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    finally:
        os.umask(before)
    assert modes == {"new": 0o700} | {f"duebook.db{side}": 0o600 for side in ("", "-wal", "-shm", "-ids")}


def test_a_closed_store_says_so(book):
    book.close()
    with pytest.raises(StoreError) as refusal:
        book.schedules()
    assert refusal.value.code == "store_closed"


@pytest.mark.parametrize(
    "given",
    [
        "mysql://me:hunter2@localhost/db",
        "postgresql:/me:hunter2@localhost/db",
        "Postgres//me:hunter2@localhost/db",
        "me:hunter2@localhost/db",
        "host=localhost password=hunter2",
        "port=5432 PASSWORD = hunter2",
        "dbname=app",
    ],
)
def test_what_is_neither_kind_of_store_is_refused_without_an_echo(given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Refused) as refusal:
        open_store(given)
    assert "hunter2" not in str(refusal.value)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("name", ["postgres.db", "me@home.db", "postgresql/user=1.db"])
def test_a_path_that_only_resembles_a_url_is_a_file(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    open_store(name).close()
    assert (tmp_path / name).is_file()


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_parent_and_children_share_a_store_opened_before_the_fork(book):
    add(book, once())
    children = []
    for _ in range(3):
        if pid := os.fork():
            children.append(pid)
            continue
        try:
            for _ in range(20):
                add(book, once())
            book.close()
            os._exit(0)
        finally:
            os._exit(1)
    for _ in range(20):
        add(book, once())
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0, 0]
    assert sorted(schedule.id for schedule in book.schedules()) == list(range(1, 82))


def test_without_create_a_missing_store_is_refused_and_not_made(location):
    for _ in range(2):
        with pytest.raises(Refused) as refusal:
            open_store(location, create=False)
        assert refusal.value.code == "store_not_found"
    open_store(location).close()
    open_store(location, create=False).close()


@pytest.fixture
def format_1(location, request):
    formats = Path(__file__).parent / "formats"
    if "://" in location:
        dump = (formats / "1.postgres.sql").read_text(encoding="utf-8")
        request.getfixturevalue("postgres_server").sql(dump.replace("SCHEMA_NAME", location.split("=")[-1]))
    else:
        Path(location).write_bytes((formats / "1.sqlite").read_bytes())
        tamper(location, sqlite="PRAGMA journal_mode = wal", postgres=None)
    return location


def test_an_upgrade_that_is_killed_is_undone_and_many_then_make_it_together(format_1):
    kind = "postgres" if "://" in format_1 else "sqlite"
    killed = f"""if True:
        import os, sys, duebook, duebook.store.{kind}.upgrade as module
        whole = module.upgrade
        def upgrade(connection, *rest):
            whole(connection, *rest)
            rest and connection.collect()
            os._exit(9)
        module.upgrade = upgrade
        duebook.open(sys.argv[1])"""
    before = fingerprint(format_1)
    assert subprocess.run([sys.executable, "-c", killed, format_1]).returncode == 9
    assert fingerprint(format_1) == before

    def start(_):
        with closing(operations(format_1)) as book:
            return add(book, once()).id

    ids = sorted(together(6, start))
    assert ids == list(range(ids[0], ids[0] + 6)) and ids[0] < 100
