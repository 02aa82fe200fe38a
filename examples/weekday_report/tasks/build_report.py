import json
import os
from pathlib import Path

import duebook


@duebook.task(queue="reports", max_retries=3)
async def build_report(account_id: str) -> dict[str, str]:
    """Write the day's report into the folder that REPORTS names, by default ./reports."""
    attempt = duebook.current()
    report = {"account_id": account_id, "day": attempt.due_at.date().isoformat()}
    folder = Path(os.environ.get("REPORTS", "reports"))
    folder.mkdir(parents=True, exist_ok=True)
    # A retry has the same fire id, so it replaces its own file and never makes a second report.
    draft = folder / f".{attempt.fire_id}-{attempt.attempt}"
    draft.write_text(json.dumps(report) + "\n")
    draft.replace(folder / f"{report['day']}-{attempt.fire_id}.json")
    return report
