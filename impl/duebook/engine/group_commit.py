"""Threads that add at the same moment share one commit, and so one sync of the disk."""

import os
import threading
from collections.abc import Callable, Sequence

from duebook.core.plan import Plan
from duebook.core.records import Schedule
from duebook.core.words import AddResult
from duebook.errors import Refused, StoreUnavailable

Added = tuple[Schedule, AddResult]

_INTERRUPTED = "The thread that was committing this schedule was interrupted. Add it again, with a key."


class _Request:
    __slots__ = ("done", "plan", "reply", "thread")

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.thread = threading.get_ident()
        self.reply: Added | BaseException | None = None  # still None when woken means: lead the next commit
        self.done = threading.Lock()
        self.done.acquire()


class GroupCommit:
    """The first thread to arrive commits for itself. Those that arrive meanwhile go together in the next commit."""

    def __init__(self, add: Callable[[Sequence[Plan]], list[Added]]) -> None:
        self._add = add
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._waiting: list[_Request] = []
        self._leader: _Request | None = None

    def add(self, plan: Plan) -> Added:
        if self._pid != os.getpid():  # a fork leaves the leader behind
            self._reset()
        request = _Request(plan)
        if (leader := self._leader) is not None and leader.thread == request.thread:
            return self._add([plan])[
                0
            ]  # a signal handler, which would wait for the add that it has interrupted
        try:
            with self._lock:
                self._waiting.append(request)
                self._leader = self._leader or request
            if self._leader is not request:
                request.done.acquire()
            if request.reply is None:
                self._lead(request)
        finally:
            self._step_down(request)  # also if it is interrupted, or the others would wait for ever
        if isinstance(request.reply, BaseException):
            raise request.reply
        assert request.reply is not None
        return request.reply

    def _lead(self, own: _Request) -> None:
        with self._lock:
            group, self._waiting = self._waiting, []
        try:
            self._commit(group)
        except Exception as problem:
            for request in group:
                request.reply = request.reply or problem
        finally:
            for request in group:
                request.reply = request.reply or StoreUnavailable("interrupted", _INTERRUPTED)
                if request is not own:
                    request.done.release()

    def _step_down(self, own: _Request) -> None:
        with self._lock:
            if own.reply is None and own in self._waiting:
                self._waiting.remove(own)
            if self._leader is own:
                self._leader = self._waiting[0] if self._waiting else None
                if self._leader is not None:
                    self._leader.done.release()

    def _commit(self, group: list[_Request]) -> None:
        try:
            for request, reply in zip(group, self._add([request.plan for request in group]), strict=True):
                request.reply = reply
        except Refused as refusal:
            if len(group) == 1:
                group[0].reply = refusal
                return
            for request in group:  # one thread's mistake is not the others'
                self._commit([request])
