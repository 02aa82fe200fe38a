"""`Cron`: the schedule that a file in `cron/` declares."""

from typing import Any, Unpack

from duebook.errors import Refused, quoted
from duebook.options import CRON_OPTIONS, CronOptions, takes
from duebook.plans import Plan
from duebook.work.kinds import action_of
from duebook.work.task import Task, refuse_unknown


class Cron:
    """Export one from `cron/NAME.py` as `NAME`. `task` is a task, or the name of one in the folder."""

    @takes(CronOptions)
    def __init__(
        self,
        cron: str,
        task: Task[..., Any] | str,
        *,
        arguments: dict[str, Any] | None = None,
        **options: Unpack[CronOptions],
    ) -> None:
        self.cron, self.task, self.arguments, self.options = cron, task, arguments, options
        problems = []
        for check in (self._check_rule, self._check_task):  # so that one mistake does not hide the other
            try:
                check()
            except Refused as problem:
                problems.append(problem)
        if problems:
            raise Refused(problems[0].code, " ".join(problem.message for problem in problems))

    def __repr__(self) -> str:
        return f"<duebook.Cron {self.cron!r} of {getattr(self.task, 'name', self.task)}>"

    def _check_rule(self) -> None:
        refuse_unknown(self.options, CRON_OPTIONS)
        Plan("task", cron=self.cron, **self.options)

    def _check_task(self) -> None:
        if action_of(self.task).kind != "task":
            raise Refused("invalid_task", f"task {quoted(self.task)} must be a function with @duebook.task.")
        Plan(self.task, arguments=self.arguments, after=0)
