"""The application's releases. Each renames a task or a queue, and its workers serve only the new names."""

from random import Random
from typing import NamedTuple

from duebook_model.records import Action


class Release(NamedTuple):
    # Every JavaScript object has a `toString` and a `constructor`, which a port must not take for a cost or a room.
    tasks: tuple[str, ...] = ("a", "b", "toString")
    queues: tuple[str, ...] = ("default", "mail", "constructor")
    number: int = 0

    def successor(self, rng: Random) -> "Release":
        number = self.number + 1

        def renamed(names: tuple[str, ...], old: str) -> tuple[str, ...]:
            return tuple([f"{name.partition('.')[0]}.{number}" if name == old else name for name in names])

        if rng.random() < 0.6:
            return Release(renamed(self.tasks, rng.choice(self.tasks)), self.queues, number)
        return Release(self.tasks, renamed(self.queues, rng.choice(self.queues)), number)

    def changes_to(self, action: Action) -> dict[str, str]:
        """The fields of an action that this release spells differently."""
        present = {name.partition(".")[0]: name for name in (*self.tasks, *self.queues)}
        names = {"queue": action.queue} | ({"target": action.target} if action.kind == "task" else {})
        spelt = {field: present.get(name.partition(".")[0], name) for field, name in names.items()}
        return {field: name for field, name in spelt.items() if name != names[field]}
