"""A cold session's resume command: `... FOLDER HOST CONVERSATION TEXT PROGRAM [OPTION...]`.

It exits 0 only if the host took the text, and prints the model's answer.
"""

import json
import os
import sys
from pathlib import Path

from duebook.agents.hosts.adapter import DEDICATED, HOMES, NEW, Adapter
from duebook.agents.hosts.host import Resume, host_of
from duebook.work.command import ORIGIN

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
    adapter = Adapter(host, Path(folder), store="")
    origin, resuming = json.loads(os.environ.pop(ORIGIN, "{}")), host_of(adapter)
    # A host that updates itself deletes the executable that the session ran in.
    start = [program if os.path.exists(program) else resuming.program, *options]
    allowed = origin if origin.get("host") == host else None
    answer = resuming.resume(
        Resume(adapter, start, None if conversation == NEW else conversation, text, allowed)
    )
    sys.stdout.buffer.write(f"{answer.text}\n".encode(errors="replace"))
    return answer.code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
