"""`Prompt`: work that is text for an agent's session, and how it is stored."""

import json
from typing import Any, Literal, Self, get_args

import attrs

from duebook import values
from duebook.core.plan import UNREADABLE, Action
from duebook.core.words import CheckKind, Delivery
from duebook.errors import Refused, quoted
from duebook.work.command import Command
from duebook.work.job import JOB_TIMEOUT_MS, Job

CHECK_TIMEOUT_MS = 600_000
PROMPT_RETRIES = 5
PROMPT_BACKOFF_MS = 5000

Mode = Literal["self", "sub-agent"]
MODES: tuple[Mode, ...] = get_args(Mode)
DELIVERIES: tuple[Delivery, ...] = get_args(Delivery)
WAKES: tuple[CheckKind, ...] = get_args(CheckKind)


def prompt_text(text: object, field: str = "prompt") -> str:
    if not isinstance(text, str) or not text.strip():
        raise Refused("invalid_prompt", f"{field} {quoted(text)} must be text that says what to do.")
    if len(text) > values.MAX_PROMPT:
        limit = f"The most is {values.MAX_PROMPT:,}; put the detail in a file and name it."
        raise Refused("invalid_prompt", f"{field} is {len(text):,} characters long. {limit}")
    return text


@attrs.define(eq=False, repr=False)
class Prompt:
    """Text for an agent's session.

    With a `check`, that command runs first, and the session is woken only on its `success`, or on a `change` of
    its output. `until_success` ends the schedule at the first success. `mode` is `self`, or `sub-agent` to ask
    the agent to hand the work on and report. With `notify`, what a run in the background finds is sent to the
    store's notification targets. `origin` is a host's record of what the scheduling conversation was allowed.
    """

    session: str
    text: str
    delivery: Delivery = attrs.field(default="followup", kw_only=True)
    mode: Mode = attrs.field(default="self", kw_only=True)
    check: Job | None = attrs.field(default=None, kw_only=True)
    wake: CheckKind = attrs.field(default="success", kw_only=True)
    until_success: bool = attrs.field(default=False, kw_only=True)
    notify: bool = attrs.field(default=False, kw_only=True)
    origin: dict[str, Any] | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.check, Job | None):
            raise Refused("invalid_action", f"check {quoted(self.check)} must be a duebook.Job.")
        if self.until_success and self.check is None:
            raise Refused("invalid_action", "until_success needs a check, whose success it waits for.")
        values.name(self.session, "session")
        prompt_text(self.text)
        self.mode = values.choice(self.mode, "mode", MODES)
        self.delivery = values.choice(self.delivery, "delivery", DELIVERIES)
        self.wake = "success" if self.check is None else values.choice(self.wake, "wake", WAKES)

    def __repr__(self) -> str:
        return f"<duebook.Prompt to {quoted(self.session)}: {quoted(self.text)}>"

    @classmethod
    def stored(cls, action: Action, payload: str) -> Self:
        """The prompt that a schedule or a fire holds."""
        try:
            body = json.loads(payload)
            return cls(
                values.session_name(action.target),
                body["text"],
                delivery=action.delivery,
                mode=body.get("mode", "self"),
                check=Job.of(Command.from_json(body["check"]), action) if action.check else None,
                wake=action.check or "success",
                until_success=action.until_success,
                notify=body.get("notify", False),
                origin=body.get("origin"),
            )
        except (ValueError, RecursionError, TypeError, KeyError, AttributeError, Refused) as problem:
            raise Refused(UNREADABLE, f"The stored prompt is unreadable: {problem}") from None

    def replace(self, **changes: Any) -> Self:
        """This prompt with other values for some arguments of `Prompt`."""
        return attrs.evolve(self, **changes)

    @property
    def action(self) -> Action:
        where = Action("job") if self.check is None else self.check.action
        return Action(
            "prompt",
            self.session,
            queue=where.queue,
            machine=where.machine,
            retries=PROMPT_RETRIES,
            backoff_ms=PROMPT_BACKOFF_MS,
            delivery=self.delivery,
            check=None if self.check is None else self.wake,
            until_success=bool(self.until_success),
            timeout_ms=JOB_TIMEOUT_MS if self.check is None else CHECK_TIMEOUT_MS,
        )

    @property
    def payload(self) -> str:
        """Equal prompts give equal text, in every release, since that is how a key is found unchanged."""
        check = None if self.check is None else self.check.command.to_json()
        rare = {"notify": bool(self.notify), "origin": self.origin}
        return json.dumps(
            {"text": self.text, "mode": self.mode, "check": check} | {k: v for k, v in rare.items() if v}
        )

    def to_json(self) -> dict[str, Any]:
        shown: dict[str, Any] = {
            "action": "prompt",
            "session": self.session,
            "prompt": self.text,
            "delivery": self.delivery,
            "mode": self.mode,
            "notify": bool(self.notify),
        }
        if self.check is not None:
            command = list(self.check.command.argv)
            shown["check"] = {"command": command, "wake": self.wake, "until_success": self.until_success}
        return shown
