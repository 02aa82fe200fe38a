"""One call of a tool: who makes it, and what they may see and do."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

import attrs

from duebook.agents.tools.arguments import Arguments
from duebook.book import Book
from duebook.errors import Refused, quoted
from duebook.hosting.project import Project
from duebook.process.paths import as_typed
from duebook.report.views import Fire, Schedule
from duebook.time.zones import host_zone

Reply = dict[str, Any]

DEDICATED_PREFIX = "dedicated-"


def new_session_id() -> str:
    return DEDICATED_PREFIX + os.urandom(8).hex()


@attrs.frozen
class Caller:
    """What the host says of a call. None of it comes from the model.

    `cwd` and `env` are where and with which settings its jobs and checks run. `open_session` gives the id of a new
    dedicated session, which it has registered with a resume command; without it, such a session is cold until someone
    opens its inbox. `zone` is the user's, if the host knows it. `origin` is what the conversation is allowed: it is
    kept with each prompt, for the command that resumes it. Conversations with the same `project`, a folder, may
    list, adopt and delete each other's schedules.

    With `allow_jobs="ask"` a command waits for `duebook approve`, unless it is a check that fits one of `allow_checks`,
    or is the one that the user has just `approved` at the host's own prompt.
    """

    session: str
    child: bool = False
    allow_jobs: bool | Literal["ask"] = False
    cwd: str = attrs.field(factory=lambda: as_typed(os.curdir))
    open_session: Callable[[], str] | None = None
    zone: str | None = None
    origin: dict[str, Any] | None = None
    env: Mapping[str, str] = attrs.field(factory=dict)
    project: str | None = None
    allow_checks: tuple[str, ...] = ()
    approved: str | None = None


@attrs.frozen(slots=False)
class Request:
    book: Book
    caller: Caller
    given: Arguments
    now_ms: int

    @property
    def zone(self) -> str:
        """The user's, or else this machine's."""
        return self.caller.zone or host_zone()

    def owns(self, schedule: Schedule) -> bool:
        return self.book.hosting.is_of(schedule, self.caller.session)

    @cached_property
    def project(self) -> Project | None:
        return None if self.caller.project is None else self.book.hosting.project(self.caller.project)

    def shares(self, schedule: Schedule) -> bool:
        return self.owns(schedule) or (self.project is not None and self.project.has(schedule))

    def schedule(self, visible: Callable[[Schedule], bool] | None = None) -> Schedule:
        return self.find(self.given.number("id") or self.given.raw("id"), visible)

    def find(self, given: object, visible: Callable[[Schedule], bool] | None = None) -> Schedule:
        """One that is outside the caller's scope is refused exactly as one that does not exist."""
        with suppress(Refused):
            if type(given) is int and (visible or self.owns)(schedule := self.book.schedule(given)):
                return schedule
        message = (
            f"This session has no schedule with id {quoted(given)}. cron_list and schedule_list give the ids."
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

    def require_jobs(self, what: str) -> None:
        if not self.caller.allow_jobs:
            raise Refused(
                "jobs_not_allowed",
                f"{what} would run a command outside your host's permission prompts, which the operator has not "
                "allowed (--allow-jobs). Schedule a plain prompt, and run the command yourself when it arrives.",
            )
