"""Which of the model's marks a campaign reached, and so which of its rules."""

import re

from duebook_fuzz.marks import Marks, expected_marks

_RULE = r"[A-Z]\d+"
ABOUT_THE_CALLER = {"C1", "C2", "G3"}
"""These say where the model's inputs come from, so they are no branch of it. Seeded defects test the first two."""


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
