"""Known faults of a worker or an inbox, put in from outside, which the simulation must find."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count, islice
from typing import NamedTuple

from duebook_fuzz.patching import Patch, patched
from duebook_fuzz.simulate.scenario import OUTLASTING, Json, draw
from duebook_fuzz.simulate.trial import play


class Defect(NamedTuple):
    story: str
    patches: tuple[Patch, ...]
    needs_postgres: bool
    needs: Sequence[Json]  # parts of happenings, without which a scenario can hardly show it


DEFECTS: dict[str, Defect] = {}


def _seed(
    name: str, story: str, *patches: tuple[str, str, str], postgres: bool = False, needs: Sequence[Json] = ()
) -> None:
    DEFECTS[name] = Defect(
        story, tuple(Patch(f"duebook.{at}", old, new) for at, old, new in patches), postgres, needs
    )


@contextmanager
def applied(name: str) -> Iterator[None]:
    """Raises `StalePatchError` if the product no longer fits the defect."""
    patches = DEFECTS[name].patches
    with ExitStack() as stack:
        for target in {each.target for each in patches}:
            stack.enter_context(patched(target, [each for each in patches if each.target == target]))
        yield


def hunt(name: str, first: int, runs: int, url: str | None = None) -> tuple[int, str] | None:
    """The first seed that breaks a promise with the defect and none without it, and that promise.

    It plays at most `runs`, and passes over the seeds that lack what the defect needs.
    """
    defect = DEFECTS[name]
    url = url if defect.needs_postgres else None
    for scenario in islice((s for s in map(draw, count(first)) if all(map(s.has, defect.needs))), runs):
        with applied(name):
            promise = play(scenario, url).promise
        if promise is not None and play(scenario, url).promise is None:
            return scenario.seed, promise
    return None


_DISPATCHER, _ROSTER, _LOOP = "worker.dispatcher:Dispatcher.", "worker.roster:Roster.", "worker.loop:Worker."
_SHORT_LEASE: list[Json] = [{"who": "w1", "lease": 2}, {"do": "start", "who": "w2"}]
_LONG_WORK: Json = {"acts": OUTLASTING}

# fmt: off

# Faults of the kinds that release 0.1.0 had

_seed("retry-beside-timed-out-call", "An attempt fails at its timeout, though its call is still running.",
      (_DISPATCHER + "_cancel", "run.stop = reason",
       "run.stop = reason; self._settle_stopped(run, claim, executor, None, now)"))
_seed("hung-call-never-killed", "A call that ignores its timeout is left to run.",
      (_DISPATCHER + "_look_at_run", "self._roster.force(executor)", "pass"))
_seed("timeout-counts-the-wait", "A timeout counts time that passed before the task's first line.",
      (_DISPATCHER + "_began", "(run.rest.popleft(), at)", "(run.rest.popleft(), at - 0.05)"))
_seed("crash-reruns-finished-tasks", "What a process reported before it crashed is thrown away.",
      (_DISPATCHER + "_gone", "self._roster.remove(executor)", "self._roster.remove(executor); self.outcomes[:] = "
       "[Outcome(o.fire, o.attempt, 'lost') if by_itself and executor.runs else o for o in self.outcomes]"),
      needs=[{"act": "crash", "count": 40, "others": 0.0002}])
_seed("blocked-loop-fails-the-unbegun", "Tasks that a blocked event loop never began are failed.",
      (_DISPATCHER + "_look_at_run", "run.rest[0] = run.rest[0].missed()",
       "self._settle(run.rest.popleft(), Finish('failed'), now)"))
_seed("no-thread-ends-the-worker", "The worker ends when it cannot start a thread or a process.",
      (_DISPATCHER + "_report_on_executor", "self._roster.wait_to_start(report[1], now)",
       "raise RuntimeError(report[1])"))
_seed("lease-lapses-under-a-task", "The lease is not renewed while a task runs.",
      (_LOOP + "_renewed", "self.lease_ms / 3000", "self.lease_ms / 300"))
_seed("crash-fails-its-neighbours", "Every task in a process that crashed is failed.",
      (_DISPATCHER + "_gone", "by_itself and len(running) == 1", "by_itself"),
      needs=[{"act": "crash", "task": "async_quick", "others": 0.05}, {"isolated": True, "concurrency": 10}])

# Leases and replies

_seed("slow-reply-stretches-lease", "The lease is counted from a step's reply, and not from before the step.",
      (_LOOP + "_renewed", "began + self.lease_ms / 1500", "monotonic() + self.lease_ms / 1500"),
      needs=[*_SHORT_LEASE, {"do": "stall", "who": "w1", "seconds": 4, "late": True}])
_seed("lost-reply-strands-claims", "What a step claimed is held for ever if its reply is lost.",
      (_LOOP + "_recover", "self._take(new)", "pass"))
_seed("lost-reply-reruns-claims", "After a lost reply, what is already running is started again.",
      (_LOOP + "_recover", "self._taken.get(f.id) != f.attempt", "True"))
_seed("outcomes-dropped-with-a-reply", "Outcomes are forgotten before their commit is known.",
      (_LOOP + "_turn", "self._recover()", "self._outcomes = []; self._recover()"))
_seed("lost-lease-stops-nothing", "A worker that has lost its lease lets its old attempts run on.",
      (_LOOP + "_lost_the_lease", "self._dispatcher.drop_all()", "pass"),
      needs=[*_SHORT_LEASE, _LONG_WORK, {"do": "stall", "who": "w1", "seconds": 4}])
_seed("lost-reply-hides-lost-lease", "A worker never learns that it was released if the reply that says so is lost.",
      (_LOOP + "_recover", "self._lost_the_lease()", "pass"),
      needs=[*_SHORT_LEASE, _LONG_WORK, {"do": "outage", "who": "w1", "seconds": 4, "late": True}])
_seed("no-poll-for-a-lost-ring", "An idle worker sleeps until it is rung.",
      (_LOOP + "_turn", "min(wait_ms / 1000, POLL_S, min(look_at, self._renew_at) - monotonic())",
       "min(wait_ms / 1000, min(look_at, self._renew_at) - monotonic())"),
      needs=[{"do": "probe"}, {"who": "w1", "lease": 60, "bound": None}])
_seed("outage-suspends-timeouts", "While the store is away, the worker sleeps and times nothing out.",
      (_LOOP + "_tend_for", "self._crew.tend()", "until"))
_seed("split-step-settles-nothing", "A step that is split in two reports its outcomes as settled, and sends none.",
      (_LOOP + "_step", "lambda: settle().accepted", "lambda: [True] * len(outcomes)"), postgres=True)
_seed("split-step-hides-a-failure", "Of two transactions side by side, the failure of the settling one is ignored.",
      ("worker.stepping:side_by_side", "raise settled[0]", "settled[0] = []"), postgres=True,
      needs=[{"do": "lose_reply", "who": "w1"}, {"count": 40}])

# Slots, executors and stopping

_seed("taken-back-and-begun", "An executor begins a call that its dispatcher has already taken back.",
      ("worker.executor:Executor.run", "monotonic() >= begin_by", "False"))
_seed("one-slot-too-many", "A queue runs one more than its concurrency.",
      (_DISPATCHER + "_fill", "queue.concurrency - queue.runs", "queue.concurrency - queue.runs + 1"))
_seed("executors-unbounded", "Processes are started without a bound.",
      (_ROSTER + "_start", "counted >= limits.executors + limits.reserve", "False"))
_seed("idle-children-stay", "An idle process is never sent away.",
      (_ROSTER + "look", "self.dismiss(member, now)", "pass"))
_seed("kill-is-not-passed-on", "A fire that is killed in the store goes on running.",
      (_LOOP + "_renewed", "self._dispatcher.kill(self._killed)", "pass"),
      needs=[_LONG_WORK, {"do": "kill"}])
_seed("stop-gives-no-grace", "A stop cuts running tasks off at once.",
      (_LOOP + "_wind_down", "now >= stop_by and not self._has_dropped", "not self._has_dropped"),
      needs=[_LONG_WORK, {"do": "stop", "twice": False}])
_seed("grace-never-ends", "A worker that is stopping waits for its tasks for ever.",
      (_LOOP + "_wind_down", "dispatcher.drop_all()", "pass"),
      needs=[_LONG_WORK, {"do": "stop", "who": "w1"}, {"who": "w1", "grace": 0.5, "isolated": True}])
_seed("follower-takes-no-turn", "A follower begins at once, beside the run whose slot it was to have.",
      (_DISPATCHER + "_give", "leader.id if leader else 0", "0"))
_seed("followed-slot-is-freed", "A slot that passes to a follower is counted as free too.",
      (_DISPATCHER + "_close_run", "self._note_if_brief(follower)", "queue.runs -= 1"))
_seed("held-outcome-waits-on", "An outcome that is held for a stream's next fire waits long after its end.",
      ("worker.rhythm:Rhythm.expect_work_at", "self._stepped_at + HOLD_S", "self._stepped_at + 1"),
      needs=[{"gap": 0.004, "others": 0.0002}])

# The inbox

_seed("inbox-strands-a-lost-take", "A prompt that was taken by a step whose reply was lost is held for ever.",
      ("hosting.holding:Holding.take", "self._unsure = True", "pass"),
      needs=[{"do": "lose_reply", "who": "host"}])
_seed("acknowledged-is-given-back", "A prompt is given back when it is acknowledged.",
      ("hosting.holding:Holding.end", "'ok' if delivered else 'returned'", "'returned'"))

# fmt: on
