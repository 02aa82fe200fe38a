"""Finds new test vectors: for each mark of the model that none reaches, a short trace that does."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from random import Random

from duebook_fuzz.generate.world import World
from duebook_fuzz.marks import Marks, step
from duebook_fuzz.port.levels import LEVELS, level_of
from duebook_fuzz.shrink import shrink_while
from duebook_fuzz.trace import Json, Move, Trace
from duebook_model import Clocks, Limits, State, command_from_json

RUN_STEPS = 200
MOST_FIRES = 60
SEEDS_OF_A_LEVEL = {"core": 150, "cron": 150, "sessions": 1_500}
YEAR_2025 = 1_735_689_600_000


def harvest(wanted: set[str]) -> Iterator[tuple[str, Trace]]:
    """Traces, named after their marks. The lowest level comes first, so that most ports get it."""
    wanted = set(wanted)
    for top, level in enumerate(LEVELS):
        for seed in range(SEEDS_OF_A_LEVEL[level]):
            if not wanted:
                return
            trace, reached = _run(seed, lambda move: level_of(move.command) <= top)  # noqa: B023 (called at once)
            for mark in sorted(wanted & reached.keys()):
                if mark in wanted and (start := _up_to(mark, trace)):
                    short = shrink_while(start, partial(_up_to, mark), seconds=10)
                    if _outlasts_zone_data(short):
                        wanted -= _marks_of(short).keys()
                        yield name_for(mark), short


def name_for(mark: str) -> str:
    words = {">": "to", "-1": "below", "+0": "at", "+1": "above", "None": "new"}
    return "-".join(words.get(word, word) for word in mark.replace("_", " ").split())


def _run(seed: int, allows: Callable[[Move], bool]) -> tuple[Trace, Marks]:
    world, marks = World(Random(seed)), Counter[str]()
    trace = Trace(world.config.limits)
    state = State(Limits(**trace.limits))
    for _ in range(RUN_STEPS):
        if allows(move := world.next_move()) and not move.crash_at_commit:
            trace.moves.append(move)
            state, reply = _step(state, move, marks)
            world.observe(move, state, reply)
    return trace, marks


def _step(state: State, move: Move, marks: Marks) -> tuple[State, Json]:
    return step(state, command_from_json(move.command), Clocks(move.wall, move.steady), marks)


def _played(trace: Trace) -> Iterator[Marks]:
    """The marks so far, after each move. It stops where the state has grown too large to read."""
    state, marks = State(Limits(**trace.limits)), Counter[str]()
    for move in trace.moves:
        state, _ = _step(state, move, marks)
        if len(state.fires) > MOST_FIRES:
            return
        yield marks


def _marks_of(trace: Trace) -> Marks:
    return [*_played(trace)][-1]


def _up_to(mark: str, trace: Trace) -> Trace | None:
    """The trace as far as the first move that reaches the mark, if one does."""
    length = next((number for number, marks in enumerate(_played(trace), 1) if marks[mark]), None)
    return None if length is None else Trace(trace.limits, trace.moves[:length])


def _outlasts_zone_data(trace: Trace) -> bool:
    """A new release of the time zone database may change the future of any zone but UTC."""
    commands = str([move.command for move in trace.moves])
    in_utc = commands.count("'zone'") == commands.count("'zone': 'UTC'")
    return in_utc or max(move.wall for move in trace.moves) < YEAR_2025
