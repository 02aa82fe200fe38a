"""The part of SPEC.md that is drawn from the model's tables: the state diagrams and the events."""

import re

from duebook_model.transitions import EVENT_RULES, FIRE_MOVES, SCHEDULE_MOVES, Moves

_DRAWN = re.compile(
    r"(?<=<!-- duebook-verify vectors --write draws from here -->\n).*?(?=<!-- to here -->)", re.S
)


def redrawn(spec: str) -> str:
    parts = ["A schedule:", _diagram(SCHEDULE_MOVES), "A fire:", _diagram(FIRE_MOVES), _events()]
    text, found = _DRAWN.subn(lambda _: "\n" + "\n\n".join(parts) + "\n\n", spec)
    if found != 1:
        raise ValueError("SPEC.md has lost the comments that mark its drawn part.")
    return text


def _diagram(moves: Moves) -> str:
    arrows = [f"    {old or '[*]'} --> {new}: {rules}" for (old, new), rules in moves.items()]
    return "\n".join(["```mermaid", "stateDiagram-v2", *arrows, "```"])


def _events() -> str:
    rows = [
        f"| `{kind}` | {'; '.join(f'`{reason}` {rules}' if reason else rules for reason, rules in reasons.items())} |"
        for kind, reasons in EVENT_RULES.items()
    ]
    return "\n".join(["| Event | Logged by, with each reason |", "|---|---|", *rows])
