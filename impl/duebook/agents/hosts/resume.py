"""A cold session's resume command: `... FOLDER HOST CONVERSATION TEXT PROGRAM [OPTION...]`.

It exits 0 only if the host took the text.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from duebook.agents.hosts import claude_code, codex
from duebook.agents.hosts.adapter import DEDICATED, HOMES, NEW, Adapter
from duebook.work.command import ORIGIN

_NAMES = {"dsh": "dsh", "claude-code": "claude", "codex": "codex"}

# What a host sets for its own children. A runner that descends from one must not pass it to the next.
_OF_ANOTHER_RUN = (
    "CLAUDECODE",
    "CLAUDE_CODE_CHILD_",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_MESSAGING_",
    "CLAUDE_CODE_SESSION_",
    "CLAUDE_ENV_FILE",
    "CLAUDE_PID",
    "CLAUDE_PROJECT_DIR",
    "PKG_EXECPATH",
)


def main(folder: str, host: str, conversation: str, text: str, program: str, *options: str) -> int:
    unset = [name for name in (HOMES[host][0], DEDICATED) if not os.environ.get(name)]
    for name in [name for name in os.environ if name in unset or name.startswith(_OF_ANOTHER_RUN)]:
        del os.environ[name]
    # A host that updates itself deletes the executable that the session ran in.
    start = [program if os.path.exists(program) else _NAMES[host], *options]
    origin = json.loads(os.environ.pop(ORIGIN, "{}"))
    recorded = origin if origin.get("host") == host else None
    if host == "codex":
        return _codex(start, codex.limiting_options(recorded), conversation, text)
    if host == "dsh":
        mode = recorded["mode"] if recorded else "read-only"
        os.environ.update(DSH_PERMISSION_MODE=mode, DUEBOOK_DSH_CEILING=mode)
        which = [] if conversation == NEW else ["--session-id", conversation]
        return subprocess.call([*start, "--profile", "headless", *which, text])
    # Claude Code itself would let a second process write to an open conversation.
    if claude_code.is_open(Path(folder).parent, conversation):
        print(f"Session {conversation} is open in Claude Code, so it was not resumed.", file=sys.stderr)
        return 1
    which = [] if conversation == NEW else ["--resume", conversation]
    limits = claude_code.limiting_options(Adapter(host, Path(folder), ""), recorded)
    return subprocess.call([*start, "--print", *limits, *which, "--", text])


def queue_command(start: list[str], conversation: str, text: str) -> list[str]:
    """Codex begins a turn with queued text when the conversation is open and idle."""
    return [*start, "queue", "--thread", conversation, "--message", text]


def _codex(start: list[str], limits: list[str], conversation: str, text: str) -> int:
    which = [] if conversation == NEW else ["resume", conversation]
    is_open = False
    command = [*start, "exec", "--skip-git-repo-check", *limits, *which, "--", text]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as run:
        for line in run.stderr or ():
            is_open |= line.startswith(b"Error: ") and b"already has an active writer" in line
            sys.stderr.buffer.write(line)
            sys.stderr.flush()
    # A reopened conversation runs no hook until its first turn, so it seems cold.
    if run.returncode and is_open:
        return subprocess.call(queue_command(start, conversation, text))
    return run.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
