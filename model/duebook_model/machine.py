"""The one function."""

from collections.abc import Callable
from typing import Any

from duebook_model import commands as c
from duebook_model import holders, operators, users
from duebook_model.clocks import read_wall
from duebook_model.draft import Draft, RefusalError
from duebook_model.records import Clocks, State

RULES: dict[type, Callable[[Draft, Any], c.Reply]] = {
    c.Step: holders.step,
    c.Settle: holders.settle,
    c.Adopt: holders.adopt,
    c.Add: users.add,
    c.Edit: users.edit,
    c.Pause: users.pause,
    c.Resume: users.resume,
    c.Trigger: users.trigger,
    c.Delete: users.delete,
    c.Cancel: users.cancel,
    c.Report: users.report,
    c.SetSession: users.set_session,
    c.Stop: users.stop,
    c.Move: operators.move,
    c.Kill: operators.kill,
    c.Retry: operators.retry,
    c.Dismiss: operators.dismiss,
    c.Backfill: operators.backfill,
    c.Hold: operators.hold,
    c.Limit: operators.limit,
    c.Restore: operators.restore,
}


def step(state: State, command: c.Command, clocks: Clocks) -> tuple[State, c.Reply]:
    """Apply one command. One that is refused leaves the state as it was (G1)."""
    draft = Draft(state, clocks)
    try:
        read_wall(draft)
        reply = RULES[type(command)](draft, command)
    except RefusalError as refusal:
        return state, {"error": refusal.args[0]}
    return draft.freeze(), reply
