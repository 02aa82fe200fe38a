"""Duebook: a durable scheduler for AI agents and Python programs."""

# Each name is imported on first use, so that a hook or a quick command pays only for what it needs.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from duebook.actions.attempt import Attempt as Attempt
    from duebook.actions.attempt import current as current
    from duebook.actions.task import Task as Task
    from duebook.actions.task import task as task
    from duebook.agents.async_inbox import AsyncInbox as AsyncInbox
    from duebook.agents.inbox import Delivery as Delivery
    from duebook.agents.inbox import Inbox as Inbox
    from duebook.agents.tools import Tools as Tools
    from duebook.api.book import Book as Book
    from duebook.api.book import open as open
    from duebook.api.folder import Cron as Cron
    from duebook.api.handle import Handle as Handle
    from duebook.api.handle import NoResult as NoResult
    from duebook.api.plans import Plan as Plan
    from duebook.api.upcoming import upcoming as upcoming
    from duebook.api.views import Fire as Fire
    from duebook.api.views import Schedule as Schedule
    from duebook.api.work import Job as Job
    from duebook.api.work import Prompt as Prompt
    from duebook.errors import Error as Error
    from duebook.errors import Refused as Refused
    from duebook.errors import StoreError as StoreError
    from duebook.errors import StoreUnavailable as StoreUnavailable
    from duebook.time.manual import ManualClock as ManualClock

_HOMES = {
    "actions.attempt": ("Attempt", "current"),
    "actions.task": ("Task", "task"),
    "agents.async_inbox": ("AsyncInbox",),
    "agents.inbox": ("Delivery", "Inbox"),
    "agents.tools": ("Tools",),
    "api.book": ("Book", "open"),
    "api.folder": ("Cron",),
    "api.handle": ("Handle", "NoResult"),
    "api.plans": ("Plan",),
    "api.upcoming": ("upcoming",),
    "api.views": ("Fire", "Schedule"),
    "api.work": ("Job", "Prompt"),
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
