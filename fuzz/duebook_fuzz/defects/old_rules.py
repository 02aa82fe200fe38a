"""Rules that once seemed right and broke a promise. Each is put back into the model, where its promise must catch it.

The model and the product shared each of these, so comparing the two could never have shown one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from duebook_fuzz.patching import Patch, all_patched


class OldRule(NamedTuple):
    promise: str
    story: str
    patches: tuple[Patch, ...]
    world: str | None  # a small world whose search finds it too


OLD_RULES: dict[str, OldRule] = {}


def _seed(
    promise: str, name: str, story: str, *patches: tuple[str, str, str], world: str | None = None
) -> None:
    OLD_RULES[name] = OldRule(
        promise, story, tuple(Patch(f"duebook_model.{at}", old, new) for at, old, new in patches), world
    )


@contextmanager
def restored(name: str) -> Iterator[None]:
    """Inside this, the model follows the old rule."""
    with all_patched(OLD_RULES[name].patches):
        yield


# fmt: off

_seed("P2", "fire-keeps-action", "A waiting fire keeps the action that it was made with, through any edit.",
      ("lifecycle:take_present_action", "action != fire.action", "False"), world="retry")
_seed("P2", "retry-keeps-action", "A fire that has been attempted keeps its action, and blocks its schedule.",
      ("lifecycle:take_present_action", "action != fire.action", "action != fire.action and not fire.attempt"))
_seed("P2", "one-failed-resume", "After one failed resume, no later occurrence is tried.",
      ("lifecycle:_give_fires", "stranded(head)", "False"), world="cold")
_seed("P2", "stranded-in-silence", "An edit to fewer retries strands a prompt, with no event and no alarm.",
      ("lifecycle:take_present_action", "stranded(changed) and not stranded(fire)", "False"))
_seed("P2", "late-while-held", "A fire is dropped for being late while its queue is held.",
      ("lifecycle:late_from", "queues.held(d, fire.action.queue)", "False"))
_seed("P2", "late-once-freed", "The time of a hold counts as lateness, so freeing a queue drops its fires.",
      ("operators:hold", "_spare(d, fire)", "pass"))
_seed("P2", "costly-task-starves", "A fire starts only if its whole cost fits the room.",
      ("claiming:_choose", "room <= 0", "room < cost"), world="cold")

_seed("P3", "believes-1970", "After a reading of 1970, all the years since are owed.",
      ("clocks:read_wall", "_take_back_correction(d)", "pass"), world="retry")
_seed("P3", "1970-drops-waiting", "The fires that a reading of 1970 withdrew are not made again.",
      ("clocks:_rewind_cursor", "max(instant, schedule.began)", "schedule.cursor"))
_seed("P3", "due-in-1970", "A reading of 1970 makes an open fire due in 1970, and so too late to retry.",
      ("clocks:_lower", "d.change_fire(fire.id, ready=min(fire.ready, floor))",
       "d.change_fire(fire.id, due=min(fire.due, floor), ready=min(fire.ready, floor))"))
_seed("P3", "postponed-runs-twice", "Moving a one-shot leaves the fire of its old time waiting.",
      ("plans:revise", "armed and old.once", "False"), world="job")
_seed("P3", "correction-drops-past", "A correction withdraws a fire along with the real occurrences in it.",
      ("clocks:_take_out_of_future", "can_shift(d, fire, real.last)", "False"))
_seed("P3", "false-future-ends", "A window or a one-shot that a false future ended stays ended.",
      ("clocks:_correct", "_revivable(d, schedule)", "False"), world="expiry")

_seed("P4", "pruned-by-count", "Keys, failures and results go with their events, however recent.",
      ("pruning:_past_keep", "record.keep <= d.age", "True"))
_seed("P4", "kept-by-wall-clock", "History's age is read off the wall clock, so one leap erases it.",
      ("clocks:read_wall", "d.age += passed_ms", "d.age += d.wall - d.mark"))
_seed("P4", "quiet-history-erased", "A busy neighbour pushes out all the fires of a quiet schedule.",
      ("pruning:_review", "newer < d.limits.keep_fires", "False"))
_seed("P4", "policy-runs-again", "Keyed work that has run runs again when only its policy changes.",
      ("users:_has_had_its_run", "return same_timing", "return False"))

_seed("P5", "crash-stops-all-queues", "After one loss a task runs alone, and every queue of its worker waits.",
      ("leases:lone_suspect", "max(1, d.limits.lone_losses)", "1"))
_seed("P5", "sweep-by-age-alone", "The sweep takes the oldest schedules first, so one queue's backlog delays all.",
      ("holders:_in_turns", "(places[queue], -wake, schedule.id)", "(0, wake, schedule.id)"))
_seed("P5", "bystander-blamed", "A task fails for crashes that it only shared.",
      ("leases:count_loss", "not in_company", "True"))
_seed("P5", "alarms-without-end", "Each failure makes an alarm, though nobody takes them.",
      ("lifecycle:count_failure", "d.limits.aside_cap", "10**9"))
_seed("P5", "delete-in-one-go", "One transaction cancels all of a schedule's waiting fires.",
      ("lifecycle:clear", "doomed[:d.limits.batch]", "doomed"))

_seed("P6", "news-goes-stale", "What a check found is dropped if its session is closed, or its window ends.",
      ("settling:_take_check", "d.change_fire(fire.id, checking=False, failures=0, news=news)",
       "d.change_fire(fire.id, checking=False, failures=0)"), world="check")

_seed("P7", "restore-reuses-ids", "A restored store goes on from the ids of its backup.",
      ("operators:restore", "max(d.last_fire, c.floor)", "d.last_fire"))

# fmt: on
