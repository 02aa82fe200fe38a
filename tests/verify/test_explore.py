import runpy
from collections import Counter
from pkgutil import resolve_name

import pytest
from click.testing import CliRunner

from duebook.core.records import Holder
from duebook_fuzz.campaign import replay
from duebook_fuzz.cli import main
from duebook_fuzz.explore.happenings import routine, upsets
from duebook_fuzz.explore.search import Bounds, Search, identity, survey
from duebook_fuzz.patching import Patch, patched
from duebook_model import leases, sessions, users
from duebook_model.machine import RULES
from support.docs import ROOT


def explore(*arguments):
    return CliRunner().invoke(main, ["explore", *arguments], catch_exceptions=False)


def test_every_world_is_clean_within_tiny_bounds_and_the_store_agrees():
    result = explore("--ticks", "1", "--upsets", "0", "--jobs", "2")
    assert result.exit_code == 0, result.output
    assert "Bounds: 1 tick(s) after the start, 0 upset(s)." in result.output
    assert "The store agrees" in result.output


def test_upsets_are_survived_and_each_trace_does_what_the_search_saw():
    found = survey("job", Bounds(ticks=0, upsets=1))
    assert found.breach is None
    assert {"failed", "returned", "leave", "pause", "delete", "trigger", "stop"} <= {
        happening for happening, _, _ in found.traces
    }
    assert any(("released", "dead") in events for _, _, events in found.traces)
    assert Counter(replay(trace, None)[0] for trace in found.traces.values()).keys() == {None}


def test_the_search_finds_what_a_plain_one_with_a_counter_of_upsets_finds():
    search = Search("resume", Bounds(ticks=0, upsets=2))
    search.reach_all()
    seen, stack = set(), [(search.nodes[0], 2)]
    while stack:
        node, left = stack.pop()
        if (identity(node), left) not in seen:
            seen.add((identity(node), left))
            for possible, cost in ((routine, 0), (upsets, 1))[: 1 + bool(left)]:
                for name, after, call in possible(node, search.last_wall):
                    stack.append((search._send(name, after, call) if call else after, left - cost))
    assert {state for state, _ in seen} == set(map(identity, search.nodes))
    assert len({state for state, _ in seen}) == len(search.nodes)


def test_a_model_that_breaks_an_invariant_is_caught_with_its_trace(monkeypatch):
    monkeypatch.setattr(leases, "holds", lambda holder, steady_ms: steady_ms < holder.until)
    result = explore("resume", "--ticks", "0", "--jobs", "1", "--model-only")
    assert result.exit_code == 1
    assert "(a reboot)" in result.output
    assert "FAILED I6" in result.output


def test_a_model_that_cannot_finish_is_caught_though_no_state_looks_wrong(monkeypatch):
    monkeypatch.setitem(sessions.DELIVERIES, "idle", ())
    failure, trace = survey("alarm", Bounds(ticks=0, upsets=0)).breach
    assert (failure.oracle, replay(trace, None, finish=False)[0]) == ("I10", None)


def test_a_model_that_is_stuck_only_after_an_upset_is_caught(monkeypatch):
    monkeypatch.setitem(RULES, users.Resume, lambda draft, command: {})
    assert survey("resume", Bounds(ticks=0, upsets=0)).breach is None
    assert survey("resume", Bounds(ticks=0, upsets=1)).breach[0].oracle == "I10"


def test_a_store_that_differs_is_caught_by_the_replay(monkeypatch):
    monkeypatch.setattr(Holder, "holds", lambda holder, steady_ms: True)
    result = explore("resume", "--ticks", "0", "--jobs", "1")
    assert result.exit_code == 1
    assert "FAILED state" in result.output


def test_the_broken_models_of_the_experiment_still_fit_the_model():
    broken = runpy.run_path(str(ROOT / "experiments/exp10_exploration.py"))["BROKEN_MODELS"]
    for function, old, new, _, _ in broken.values():
        target = f"duebook_model.{function}"
        sound = resolve_name(target).__code__
        with patched(target, [Patch(target, old, new)]):
            assert resolve_name(target).__code__ != sound


@pytest.mark.parametrize("arguments", [["mars"], ["--ticks", "-1"], ["--upsets", "99"]])
def test_bad_bounds_are_refused(arguments):
    assert explore(*arguments).exit_code == 2
