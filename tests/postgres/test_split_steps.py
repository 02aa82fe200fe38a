"""In a backlog, a worker settles one batch while it claims the next."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import duebook
from duebook.core.records import Outcome
from duebook.report.audit.whole import audit
from duebook.worker import loop
from support.stores import LEASE_MS, once, step
from support.watching import until

FIRES = 3000


def test_a_settle_beside_a_step_does_not_wait_for_it_and_neither_undoes_the_other(book):
    book.add([once()])
    [(fire, attempt)] = step(book)

    def unfinished_step(transaction):
        [holder] = transaction.holders
        with ThreadPoolExecutor(1) as thread:
            settling = thread.submit(
                book.settle, "worker", 2 * LEASE_MS, [Outcome(fire, attempt, "ok")], beside=True
            )
            assert settling.result(60) == ([True], True, [])
        holder.suspect = 7
        transaction.save_holder(holder)

    book.store.write(unfinished_step, "worker")
    [holder] = book.store.read(lambda transaction: transaction.holders)
    assert (holder.suspect, book.fire(fire).state) == (7, "completed")
    assert holder.until - holder.granted == LEASE_MS  # renewing is left to the step


@pytest.mark.parametrize("half", ["settle", "step"])
@pytest.mark.parametrize("committed", [False, True])
def test_each_fire_runs_once_though_either_half_fails(postgres_url, monkeypatch, half, committed):
    monkeypatch.setattr(loop, "SPLIT_FROM", 1)  # the size of a batch depends on the load
    ran, splits, failures = [], [], []

    @duebook.task(name=f"split_{half}_{committed}")
    def note(number):
        ran.append(number)

    with duebook.open(postgres_url) as book:
        operations = book._engine

        def failing(name, call):
            def wrapped(*arguments, **options):
                is_split = options.get("beside") or (name == "step" and "outcomes" not in options)
                splits.extend([name] if is_split else [])
                if not is_split or name != half or splits.count(name) % 2 == 0:
                    return call(*arguments, **options)
                failures.append(committed and call(*arguments, **options))
                raise duebook.StoreUnavailable("store_unavailable", "The connection dropped.")

            return wrapped

        for name in ("settle", "step"):
            monkeypatch.setattr(operations, name, failing(name, getattr(operations, name)))
        book.add_many(duebook.Plan(note, arguments={"number": n}, after=0) for n in range(FIRES))
        with book.serving():
            until(lambda: not book.schedules(limit=1))
        assert failures
        assert sorted(ran) == list(range(FIRES))
        assert {fire.state for fire in book.fires(limit=None)} == {"completed"}
        assert audit(operations) == []
