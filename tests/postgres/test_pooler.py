"""Behind PgBouncer in transaction mode, with fewer server sessions than clients."""

import shutil
import subprocess
from contextlib import suppress

import psycopg
import pytest

import duebook
from support.postgres import free_port, in_new_schema, require, unprivileged
from support.stores import eventually, together

SETTINGS = """[databases]
postgres = host=127.0.0.1 port={server.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = md5
auth_file = pooler-users
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
"""


@duebook.task
def pooled(number):
    return number


@pytest.fixture(scope="module")
def pooler(postgres_server):
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    require(program, "PgBouncer (Debian: apt-get install pgbouncer)")
    folder, port = postgres_server.folder, free_port()
    (folder / "pooler.ini").write_text(SETTINGS.format(server=postgres_server, port=port))
    (folder / "pooler-users").write_text(f'"tester" "{postgres_server.password}"\n')
    url = postgres_server.url_at(port)

    def answers():
        with suppress(psycopg.OperationalError), psycopg.connect(url):
            return True

    with subprocess.Popen([program, "--quiet", "pooler.ini"], cwd=folder, **unprivileged()) as process:
        try:
            eventually(answers)
            yield url
        finally:
            process.terminate()


def test_workers_users_and_enlisting_all_work_and_leave_nothing_in_the_sessions(pooler):
    url = in_new_schema(pooler)

    def use(first):
        with duebook.open(url) as book, book.serving():
            handles = [book.defer(pooled, arguments={"number": first * 10 + n}) for n in range(9)]
            with pytest.raises(duebook.Refused):
                book.pause(9999)
            with psycopg.connect(pooler) as connection:
                handles.append(book.within(connection).defer(pooled, arguments={"number": first * 10 + 9}))
            return [handle.result(60) for handle in handles]

    assert [number for some in together(3, use) for number in some] == list(range(30))
    left = """SELECT current_setting('enable_seqscan'), (SELECT count(*) FROM pg_prepared_statements),
        (SELECT count(*) FROM pg_listening_channels())"""
    with psycopg.connect(pooler) as one, psycopg.connect(pooler) as other:
        assert one.execute(left).fetchall() == other.execute(left).fetchall() == [("on", 0, 0)]


def test_enlisting_needs_no_second_session(pooler):
    with duebook.open(in_new_schema(pooler)) as book:
        with psycopg.connect(pooler) as one, psycopg.connect(pooler) as other:
            other.execute("SELECT 1")
            book.within(one).defer("work")
        assert len(book.schedules()) == 1
