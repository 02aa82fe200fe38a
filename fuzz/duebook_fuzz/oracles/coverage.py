"""Which of the model's marks a campaign reached. A mark is a rule, a branch of one, a boundary, a move or an event."""

import re
from importlib.resources import files

from duebook_model import State
from duebook_model.draft import Marks
from duebook_model.transitions import EVENT_RULES, FIRE_MOVES, SCHEDULE_MOVES

_RULE = r"[A-Z]\d+"
ABOUT_THE_CALLER = {"C1", "C2", "G3"}
"""These say where the model's inputs come from, so they are no branch of it. Seeded defects test the first two."""

FAMILIES = {
    "F1": "occurrence triggered rerun backfill notice alarm",
    "F4": "task job check resume handover",
    "L4": "dead lapsed left",
    "O1": "once every calendar cron",
    "S5": "idle step tool",
    "W4": "worker host runner",
}
"""The marks that the model makes from a value, with all their values."""


def expected_marks() -> set[str]:
    """Every mark in the model's source, and every move and event of its tables."""
    modules = (each for each in files("duebook_model").iterdir() if each.name.endswith(".py"))
    source = "\n".join(module.read_text(encoding="utf-8") for module in modules)
    reached = "\n".join(re.findall(r"\.reach\(.*", source))
    marks = set(re.findall(rf'(?<!f)"({_RULE}[^"]*)"', reached))
    for family in re.findall(rf'f"({_RULE}) {{', reached):
        marks |= {f"{family} {value}" for value in FAMILIES[family].split()}
    marks |= {f"{edge} {side:+}" for edge in re.findall(r'\.edge\("(.*?)"', source) for side in (-1, 0, 1)}
    marks |= {f"{rule} {code}" for rule, code in re.findall(r'\.refuse\("(.*?)", "(.*?)"', source)}
    marks |= {f"schedule {old} > {new}" for old, new in SCHEDULE_MOVES}
    marks |= {_event_mark(kind, reason) for kind, reasons in EVENT_RULES.items() for reason in reasons}
    return marks | {f"fire {old} > {new}" for old, new in FIRE_MOVES}


def event_marks(before: State, after: State) -> list[str]:
    """A mark for each event that a command logged."""
    new = after.events[max(0, len(after.events) - after.last_event + before.last_event) :]
    return [_event_mark(event.kind, event.reason) for event in new]


def _event_mark(kind: str, reason: str | None) -> str:
    return f"event {kind} {reason}" if reason else f"event {kind}"


def rule_counts(specification: str, marks: Marks) -> dict[str, int]:
    """How often each numbered rule in the text of SPEC.md was reached."""
    rules = re.findall(rf"^- \*\*({_RULE})\*\*", specification, re.MULTILINE)
    return {
        rule: sum(count for mark, count in marks.items() if mark.split()[0] == rule)
        for rule in rules
        if rule not in ABOUT_THE_CALLER
    }


def unreached(marks: Marks) -> list[str]:
    return sorted(mark for mark in expected_marks() if not marks[mark])
