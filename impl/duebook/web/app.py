"""The page's routes. Each reads a bounded part of the store, or runs one command."""

import os
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from duebook.book import Book
from duebook.core.records import Schedule
from duebook.engine.reading import MAX_ID
from duebook.errors import Error, Refused, quoted
from duebook.report.explain import parse_past_instant, why
from duebook.report.metrics import CONTENT_TYPE, Meter
from duebook.report.problems import problems_of, verdict
from duebook.report.status import read_status
from duebook.store import browsing, lookups
from duebook.store.transaction import Transaction
from duebook.web.guard import Guard
from duebook.web.rendering import Renderer
from duebook.web.timeline import SPANS, timeline
from duebook.work.output import Transcript

PAGE_ROWS = 50
GLANCE_ROWS = 8
TRAIL_ROWS = 30
SHOWN_BYTES = 128 * 1024
LONGEST_SEARCH = 200

DONE = {
    "pause": "Paused. It makes no fires until it is resumed.",
    "resume": "Resumed, from now.",
    "trigger": "One extra fire was made.",
    "delete": "Deleted. A fire that is running will finish.",
}


def make_app(book: Book, token: str, zone: str = "UTC") -> ASGIApp:
    """`zone` is the one in which times are shown."""
    pages = _Pages(book, zone)
    routes = [
        Route("/", pages.overview),
        Route("/schedules", pages.schedules),
        Route("/schedules/{id}", pages.schedule),
        Route("/schedules/{id}/{command}", pages.control, methods=["POST"]),
        Route("/fires", pages.fires),
        Route("/fires/{id}", pages.fire),
        Route("/fires/{id}/output", pages.output),
        Route("/workers", pages.workers),
        Route("/metrics", pages.metrics),
        Mount("/static", StaticFiles(directory=os.path.join(os.path.dirname(__file__), "static"))),
    ]
    handlers: dict[Any, Any] = {Error: pages.failure, HTTPException: pages.failure}
    return Guard(Starlette(routes=routes, exception_handlers=handlers), token)


class _Pages:
    def __init__(self, book: Book, zone: str) -> None:
        self._book, self._zone, self._renderer = book, zone, Renderer(zone)
        self._operations, self._store = book.operations, book.operations.store
        self._meter = Meter(book.operations)

    def _page(self, request: Request, template: str, **values: Any) -> Response:
        status = read_status(self._operations)
        problems = problems_of(status)
        shared = {
            "status": status,
            "now": status.now,
            "problems": problems,
            "verdict": verdict(problems),
            "path": request.url.path,
            "done": DONE.get(request.query_params.get("done", "")),
            "spans": SPANS,
        }
        return self._renderer.page(template, shared | values)

    def overview(self, request: Request) -> Response:
        def read(transaction: Transaction) -> dict[str, Any]:
            soonest = browsing.browse(transaction, "current", (), GLANCE_ROWS).schedules
            latest = lookups.fires(transaction, limit=GLANCE_ROWS)
            shown = {s.id: s for s in [*soonest, *(fire.schedule for fire in latest[: GLANCE_ROWS // 2])]}
            rows = [shown[id] for id in sorted(shown)]
            return {
                "timeline": timeline(transaction, rows, request.query_params.get("span")),
                "soonest": [schedule for schedule in soonest if schedule.next is not None],
                "latest": latest,
            }

        return self._page(request, "overview.html", **self._store.read(read))

    def schedules(self, request: Request) -> Response:
        text = request.query_params.get("q", "").replace("\0", " ").strip()
        view, start = request.query_params.get("view", "").strip().lower() or "current", _key(request, "from")
        if view not in browsing.VIEWS:
            raise Refused("invalid_view", f"view {quoted(view)} is not one of {', '.join(browsing.VIEWS)}.")
        if len(text) > LONGEST_SEARCH or len(text.split()) > browsing.MOST_WORDS:
            most = f"{browsing.MOST_WORDS} words and {LONGEST_SEARCH} characters"
            raise Refused("invalid_search", f"The search {quoted(text)} is too long. Give up to {most}.")

        def read(transaction: Transaction) -> browsing.Page:
            if not text:
                return browsing.browse(transaction, view, start, PAGE_ROWS)
            postgres = not self._store.single_machine
            found = browsing.search(transaction, view, text, start, PAGE_ROWS, postgres=postgres)
            named = [] if start else _with_id(transaction, text)
            others = [schedule for schedule in found.schedules if not named or schedule.id != named[0].id]
            return found._replace(schedules=named + others)

        page = self._store.read(read)
        more = page.more and urlencode({"view": view, "q": text, "from": ".".join(map(str, page.more))})
        values = {"schedules": page.schedules, "more": more, "text": text, "view": view, "later": bool(start)}
        return self._page(request, "schedules.html", views=browsing.VIEWS, full=PAGE_ROWS, **values)

    def schedule(self, request: Request) -> Response:
        schedule = self._book.schedule(request.path_params["id"])
        record, start = schedule.record, _key(request, "from")

        def read(transaction: Transaction) -> dict[str, Any]:
            events = lookups.trail(transaction, start[0] if start else record.last_event, TRAIL_ROWS + 1)
            events = [event for event in events if event.schedule == record.id]
            return {
                "timeline": timeline(transaction, [record], request.query_params.get("span")),
                "fires": lookups.fires(transaction, schedule=record.id, limit=GLANCE_ROWS),
                "trail": events[:TRAIL_ROWS],
                "older": events[TRAIL_ROWS].id if len(events) > TRAIL_ROWS else None,
            }

        values = self._store.read(read) | self._why(record, request.query_params.get("why", "").strip())
        return self._page(request, "schedule.html", schedule=record, warnings=schedule.warnings, **values)

    def _why(self, schedule: Schedule, asked: str) -> dict[str, Any]:
        answer: list[str] = []
        if asked:
            try:
                at_ms = parse_past_instant(asked, self._zone, "The time", self._operations.now())
                answer = why(self._book, schedule.id, at_ms, self._zone).sentences
            except Refused as refusal:
                answer = [refusal.message]
        return {"asked": asked, "answer": answer}

    def control(self, request: Request) -> Response:
        command, book = request.path_params["command"], self._book
        commands: dict[str, Callable[[int], object]] = {
            "pause": book.pause,
            "resume": book.resume,
            "trigger": book.trigger,
            "delete": book.delete,
        }
        if command not in commands:
            raise HTTPException(404)
        schedule_id = book.schedule(request.path_params["id"]).id
        if commands[command](schedule_id) is False:
            raise Refused("schedule_ended", f"Schedule {schedule_id} had already ended.")
        return RedirectResponse(f"/schedules/{schedule_id}?done={command}", 303)

    def fires(self, request: Request) -> Response:
        before, of = _key(request, "before"), _key(request, "schedule")
        schedule_id = of[0] if of else None
        fires = self._operations.fires(schedule_id, before=before[0] if before else None, limit=PAGE_ROWS + 1)
        older = fires[PAGE_ROWS - 1].id if len(fires) > PAGE_ROWS else None
        return self._page(request, "fires.html", fires=fires[:PAGE_ROWS], older=older, of=schedule_id)

    def fire(self, request: Request) -> Response:
        fire = self._book.fire(request.path_params["id"])
        output = Transcript(self._operations, fire.id).more()
        shown = output[-SHOWN_BYTES:].decode(errors="replace")
        return self._page(request, "fire.html", fire=fire.record, output=shown, cut=len(output) > SHOWN_BYTES)

    def output(self, request: Request) -> Response:
        return PlainTextResponse(
            Transcript(self._operations, self._book.fire(request.path_params["id"]).id).more()
        )

    def workers(self, request: Request) -> Response:
        running = self._store.read(lambda transaction: browsing.running(transaction, PAGE_ROWS))
        return self._page(request, "workers.html", running=running)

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
        return self._renderer.page("failure.html", {"message": message, "status": None, "path": ""}, code)


def _key(request: Request, name: str) -> browsing.Key:
    text = request.query_params.get(name, "").strip()
    parts = text.split(".") if text else []
    if not all(map(_is_number, parts)):
        raise Refused(
            "invalid_page", f"{name} {quoted(text)} is not a place in a list. Follow the page's links."
        )
    return tuple(map(int, parts))


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 20 and int(text) < MAX_ID


def _with_id(transaction: Transaction, text: str) -> list[Schedule]:
    return transaction.schedules([int(digits)]) if _is_number(digits := text.lstrip("#")) else []
