"""`@reboot` lines. Each is a one-shot whose time never comes, and a worker triggers it once after each boot."""

from collections.abc import Iterable

from duebook.core.records import Schedule
from duebook.time.instants import AT_BOOT_MS

PREFIX = "crontab:"
"""The keys of all imported lines start with this."""


def boot_lines(imported: Iterable[Schedule], machine: str) -> list[Schedule]:
    """Those to run now that this machine has booted, oldest first. `*` stands for every machine."""
    waiting = (s for s in imported if s.state == "active" and s.plan.at == AT_BOOT_MS)
    return sorted((s for s in waiting if machine in ("*", s.terms.action.machine)), key=lambda s: s.id)
