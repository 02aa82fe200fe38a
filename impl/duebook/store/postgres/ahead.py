"""Reading ahead: a transaction's first reads travel with its BEGIN, where each would otherwise cost a round trip.

They are sent in the order in which the transaction is expected to make them, so its locks are taken in the usual
order, only sooner. For as long as it does as expected it is given the replies that are waiting. From its first
statement that was not foreseen, it talks to the server as usual.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from duebook.core.records import NEVER
from duebook.store import rows
from duebook.store.base import Forecast
from duebook.store.postgres.queries import ReadQueries, WriteQueries, with_arrays
from duebook.store.postgres.transaction import IMPATIENT
from duebook.store.postgres.values import INT8, array
from duebook.store.postgres.wire import Wire
from duebook.store.rows import Row

Statement = tuple[str, tuple[Any, ...]]

_DUE = with_arrays(WriteQueries.due.replace("{free}", WriteQueries.free) + WriteQueries.locking)
_CHEAP = {with_arrays(getattr(ReadQueries, name)) for name in ("first_wake", "lanes", "queues", "killed")}
_WAKE = rows.SCHEDULE.names.index("wake")


def of_a_step(forecast: Forecast, latest_ms: int) -> list[Statement]:
    """`latest_ms` is a time that the step's own reading of the clock will probably not pass."""
    sql = WriteQueries
    expected: list[Statement] = [(IMPATIENT, ())]
    if forecast.kept:
        expected.append((sql.last_events, (array(INT8, forecast.kept),)))
    if forecast.fires:
        listed = (array(INT8, forecast.fires),)
        expected += [(sql.schedules_of_fires, listed), (with_arrays(sql.fires), listed)]
    if forecast.sweep:
        expected.append((_DUE, (latest_ms, -NEVER, 0, forecast.sweep + 1)))
    expected.append((with_arrays(sql.lanes), ()))
    return [*expected, (sql.first_wakes, ())] if forecast.sweep else expected


class Unforeseen(Exception):
    """A read that was ended in advance has asked for more. It must be run again."""


class _Waiting(NamedTuple):
    sql: str
    values: tuple[Any, ...]
    reply: list[Row]

    def answer(self, sql: str, values: tuple[Any, ...]) -> list[Row] | None:
        if sql != self.sql:
            return None
        if sql == _DUE and values[1:] == self.values[1:] and values[0] <= self.values[0]:
            return [row for row in self.reply if row[_WAKE] <= values[0]]  # they come in order of wake
        return self.reply if values == self.values else None


class Foreseeing:
    """Stands in for a transaction's wire, and sends what is expected behind the reading of its header.

    `usual_reads` are the cheap statements without parameters that it then made: what to expect of it next time.
    If they were all that it made, the next one can be `whole`: its ROLLBACK goes with them, and it may ask no more.
    """

    def __init__(self, wire: Wire, expected: Sequence[Statement], whole: bool = False) -> None:
        self._wire, self._whole = wire, whole
        self._expected = [*expected, ("ROLLBACK", ())] if whole else expected
        self.only_usual = True
        self._waiting: deque[_Waiting] = deque()
        self._answers: list[list[Row]] = []  # to the latest statements, which the server has not been sent
        self._sent = 0  # statements since the last replies
        self._has_header = False
        self.usual_reads: list[Statement] = []
        self.shown, self.push = wire.shown, wire.push

    def replan_if_grown(self, table_sizes: list[int]) -> None:
        if not self._whole:
            self._wire.replan_if_grown(table_sizes)

    def send(self, sql: str, *values: Any) -> None:
        if not self._has_header:
            self._wire.send(sql, *values)
            return
        if sql in _CHEAP and (sql, ()) not in self.usual_reads:
            self.usual_reads.append((sql, ()))
        else:
            self.only_usual = False
        while self._waiting:
            if (answer := self._waiting.popleft().answer(sql, values)) is not None:
                self._answers.append(answer)
                return
        if self._whole:
            raise Unforeseen
        self._wire.send(sql, *values)
        self._sent += 1

    def collect(self, last: int = 1) -> list[list[Row]]:
        if not self._has_header:
            for sql, values in self._expected:
                self._wire.send(sql, *values)
            replies = self._wire.collect(last + len(self._expected))
            self._waiting.extend(
                _Waiting(*each, reply) for each, reply in zip(self._expected, replies[last:], strict=True)
            )
            self._has_header = True
            return replies[:last]
        # What was answered from memory came before anything that was sent.
        replies, self._answers = self._answers, []
        if self._sent or not replies:
            replies += self._wire.collect(min(last, self._sent))
        self._sent = 0
        return replies[len(replies) - last :]

    def query(self, sql: str, *values: Any) -> list[Row]:
        self.send(sql, *values)
        return self.collect()[0]
