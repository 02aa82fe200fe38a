"""The audit finds nothing in what the fuzzer does to a store: crashes, corrections and pruning among it."""

from collections import Counter

import duebook
from duebook.core.records import Holder
from duebook.report.audit import log as audit_log
from duebook.report.audit import whole as audit
from duebook_fuzz.campaign import fuzz
from duebook_fuzz.subject.product import Product


def audited(seeds, steps, url=None):
    seen = Counter()

    class Audited(Product):
        def inspect(self, move, reply, state):
            seen["steps"] += 1
            if seen["steps"] % 8 == 0:
                assert audit.audit(self._observer.engine) == []
                seen.update({event.kind for event in state.events})
                seen["pruned"] += bool(state.events and state.events[0].id > 1)

    finding = fuzz(lambda limits: Audited(limits, url), seeds, run_steps=steps).finding
    assert finding is None
    return seen


def test_no_legal_history_has_a_breach(monkeypatch):
    monkeypatch.setattr(audit, "PAGE", 3)
    monkeypatch.setattr(audit_log, "LONG_TRAIL", 7)
    seen = audited(range(8), 300)
    assert all(seen[kind] for kind in ("pruned", "rewound", "skipped", "lost", "edited", "absorbed"))


def test_no_legal_history_on_postgres_has_a_breach(postgres_server):
    assert audited(range(1), 80, postgres_server.url)["made"]


def test_pruning_inside_one_commands_events_is_no_breach(tmp_path):
    """The skip of the timely overflow is logged before the fire for the older, missed occurrences."""
    clock = duebook.ManualClock()
    with duebook.open(tmp_path / "duebook.db", clock=clock) as book:
        book._engine.configure(catch_up=2, keep_events=4, prune_batch=1)
        book.add("report", every=1, overlap="allow")
        clock.advance("1m")
        book._engine.step(Holder("w"), 60_000, probe=lambda holder: "unknown", sweep=1)
        assert [event["kind"] for event in book.events(1)] == ["made"] * 3
        assert audit.audit(book._engine) == []


def test_a_skip_for_times_around_an_overflow_is_no_breach(tmp_path):
    clock = duebook.ManualClock()
    with duebook.open(tmp_path / "duebook.db", clock=clock) as book:
        book._engine.configure(catch_up=3)
        book.add("report", every=2, times=2, missed="all", overlap="allow")
        clock.advance("1h")
        book._engine.step(Holder("w"), 60_000, probe=lambda holder: "unknown", sweep=1)
        reasons = [event.get("reason") for event in book.events(1) if event["kind"] == "skipped"]
        assert sorted(reasons) == ["overflow", "overflow", "times"]
        assert audit.audit(book._engine) == []
