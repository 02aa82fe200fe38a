"""The test vectors in model/vectors. The files are the source of their inputs, and the model of the rest."""

import json
from collections import Counter
from pathlib import Path

import duebook_model
from duebook_fuzz.marks import Marks
from duebook_fuzz.port.levels import LEVELS, level_of
from duebook_fuzz.port.protocol import VERSION, move_from, move_json
from duebook_fuzz.run import Run
from duebook_fuzz.trace import Failure, Json, Trace
from duebook_model import to_json

_BESIDE_MODEL = Path(duebook_model.__file__).parents[1]
_INSTALLED = _BESIDE_MODEL / "duebook_vectors"  # see pyproject.toml
FOLDER = _INSTALLED if _INSTALLED.is_dir() else _BESIDE_MODEL / "vectors"


def path_of(level: str) -> Path:
    return FOLDER / f"{level}.json"


def level_for(trace: Trace) -> str:
    return LEVELS[level_of([move.command for move in trace.moves])]


def load(level: str) -> dict[str, Trace]:
    return {vector["name"]: _trace(vector) for vector in json.loads(path_of(level).read_bytes())["vectors"]}


def _trace(vector: Json) -> Trace:
    """A vector has no true time. The steady clock stands for it, and a reading that goes back is a reboot."""
    trace, boot = Trace(vector["limits"]), 0
    for each in vector["steps"]:
        boot += bool(trace.moves) and each["steady"] < trace.moves[-1].steady
        trace.moves.append(move_from(each, each["steady"], boot))
    return trace


def render(level: str, traces: dict[str, Trace], marks: Marks | None = None) -> str:
    """A file's text: the shortest vectors first, and one step a line. Raises `Failure` at a breach."""
    ordered = sorted(traces, key=lambda name: (len(traces[name].moves), name))
    listed = ",\n".join(_vector(name, traces[name], marks) for name in ordered)
    return f'{{"version":{VERSION},"level":"{level}","vectors":[\n{listed}\n]}}\n'


def _vector(name: str, trace: Trace, total: Marks | None) -> str:
    marks: Marks = Counter()
    with Run(trace.limits, marks=marks) as run:
        steps = []
        for move in trace.moves:
            try:
                _, reply = run.play(move)
            except Failure as failure:
                raise Failure(failure.oracle, f"in {name}, {failure.detail}") from None
            steps.append(move_json(move) | {"reply": reply})
    if total is not None:
        total.update(marks)
    rules = {mark.split()[0] for mark in marks if mark[0].isupper()}
    head = {
        "name": name,
        "rules": sorted(rules, key=lambda rule: (rule[0], int(rule[1:]))),
        "limits": trace.limits,
    }
    lines = ",\n  ".join(map(_compact, steps))
    return f'{_compact(head)[:-1]},"steps":[\n  {lines}],\n  "state":{_compact(to_json(run.state))}}}'


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
