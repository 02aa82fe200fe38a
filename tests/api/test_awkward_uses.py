import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

import duebook


@pytest.mark.parametrize("ending", ["stop", "close"])
def test_a_worker_that_is_still_starting_ends_quietly_with_its_book(live, monkeypatch, ending):
    arrived, ended, serving = threading.Event(), threading.Event(), live.serving

    def slowly(*arguments, **options):
        arrived.set()
        ended.wait(60)
        return serving(*arguments, **options)

    monkeypatch.setattr(live, "serving", slowly)
    with ThreadPoolExecutor() as pool:
        served = pool.submit(live.serve)
        arrived.wait(60)
        getattr(live, ending)()
        ended.set()
        try:
            assert served.result(30) is None
        finally:
            live.stop()


def test_serving_a_closed_book_is_an_error_only_for_the_thread_that_closed_it(live):
    live.close()
    with ThreadPoolExecutor() as pool:
        assert pool.submit(live.serve).result(30) is None
    with pytest.raises(duebook.StoreError, match="closed"):
        live.serve()


def test_an_event_loop_may_close_the_book_before_its_worker_has_started(live):
    async def main():
        served = asyncio.create_task(live.serve())
        live.close()
        return await served

    assert asyncio.run(main()) is None


def test_a_zone_may_be_given_as_an_object(book):
    assert book.add("job", cron="0 9 * * *", tz=ZoneInfo("Asia/Tokyo")).zone == "Asia/Tokyo"
    assert book.add("job", cron="0 9 * * *", tz=UTC).zone == "UTC"
    with pytest.raises(duebook.Refused, match="is an offset"):
        book.add("job", cron="0 9 * * *", tz=timezone(timedelta(hours=2)))


def test_upcoming_times_in_a_fold_compare_as_their_instants():
    midnight = datetime(2030, 10, 27, tzinfo=UTC)
    found = duebook.upcoming("0 * * * *", tz="Europe/London", after=midnight - timedelta(minutes=1), n=3)
    assert found == [midnight + timedelta(hours=n) for n in range(3)]
    assert [f"{moment:%H %Z}" for moment in found] == ["01 BST", "01 GMT", "02 GMT"]
    assert len(set(found)) == 3


def made_for(account):
    @duebook.task
    def bill_account():
        return account

    return bill_account


@pytest.mark.parametrize(
    "pair",
    [
        lambda: (made_for("a"), made_for("b")),
        lambda: (duebook.task(lambda: 1), duebook.task(lambda: 2)),
    ],
)
def test_two_functions_of_one_name_in_one_file_are_not_taken_for_each_other(live, pair):
    first, second = pair()
    live.add(first, after=60)
    with pytest.raises(duebook.Refused) as refusal:
        live.add(second, after=60)
    assert (refusal.value.code, len(live.schedules())) == ("task_name_conflict", 1)


def test_a_function_that_is_defined_again_is_the_same_task(live):
    assert live.add(made_for("a"), every=60, key="k").id == live.add(made_for("a"), every=60, key="k").id


def test_a_task_typed_again_in_a_later_cell_replaces_the_first(book):
    handles = []
    for cell in (1, 2):
        names = {"__name__": "__main__", "duebook": duebook}
        exec(compile(f"@duebook.task\ndef in_a_cell(): return {cell}", f"cell{cell}.py", "exec"), names)
        handles.append(book.defer(names["in_a_cell"]))
        book.run_due()
    assert [handle.result(0) for handle in handles] == [1, 2]


def test_a_program_that_only_defers_imports_no_reader_of_times_or_rules(tmp_path):
    script = "import sys, duebook; duebook.open(sys.argv[1]).defer('tidy'); print(*sys.modules)"
    loaded = set(
        subprocess.check_output([sys.executable, "-c", script, tmp_path / "s.db"], text=True).split()
    )
    slow = {"duebook.time.spelling", "duebook.time.written", "duebook.time.dates", "fractions", "logging"}
    assert "apsw" in loaded and not loaded & slow
