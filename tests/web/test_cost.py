import duebook
from support.watching import fine, idle_worker

PATHS = ["/", "/schedules/1", "/fires", "/fires/1", "/workers", "/metrics", "/fires?schedule=1"]
PATHS += [f"/schedules?view={view}" for view in ("current", "coming", "paused", "failing", "all")]


def test_no_page_does_more_work_in_a_larger_store(page, monkeypatch):
    """Work is counted in steps of SQLite's machine, once each bounded count has reached its cap."""
    monkeypatch.setattr("duebook.report.metrics.GAUGE_CAP", 1000)
    monkeypatch.setattr("duebook.report.census.REUSE_S", 3600)  # between its readings of every schedule
    book, store, steps = page.book, page.book._engine.store, []

    def grow(count, sweep):
        book.add_many(duebook.Plan(fine, after=0) for _ in range(count))
        while sweep().more:
            pass
        book.add_many(duebook.Plan(fine, every="300d", key=f"{count}/{n}") for n in range(count))
        ids = book.add_many(duebook.Plan(fine, at="2099-01-01T00:00:00Z") for _ in range(4 * count))
        for third, change in enumerate(
            ("state = 'paused'", "streak = 1", "streak = 1, state = 'failed', wake = NULL")
        ):
            sql = f"UPDATE schedules SET {change} WHERE id >= ?1 AND id % 4 = {third}"
            store.write(lambda transaction, sql=sql: transaction.query(sql, ids[0]))
        page.text("/metrics")

    def cost(path):
        steps.clear()
        page.text(path)
        return len(steps)

    store.read(
        lambda transaction: transaction.connection.set_progress_handler(lambda: bool(steps.append(1)), 100)
    )
    with idle_worker(book) as sweep:
        grow(1100, sweep)
        small = {path: cost(path) for path in PATHS}
        search = cost("/schedules?q=absent")
        grow(4400, sweep)
        assert {path: cost(path) for path in PATHS if cost(path) > 1.1 * small[path]} == {}
        assert cost("/schedules?q=absent") > 1.5 * search  # the control: a search does read every row
