"""The page's routes. Each reads a bounded part of the store; `commands.py` has those that change it."""

import os
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from duebook.book import Book
from duebook.errors import Error, Refused
from duebook.report.filters import STATES
from duebook.report.metrics import CONTENT_TYPE
from duebook.report.problems import problems_of, verdict
from duebook.report.reader import VIEWS
from duebook.report.timeline import SPANS
from duebook.report.views import Schedule
from duebook.web.commands import Commands, done, given, given_filters
from duebook.web.guard import Guard
from duebook.web.paging import Place
from duebook.web.rendering import Renderer
from duebook.web.terminal import as_shown

PAGE_ROWS = 50
GLANCE_ROWS = 8
TRAIL_ROWS = 30
SHOWN_BYTES = 128 * 1024


def make_app(book: Book, token: str, zone: str = "UTC") -> ASGIApp:
    """A schedule's times are shown in its own zone, and other times in `zone`."""
    renderer = Renderer(zone)
    pages, commands = _Pages(book, renderer, zone), Commands(book, zone)
    routes = [
        Route("/", pages.overview),
        Route("/schedules", pages.schedules),
        Route("/schedules/{id}", pages.schedule),
        Route("/schedules/{id}/{command}", commands.of_schedule, methods=["POST"]),
        Route("/fires", pages.fires),
        Route("/fires/{id}", pages.fire),
        Route("/fires/{command}", commands.of_fires, methods=["POST"]),
        Route("/fires/{id}/output", pages.output),
        Route("/fires/{id}/{command}", commands.of_fire, methods=["POST"]),
        Route("/workers", pages.workers),
        Route("/queues/{command}", commands.of_queues, methods=["POST"]),
        Route("/metrics", pages.metrics),
        Mount("/static", StaticFiles(directory=os.path.join(os.path.dirname(__file__), "static"))),
    ]
    handlers: dict[Any, Any] = {Error: pages.failure, HTTPException: pages.failure}
    return Guard(
        Starlette(routes=routes, exception_handlers=handlers), token, renderer.page("empty.html", {})
    )


class _Pages:
    def __init__(self, book: Book, renderer: Renderer, zone: str) -> None:
        self._book, self._reader, self._renderer = book, book.reader, renderer
        self._meter, self._zone = self._reader.meter(), zone

    def _page(self, request: Request, template: str, state: str = "", /, **values: Any) -> Response:
        """`state` is that of the schedule or fire that the page is about."""
        status = values.pop("status", None) or self._reader.status()
        problems = problems_of(status)
        shared = {
            "status": status,
            "now": status.now,
            "problems": problems,
            "verdict": verdict(problems),
            "path": request.url.path,
            "done": done(request, state),
            "spans": SPANS,
        }
        return self._renderer.page(template, shared | values)

    def overview(self, request: Request) -> Response:
        reader = self._reader
        status, latest = reader.status(), reader.fires(limit=GLANCE_ROWS)
        soonest = reader.schedules("coming", size=GLANCE_ROWS).rows
        failing = [Schedule(each.schedule) for each in status.failing[: GLANCE_ROWS // 2]]
        shown = {
            s.id: s for s in [*soonest, *failing, *(fire.schedule for fire in latest[: GLANCE_ROWS // 2])]
        }
        timeline = reader.timeline([shown[id] for id in sorted(shown)], request.query_params.get("span"))
        return self._page(
            request, "overview.html", status=status, timeline=timeline, soonest=soonest, latest=latest
        )

    def schedules(self, request: Request) -> Response:
        text = given(request, "q")
        view, place = given(request, "view").lower() or "current", Place(request)
        found = self._reader.schedules(view, text, place.start, PAGE_ROWS)
        values = {"schedules": found.rows, "links": place.links(found.more), "text": text, "view": view}
        return self._page(request, "schedules.html", views=VIEWS, full=PAGE_ROWS, **values)

    def schedule(self, request: Request) -> Response:
        schedule, place, reader = self._book.schedule(request.path_params["id"]), Place(request), self._reader
        trail, asked = reader.events(schedule.id, place.start, TRAIL_ROWS), given(request, "why")
        return self._page(
            request,
            "schedule.html",
            schedule.state,
            schedule=schedule,
            timeline=reader.timeline([schedule], request.query_params.get("span")),
            fires=reader.fires(schedule.id, limit=GLANCE_ROWS),
            trail=trail.rows,
            links=place.links(trail.more),
            asked=asked,
            answer=self._why(schedule, asked) if asked else [],
        )

    def _why(self, schedule: Schedule, asked: str) -> list[str]:
        try:
            at_ms = self._reader.time_asked(schedule, asked, schedule.zone, "The time")
            return self._reader.why(schedule.id, at_ms).sentences
        except Refused as refusal:
            return [refusal.message]

    def fires(self, request: Request) -> Response:
        place, of, written = Place(request), given(request, "schedule"), given_filters(request)
        schedule = self._book.schedule(of) if of else None
        schedule_id, zone = (None, self._zone) if schedule is None else (schedule.id, schedule.zone)
        filters = self._reader.filters(**written, zone=zone)
        fires = self._reader.fires(
            schedule_id, filters, before=place.start and place.start + 1, limit=PAGE_ROWS + 1
        )
        links = place.links(fires.pop().id if len(fires) > PAGE_ROWS else None)
        form = {"filters": filters, "written": written, "states": STATES, "zone": zone}
        form["slips"] = [] if fires else self._reader.likely_meant(filters.task, filters.queue)
        return self._page(request, "fires.html", fires=fires, links=links, of=schedule_id, **form)

    def fire(self, request: Request) -> Response:
        fire = self._book.fire(request.path_params["id"])
        output = self._book.output(fire.id)
        cut = len(output) > SHOWN_BYTES
        if cut:  # at the start of a line, if one is near
            output = output[output.find(b"\n", -SHOWN_BYTES, -SHOWN_BYTES // 2) + 1 or -SHOWN_BYTES :]
        shown = as_shown(output.decode(errors="replace"))
        no_output = None if output else self._reader.no_output(fire)
        return self._page(
            request, "fire.html", fire.state, fire=fire, output=shown, cut=cut, no_output=no_output
        )

    def output(self, request: Request) -> Response:
        return PlainTextResponse(self._book.output(request.path_params["id"]))

    def workers(self, request: Request) -> Response:
        return self._page(
            request, "workers.html", running=self._reader.running(PAGE_ROWS), queues=self._book.queues()
        )

    def metrics(self, request: Request) -> Response:
        return Response(self._meter.text(), media_type=CONTENT_TYPE)

    def failure(self, request: Request, problem: Error | HTTPException) -> Response:
        if isinstance(problem, HTTPException):
            code, message = problem.status_code, f"{problem.detail}."
        elif isinstance(problem, Refused):
            code = 404 if problem.code.endswith("_not_found") else 409 if request.method == "POST" else 400
            message = problem.message
        else:
            code, message = 503, problem.message
        return self._renderer.page("failure.html", {"message": message}, code)
