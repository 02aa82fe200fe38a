from assistant import turn

import duebook


@duebook.task
async def brief() -> str:
    """A task acts for its schedule's principal, so the agent has that user's tools and sees only their schedules."""
    attempt = duebook.current()
    if attempt.principal is None:
        raise ValueError("This task needs a schedule that names a principal.")
    return await turn(attempt.principal, f"brief:{attempt.fire_id}", "Write my morning brief.")
