"""A cold session's resume command: `... FOLDER HOST CONVERSATION TEXT PROGRAM [OPTION...]`.

It prints the model's answer, and exits 0 only if the host took the text and denied the model nothing.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from duebook.agents.hosts.adapter import DEDICATED, HOMES, NEW, Adapter
from duebook.agents.hosts.host import Resume, host_of
from duebook.agents.hosts.launch import Launch, release, session_of
from duebook.errors import Error
from duebook.work.command import GIVE_UP, ORIGIN
from duebook.work.frame import REMINDER

_DENIED_CHARACTERS = 400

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
    run = Resume(adapter, start, None if conversation == NEW else conversation, text, allowed)
    answer, problem = resuming.resume(run), ""
    if answer.is_lost:
        problem = (
            f"{resuming.title} no longer has this conversation. Adopt the schedule in another, or delete it."
        )
        if text.startswith(REMINDER) and (session := os.environ.get("DUEBOOK_SESSION")):
            # A reminder stands alone, so any conversation will do. The next that is opened becomes the session's.
            os.environ[DEDICATED] = release(adapter, session)
            answer = resuming.resume(run._replace(conversation=None))
            problem = (
                ""
                if answer.code
                else f"{resuming.title} no longer has this conversation, so the reminder went to a new one."
            )
    if answer.conversation not in (None, run.conversation) and (session := os.environ.get(DEDICATED)):
        _keep(folder, run, session, answer.conversation or "")
    if answer.denied:
        denied = " ".join("; ".join(dict.fromkeys(answer.denied)).split())[:_DENIED_CHARACTERS]
        had = "what its conversation had" if allowed else "the least permissions, since none were recorded"
        problem += (
            f" The resumed run was denied: {denied}. It has {had}. To give it more, edit or adopt the schedule in a "
            "conversation that has more, or have a check run the command."
        )
    sys.stdout.buffer.write(f"{answer.text}\n{problem.strip()}".encode(errors="replace"))
    return GIVE_UP if problem else answer.code


def _keep(folder: str, run: Resume, session: str, conversation: str) -> None:
    """Make a conversation that was just opened the session's, as its first hook does if that is trusted."""
    with suppress(Error):  # The adapter is gone, or the store is away. The next fire opens another.
        adapter = Adapter.read(folder)
        if session_of(adapter, conversation) == session:
            with adapter.open_book() as book:
                Launch(adapter, tuple(run.start), os.getcwd()).describe(book, session, conversation)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
