"""Duebook: a durable scheduler for AI agents and Python programs."""

# Each name is imported on first use, so that a hook or a quick command pays only for what it needs.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from duebook.agents.async_inbox import AsyncInbox as AsyncInbox
    from duebook.agents.inbox import Delivery as Delivery
    from duebook.agents.inbox import Inbox as Inbox
    from duebook.agents.tools import Tools as Tools
    from duebook.book import Book as Book
    from duebook.book import open as open
    from duebook.errors import Error as Error
    from duebook.errors import Refused as Refused
    from duebook.errors import StoreError as StoreError
    from duebook.errors import StoreUnavailable as StoreUnavailable
    from duebook.frameworks.async_book import AsyncBook as AsyncBook
    from duebook.frameworks.async_book import AsyncHandle as AsyncHandle
    from duebook.frameworks.async_book import open_async as open_async
    from duebook.handle import Handle as Handle
    from duebook.handle import NoResult as NoResult
    from duebook.plans import Plan as Plan
    from duebook.queues import Queue as Queue
    from duebook.report.upcoming import upcoming as upcoming
    from duebook.report.views import Fire as Fire
    from duebook.report.views import Schedule as Schedule
    from duebook.sources.folder.cron import Cron as Cron
    from duebook.time.manual import ManualClock as ManualClock
    from duebook.work.attempt import Attempt as Attempt
    from duebook.work.attempt import Fail as Fail
    from duebook.work.attempt import Retry as Retry
    from duebook.work.attempt import current as current
    from duebook.work.job import Job as Job
    from duebook.work.prompt import Prompt as Prompt
    from duebook.work.task import Task as Task
    from duebook.work.task import task as task

_HOMES = {
    "work.attempt": ("Attempt", "Fail", "Retry", "current"),
    "work.task": ("Task", "task"),
    "agents.async_inbox": ("AsyncInbox",),
    "agents.inbox": ("Delivery", "Inbox"),
    "agents.tools": ("Tools",),
    "book": ("Book", "open"),
    "sources.folder.cron": ("Cron",),
    "frameworks.async_book": ("AsyncBook", "AsyncHandle", "open_async"),
    "handle": ("Handle", "NoResult"),
    "plans": ("Plan",),
    "queues": ("Queue",),
    "report.upcoming": ("upcoming",),
    "report.views": ("Fire", "Schedule"),
    "work.job": ("Job",),
    "work.prompt": ("Prompt",),
    "errors": ("Error", "Refused", "StoreError", "StoreUnavailable"),
    "time.manual": ("ManualClock",),
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version("duebook")
    for home, names in _HOMES.items():
        if name in names:
            found = globals()[name] = getattr(__import__(f"duebook.{home}", fromlist=[name]), name)
            return found
    raise AttributeError(f"module 'duebook' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(name for names in _HOMES.values() for name in names)
