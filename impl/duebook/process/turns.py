"""Long turns on the processor for a process that is computing, so that one which has just woken goes before it.

Linux 6.12 and later run first whichever has asked for the shortest turn. The process's share of the time stays the
same, and unlike a change of priority this one can be undone. Elsewhere it does nothing.
"""

import ctypes
import os
import struct
import sys
from contextlib import suppress

_LONG_TURN_NS = 100_000_000
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274, "riscv64": 274}  # older C libraries have no wrapper for it


def set_long_turns(pid: int, whether: bool) -> None:
    if sys.platform == "linux" and (number := _SCHED_SETATTR.get(os.uname().machine)) and sys.maxsize > 2**32:
        with suppress(OSError):
            if (policy := os.sched_getscheduler(pid)) == os.SCHED_OTHER:
                nice, turn_ns = os.getpriority(os.PRIO_PROCESS, pid), _LONG_TURN_NS * whether
                attributes = struct.pack("IIQiIQQQ", 48, policy, 0, nice, 0, turn_ns, 0, 0)
                ctypes.CDLL(None).syscall(number, pid, attributes, 0)
