"""What `status` learns only by reading the current schedules: what each needs to run, and which are in trouble.

An index for this would slow every add. The database does the reading and returns a row for each *sort* of schedule,
and a page or an exporter that watches a large store reads again only now and then.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

from duebook.core.change import by_id
from duebook.core.plan import UNREADABLE, read_terms
from duebook.core.records import Schedule
from duebook.store.base import Store
from duebook.store.health import IN_TROUBLE, current_schedules
from duebook.store.transaction import Transaction

SMALL = 1000
"""With up to this many schedules, every status reads them afresh."""
REUSE_S = 30
KEPT = 100
"""How many ids of each trouble are kept. Some may be put right before the next reading."""

BOUND = 50_000
"""How many are read unless all are asked for, so that a health check costs no more in a huge store."""

# A schedule's sort is its action, less what differs by the user and has no say in who runs it: a lock, a principal,
# and a prompt's target, which is its session. Damaged terms have no sort.
_SORT_IN_SQLITE = """CASE WHEN json_valid(terms) THEN json_extract(terms,
    '$.action.kind', '$.action.queue', '$.action.machine', '$.action.home', '$.action.check', '$.action.approved',
    iif(session IS NULL, '$.action.target', '$.nothing')) END"""
_TEXT = r'"(?:[^"\\]|\\.)*"'
_SORT_IN_POSTGRES = rf"""regexp_replace(substring(terms FROM '"action":\{{(?:[^"}}]|{_TEXT})*'),
    ',"(?:lock|principal' || CASE WHEN session IS NULL THEN '' ELSE '|target' END || ')":{_TEXT}', '', 'g')"""


class _Sort(NamedTuple):
    action: str | None
    resumed_on: str | None  # the machine, if its session has a resume command
    session: str | None
    creator: str | None
    first: int
    number: int


class Census:
    """It holds only ids. The schedules themselves, and who is there to run them, are always read afresh."""

    def __init__(self, store: Store, *, whole: bool = False) -> None:
        self._most = most = 2**53 if whole else BOUND
        self._soonest = f"""(SELECT id, terms, state, session, creator, alert_at FROM schedules
            WHERE wake IS NOT NULL ORDER BY wake LIMIT {most}) AS soonest WHERE state = 'active'"""
        self._paused = f"""(SELECT id, terms, streak, bad_reports, last_event FROM schedules
            WHERE {IN_TROUBLE} AND state = 'paused' ORDER BY streak DESC, last_event DESC LIMIT {most}) AS paused"""
        self.stopped_at: int | None = None  # how many were read, if there are more
        self._sort = _SORT_IN_SQLITE if store.single_machine else _SORT_IN_POSTGRES
        self._sorts: list[_Sort] = []
        self._silent: list[int] = []
        self._halted: list[int] = []
        self._unreadable: list[int] = []
        self._good_until = 0.0

    def refresh(self, transaction: Transaction) -> None:
        if time.monotonic() < self._good_until:
            return
        sorts = f"""
            SELECT {self._sort} AS sort, (SELECT machine FROM sessions WHERE id = session AND resume IS NOT NULL),
                session, creator, min(first), CAST(sum(number) AS BIGINT)
            FROM (SELECT terms, session, creator, min(id) AS first, count(*) AS number
                FROM {self._soonest} GROUP BY terms, session, creator) AS alike
            GROUP BY sort, session, creator ORDER BY min(first)"""
        self._sorts = list(map(_Sort._make, transaction.query(sorts)))
        silent = f"""SELECT id FROM {self._soonest} AND coalesce(alert_at, 0) <= ?1
            AND terms LIKE '%"alert_after_ms":%' ORDER BY id + 0 LIMIT ?2"""
        self._silent = [each for (each,) in transaction.query(silent, transaction.wall_ms, KEPT)]
        halted = f"""SELECT id FROM {self._paused} WHERE streak = 0 AND bad_reports >= ?1
            ORDER BY last_event DESC LIMIT ?2"""
        self._halted = [each for (each,) in transaction.query(halted, transaction.limits.report_streak, KEPT)]
        paused = transaction.query(f"SELECT id, terms FROM {self._paused}")
        self._unreadable = [each for each, terms in paused if read_terms(terms).kind == UNREADABLE][:SMALL]
        current = current_schedules(transaction, self._most + 1)
        self.stopped_at = self._most if current > self._most else None
        if current > SMALL:
            self._good_until = time.monotonic() + REUSE_S

    def one_of_each_sort(
        self, transaction: Transaction, is_live: Callable[[str | None], bool]
    ) -> list[tuple[Schedule, int]]:
        """The first of those that the same workers and hosts would run, and how many they are."""
        firsts, counts = dict[object, int](), dict[int, int]()
        for sort in self._sorts:
            alike = sort.action, sort.resumed_on, is_live(sort.session), is_live(sort.creator)
            first = firsts.setdefault(alike, sort.first)
            counts[first] = counts.get(first, 0) + sort.number
        return [(schedule, counts[schedule.id]) for schedule in _still("active", transaction, list(counts))]

    def silent(self, transaction: Transaction) -> list[Schedule]:
        """The first of those that have had no success within their `alert_after`."""
        return [
            schedule
            for schedule in _still("active", transaction, self._silent)
            if schedule.terms.alert_after_ms is not None and (schedule.alert_at or 0) <= transaction.wall_ms
        ]

    def halted(self, transaction: Transaction) -> list[Schedule]:
        """The latest to have paused because their agent kept reporting failure."""
        return [each for each in _still("paused", transaction, self._halted) if each.bad_reports]

    def unreadable(self, transaction: Transaction) -> list[int]:
        """Those that were set aside because their rows are damaged."""
        return [each.id for each in _still("paused", transaction, self._unreadable)]


def _still(state: str, transaction: Transaction, ids: list[int]) -> list[Schedule]:
    found = transaction.bare_schedules(ids) if ids else []
    return sorted((each for each in found if each.state == state), key=by_id)


def maybe_sandboxed(transaction: Transaction, whole: bool) -> list[int]:
    """The soonest jobs and prompts whose payload asks for the sandbox, or is too long to be in the row."""
    sql = """SELECT id FROM (SELECT id, terms, payload FROM schedules WHERE wake IS NOT NULL ORDER BY wake LIMIT ?1)
        AS soonest WHERE terms NOT LIKE '%","action":{"kind":"task"%'
        AND (payload LIKE '#%' OR payload LIKE '%"sandbox": true%' OR payload LIKE '%"sandbox": "strict"%')"""
    return [each for (each,) in transaction.query(sql, 2**53 if whole else BOUND)]
