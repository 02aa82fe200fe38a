"""Search several worlds, replay what they did on the real store, and say what was covered."""

from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial

from attrs import define, field

from duebook_fuzz.campaign import replay
from duebook_fuzz.explore.search import Bounds, Kind, survey
from duebook_fuzz.run import Opener
from duebook_fuzz.timeline import timeline
from duebook_fuzz.trace import Failure

ROW = "{:<8}{:>12}{:>12}{:>12}{:>8}"


@define
class Exploration:
    states: int = 0
    commands: int = 0
    calmed: int = 0
    cpu_seconds: float = 0
    replayed: set[Kind] = field(factory=set)
    failure: Failure | None = None


def explore(
    worlds: Sequence[str], bounds: Bounds, opener: Opener | None, jobs: int, say: Callable[[str], object]
) -> Exploration:
    """Stops at the first failure, and prints its trace. With no opener, nothing is replayed."""
    total = Exploration()
    say(f"Bounds: {bounds.ticks} tick(s) after the start, {bounds.upsets} upset(s).")
    say(ROW.format("world", "states", "stores", "commands", "CPU s"))
    with ExitStack() as stack:
        each_world = partial(survey, bounds=bounds)
        if jobs > 1:
            pool = ProcessPoolExecutor(min(jobs, len(worlds)))
            stack.callback(pool.shutdown, cancel_futures=True)
        for found in pool.map(each_world, worlds) if jobs > 1 else map(each_world, worlds):
            counts = (f"{count:,}" for count in (found.states, found.stores, found.commands))
            say(ROW.format(found.world, *counts, f"{found.cpu_seconds:.1f}"))
            total.states += found.states
            total.commands += found.commands
            total.calmed += found.calmed
            total.cpu_seconds += found.cpu_seconds
            if found.breach:
                total.failure, trace = found.breach
                say(timeline(trace, total.failure))
                return total
            for kind, trace in found.traces.items():
                if opener and kind not in total.replayed:
                    total.replayed.add(kind)
                    total.failure, played = replay(trace, opener)
                    if total.failure:
                        say(timeline(played, total.failure))
                        return total
    say(f"{total.states:,} distinct states and {total.commands:,} commands, with no breach.")
    say(
        f"Every state can finish without faults; {total.calmed:,} were followed beyond the bounds to show it."
    )
    if opener:
        say(f"The store agrees on a trace for each of the {len(total.replayed)} kinds of transition.")
    return total
