"""`Project`: the conversations that have scheduled something in one folder, and what was found while nobody looked.

Each such session has one fact in the store, whose value is the time up to which its findings have been shown.
"""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

import attrs

from duebook import values
from duebook.core import records
from duebook.engine.operations import Operations
from duebook.process.paths import bounded
from duebook.report.views import Fire, Schedule

_SEARCHED_SCHEDULES = 100
_SEARCHED_FIRES = 50


@attrs.frozen
class Unread:
    """`fires` are newest first. `through` is how far each session's findings go."""

    fires: list[Fire]
    through: dict[str, int]


def root_of(folder: str) -> Path:
    """The repository that a folder is in, or else the folder. One of settings in the home folder does not count."""
    path = Path(bounded(folder)).resolve()
    roots = (each for each in (path, *path.parents) if each != Path.home() and (each / ".git").exists())
    return next(roots, path)


class Project:
    def __init__(self, engine: Operations, owner: str | None, folder: str) -> None:
        self._engine, self._owner = engine, owner
        digest = hashlib.sha256(os.fsencode(f"{root_of(folder)}\0{owner or ''}")).hexdigest()
        self._prefix = f"project/{digest[:32]}/"

    def enrol(self, session: str, since_ms: int) -> None:
        """Call it once the session has a schedule."""
        name = self._prefix + values.owned_session(session, self._owner)
        if self._engine.fact(name) is None:
            self._engine.set_fact(name, str(since_ms), expect=None)

    def _shown_through(self) -> dict[str, int]:
        facts = self._engine.facts(self._prefix)
        return {name.removeprefix(self._prefix): int(shown_ms) for name, shown_ms in facts.items()}

    def has(self, schedule: Schedule) -> bool:
        home = schedule.record.creator or schedule.record.session
        return home is not None and self._engine.fact(self._prefix + home) is not None

    def schedules(self) -> list[Schedule]:
        """The active and paused ones, oldest first."""
        found = {
            each.id: each
            for session in self._shown_through()
            for each in self._engine.schedules(session=session)
        }
        return [Schedule(found[number], self._engine) for number in sorted(found)]

    def unread(self) -> Unread:
        through, fires = {}, dict[int, records.Fire]()
        for session, shown_ms in self._shown_through().items():
            found = {fire.id: fire for fire in self._findings(session) if (fire.ended or 0) > shown_ms}
            through[session] = max((fire.ended or 0 for fire in found.values()), default=shown_ms)
            fires |= found
        return Unread([Fire(fires[number], self._engine) for number in sorted(fires, reverse=True)], through)

    def mark_read(self, unread: Unread) -> None:
        """A session with nothing more to come leaves the project, which therefore does not grow with its age."""
        for session, old in self._shown_through().items():
            name, shown_ms = self._prefix + session, unread.through.get(session, old)
            if shown_ms > old:
                self._engine.set_fact(name, str(shown_ms))
            elif session in unread.through and self._is_over(session, shown_ms):
                self._engine.set_fact(name, None)
                if not self._is_over(session, shown_ms):  # it has scheduled something meanwhile
                    self._engine.set_fact(name, str(shown_ms), expect=None)

    def _is_over(self, session: str, shown_ms: int) -> bool:
        newest = self._engine.schedules(session=session, ended=True, limit=_SEARCHED_SCHEDULES)
        is_idle = not self._engine.schedules(session=session, limit=1) and not any(
            s.open or s.asides for s in newest
        )
        return is_idle and all((fire.ended or 0) <= shown_ms for fire in self._findings(session))

    def _findings(self, session: str) -> Iterator[records.Fire]:
        """The fires that ran in the background, and those whose report was made in another conversation."""
        for schedule in self._engine.schedules(session=session, ended=True, limit=_SEARCHED_SCHEDULES):
            is_dedicated = schedule.creator not in (None, schedule.session)
            for fire in self._engine.fires(schedule.id, limit=_SEARCHED_FIRES):
                if fire.way == "resume" or (fire.report is not None and is_dedicated):
                    yield fire
