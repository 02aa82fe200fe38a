"""Which rule a port breaks in the last move of a failing trace."""

import json
import re
from collections import Counter
from contextlib import suppress
from itertools import zip_longest

from attrs import evolve
from tzdata import IANA_VERSION  # type: ignore[import-untyped]

from duebook_fuzz.campaign import replay
from duebook_fuzz.marks import Marks, step
from duebook_fuzz.oracles import invariants
from duebook_fuzz.run import OTHER_FIELDS, Opener
from duebook_fuzz.trace import Failure, Json, Move, Trace
from duebook_model import Clocks, Limits, State, command_from_json, from_json, to_json
from duebook_model.transitions import EVENT_RULES

# The rules that set each field, for a difference that no event shows.
FIELD_RULES = {
    "mark": "C3",
    "steady_mark": "C3",
    "age": "C9",
    "peaks": "C3, C4, C7, C8",
    "retried": "T3",
    "last_schedule": "U2, U18",
    "last_fire": "F1, U18",
    "anchor": "V2, U5",
    "end": "V2, U5",
    "cursor": "A1, A3, C4, C8, F10, U5, V3",
    "began": "C4, C8, V3",
    "former": "C4, C8, V3",
    "before": "F7, U8",
    "made": "A6, F10",
    "streak": "F6, F13, U6",
    "bad_reports": "U6, U10",
    "succeeded": "F6",
    "alert_at": "A8",
    "resume_at": "A9, U6",
    "outcome": "A4, F6",
    "digest": "T5, U5",
    "satisfied": "T5",
    "plan": "U3, U5, U19",
    "action": "F11, U5, U19",
    "due": "F1, O2, F10",
    "ready": "F1, T3, T6, C6, S6",
    "first": "A6",
    "last": "A6, C5, C6",
    "count": "A6, O4, C5",
    "failures": "T3, T5, A6, F11",
    "losses": "L5",
    "postponements": "T6",
    "checking": "F1, F11, T5",
    "news": "T5",
    "freed": "U17",
    "metered": "F4, Q2",
    "killed": "U16",
    "handled": "U14, U16",
    "keep": "F6, F7, S2, W10",
    "unlogged": "W10",
    "deleted": "U8",
    "result": "T1",
    "granted": "L1",
    "until": "L1",
    "sweep": "W4, W5",
    "wakes": "S6",
    "starts": "Q2",
    "more": "W3",
    "accepted": "T1",
    "started": "W6 to W9",
}
ORDER_RULES = {"started": "W6, W7, W9 or F9", **dict.fromkeys(("made", "absorbed", "skipped"), "W3 or A6")}
OCCURRENCE_RULES = {"cron": "O4 to O7", "calendar": "O4, O7, O8"}
ZONE = re.compile(r'"zone": "[^"]*"')


def blame(trace: Trace, failure: Failure, opener: Opener) -> list[str]:
    """Lines that name the rules. The port plays the trace once more, unless it has stopped answering."""
    *earlier, last = trace.moves
    before = State(Limits(**trace.limits))
    for move in earlier:
        before = _after(before, move)[0]
    marks: Marks = Counter()
    after, reply = _after(before, last, marks)
    rules = dict.fromkeys(rule[0] for mark in marks if (rule := re.match(r"[A-Z]\d+", mark)))
    lines = [f"Rules that the last command reaches: {', '.join(rules)}."]
    if edges := dict.fromkeys(mark[:-3] for mark in marks if mark[-2:] in ("-1", "+0", "+1")):
        lines.append(f"It falls on or beside the boundary of: {', '.join(edges)}.")
    if failure.oracle not in ("reply", "state"):
        return lines
    if OTHER_FIELDS in failure.detail or failure.detail.startswith("state is "):
        return [f"Rule broken: {_form(failure)}", *lines]
    with suppress(Failure):  # a port that does not do the same twice
        port = opener(trace.limits)
        answer = [port.apply(move) for move in trace.moves][-1]
        found = port.state()
        if last.crash_at_commit == 1 or (last.crash_at_commit and answer is None):
            return ["Rule broken: I11. A command commits whole, in one transaction, or not at all."]
        if last.early:
            lines.append("The command waited for the write lock: see C1.")
        broken = _refusal(marks, reply, answer) or _event(after, found) or _field(failure)
        lines[:0] = [f"Rule broken: {broken}", *_invariant(before, last, answer, found)]
        lines += _zone_data(trace, opener)
    return lines


def _after(state: State, move: Move, marks: Marks | None = None) -> tuple[State, Json]:
    after, reply = step(state, command_from_json(move.command), Clocks(move.wall, move.steady), marks)
    return state if move.crash_at_commit == 1 else after, reply


def _refusal(marks: Marks, reply: Json, answer: object) -> str | None:
    refused = isinstance(answer, dict) and "error" in answer
    if "error" in reply and answer != reply:
        rule = next(mark.split()[0] for mark in marks if mark.endswith(reply["error"]))
        return f"{rule}, which refuses this with {reply['error']}."
    if "error" in reply:
        return "G1. A refused command leaves the state as it was."
    return (
        "the model accepts this command. The table of errors names the rules for the port's code."
        if refused
        else None
    )


def _event(after: State, found: object) -> str | None:
    events = found.get("events") if isinstance(found, dict) else None
    if not isinstance(events, list) or not all(isinstance(event, dict) for event in events):
        return None
    if events and after.events and events[0].get("id") != after.events[0].id:
        return "W10. History starts at another event."
    for ours, theirs in zip_longest(to_json(after.events), events):
        if ours != theirs:
            if ours and theirs and (cause := _deciding_rules(ours, theirs, after)):
                return cause
            sides = (("the model", ours), ("the port", theirs))
            return "; ".join(f"{_logger(event)} in {side}" for side, event in sides if event) + "."
    return None


def _deciding_rules(ours: Json, theirs: Json, after: State) -> str | None:
    """If both sides log the same kind of event, the rule that logs it is right, and one that fed it is not."""
    kind = ours["kind"]
    if (kind, ours["reason"]) != (theirs.get("kind"), theirs.get("reason")):
        return None
    if any(ours[name] != theirs.get(name) for name in ("schedule", "fire")):
        return f"{ORDER_RULES[kind]}, for the order of `{kind}`." if kind in ORDER_RULES else None
    schedule = next((each for each in after.schedules if each.id == ours["schedule"]), None)
    name = next((name for name in ("first", "last", "count") if ours[name] != theirs.get(name)), None)
    if schedule is None or name is None:
        return None
    rules = OCCURRENCE_RULES.get(schedule.plan.rule.kind, "O1, O4") + (
        ", O9" if schedule.plan.exclude else ""
    )
    return f"{rules}, A3 or A5, for the `{name}` of `{kind}`."


def _zone_data(trace: Trace, opener: Opener) -> list[str]:
    """A port can follow every rule and still differ, if its zone has other offsets."""
    texts = [json.dumps(move.command) for move in trace.moves]
    in_utc = [
        evolve(move, command=json.loads(ZONE.sub('"zone": "UTC"', text)))
        for move, text in zip(trace.moves, texts, strict=True)
    ]
    if in_utc == trace.moves or replay(Trace(trace.limits, in_utc), opener, finish=False)[0]:
        return []
    return [
        f"The same commands pass in UTC. See O7, and the port's time zone data: the model's is {IANA_VERSION}."
    ]


def _logger(event: Json) -> str:
    kind, reason = str(event.get("kind")), str(event.get("reason"))
    reasons = EVENT_RULES.get(kind, {})
    if reason in reasons:
        return f"{reasons[reason]}, for `{kind}` with reason `{reason}`"
    return f"{reasons.get(None, 'no rule')}, for `{kind}`"


def _field(failure: Failure) -> str:
    for name in reversed(re.findall(r"\.(\w+)", failure.detail.split(" is ")[0])):
        if name in FIELD_RULES:
            return f"{FIELD_RULES[name]}, for `{name}`."
    return _form(failure)


def _form(failure: Failure) -> str:
    return f"the form of `{failure.detail.split(' is ')[0]}`, in SPEC.md's tables."


def _invariant(before: State, move: Move, answer: Json | None, found: Json) -> list[str]:
    try:
        invariants.check(before, move, answer or {}, from_json(State, found))
    except Failure as failure:
        return [f"Invariant broken: {failure}"]
    except Exception:  # the port's state is too far from the specified form to be judged
        return []
    return []
