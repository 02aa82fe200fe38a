"""A crontab's `@reboot` lines: one-shots whose time never comes, which the first worker after a boot triggers."""

import sys
from contextlib import suppress
from pathlib import Path

from duebook.engine.operations import Operations
from duebook.engine.presence import offered_machine
from duebook.errors import Refused
from duebook.time.instants import AT_BOOT_MS

PREFIX = "crontab:"
"""The keys of all imported lines start with this."""

_SAME_BOOT_S = 30
"""Some systems work the time of their boot out afresh at each asking."""


def run_boot_lines(engine: Operations) -> None:
    machine = offered_machine(engine.store)
    imported = engine.store.read(lambda transaction: transaction.prefixed(None, PREFIX))
    lines = [s for s in imported if s.state == "active" and s.plan.at == AT_BOOT_MS]
    if not (ids := sorted(s.id for s in lines if machine in ("*", s.terms.action.machine))):
        return
    fact, boot = f"boot/{machine}", this_boot()
    last = engine.fact(fact)
    if not _is_same(last or "", boot) and engine.set_fact(fact, boot, expect=last):  # one worker wins
        for schedule_id in ids:
            with suppress(Refused):  # it has just been paused or deleted
                engine.trigger(schedule_id)


def this_boot() -> str:
    """A container boots when its first process starts, though its kernel has not."""
    if sys.platform != "linux":
        import psutil

        return str(round(psutil.boot_time()))
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    with suppress(OSError):  # other users' processes may be hidden
        boot += "/" + Path("/proc/1/stat").read_text().rpartition(")")[2].split()[19]
    return boot


def _is_same(last: str, boot: str) -> bool:
    return abs(int(last) - int(boot)) < _SAME_BOOT_S if last.isdigit() and boot.isdigit() else last == boot
