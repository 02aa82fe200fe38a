"""One call of a tool: who makes it, and what they may see and do."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import attrs

from duebook.agents.owners import owned_session
from duebook.agents.tools.arguments import Arguments
from duebook.core.records import Fire, Schedule
from duebook.engine.operations import Operations
from duebook.errors import Refused, quoted

Reply = dict[str, Any]

DEDICATED_PREFIX = "dedicated-"


def new_session_id() -> str:
    return DEDICATED_PREFIX + os.urandom(8).hex()


@attrs.frozen
class Caller:
    """What the host says of a call. None of it comes from the model.

    `cwd` is where its jobs and checks run. `open_session` gives the id of a new dedicated session, which it has
    registered with a resume command; without it, such a session is cold until someone opens its inbox.
    `origin` is what the conversation is allowed. It is kept with each prompt, for the command that resumes it.
    """

    session: str
    child: bool = False
    allow_jobs: bool = False
    cwd: str = attrs.field(factory=os.getcwd)
    open_session: Callable[[], str] | None = None
    origin: dict[str, Any] | None = None


@attrs.frozen
class Request:
    book: Operations
    caller: Caller
    given: Arguments
    now_ms: int
    owner: str | None

    @property
    def session(self) -> str:
        """The caller's session, as the store knows it."""
        return owned_session(self.caller.session, self.owner)

    def owns(self, schedule: Schedule) -> bool:
        return self.session in (schedule.session, schedule.creator)

    def schedule(self, name: str = "id", visible: Callable[[Schedule], bool] | None = None) -> Schedule:
        """One that is outside the caller's scope is refused exactly as one that does not exist."""
        number = self.given.number(name)
        with suppress(Refused):
            if (visible or self.owns)(schedule := self.book.schedule(number or 0)):
                return schedule
        shown = quoted(number or self.given.raw(name))
        message = (
            f"This session has no schedule with {name} {shown}. cron_list and schedule_list give the ids."
        )
        raise Refused("schedule_not_found", message)

    def fire(self, visible: Callable[[Fire], bool]) -> Fire:
        number = self.given.number("fire_id")
        with suppress(Refused):
            if visible(fire := self.book.fire(number or 0)):
                return fire
        shown = quoted(number or self.given.raw("fire_id"))
        message = (
            f"This session has no fire with fire_id {shown}. Give the fire_id of the message that you got."
        )
        raise Refused("fire_not_found", message)

    def stamped(self, payload: str) -> str:
        """A prompt's payload with this caller's permissions, in place of those that it had."""
        body = {name: value for name, value in json.loads(payload).items() if name != "origin"}
        return json.dumps(body | ({"origin": self.caller.origin} if self.caller.origin else {}))

    def require_jobs(self, what: str) -> None:
        if not self.caller.allow_jobs:
            raise Refused(
                "jobs_not_allowed",
                f"{what} would run a command outside your host's permission prompts, which is refused unless the "
                "operator passes --allow-jobs. Schedule a plain prompt, and run the command yourself when it arrives.",
            )
