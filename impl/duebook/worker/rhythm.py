"""When a worker goes to the store. A commit costs far more than a fire in it, so a short wait for company often pays.

| It waits | While | For at most |
|---|---|---|
| For quick tasks to end | Some are under way | `QUICK_S` after the step |
| For processes to start | More is due than they have been given | `QUICK_S` after the step |
| To settle in the commit that claims the next fire | Fires are falling due in a stream | `HOLD_S` after the step |
| For more outcomes | Followers keep the slots full | `HOLD_S` after the first |
| And leaves SQLite's one write lock to others | They add fires as fast as it can step | `HOLD_S` after the step |

Like the dispatcher, it reads no clock and does no I/O.
"""

from duebook.core.holders import Stepped
from duebook.worker.costs import QUICK_S
from duebook.worker.dispatcher import Dispatcher

HOLD_S = 0.01

GAP_S = 0.001
"""After a step that only made fires it rests so long, in which other processes can take the write lock."""

FLOOD = 5
"""A rest that gathers fewer fires than this was not worth their lateness."""

LARGE_BATCH = 50
"""So many fires are worth a commit. In a backlog, the next batch is claimed while such a one runs."""

_MOST_SIGNS = 256


class _Bet:
    """A wait that pays only if more work comes. It is made after enough signs of that in a row.

    Each loss doubles the signs needed, so a caller that adds nothing until it has its last result is seldom held up.
    """

    def __init__(self, least_signs: int) -> None:
        self._least = self._needed = least_signs
        self._signs = 0
        self.is_on = False

    def note(self, is_sign: bool) -> None:
        if self.is_on:
            self._needed = self._least if is_sign else min(2 * self._needed, _MOST_SIGNS)
        self._signs = self._signs + 1 if is_sign else 0
        self.is_on = self._signs >= self._needed


class Rhythm:
    def __init__(self, dispatcher: Dispatcher, has_one_lock: bool) -> None:
        self._dispatcher, self._has_one_lock = dispatcher, has_one_lock
        # Threads that ran tasks beside a step would keep it from the interpreter while it held the write lock.
        self._may_overlap = dispatcher.limits.isolated or not has_one_lock
        self.expects_more = False  # whether others may be adding work as it goes
        self.is_behind = False  # whether fires are waiting for it, and not it for them
        self._is_batch_large = self._is_sweeping = False
        self._stream, self._flood = _Bet(2), _Bet(4)
        self._stepped_at = self._claimed_at = 0.0
        self._claimed_ms = 0  # by the store's clock
        self.rest_until = self._hold_until = self._gather_until = self._company_until = self._pause_s = 0.0

    def note(self, stepped: Stepped, began: float, now: float) -> None:
        started = stepped.started
        # A fire that was ready at an earlier claim has waited for a slot, a lock or a limit: so for an outcome.
        self.is_behind = stepped.more or (bool(started) and started[0].ready < self._claimed_ms)
        self._is_batch_large, self._is_sweeping = len(started) >= LARGE_BATCH, stepped.more
        keeps_up = self.expects_more and bool(started) and not self.is_behind
        if started or self._stream.is_on:
            self._stream.note(keeps_up and (self._stream.is_on or began < self._claimed_at + HOLD_S))
        if self._has_one_lock and (started or self._flood.is_on):
            is_pressed = len(started) >= FLOOD if self._flood.is_on else began < self._stepped_at + GAP_S
            self._flood.note(keeps_up and is_pressed)
        if started:
            self._claimed_at, self._claimed_ms = now, started[0].started or 0
        self._stepped_at, self._gather_until, self._company_until = now, now + QUICK_S, 0.0
        self.rest_until = now + HOLD_S if self._flood.is_on else 0.0
        self.expect_work_at(began + stepped.wait_ms / 1000)
        if not (stepped.busy or stepped.wait_ms):  # what looks ready is not for it, or a rival has that
            self._pause_s = 2.5 * QUICK_S
        else:
            self._pause_s = GAP_S if stepped.more and not started else 0.0

    def would_hold(self) -> bool:
        return self._stream.is_on and not self._flood.is_on

    def expect_work_at(self, at: float) -> None:
        """Nothing falls due before then, unless it rings. No outcome is held past that."""
        self._hold_until = min(self._stepped_at + HOLD_S, at) if self._stream.is_on else 0.0
        self._dispatcher.quiet_until = max(self._dispatcher.quiet_until, self.rest_until, self._hold_until)

    def overlaps(self, now: float) -> bool:
        """Whether to claim the next batch while the last one runs."""
        return self._may_overlap and self.is_behind and self._is_batch_large and now < self._gather_until

    def wait_until(self, now: float, has_news: bool, was_rung: bool) -> float:
        """`has_news` is whether it has something to tell the store, and `was_rung` whether the store may have."""
        dispatcher = self._dispatcher
        if now < self.rest_until:
            return self.rest_until
        if now < self._hold_until and not dispatcher.begun:
            return now if was_rung else self._hold_until
        if now < self._gather_until and dispatcher.is_about_to_finish(but_for_last_batch=self.overlaps(now)):
            return self._gather_until
        if now < self._gather_until and self._is_sweeping and dispatcher.is_starting_up():
            return self._gather_until  # a fire that is made before it can be claimed is written twice
        pause_s, self._pause_s = self._pause_s, 0.0
        if not has_news:
            return now + pause_s
        if dispatcher.is_supplied and not (was_rung or dispatcher.begun or self._is_batch_large):
            self._company_until = self._company_until or now + HOLD_S
            return self._company_until
        return now
