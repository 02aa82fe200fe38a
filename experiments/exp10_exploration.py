"""EXP-10: in small worlds, no reachable state of the model breaks an invariant, and each can finish."""

import sys
import time

import click

from duebook_fuzz.arguments import COUNT
from duebook_fuzz.defects import applied
from duebook_fuzz.explore.report import explore
from duebook_fuzz.explore.search import Bounds, survey
from duebook_fuzz.explore.worlds import WORLDS
from duebook_fuzz.patching import Patch, patched
from duebook_fuzz.subject.product import Product

ENOUGH_STATES = 1_000_000
# What is broken, the world that shows it, and the invariant that must say so.
BROKEN_MODELS = {
    "a lease never lapses": ("leases:holds", "holder.until", "steady_ms + 1", "retry", "I6"),
    "a correction leaves the cursor": (
        "clocks:_rewind_cursor", "not schedule.ended and schedule.cursor > d.wall", "False", "alarm", "I10"
    ),
    "no follow-up is ever handed over": (
        "sessions:handed_over", "fire.checking", "fire.action.delivery == 'followup'", "alarm", "I10"
    ),
}  # fmt: skip


def controls_are_caught() -> bool:
    caught = []
    for story, (function, old, new, world, invariant) in BROKEN_MODELS.items():
        target = f"duebook_model.{function}"
        with patched(target, [Patch(target, old, new)]):
            found = survey(world, Bounds(ticks=2, upsets=1))
        oracle = found.breach[0].oracle if found.breach else "NOTHING"
        print(f"Control, in the model {story}: caught by {oracle} within {found.states:,} states.")
        caught.append(oracle == invariant)
    with applied("join-before-sweep"):
        replayed = explore(["resume", "retry"], Bounds(ticks=3, upsets=0), Product, 1, lambda line: None)
    print(f"Control, in the product a host joins before its sweep: the replay finds {replayed.failure}")
    return all(caught) and replayed.failure is not None


@click.command()
@click.option("--jobs", type=COUNT, default=2, help="How many worlds are searched at once.")
@click.option("--quick", is_flag=True, help="One tick, and no least number of states.")
def main(jobs: int, quick: bool) -> None:
    controlled = controls_are_caught()
    started = time.monotonic()
    found = explore(list(WORLDS), Bounds(1 if quick else 3, 1), Product, jobs, print)
    seconds = time.monotonic() - started
    print(
        f"The search took {found.cpu_seconds:.0f} CPU s; with the replay, {seconds:.0f} s in {jobs} process(es)."
    )
    enough = quick or found.states >= ENOUGH_STATES
    sys.exit(0 if controlled and enough and not found.failure else 1)


if __name__ == "__main__":
    main()
