"""Templates into responses. Every value is escaped, so users' text stays text."""

import re
from typing import Any

import jinja2
from markupsafe import Markup
from starlette.responses import HTMLResponse

from duebook.core import records
from duebook.core.plan import Action
from duebook.report.explain import explain_event, last_line
from duebook.report.inert import inert
from duebook.report.status import counted, size_words
from duebook.report.views import Schedule, action_json, action_words
from duebook.time.durations import format_duration, format_relative
from duebook.time.instants import format_human, to_datetime

_COMMAND = re.compile(r"(duebook [a-z].*?)(?=[.,] |\.?$)")


class Renderer:
    def __init__(self, zone: str) -> None:
        self._environment = jinja2.Environment(
            loader=jinja2.PackageLoader("duebook.web"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
            finalize=lambda value: inert(value) if type(value) is str else value,
        )
        self._environment.globals.update(zone=zone)
        self._environment.filters.update(
            clock=lambda ms, pattern="%a %d %b %H:%M:%S": f"{to_datetime(ms, zone):{pattern}}",
            in_full=lambda ms: format_human(ms, zone),
            in_words=lambda event: explain_event(event, zone),
            last_line=last_line,
            relative=format_relative,
            duration=format_duration,
            counted=counted,
            size=size_words,
            rule=lambda record: Schedule(record, lambda _: []).rule,
            name=_name,
            action=_action,
            work=lambda record: action_json(_action_of(record), record.payload),
            code=_with_commands,
        )
        for name in self._environment.list_templates():  # so that no request waits for the compiler
            self._environment.get_template(name)

    def page(self, template: str, values: dict[str, Any], code: int = 200) -> HTMLResponse:
        return HTMLResponse(self._environment.get_template(template).render(values), code)


def _action_of(record: records.Schedule | records.Fire) -> Action:
    return record.action if isinstance(record, records.Fire) else record.terms.action


def _action(record: records.Schedule | records.Fire) -> str:
    return action_words(_action_of(record), record.payload)


def _name(schedule: records.Schedule) -> str:
    if name := schedule.terms.label or schedule.key:
        return name
    prompt = action_json(schedule.terms.action, schedule.payload).get("prompt")
    return (prompt if isinstance(prompt, str) else _action(schedule))[:120]


def _with_commands(remedy: str) -> Markup:
    """A remedy with its commands set as code."""
    parts = _COMMAND.split(inert(remedy))
    return Markup().join(Markup("<code>{}</code>").format(p) if i % 2 else p for i, p in enumerate(parts))
