"""What the page's buttons do. Each runs one call of the book, and leads to the page that shows its effect."""

from typing import Any
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from duebook.book import Book
from duebook.errors import Refused
from duebook.time.instants import to_datetime
from duebook.time.past import parse_since

FILTERS = ("state", "task", "queue", "since", "outstanding")

# What each command says when it is done, and the state in which that is still true, if that can change.
_DONE = {
    "pause": ("Paused. It makes no fires until it is resumed.", "paused"),
    "resume": ("Resumed, from now.", "active"),
    "trigger": ("One extra fire was made.", None),
    "delete": ("Deleted. A fire that is running will finish.", "cancelled"),
    "backfill": ("Fires made for past times: {count}.", None),
    "cancel": ("Cancelled.", "cancelled"),
    "kill": ("It has been told to stop.", "running"),
    "retry": ("This fire runs the earlier one again.", None),
    "dismiss": ("Dismissed.", None),
    "retry-all": ("Fires retried: {count}.", None),
    "retry-some": (
        "Fires retried: {count}. The rest cannot be, as their schedules are paused or deleted.",
        None,
    ),
    "dismiss-all": ("Failures dismissed: {count}.", None),
}


def given(request: Request, name: str) -> str:
    return request.query_params.get(name, "").replace("\0", " ").strip()


def given_filters(request: Request) -> dict[str, Any]:
    return {name: text for name in FILTERS if (text := given(request, name))}


def done(request: Request, state: str) -> str | None:
    """What to say of the command that led to this page, whose schedule or fire is in `state`."""
    said, true_while = _DONE.get(given(request, "done"), ("", None))
    count = given(request, "count")
    return (
        said.format(count=count if count.isdigit() else "") if said and true_while in (None, state) else None
    )


class Commands:
    def __init__(self, book: Book, zone: str) -> None:
        self._book, self._zone = book, zone

    def of_schedule(self, request: Request) -> Response:
        book, more = self._book, {}
        schedule = book.schedule(request.path_params["id"])
        match command := request.path_params["command"]:
            case "pause" | "resume" | "trigger":
                getattr(book, command)(schedule)
            case "delete":
                if not book.delete(schedule):
                    raise Refused("schedule_ended", f"Schedule {schedule.id} had already ended.")
            case "backfill":
                start_ms = parse_since(given(request, "start"), schedule.zone, "From", book.now_ms())
                made = book.backfill(schedule, start=to_datetime(start_ms), until=given(request, "until"))
                more["count"] = len(made)
            case _:
                raise HTTPException(404)
        return _go(f"/schedules/{schedule.id}", done=command, **more)

    def of_fire(self, request: Request) -> Response:
        fire = self._book.fire(request.path_params["id"])
        match command := request.path_params["command"]:
            case "cancel" | "kill" | "dismiss":
                getattr(self._book, command)(fire)
            case "retry":
                (fire,) = self._book.retry(fire)
            case _:
                raise HTTPException(404)
        return _go(f"/fires/{fire.id}", done=command)

    def of_fires(self, request: Request) -> Response:
        """On all the fires that the list's filters find."""
        book, written, of = self._book, given_filters(request), given(request, "schedule")
        zone = book.schedule(of).zone if of else self._zone
        since_ms = book.reader.filters(**written, zone=zone).since
        chosen: dict[str, Any] = written | {
            "since": since_ms and to_datetime(since_ms),
            "schedule": of or None,
        }
        if (command := request.path_params["command"]) == "retry":
            made = book.retry(**chosen)
            said, count = "retry-some" if made.refused else "retry-all", len(made)
        elif command == "dismiss":
            said, count = "dismiss-all", book.dismiss(**chosen)
        else:
            raise HTTPException(404)
        return _go("/fires", **written, schedule=of, done=said, count=count)

    def of_queues(self, request: Request) -> Response:
        """Maintenance, of one queue or of all."""
        commands = {"pause": self._book.pause_all, "resume": self._book.resume_all}
        if (command := request.path_params["command"]) not in commands:
            raise HTTPException(404)
        commands[command](given(request, "queue") or None)
        return _go("/workers")


def _go(path: str, **query: object) -> Response:
    return RedirectResponse(f"{path}?{urlencode(query)}".rstrip("?"), 303)
