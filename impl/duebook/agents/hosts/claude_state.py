"""What Claude Code writes about its running processes: one file each, in `sessions/` of its home.

No hook reports a turn that the user interrupts, so this is the only way to learn that it has ended.
"""

import json
from pathlib import Path
from typing import Any

import psutil


def state_of(home: Path, pid: int) -> dict[str, Any]:
    try:
        return dict(json.loads((home / "sessions" / f"{pid}.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def is_open(home: Path, conversation: str) -> bool:
    for path in (home / "sessions").glob("*.json"):
        if path.stem.isdigit() and state_of(home, int(path.stem)).get("sessionId") == conversation:
            try:
                process = psutil.Process(int(path.stem))
                # A killed host leaves its file, and its pid may have gone to a younger process.
                if (
                    process.status() != psutil.STATUS_ZOMBIE
                    and process.create_time() <= path.stat().st_mtime + 2
                ):
                    return True
            except (psutil.Error, OSError):
                continue
    return False
