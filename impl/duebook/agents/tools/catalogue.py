"""Each tool's name, the words that a model chooses it by, and its JSON schema.

The schemas use only what every host accepts. They guide a model and check nothing: `Arguments` does that. The list is
sent with every request to the model, so a parameter is described once, and only if its name leaves doubt.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

from duebook.agents.tools import read, write
from duebook.agents.tools.arguments import UNCHANGED
from duebook.agents.tools.request import Caller, Reply, Request
from duebook.work.prompt import DELIVERIES

Schema = dict[str, Any]


class Tool(NamedTuple):
    """`of_commands` is the end of its description, for a caller that may schedule commands."""

    name: str
    description: str
    schema: Schema
    function: Callable[[Request], Reply]
    read_only: bool = False
    of_commands: str = ""


def _object(*required: str, **properties: Schema) -> Schema:
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


def _typed(kind: str) -> Callable[..., Schema]:
    return lambda description="": {"type": kind} | ({"description": description} if description else {})


_text, _integer, _flag = _typed("string"), _typed("integer"), _typed("boolean")


def _choice(*choices: str, about: str = "") -> Schema:
    """The default comes first."""
    return _text(about) | {"enum": list(choices)}


_ID = _object("id", id=_integer())
_IDS = _object(id=_integer(), ids={"type": "array", "items": _integer()})
_LISTING = _object(
    id=_integer("Only this one, in full."), include_ended=_flag(), project=_flag("Also other conversations'.")
)
_MODES = ("sub-agent", "self")
_OF_COMMANDS = ("check_command", "wake_on", "until_success", "action", "job_spec")
_OF_PROJECTS = ("project", "schedule_adopt")

TOOLS = (
    Tool(
        "cron_create",
        "Repeat a prompt in this conversation for a limited time: monitors, polls. Give one of cron, every_seconds "
        "and every, and max_duration_seconds, end_at or max_fires (366 days at most). Times missed while offline "
        "are skipped. Then end your turn: never sleep or poll.",
        _object(
            "prompt",
            prompt=_text("What to do; it must stand alone."),
            cron=_text("Five fields: '0 9 * * 1-5'. Day L is the last; weekday 5L or mon#1."),
            every_seconds=_integer("60 or more."),
            every=_text("Keeps local time from start_at: 2w, 1mo."),
            recurring=_flag("false: fire once."),
            max_duration_seconds=_integer(),
            end_at=_text(),
            max_fires=_integer(),
            start_at=_text(),
            exclude=_text("Dates to skip: 2030-12-25,2030-08-01..2030-08-14"),
            max_late=_text("Drop a fire that is later than this: 2h."),
            time_zone=_text("IANA name. Default: the user's."),
            attach=_choice("creator", "new", about="new: in a dedicated session."),
            delivery_policy=_choice(
                *DELIVERIES, about="After your turn, between tool calls, or aborting a hung one."
            ),
            execution_mode=_choice(*_MODES),
            notify=_flag("Send the user your answer if they are away."),
            check_command=_text("A shell command that decides whether you are woken."),
            wake_on=_choice("success", "change", about="Exit 0, or changed output."),
            until_success=_flag("End at its first success."),
        ),
        write.cron_create,
        of_commands="To wait for something, add check_command and until_success.",
    ),
    Tool("cron_list", "List tasks from cron_create.", _LISTING, read.cron_list, read_only=True),
    Tool("cron_delete", "Delete tasks once their goal is met.", _IDS, write.delete),
    Tool(
        "cron_report",
        "Record how a [CRON FIRE] went. notify sends the summary to the user.",
        _object(
            "task_id",
            "fire_id",
            "status",
            task_id=_integer(),
            fire_id=_integer(),
            status=_choice("completed", "failed"),
            summary=_text(),
            error=_text(),
            notify=_flag(),
        ),
        write.cron_report,
    ),
    Tool(
        "schedule_create",
        "Set a reminder that comes back to this conversation, late if need be. Give one of after_seconds and at, or "
        "to repeat with no end one of cron, every_seconds and every. Other parameters are as for cron_create.",
        _object(
            "prompt",
            prompt=_text(),
            after_seconds=_integer(),
            at=_text("Like 2030-07-01T09:00, with an offset or time_zone."),
            cron=_text(),
            every_seconds=_integer("300 or more."),
            every=_text(),
            start_at=_text(),
            end_at=_text(),
            max_fires=_integer(),
            exclude=_text(),
            max_late=_text(),
            time_zone=_text(),
            delivery_policy=_choice(*DELIVERIES),
            notify=_flag(),
            action=_choice("remind", "job"),
            job_spec=_object(command=_text(), label=_text(), kind=_text("bash, or blank for sh.")),
            check_command=_text(),
            wake_on=_choice("success", "change"),
            until_success=_flag(),
        ),
        write.schedule_create,
        of_commands="A job runs a shell command in the background; you hear only if it fails.",
    ),
    Tool("schedule_list", "List what schedule_create made.", _LISTING, read.schedule_list, read_only=True),
    Tool("schedule_delete", "Delete reminders or jobs.", _IDS, write.delete),
    Tool(
        "schedule_pause",
        "Pause a task or schedule.",
        _object("id", id=_integer(), until=_text("A time, or the last paused date.")),
        write.pause,
    ),
    Tool("schedule_resume", "End a pause.", _ID, write.resume),
    Tool(
        "schedule_edit",
        "Change a task or schedule. Blank and 0 change nothing.",
        # Under OpenAI's strict mode a model must send every parameter, so each has a value that means no change.
        _object(
            "id",
            id=_integer(),
            prompt=_text(),
            cron=_text(),
            every_seconds=_integer(),
            every=_text(),
            after_seconds=_integer(),
            at=_text(),
            time_zone=_text(),
            max_duration_seconds=_integer(),
            end_at=_text(),
            max_fires=_integer(),
            exclude=_text("All dates to skip, or 'clear'."),
            max_late=_text("Or 'clear'."),
            delivery_policy=_choice(UNCHANGED, *DELIVERIES),
            execution_mode=_choice(UNCHANGED, *_MODES),
            notify=_choice(UNCHANGED, "on", "off"),
        ),
        write.edit,
    ),
    Tool(
        "schedule_snooze",
        "Put a reminder off, also one that has just arrived.",
        _object("id", id=_integer(), after_seconds=_integer(), at=_text(), time_zone=_text()),
        write.snooze,
    ),
    Tool("schedule_adopt", "Take one over from another conversation.", _ID, write.adopt),
    Tool("schedule_trigger", "Fire it one extra time, now.", _ID, write.trigger),
    Tool(
        "job_output",
        "Read the exit code and output of a job or check.",
        _object(id=_integer(), fire_id=_integer(), before=_integer("To page back.")),
        read.job_output,
        read_only=True,
    ),
    Tool(
        "current_time", "Get the time and the user's time zone.", _object(), read.current_time, read_only=True
    ),
)


def offered(caller: Caller) -> list[Tool]:
    """The tools as this caller is shown them, without what is switched off for it. The schemas are copies."""
    hidden = (*(() if caller.allow_jobs else _OF_COMMANDS), *(() if caller.project else _OF_PROJECTS))
    shown = []
    for tool in (each for each in TOOLS if each.name not in hidden):
        schema = copy.deepcopy(tool.schema)
        schema["properties"] = {
            name: each for name, each in schema["properties"].items() if name not in hidden
        }
        description = f"{tool.description} {tool.of_commands * bool(caller.allow_jobs)}".strip()
        shown.append(tool._replace(description=description, schema=schema))
    return shown
