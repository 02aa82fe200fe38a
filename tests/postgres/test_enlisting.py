"""`book.within(connection)`: the application's rows and the schedule commit together, or neither does."""

import asyncio
from contextlib import closing

import psycopg
import pytest
from psycopg.rows import dict_row

import duebook
from duebook.store.doorbell import Doorbell


@duebook.task
def send_receipt(order):
    return order


@pytest.fixture
def book(postgres_url):
    with duebook.open(postgres_url) as opened:
        yield opened


@pytest.fixture
def connection(postgres_server):
    with psycopg.connect(
        postgres_server.url, row_factory=dict_row, cursor_factory=psycopg.ClientCursor
    ) as opened:
        # The application's own table has the name of one of the store's.
        opened.execute("CREATE TEMPORARY TABLE events (id integer)")
        opened.commit()
        yield opened


def place_order(book, connection, **options):
    handle = book.within(connection).defer(send_receipt, arguments={"order": 7}, **options)
    connection.execute("INSERT INTO events VALUES (7)")
    return handle


def orders(connection):
    return len(connection.execute("SELECT * FROM events").fetchall())


@pytest.mark.parametrize("level", [None, *psycopg.IsolationLevel])
def test_both_commit(book, connection, level):
    connection.isolation_level = level
    handle = place_order(book, connection)
    book.run_due()
    assert book.schedules(all=True) == []
    connection.commit()
    book.run_due()
    assert (orders(connection), handle.result(0)) == (1, 7)


def test_neither_outlives_a_rollback(book, connection):
    place_order(book, connection)
    connection.rollback()
    assert (orders(connection), book.schedules(all=True), book.events()) == (0, [], [])


def test_a_savepoint_takes_back_only_its_own(book, connection):
    connection.autocommit = True
    with connection.transaction():
        place_order(book, connection, key="kept")
        with connection.transaction(force_rollback=True):
            place_order(book, connection, key="undone")
    assert (orders(connection), [schedule.key for schedule in book.schedules()]) == (1, ["kept"])


def test_a_refusal_leaves_the_transaction_and_its_settings_as_they_were(book, connection):
    connection.execute("SET LOCAL search_path = public; SET LOCAL enable_hashjoin = off")
    settings = connection.execute("SELECT name, setting FROM pg_settings").fetchall()
    place_order(book, connection)
    with pytest.raises(duebook.Refused):
        book.within(connection).pause(99)
    assert connection.execute("SELECT name, setting FROM pg_settings").fetchall() == settings
    connection.commit()
    assert (orders(connection), len(book.schedules())) == (1, 1)


def test_an_open_transaction_holds_up_no_worker_and_no_worker_spoils_it(book, connection):
    connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    for order in range(3):
        handle = book.defer(send_receipt, arguments={"order": order})
        book.run_due()
        assert handle.result(0) == order
        place_order(book, connection)
    connection.commit()
    assert len(book.schedules()) == 3


def test_workers_are_woken_by_the_commit(book, connection):
    with closing(Doorbell()) as doorbell:
        stop = book._engine.store.listen(doorbell, None)
        assert doorbell.wait(60)
        place_order(book, connection)
        assert not doorbell.wait(0.1)
        connection.commit()
        assert doorbell.wait(60)
        stop()


def test_an_async_connection_works_too(book, postgres_server):
    async def place(key, force_rollback):
        connection = await psycopg.AsyncConnection.connect(postgres_server.url)
        async with connection, connection.transaction(force_rollback=force_rollback):
            await asyncio.to_thread(book.within(connection).defer, "work", key=key)
            await connection.execute("SELECT 1")

    asyncio.run(place("kept", False))
    asyncio.run(place("undone", True))
    assert [schedule.key for schedule in book.schedules()] == ["kept"]


def test_a_connection_that_cannot_keep_the_promise_is_refused(book, postgres_server, tmp_path):
    def refusal(connection, book=book):
        with pytest.raises(duebook.Refused) as refused:
            book.within(connection).defer("work")
        assert refused.value.code == "invalid_connection"
        return refused.value.message

    with psycopg.connect(postgres_server.url, autocommit=True) as connection:
        assert "autocommit" in refusal(connection)
        with duebook.open(tmp_path / "duebook.db") as on_sqlite:
            assert "SQLite" in refusal(connection, on_sqlite)
        with pytest.raises(duebook.Refused, match="worker"):
            book.within(connection).run_due()
    assert "closed" in refusal(connection)
    with psycopg.connect(postgres_server.url, dbname="template1") as connection:
        assert "another server or database" in refusal(connection)
    assert postgres_server.password not in refusal(postgres_server.url)
    assert book.schedules() == []
