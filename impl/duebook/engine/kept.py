"""The records of the tasks that this process is running, so that settling them need not load them again."""

from collections.abc import Sequence

from duebook.core.records import Fire, Outcome


class Kept:
    """A store tells by a schedule's last event whether these are current, so only what changes with one is kept."""

    def __init__(self) -> None:
        self._fires: dict[int, Fire] = {}

    def add(self, started: Sequence[Fire]) -> None:
        """It leaves out what can change with no event: a schedule's other fires, a rate's meter, a key's time."""
        self._fires.update(
            {
                fire.id: fire
                for fire in started
                if (schedule := fire.schedule).open + schedule.asides == 1
                and fire.way == "task"
                and not fire.metered
                and schedule.keep is None
            }
        )

    def take(self, outcomes: Sequence[Outcome]) -> list[Fire]:
        """Each is given out once, since a command that fails leaves its records half changed."""
        take = self._fires.pop
        return [fire for outcome in outcomes if (fire := take(outcome.fire, None)) is not None]

    def forget(self, holder: str) -> None:
        for fire in list(self._fires.values()):
            if fire.holder == holder:
                self._fires.pop(fire.id, None)
