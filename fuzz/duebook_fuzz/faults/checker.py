"""Compares what the actions noted with what the store holds. Of the product it uses only the log's format.

A note is a line of words. `start`, `end`, `fail`, `beside`, `accepted` and `refused` are followed by a fire, an
attempt and a pid. `asked` gives a schedule whose add was acknowledged and how many fires it is owed.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import apsw

from duebook.store import log, rows

Attempt = tuple[int, int]

_ENDS_AN_ATTEMPT = ("lost", "retry", "returned", "completed", "delivered", "failed")


class Fire(NamedTuple):
    id: int
    schedule: int
    occurrence: int
    state: str
    attempt: int
    way: str
    result: str | None
    session: str | None


class Event(NamedTuple):
    id: int
    kind: str
    fire: int
    attempt: int
    reason: str | None
    subject: str | None


class Evidence(NamedTuple):
    notes: list[list[str]]
    fires: list[Fire]
    events: list[Event]
    output: dict[Attempt, bytes]

    def noted(self, word: str) -> list[list[str]]:
        return [note[1:] for note in self.notes if note[0] == word]

    def attempts(self, word: str) -> list[Attempt]:
        return [(int(fire), int(attempt)) for fire, attempt, _ in self.noted(word)]


def gather(store: Path, notes: Path) -> Evidence:
    connection = apsw.Connection(str(store), flags=apsw.SQLITE_OPEN_READWRITE)
    fires = connection.execute(
        "SELECT f.id, s.id, occurrence, f.state, attempt, way, result, session"
        " FROM fires f JOIN schedules s ON s.id = schedule_id"
    ).fetchall()
    packs = connection.execute(f"SELECT {log.PACK.listed} FROM log ORDER BY id")
    logged = [rows.event_from(row) for pack in packs for row in log.unpacked(pack)]
    events = [(e.id, e.kind, e.fire, e.attempt, e.reason, e.subject) for e in logged]
    output = defaultdict[Attempt, bytes](bytes)
    for fire, attempt, data in connection.execute(
        "SELECT fire_id, attempt, data FROM output ORDER BY position"
    ):
        output[fire, attempt] += data
    connection.close()
    lines = [line.split() for line in notes.read_text().splitlines()]
    return Evidence(lines, list(map(Fire._make, fires)), list(map(Event._make, events)), dict(output))


def breaches(evidence: Evidence) -> list[tuple[str, str]]:
    """Each is a kind and a detail."""
    endings = defaultdict[Attempt, list[str]](list)
    for event in evidence.events:
        if event.kind in _ENDS_AN_ATTEMPT:
            endings[event.fire, event.attempt].append(event.kind)
    return [*_lost(evidence), *_stale(evidence, endings), *_repeats(evidence, endings), *_strays(evidence)]


def _lost(evidence: Evidence) -> Iterator[tuple[str, str]]:
    finished = {fire for fire, _ in evidence.attempts("end")}
    done = defaultdict[int, set[int]](set)
    for fire in evidence.fires:
        if fire.state in ("completed", "delivered") and fire.id in finished:
            done[fire.schedule].add(fire.occurrence)
    made = Counter(fire.schedule for fire in evidence.fires)
    owed = {int(schedule): int(count) for schedule, count in evidence.noted("asked")}
    for schedule in owed.keys() | made.keys():
        wanted = owed.get(schedule, 0)
        detail = f"schedule {schedule} is owed {wanted}, made {made[schedule]} and did {len(done[schedule])}"
        if len(done[schedule]) < wanted:
            yield "lost", detail
        if made[schedule] > wanted:
            yield "not asked for", detail


def _stale(evidence: Evidence, endings: dict[Attempt, list[str]]) -> Iterator[tuple[str, str]]:
    """What a fire keeps must come from its last attempt, which nothing else had ended."""
    signatures = {(int(words[0]), int(words[1])): " ".join(words) for words in evidence.noted("end")}
    for fire in evidence.fires:
        last = fire.id, fire.attempt
        if fire.state in ("completed", "delivered"):
            kept = signatures.get(last)
            if fire.way == "task":
                kept = json.loads(fire.result or "null")
            elif fire.way == "job":
                kept = evidence.output.get(last, b"").decode().strip()
            if kept is None or kept != signatures.get(last) or endings[last] != [fire.state]:
                yield "stale", f"attempt {last} ended {endings[last]}, and the fire kept {kept!r}"
    for attempt in evidence.attempts("accepted"):
        if endings[attempt] != ["delivered"]:
            yield "stale", f"attempt {attempt} was acknowledged, and ended {endings[attempt]}"


def _repeats(evidence: Evidence, endings: dict[Attempt, list[str]]) -> Iterator[tuple[str, str]]:
    """An attempt that ran and is not the last was lost, or failed because its task did."""
    last = {fire.id: fire.attempt for fire in evidence.fires}
    given = {(event.fire, event.attempt) for event in evidence.events if event.kind == "started"}
    failed = set(evidence.attempts("fail"))
    for attempt, starts in Counter(evidence.attempts("start")).items():
        excused = endings[attempt] == ["lost"] or (endings[attempt] == ["retry"] and attempt in failed)
        if starts > 1 or attempt not in given or (attempt[1] != last[attempt[0]] and not excused):
            yield "repeat", f"attempt {attempt} started {starts} times, and ended {endings[attempt]}"


def _strays(evidence: Evidence) -> Iterator[tuple[str, str]]:
    for attempt in evidence.attempts("beside"):
        yield "beside", f"attempt {attempt} started while its job was running"
    sessions = {fire.id: fire.session for fire in evidence.fires}
    for fire, session in evidence.noted("session"):
        if sessions.get(int(fire)) != session:
            yield "misdelivered", f"fire {fire} reached {session}"
    pids = {holder: pid for pid, holder in evidence.noted("holder")}
    alive_through = {pid: int(event) for pid, event in evidence.noted("alive")}
    for event in evidence.events:
        if event.reason == "dead" and event.id <= alive_through.get(pids.get(event.subject or "", ""), 0):
            yield "buried alive", f"event {event.id} calls holder {event.subject} dead"


def facts(evidence: Evidence) -> dict[str, int]:
    """What the faults brought about. A run in which these are 0 has shown nothing."""
    lost = {(event.fire, event.attempt) for event in evidence.events if event.kind == "lost"}
    ways = {fire.id: fire.way for fire in evidence.fires}
    started = set(evidence.attempts("start"))
    return {
        **Counter(f"fires by way of {way}" for way in ways.values()),
        **Counter(f"runs lost by way of {ways[fire]}" for fire, _ in lost & started),
        **Counter(f"holders released as {e.reason}" for e in evidence.events if e.kind == "released"),
        "runs": len(started),
        "runs that finished, yet were lost": len(lost & set(evidence.attempts("end"))),
        "stale acknowledgements refused": len(evidence.noted("refused")),
        "different wall clocks": len({offset for _, offset in evidence.noted("ready")}),
    }
