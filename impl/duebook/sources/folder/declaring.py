"""What a folder declares in a store, and which of the store's schedules are that folder's.

A folder's schedules have the keys `folder:ID/FILE` and call the tasks `ID/TASK`, so that no other folder can cancel
or run them. ID is the name in its duebook.toml, and otherwise comes from its path.
"""

import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from duebook.core import plan as core
from duebook.core.records import Schedule
from duebook.errors import Refused
from duebook.plans import Door, Plan
from duebook.sources.digest import digest
from duebook.sources.folder.cron import Cron
from duebook.sources.folder.reading import Folder
from duebook.work.folder_name import SETTINGS

PREFIX = "folder:"

log = logging.getLogger("duebook.folder")


class Declaration:
    """`plans` are to be the only schedules under `prefix`. `stored` holds those of every folder.

    A folder that has just been given a name still has schedules under its path. The prefixes in `former` are to be
    emptied, and the schedules whose keys are in `paused` are to take over the pauses of those.
    """

    def __init__(self, given: object, stored: Iterable[Schedule]) -> None:
        self.folder = folder = Folder(given)
        self._stored: dict[str, list[Schedule]] = {}
        for schedule in stored:
            self._stored.setdefault(_parts(schedule)[0], []).append(schedule)
        known = [path for path in self._paths() if _path_id(path) in self._stored]
        path = known[0] if known else folder.path
        self.id = folder.name or _path_id(path)
        self.prefix = f"{PREFIX}{self.id}/"
        door = Door(surface="folder" if folder.name else f"{PREFIX}{path}")
        self.plans = [self._plan(door, name, cron) for name, cron in folder.crons.items()]
        former = {_path_id(path) for path in known} - {self.id}
        self.former = [f"{PREFIX}{each}/" for each in sorted(former)]
        handed_over = (schedule for each in former for schedule in self._stored[each])
        self.paused = {self.prefix + _parts(s)[1] for s in handed_over if s.state == "paused"}
        if folder.name is None and not known:
            self._check_lookalikes()

    def log_cancelled(self) -> None:
        for schedule in self._stored.get(self.id, ()):
            if (file := _parts(schedule)[1]) not in self.folder.crons:
                log.warning("Cancelled schedule %d, because cron/%s.py is gone.", schedule.id, file)

    def _paths(self) -> list[Path]:
        """The paths that lead to the folder. A link such as `current` stays the same from one release to the next."""
        served = [
            (schedules[0].terms.surface or "").removeprefix(PREFIX) for schedules in self._stored.values()
        ]
        links = [
            Path(path) for path in served if os.path.isabs(path) and Path(path).resolve() == self.folder.root
        ]
        return [self.folder.root, self.folder.path, *links]

    def _plan(self, door: Door, name: str, cron: Cron) -> Plan:
        options: dict[str, Any] = {"key": self.prefix + name, "label": name, **cron.options}
        task, alarm = self.folder.tasks_of(cron)
        if alarm is not None:
            options["on_failure"] = alarm.within(self.id)
        return door.plan(task.within(self.id), arguments=cron.arguments, cron=cron.cron, **options)

    def _check_lookalikes(self) -> None:
        """A copy at another path would fire every schedule twice, and only its user knows whether it is a copy."""
        own = {_likeness(plan) for plan in self.plans}
        for other, schedules in self._stored.items():
            if shared := ", ".join(sorted({_parts(s)[1] for s in schedules} & self.folder.crons.keys())):
                has = f"The folder {other} on this store also has {shared}"
                join = f'If {self.folder.path} is a release or a copy of it, put name = "{other}" in its {SETTINGS}.'
                is_namesake = other[:-9] == self.id[:-9]  # less the dash and the digest of the path
                if is_namesake and own == {_likeness(s.plan) for s in schedules}:
                    apart = "If it is another application, give it any other name there."
                    raise Refused(
                        "invalid_folder", f"{has}, just as here, and both would fire. {join} {apart}"
                    )
                log.warning("%s, and both will fire. %s", has, join)


def _parts(keyed: Schedule | core.Plan) -> list[str]:
    """The folder's id and the cron file's name."""
    return [*(keyed.key or "").removeprefix(PREFIX).split("/", 1), ""]


def _likeness(plan: core.Plan) -> tuple[object, ...]:
    return _parts(plan)[1], plan.rule(), plan.terms.action.target.rpartition("/")[2], plan.payload


def _path_id(path: Path) -> str:
    return f"{re.sub('[^A-Za-z0-9_.-]', '_', path.name)[:60]}-{digest(str(path))[:8]}"
