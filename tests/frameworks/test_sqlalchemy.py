"""`within` on SQLAlchemy's sessions and connections, and the asynchronous book."""

import asyncio
import inspect
import time

import pytest
import sqlalchemy
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

import duebook
from duebook.frameworks.async_book import AsyncBook, open_async


@pytest.fixture
def url(postgres_server):
    return postgres_server.url.replace("postgresql://", "postgresql+psycopg://")


@pytest.fixture
def book(postgres_url):
    with duebook.open(postgres_url.replace("postgresql://", "postgresql+psycopg://")) as opened:
        yield opened


@pytest.fixture
def engine(url):
    made = sqlalchemy.create_engine(url)
    yield made
    made.dispose()


def keys(book):
    return sorted(schedule.key for schedule in book.schedules())


@pytest.mark.parametrize(
    "opened", [Session, sqlalchemy.Engine.connect, lambda engine: scoped_session(sessionmaker(engine))]
)
def test_a_change_follows_the_transaction_even_as_its_only_statement(book, engine, opened):
    session = opened(engine)
    joined = book.within(session)
    joined.defer("work", key="undone")
    session.rollback()
    joined.defer("work", key="kept")
    assert keys(book) == []
    savepoint = session.begin_nested()
    joined.defer("work", key="undone by a savepoint")
    savepoint.rollback()
    session.commit()
    joined.defer("work", key="never committed")
    session.close()
    assert keys(book) == ["kept"]


@pytest.mark.parametrize("opened", [AsyncSession, lambda engine: engine.connect()])
def test_so_does_a_change_in_an_async_one(book, url, opened):
    async def main():
        engine = create_async_engine(url)
        async with opened(engine) as session:
            await AsyncBook(book).within(session).defer("work", key="undone")
            await session.rollback()
            await AsyncBook(book).within(session).defer("work", key="awaited")
            await session.commit()
            await asyncio.to_thread(book.within(session).defer, "work", key="on a thread")
            await session.execute(text("SELECT 1"))
            book.within(session).defer("work", key="on the loop")
            assert keys(book) == ["awaited"]
            await session.commit()
        await engine.dispose()

    asyncio.run(main())
    assert keys(book) == ["awaited", "on a thread", "on the loop"]


def test_more_requests_than_threads_or_connections_all_finish(book, url):
    async def request(engine, number):
        async with AsyncSession(engine) as session, session.begin():
            await AsyncBook(book).within(session).defer("work", key=str(number))

    async def main():
        engine = create_async_engine(url, pool_size=2, max_overflow=0)
        await asyncio.gather(*(request(engine, number) for number in range(80)))
        await engine.dispose()

    asyncio.run(main())
    assert len(keys(book)) == 80


def test_a_request_that_is_cancelled_mid_call_rolls_back_cleanly(book, url, engine):
    async def main():
        async_engine = create_async_engine(url, pool_size=1, max_overflow=0)

        async def request():
            async with AsyncSession(async_engine) as session, session.begin():
                await AsyncBook(book).within(session).defer("work", key="same")

        with engine.connect() as rival:
            book.within(rival).defer("work", key="same")
            waiting = asyncio.create_task(request())
            blocked = text("SELECT count(*) FROM pg_locks WHERE NOT granted")
            while not rival.scalar(blocked):
                await asyncio.sleep(0.005)
            waiting.cancel()
            await asyncio.sleep(0.02)
        with pytest.raises(asyncio.CancelledError):
            await waiting
        assert keys(book) == []
        await request()
        await async_engine.dispose()

    asyncio.run(main())
    assert keys(book) == ["same"]


def test_what_cannot_be_joined_is_refused_with_the_way_out(book, engine):
    def refusal(given):
        with pytest.raises(duebook.Refused) as refused:
            book.within(given).defer("work")
        return refused.value.message

    assert "Give the session or the connection" in refusal(engine)
    with sqlalchemy.create_engine("sqlite://").connect() as other_driver:
        assert "sqlite+pysqlite" in refusal(other_driver)
        assert "postgresql+psycopg://" in refusal(other_driver)
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        assert "autocommit" in refusal(connection)
    assert "closed" in refusal(connection)
    assert keys(book) == []


@duebook.task
async def double(number):
    return 2 * number


def test_the_async_book_adds_serves_and_follows(location):
    async def main():
        async with open_async(location) as book, book.serving():
            handle = await book.for_owner("ann").defer(double, arguments={"number": 21})
            assert await handle.result(60) == 42
            assert (await handle.status(), await book.handle(handle)) == ("completed", handle)
            later = await book.add(double, every="1h", arguments={"number": 1})
            assert (await book.pause(later)).state == "paused"
            assert [schedule.id async for schedule in book.each_schedule()] == [later.id]
            with pytest.raises(duebook.Refused):
                await book.for_owner("ann").delete(later)

    asyncio.run(main())


def test_the_loop_goes_on_while_a_call_waits_for_the_store(tmp_path):
    async def main():
        book, turned = await open_async(tmp_path / "duebook.db"), []
        schedule = await book.add("work", after=60)

        def slowly(old):
            before = len(turned)
            while len(turned) < before + 3:
                time.sleep(0.001)
            return {"label": "edited"}

        editing = asyncio.create_task(book.edit_with(schedule, slowly))
        while not editing.done():
            turned.append(await asyncio.sleep(0.001))
        assert editing.result().label == "edited"
        await book.close()

    asyncio.run(main())


def test_the_async_book_has_every_method_of_the_book():
    methods = {
        name for name, value in vars(duebook.Book).items() if inspect.isfunction(value) and name[0] != "_"
    }
    assert methods - set(vars(AsyncBook)) == {"transcript"}  # which returns an object that itself reads
