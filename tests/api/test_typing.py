import subprocess
import sys

PROGRAM = """
import duebook

@duebook.task
def bare(n: int) -> str: return ""

@duebook.task(queue="q")
async def tuned(n: int) -> bytes: return b""

async def main() -> None:
    text: str = bare(1)
    data: bytes = await tuned(1)
    bare("one")  # type: ignore[arg-type]
    await tuned()  # type: ignore[call-arg]
    with duebook.open("app.db") as book:
        number: int = book.add(tuned, arguments={"n": 1}, every=60).id
        book.add(print, every=60)  # type: ignore[arg-type]
        book.defer(tuned, afer=3)  # type: ignore[call-arg]
        book.defer(tuned, every=3)  # type: ignore[call-arg]
        book.add(tuned, every=60, times="many")  # type: ignore[arg-type]
        book.edit(number, key="other")  # type: ignore[call-arg]
        book.edit(number, times=None, cron="@daily")
    duebook.Plan(tuned, afer=3)  # type: ignore[call-arg]
    duebook.Cron("@daily", task=tuned, arguments={"n": duebook.current().fire_id})
"""


def test_a_type_checker_knows_tasks_and_options(tmp_path):
    """Under --strict an ignore that hides nothing is an error too."""
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
