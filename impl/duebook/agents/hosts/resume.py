"""A cold session's resume command: `... FOLDER HOST CONVERSATION TEXT PROGRAM [OPTION...]`.

It exits 0 only if the host took the text.
"""

import os
import subprocess
import sys
from pathlib import Path

from duebook.agents.hosts import claude_state
from duebook.agents.hosts.adapter import DEDICATED, HOMES, NEW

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
    if host == "codex":
        return _codex(start, conversation, text)
    if host == "dsh":
        which = [] if conversation == NEW else ["--session-id", conversation]
        return subprocess.call([*start, "--profile", "headless", *which, text])
    # Claude Code itself would let a second process write to an open conversation.
    if claude_state.is_open(Path(folder).parent, conversation):
        print(f"Session {conversation} is open in Claude Code, so it was not resumed.", file=sys.stderr)
        return 1
    which = [] if conversation == NEW else ["--resume", conversation]
    return subprocess.call([*start, "--print", *which, "--", text])


def queue_command(start: list[str], conversation: str, text: str) -> list[str]:
    """Codex begins a turn with queued text when the conversation is open and idle."""
    return [*start, "queue", "--thread", conversation, "--message", text]


def _codex(start: list[str], conversation: str, text: str) -> int:
    which = [] if conversation == NEW else ["resume", conversation]
    is_open = False
    command = [*start, "exec", "--skip-git-repo-check", *which, "--", text]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as codex:
        for line in codex.stderr or ():
            is_open |= line.startswith(b"Error: ") and b"already has an active writer" in line
            sys.stderr.buffer.write(line)
            sys.stderr.flush()
    # A reopened conversation runs no hook until its first turn, so it seems cold.
    if codex.returncode and is_open:
        return subprocess.call(queue_command(start, conversation, text))
    return codex.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
