"""Setting one limit of a queue leaves the other as it stands."""

import pytest

import duebook


@pytest.mark.parametrize("mine", ["rate", "concurrency"])
def test_a_limit_that_a_rival_sets_at_the_last_moment_is_kept(location, monkeypatch, mine):
    limits = {"rate": "5/m", "concurrency": 2}
    with duebook.open(location) as book, duebook.open(location) as rival:
        own, write = {mine: limits.pop(mine)}, book._engine.store.write

        def after_the_rival(*arguments, **options):
            rival.set_queue("api", **limits)
            return write(*arguments, **options)

        monkeypatch.setattr(book._engine.store, "write", after_the_rival)
        queue = book.set_queue("api", **own)
    assert (queue.rate, queue.concurrency) == ("5/m", 2)
