"""Finding schedules by the words in which they are shown. No index serves that, so a search reads a stretch of ids."""

import re
from functools import cache
from typing import NamedTuple

from duebook.core.plan import Terms, read_terms
from duebook.errors import Refused, quoted
from duebook.report.views import Schedule, rule_words
from duebook.store import browsing
from duebook.store.transaction import Transaction

MOST_WORDS, LONGEST = 8, 200
SEARCHED_IDS = 120_000
"""One search passes over at most this many ids, and the next goes on from there."""
WORDED = 10_000
"""Nor does it put more schedules than this into words, which takes longer."""
_BATCH = 100
# A run this long is in a schedule's words only if it is in its stored text too: times and `None` have none.
_TELLING = re.compile(r"[a-z0-9]{5,}")


class Found(NamedTuple):
    """`more` is the id at which the next page starts."""

    ids: list[int]
    more: int | None


def search(transaction: Transaction, view: browsing.View, text: str, top: int, size: int) -> Found:
    """From `top` down, the schedules that show every word of `text`."""
    words = text.lower().split()
    if len(text) > LONGEST or len(words) > MOST_WORDS:
        most = f"{MOST_WORDS} words and {LONGEST} characters"
        raise Refused("invalid_search", f"The search {quoted(text)} is too long. Give up to {most}.")
    runs = _TELLING.findall(text.lower())

    @cache
    def beyond(terms: str) -> list[str]:
        """The runs that a schedule with these terms must have in the rest of its row."""
        shared = _shared_words(read_terms(terms)).lower()
        return [run for run in runs if run not in shared]

    found: list[int] = []
    lowest, worded = max(top - SEARCHED_IDS, 0), 0
    while top > lowest and worded < WORDED:
        floor = max(top - browsing.NEARBY_IDS, lowest)
        possible = [
            each.id
            for each in browsing.sketches(transaction, view, top, floor)
            if each.text is None or all(map(each.text.lower().__contains__, beyond(each.terms)))
        ]
        for start in range(0, len(possible), _BATCH):
            shown = {
                r.id: _words(Schedule(r)).lower()
                for r in transaction.schedules(possible[start : start + _BATCH])
            }
            found += [
                each for each in sorted(shown, reverse=True) if all(word in shown[each] for word in words)
            ]
            if len(found) > size:
                return Found(found[:size], found[size])
        top, worded = floor, worded + len(possible)
    return Found(found, browsing.last_schedule(transaction, top) or None)


def _shared_words(terms: Terms) -> str:
    action = terms.action
    return f"{action.kind} {action.target} {rule_words(terms, 0)} {terms.cron or ''} {terms.label or ''}"


def _words(schedule: Schedule) -> str:
    terms = schedule.record.terms
    parts = (terms.action.kind, schedule.action, schedule.rule, terms.cron, schedule.label, schedule.key)
    state = None if schedule.next_ms is not None else schedule.state
    return " ".join(filter(None, (*parts, schedule.owner, state, schedule.last_outcome)))
