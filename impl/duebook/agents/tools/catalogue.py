"""Each tool's name, the words that a model chooses it by, and its JSON schema.

The schemas use only what every host accepts. They guide a model and check nothing: `Arguments` does that.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from duebook.agents.tools import changing, creating, listing
from duebook.agents.tools.request import Reply, Request
from duebook.work.kinds import DELIVERIES

Schema = dict[str, Any]


class Tool(NamedTuple):
    name: str
    description: str
    schema: Schema
    function: Callable[[Request], Reply]
    read_only: bool = False


def _object(*required: str, **properties: Schema) -> Schema:
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


def _text(description: str, *choices: str) -> Schema:
    return {"type": "string", "description": description} | ({"enum": list(choices)} if choices else {})


def _integer(description: str) -> Schema:
    return {"type": "integer", "description": description}


def _flag(description: str) -> Schema:
    return {"type": "boolean", "description": description}


_ID = _integer("The id of a task or a schedule.")
_PROMPT = _text("What to do when it fires. It must stand alone.")
_CRON = _text("Five fields, such as '0 9 * * 1-5'.")
_AFTER = _integer("Fire once, this long from now.")
_AT = _text("Fire once, at a time such as 2030-07-01T09:00. It needs an offset or time_zone.")
_ZONE = _text("An IANA name, such as Asia/Shanghai.")
_DELIVERY = _text(
    "followup (default) waits for your turn to end. steer arrives between tool calls. "
    "interrupt also aborts a hung tool call, where the host allows it.",
    *DELIVERIES,
)
_MODE = _text(
    "sub-agent: hand the work on, then call cron_report. self: do it yourself.", "sub-agent", "self"
)
_WINDOW = {
    "max_duration_seconds": _integer("Stop after this long; at most 366 days."),
    "end_at": _text("Stop at this time, in place of max_duration_seconds."),
}
_CHECK = {
    "check_command": _text(
        "A shell command that runs first and decides whether you are woken. You get its output."
    ),
    "wake_on": _text(
        "success (default): when the check exits 0. change: when its output changes.", "success", "change"
    ),
    "until_success": _flag("End at the check's first success."),
}
_LISTING = _object(
    id=_integer("Show only this one, in full, with more fires."),
    include_ended=_flag("Also show those that ended lately."),
)

TOOLS = (
    Tool(
        "cron_create",
        "Repeat a prompt in this conversation for a limited time: monitors, polls, daily routines. Give one of cron "
        "and every_seconds, and one of max_duration_seconds and end_at. To wait for something, add check_command and "
        "until_success, which wakes you only once. Otherwise times missed while you are offline are skipped; for a "
        "reminder that must arrive, use schedule_create. Then end your turn: do not sleep or poll.",
        _object(
            "prompt",
            prompt=_PROMPT,
            cron=_CRON,
            every_seconds=_integer("The interval; 60 or more."),
            recurring=_flag(
                "Default true. If false it fires once, and takes no max_duration_seconds or end_at."
            ),
            **_WINDOW,
            start_at=_text("Do not fire before this time. Default: now."),
            time_zone=_text("An IANA name, such as Asia/Shanghai. Default: the host's zone."),
            attach=_text("creator (default): this conversation. new: a dedicated session.", "creator", "new"),
            delivery_policy=_DELIVERY,
            execution_mode=_MODE | {"description": f"{_MODE['description']} Default: sub-agent."},
            **_CHECK,
        ),
        creating.cron_create,
    ),
    Tool(
        "cron_list",
        "List this session's tasks from cron_create, with their next times and newest fires.",
        _LISTING,
        listing.cron_list,
        read_only=True,
    ),
    Tool("cron_delete", "Delete a task, as soon as its goal is met.", _object("id", id=_ID), changing.delete),
    Tool(
        "cron_report",
        "Record how the work of a [CRON FIRE] went. It works after the task has been deleted too.",
        _object(
            "task_id",
            "fire_id",
            "status",
            task_id=_integer("From the message."),
            fire_id=_integer("From the message."),
            status=_text("How it went.", "completed", "failed"),
            summary=_text("A sentence or two."),
            error=_text("Why it failed."),
        ),
        changing.cron_report,
    ),
    Tool(
        "schedule_create",
        "Set a reminder that comes back to this conversation, late if need be; or, with action job, run a shell "
        "command in the background and hear only if it fails. Give one of after_seconds, at and every_seconds. "
        "You do not know the time, so prefer after_seconds. For clock times that repeat, use cron_create.",
        _object(
            "prompt",
            prompt=_text("What to remind you of; it must stand alone. For a job, what it is for."),
            after_seconds=_AFTER,
            at=_AT,
            every_seconds=_integer("Repeat until deleted; 300 or more."),
            time_zone=_ZONE,
            action=_text("Default: remind.", "remind", "job"),
            job_spec=_object(
                command=_text("A shell command."),
                label=_text("A short name."),
                kind=_text("bash runs the command with bash. Otherwise the system's shell runs it."),
            )
            | {"description": "Only for action job."},
            delivery_policy=_DELIVERY,
            **_CHECK,
        ),
        creating.schedule_create,
    ),
    Tool(
        "schedule_list",
        "List this session's reminders and jobs from schedule_create.",
        _LISTING,
        listing.schedule_list,
        read_only=True,
    ),
    Tool("schedule_delete", "Delete a reminder or a job.", _object("id", id=_ID), changing.delete),
    Tool(
        "schedule_pause",
        "Stop a task or a schedule from firing until it is resumed. Its end time still stands.",
        _object("id", id=_ID),
        changing.pause,
    ),
    Tool(
        "schedule_resume",
        "Let a paused task or schedule go on from now.",
        _object("id", id=_ID),
        changing.resume,
    ),
    Tool(
        "schedule_edit",
        "Change a task or a schedule. Give only what changes. The limits of the tool that created it still apply.",
        _object(
            "id",
            id=_ID,
            prompt=_PROMPT,
            cron=_CRON,
            every_seconds=_integer("The new interval, counted from now."),
            after_seconds=_AFTER,
            at=_AT,
            time_zone=_ZONE,
            **_WINDOW,
            delivery_policy=_DELIVERY,
            execution_mode=_MODE,
        ),
        changing.edit,
    ),
    Tool(
        "schedule_trigger",
        "Fire a task or a schedule one extra time, now. Its own times stay as they are.",
        _object("id", id=_ID),
        changing.trigger,
    ),
    Tool(
        "job_output",
        "Read the exit code and the end of the output of a job, from any session, or of one of your checks.",
        _object(
            id=_integer("The schedule, for its latest run."),
            fire_id=_integer("One run, in place of id."),
            before=_integer("For earlier output: the position that the last reply gave."),
        ),
        listing.job_output,
        read_only=True,
    ),
)
