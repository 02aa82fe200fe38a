"""Check CI every 10 minutes until it is green, for the cost of one model turn.

    python examples/ci_monitor.py

A file stands in for the CI service, and a manual clock makes the 40 minutes pass at once. For a real monitor, leave
the clock out, and use a check that exits 0 when your build is green.
"""

import asyncio
import tempfile
from pathlib import Path

import duebook

RED_CHECKS = 3


async def main(folder: Path) -> None:
    project, clock = folder / "project", duebook.ManualClock()
    project.mkdir()
    status = project / "status"
    with duebook.open(folder / "store" / "duebook.db", clock=clock) as book:
        # The call that the model makes. A check runs a command, so the operator must allow it.
        tools = duebook.Tools(book, "release", allow_jobs=True, cwd=project)
        task = tools.cron_create(
            prompt="CI is green. Tell the user.",
            every_seconds=600,
            max_duration_seconds=7200,
            check_command="cat status && grep -q green status",
            until_success=True,
            execution_mode="self",
        )
        turns = 0
        async with duebook.AsyncInbox(book, "release") as inbox:
            for check in range(RED_CHECKS + 1):
                status.write_text("build 512: running\n" if check < RED_CHECKS else "build 512: green\n")
                clock.advance("10m")
                await inbox.take()  # a manual clock wakes nobody
                while not (prompts := await inbox.wait(0.05)) and not is_settled(book, task["id"]):
                    pass
                print(f"{clock.now():%H:%M} {'woken' if prompts else 'still red; the model sleeps on'}")
                for prompt in prompts:
                    turns += 1
                    print(prompt.text)
                await inbox.acknowledge(prompts)
        checks, state = len(book.fires(task["id"])), book.schedule(task["id"]).state
        print(f"{checks} checks, {turns} model turn; the schedule is {state}.")


def is_settled(book: duebook.Book, schedule_id: int) -> bool:
    """Whether the newest check has ended without waking the session."""
    fire = book.fires(schedule_id, limit=1)[0]
    if fire.error:
        raise SystemExit(fire.error)
    return fire.state == "completed"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
