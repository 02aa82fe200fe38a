"""A short share of EXP-13, and the checker's own teeth."""

import os

import pytest

from duebook_fuzz.faults import checker
from duebook_fuzz.faults.checker import Event, Evidence, Fire
from duebook_fuzz.faults.controls import PROCESS_DEFECTS
from duebook_fuzz.faults.isolation import what_is_missing
from duebook_fuzz.faults.storm import SIGNALS, storm
from duebook_fuzz.patching import patched


@pytest.mark.timeout(900)
def test_real_processes_lose_nothing_under_every_kind_of_fault():
    if missing := what_is_missing():
        (pytest.fail if os.environ.get("DUEBOOK_REQUIRE_ALL") == "1" else pytest.skip)(missing)
    report = storm(seed=1, signals=10)
    assert not report.breaches
    assert all(report.faults.get(fault) for fault in (*SIGNALS, "clock step", "full disk", "held lock"))
    assert report.facts["different wall clocks"] > 1
    assert report.facts["runs"]


@pytest.mark.parametrize("defect", PROCESS_DEFECTS.values(), ids=PROCESS_DEFECTS)
def test_each_control_still_fits_the_product(defect):
    with patched(defect.target, [defect]):  # raises if it does not
        pass


NOTES = "asked 1 1; holder 70 a; start 1 1 70; alive 70 1; start 1 2 80; end 1 2 80"
FIRE = Fire(1, 1, 0, "completed", 2, "task", '"1 2 80"', None)
EVENTS = [
    Event(1, "started", 1, 1, None, None),
    Event(2, "released", 0, 0, "dead", "a"),
    Event(3, "lost", 1, 1, None, None),
    Event(4, "started", 1, 2, None, None),
    Event(5, "completed", 1, 2, None, None),
]


def kinds(notes=NOTES, fires=(FIRE,), events=EVENTS):
    evidence = Evidence([note.split() for note in notes.split(";")], list(fires), events, {})
    return {kind for kind, _ in checker.breaches(evidence)}


def test_a_repeat_after_a_lost_attempt_is_no_breach():
    assert not kinds()


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("lost", {"notes": NOTES + "; asked 2 1"}),
        ("lost", {"notes": NOTES.removesuffix("; end 1 2 80")}),
        ("not asked for", {"fires": [FIRE, FIRE._replace(id=2, state="waiting")]}),
        ("stale", {"fires": [FIRE._replace(result='"1 1 70"')]}),
        ("stale", {"notes": NOTES + "; accepted 1 1 70"}),
        ("repeat", {"notes": NOTES + "; start 1 2 90"}),
        ("repeat", {"events": [e._replace(kind="returned") if e.kind == "lost" else e for e in EVENTS]}),
        ("beside", {"notes": NOTES + "; beside 1 2 80"}),
        ("misdelivered", {"notes": NOTES + "; session 1 north"}),
        ("buried alive", {"notes": NOTES + "; alive 70 2"}),
    ],
)
def test_the_checker_finds_each_kind_of_breach(kind, change):
    assert kind in kinds(**change)
