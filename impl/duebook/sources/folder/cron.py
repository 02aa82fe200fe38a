"""`Cron`: the schedule that a file in `cron/` declares."""

from typing import Any

from duebook.errors import Refused, quoted
from duebook.options import Options
from duebook.plans import Plan
from duebook.work.kinds import action_of
from duebook.work.task import Task

CRON_OPTIONS = (
    "tz",
    "missed",
    "overlap",
    "jitter",
    "pause_after",
    "on_failure",
    "queue",
    "max_retries",
    "backoff",
    "timeout",
    "principal",
    "label",
)


class Cron:
    """Export one from `cron/NAME.py` as `NAME`. `task` is a task, or the name of one in the folder."""

    def __init__(
        self,
        cron: str,
        task: Task[..., Any] | str,
        *,
        arguments: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self.cron, self.task, self.arguments, self.options = cron, task, arguments, options
        problems = []
        for check in (
            self._check_rule,
            self._check_task,
        ):  # apart, so that one mistake does not hide the other
            try:
                check()
            except Refused as problem:
                problems.append(problem)
        if problems:
            raise Refused(problems[0].code, " ".join(problem.message for problem in problems))

    def __repr__(self) -> str:
        return f"<duebook.Cron {self.cron!r} of {getattr(self.task, 'name', self.task)}>"

    def _check_rule(self) -> None:
        read = Options(self.options, CRON_OPTIONS, None)
        Options({"cron": self.cron}, ("cron",), None).rule("cron", read.zone or "UTC")
        read.policies()

    def _check_task(self) -> None:
        if action_of(self.task).kind != "task":
            raise Refused("invalid_task", f"task {quoted(self.task)} must be a function with @duebook.task.")
        Plan(self.task, arguments=self.arguments, after=0)

    def plan(self, task: Task[..., Any], **options: Any) -> Plan:
        return Plan(task, arguments=self.arguments, cron=self.cron, **(self.options | options))
