"""Makes a store's schedules agree with a folder's, and decides which of them are that folder's.

A folder's schedules have the keys `folder:ID/FILE` and call the tasks `ID/TASK`, so that no other folder can cancel
or run them. ID is the name in its duebook.toml, and otherwise comes from its path.
"""

from __future__ import annotations

import logging
import re
from pathlib import Path
from typing import TYPE_CHECKING

from duebook.plans import Plan
from duebook.report.views import Schedule
from duebook.sources.folder.cron import Cron as Cron
from duebook.sources.folder.reading import Folder, digest
from duebook.work.folder_name import SETTINGS

if TYPE_CHECKING:
    from duebook.book import Book

PREFIX = "folder:"

log = logging.getLogger("duebook.folder")


def activate(book: Book, given: object) -> list[Schedule]:
    """Keep, edit and cancel the folder's schedules in one transaction, and give its tasks to the book's workers."""
    folder, stored = Folder(given), _stored(book)
    if folder.name is not None:
        schedules = _declare(book, folder, folder.name)
        for former in {_path_id(folder.root), _path_id(folder.path)} & stored.keys() - {folder.name}:
            paused = {_file(schedule) for schedule in stored[former] if schedule.state == "paused"}
            schedules = [
                book.pause(s) if _file(s) in paused and s.state == "active" else s for s in schedules
            ]
            _retire(book, former)
        return schedules
    # A link such as `current` keeps its path from one release to the next.
    by_path = [_path_id(folder.root), _path_id(folder.path)]
    known = [*(each for each in by_path if each in stored), *_copies(folder, stored)]
    own = known[0] if known else by_path[1]
    schedules = _declare(book, folder, own)
    # Copies that started together, or took a release in turn, could not see each other. The oldest stands.
    copies = _copies(folder, _stored(book))
    for other in dict.fromkeys([*copies[1:], *known]) if copies else ():
        if other != copies[0]:
            _retire(book, other)
    if copies and copies[0] != own:
        return _declare(book, folder, copies[0])
    if not known:
        _warn_of_lookalikes(folder, stored)
    return schedules


def _declare(book: Book, folder: Folder, folder_id: str) -> list[Schedule]:
    plans = [_plan(folder, folder_id, name, cron) for name, cron in folder.crons.items()]
    prefix = f"{PREFIX}{folder_id}/"
    gone = [schedule for schedule in book.declared(prefix) if _file(schedule) not in folder.crons]
    schedules = book.declare(prefix, plans)
    for schedule in gone:
        log.warning("Cancelled schedule %d, because cron/%s.py is gone.", schedule.id, _file(schedule))
    book.tasks.include_folder(folder_id, folder.tasks.values())
    return schedules


def _retire(book: Book, folder_id: str) -> None:
    """Cancel what the same folder declared under another id, which would otherwise fire beside it."""
    book.declare(f"{PREFIX}{folder_id}/", [])


def _plan(folder: Folder, folder_id: str, name: str, cron: Cron) -> Plan:
    surface = "folder" if folder.name else PREFIX + folder.fingerprint
    options = {"key": f"{PREFIX}{folder_id}/{name}", "label": name, "surface": surface} | cron.options
    task, alarm = folder.tasks_of(cron)
    if alarm is not None:
        options["on_failure"] = alarm.within(folder_id)
    return cron.plan(task.within(folder_id), **options)


def _file(schedule: Schedule) -> str:
    return (schedule.key or "").rpartition("/")[2]


def _path_id(path: Path) -> str:
    return f"{re.sub('[^A-Za-z0-9_.-]', '_', path.name)[:60]}-{digest(str(path))[:8]}"


def _stored(book: Book) -> dict[str, list[Schedule]]:
    """Every folder's schedules by its id, the folder with the oldest first."""
    found: dict[str, list[Schedule]] = {}
    for schedule in book.declared(PREFIX):
        found.setdefault((schedule.key or "").removeprefix(PREFIX).partition("/")[0], []).append(schedule)
    return found


def _copies(folder: Folder, stored: dict[str, list[Schedule]]) -> list[str]:
    mark = PREFIX + folder.fingerprint
    return [other for other, schedules in stored.items() if schedules[0].record.terms.surface == mark]


def _warn_of_lookalikes(folder: Folder, stored: dict[str, list[Schedule]]) -> None:
    for other, schedules in stored.items():
        if shared := sorted({*map(_file, schedules)} & folder.crons.keys()):
            log.warning(
                "The folder %s on this store also has %s, and both will fire. If %s is a release or a copy of it, "
                'put name = "%s" in its %s.',
                *(other, ", ".join(shared), folder.path, other, SETTINGS),
            )
