"""Templates into responses. Every value is escaped, so users' text stays text."""

import re
from typing import Any, NamedTuple
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup
from starlette.responses import HTMLResponse

from duebook.report.events import last_line
from duebook.report.inert import inert
from duebook.report.remedies import Remedy
from duebook.report.status import counted, size_words
from duebook.time.durations import format_duration, format_relative
from duebook.time.instants import format_human, to_datetime
from duebook.web.terminal import as_shown

_COMMAND = re.compile(r"(duebook [a-z].*?)(?=[.,] |\.?$)")


class Control(NamedTuple):
    """How the page does what a remedy's command does: a link to follow, or an address to post to."""

    address: str
    posts: bool = False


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
        self._environment.globals.update(page_zone=zone, status=None, path="")
        self._environment.filters.update(
            clock=lambda ms, zone, pattern="%Y-%m-%d %H:%M:%S": f"{to_datetime(ms, zone):{pattern} %Z}",
            in_full=format_human,
            last_line=last_line,
            as_shown=as_shown,
            relative=format_relative,
            duration=format_duration,
            counted=counted,
            size=size_words,
            code=_with_commands,
            control=_control,
        )
        for name in self._environment.list_templates():  # so that no request waits for the compiler
            self._environment.get_template(name)

    def page(self, template: str, values: dict[str, Any], code: int = 200) -> HTMLResponse:
        return HTMLResponse(self._environment.get_template(template).render(values), code)


def _control(remedy: Remedy) -> Control | None:
    """What destroys work, or acts on many fires, is a link, since its page asks first."""
    match remedy.command:
        case ("show" | "delete" | "backfill", int(schedule), *_):
            return Control(f"/schedules/{schedule}")
        case ("logs" | "kill", int(fire)):
            return Control(f"/fires/{fire}")
        case ("fires" | "retry" | "dismiss", "--outstanding"):
            return Control("/fires?outstanding=1")
        case ("queue",):
            return Control("/workers#queues")
        case ("resume", "--all" | "--queue", *queue):
            return Control(f"/queues/resume?{urlencode({'queue': ''.join(map(str, queue))})}", posts=True)
        case ("fires", *options):
            filters = zip(options[::2], options[1::2], strict=True)
            return Control(f"/fires?{urlencode({str(flag).lstrip('-'): value for flag, value in filters})}")
        case ("trigger" | "resume" as command, int(schedule)):
            return Control(f"/schedules/{schedule}/{command}", posts=True)
        case ("cancel" | "retry" | "dismiss" as command, int(fire)):
            return Control(f"/fires/{fire}/{command}", posts=True)
    return None


def _with_commands(sentence: str) -> Markup:
    """With its commands set as code."""
    parts = _COMMAND.split(inert(sentence))
    return Markup().join(Markup("<code>{}</code>").format(p) if i % 2 else p for i, p in enumerate(parts))
