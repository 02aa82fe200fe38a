"""A place in a long list. The address holds the first id of each page so far, which gives the way back."""

import re
from typing import NamedTuple
from urllib.parse import urlencode

from starlette.requests import Request

from duebook.errors import Refused, quoted

REMEMBERED = 100
"""From further on than this many pages, the way back skips to the first."""
_STARTS = re.compile(r"[1-9][0-9]{0,15}(?:\.[1-9][0-9]{0,15})*")


class Links(NamedTuple):
    first: str | None
    previous: str | None
    next: str | None


class Place:
    def __init__(self, request: Request) -> None:
        text = request.query_params.get("from", "").strip()
        if text and not _STARTS.fullmatch(text):
            raise Refused(
                "invalid_page", f"from {quoted(text)} is not a place in a list. Follow the page's links."
            )
        self._starts = [int(part) for part in text.split(".") if part]
        self._path = request.url.path
        self._kept = {
            k: v for k, v in request.query_params.items() if k not in ("from", "token", "done", "count")
        }
        self.start = self._starts[-1] if self._starts else None

    def links(self, more: int | None) -> Links:
        """`more` is the id at which the next page starts."""
        starts = self._starts
        return Links(
            self._link([]) if len(starts) > 1 else None,
            self._link(starts[:-1]) if starts else None,
            None if more is None else self._link([*starts, more][-REMEMBERED:]),
        )

    def _link(self, starts: list[int]) -> str:
        return f"{self._path}?{urlencode(self._kept | {'from': '.'.join(map(str, starts))})}"
