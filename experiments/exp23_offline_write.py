"""EXP-23: work written while nothing runs is dispatched once after a restart, and archived.

Every step is a `duebook` process of its own, and the outage outlasts the grace. Controls: a job that was deleted
during the outage, and one whose missed policy is skip, must not run.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.cli import Cli
from support.watching import until

OUTAGE_S = 33


def story(cli, runs):
    """Yields each claim, what was seen, and what should have been."""

    def duebook(*arguments):
        return json.loads(cli.start("--json", *arguments).stdout.read())

    def job(name, *options):
        return duebook("add", "--in", "1s", *options, "--", "sh", "-c", f"echo {name} | tee -a runs")["id"]

    def state(schedule):
        return duebook("show", schedule)["state"]

    def reminders():
        return ["Stretch" in fire["text"] for fire in duebook("inbox", "--session", "chat")]

    kept, deleted, skipped = job("kept"), job("deleted"), job("skipped", "--missed", "skip")
    reminder = duebook("add", "--in", "1s", "--session", "chat", "--prompt", "Stretch")["id"]
    duebook("delete", deleted)
    time.sleep(OUTAGE_S)
    yield "Runs during the outage", runs.read_text().split(), []

    for start in ("first", "second"):
        worker = cli.serve()
        until(lambda: state(kept) != "active")
        time.sleep(2)
        worker.kill()
        worker.wait()
        yield f"Runs after the {start} start", runs.read_text().split(), ["kept"]
    [fire] = duebook("fires", kept)
    yield (
        "Archived",
        (fire["state"], fire["exit_code"], cli.ok("logs", fire["id"])),
        ("completed", 0, "kept\n"),
    )
    trail = [event["kind"] for event in sorted(duebook("events", kept), key=lambda event: event["id"])]
    yield "Its events", trail, ["created", "made", "started", "adopted", "completed", "ended"]
    yield "The reminder, when its session returns and again", [reminders(), reminders()], [[True], []]
    states = [state(each) for each in (kept, reminder, deleted, skipped)]
    yield "The job, the reminder and the two controls", states, ["done", "done", "cancelled", "missed"]
    yield "The exit code of check", cli.run("check").code, 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Cli(f"{folder}/offline.db", folder) as cli:
        runs, held = Path(folder, "runs"), True
        runs.touch()
        for claim, seen, expected in story(cli, runs):
            print(f"{claim}: {seen}" + ("" if seen == expected else f" WRONG, not {expected}"))
            held &= seen == expected
    return int(not held)


if __name__ == "__main__":
    sys.exit(main())
