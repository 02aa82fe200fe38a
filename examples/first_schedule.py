"""Run a task every second, three times, on a store in a temporary folder."""

import tempfile
import time
from pathlib import Path

import duebook


@duebook.task
def greet(name):
    fire = duebook.current()
    print(f"fire {fire.fire_id}, due {fire.due_at:%H:%M:%S}: hello, {name}")


with tempfile.TemporaryDirectory() as folder, duebook.open(Path(folder, "demo.db")) as book:
    schedule = book.add(greet, arguments={"name": "world"}, every=1, times=3)
    print(f"schedule {schedule.id}: {schedule.action}, {schedule.rule}")
    with book.serving():
        while book.schedule(schedule).state == "active":
            time.sleep(0.1)
    outcomes = ", ".join(fire.state for fire in book.fires(schedule))
    print(f"schedule {schedule.id} is {book.schedule(schedule).state}; its fires: {outcomes}")
