"""Copies of a store as of one instant: a backup, which is a SQLite file, or a new store of either kind."""

import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing, suppress

import apsw

from duebook.core.records import Holder
from duebook.errors import Refused, StoreError, quoted
from duebook.process.paths import bounded
from duebook.store import fresh_id, open_store
from duebook.store.base import Store
from duebook.store.copying import Progress, copy_store
from duebook.store.location import Location
from duebook.store.sqlite import origin
from duebook.store.sqlite.file import translated
from duebook.store.sqlite.store import SqliteStore

_SIDE_FILES = ("-wal", "-shm", "-journal")


def back_up(store: Store, file: str | os.PathLike[str], *, replace: bool = False) -> str:
    """Write the copy and return its path. It appears whole or not at all, and only its owner can read it."""
    given = bounded(file, "invalid_file", "FILE")
    if not given.strip() or given == "-" or "://" in given or "\0" in given or given.endswith(("/", os.sep)):
        raise Refused("invalid_file", "FILE must be the path of a file to write, such as backup.db.")
    target = os.path.realpath(os.path.expanduser(given))
    _require_free(store, target, replace)
    folder = os.path.dirname(target)
    try:
        with tempfile.TemporaryDirectory(prefix=".duebook-backup-", dir=folder) as scratch:
            draft = os.path.join(scratch, "copy.db")
            _copy(store, draft)
            _end_leases(draft)
            _sync(draft)
            _require_free(store, target, replace)  # a large copy takes a while
            with suppress(FileNotFoundError):
                os.unlink(target + origin.SUFFIX)  # of a store that was here before
            os.replace(draft, target)
        if os.name == "posix":
            _sync(folder, os.O_RDONLY)
    except OSError as problem:
        raise StoreError("backup_failed", f"{target} cannot be written: {problem.strerror}.") from problem
    except (apsw.FullError, apsw.IOError, apsw.CantOpenError) as problem:
        raise StoreError("backup_failed", f"{target} cannot be written: {problem}.") from problem
    except apsw.Error as problem:
        raise translated(problem, store.shown) from problem
    return target


def copy_to(
    store: Store, location: Location, users: Sequence[Holder], progress: Progress | None
) -> dict[str, int]:
    """Returns the number of rows in each table. It is refused while the store has `users`."""
    if not os.fspath(location).strip():
        raise Refused(
            "invalid_store", "The copy's location is blank. Give a file's path or a postgresql:// URL."
        )
    if users:
        raise Refused(
            "store_in_use",
            f"{store.shown} is in use by a {users[0].kind} on {users[0].machine}, whose work would be done again "
            "in the copy. Stop its workers and sessions and let its jobs end, or give --live.",
        )
    with closing(open_store(location)) as new:
        # The original may have been used since a backup was made, or may yet be.
        last = max(store.read(lambda transaction: transaction.last_ids()[:2]))
        floor = fresh_id(last, time.time_ns() // 1_000_000)
        return copy_store(store, new, progress or (lambda done, total: None), floor)


def _require_free(store: Store, target: str, replace: bool) -> None:
    named, exists = f"FILE {quoted(target, 300)}", os.path.exists(target)
    own = (
        [store.location + suffix for suffix in ("", origin.SUFFIX, *_SIDE_FILES)]
        if store.single_machine
        else []
    )
    if any(
        target == path or (exists and os.path.exists(path) and os.path.samefile(target, path)) for path in own
    ):
        raise Refused("invalid_file", f"{named} is the store itself. Give another path.")
    if not os.path.isdir(os.path.dirname(target)):
        raise Refused("invalid_file", f"{named} is in a folder that does not exist. Make the folder first.")
    if exists and not os.path.isfile(target):
        raise Refused("invalid_file", f"{named} is not a plain file. Give a path such as backup.db.")
    # SQLite would replay another database's log into the copy.
    if any(os.path.exists(target + suffix) for suffix in _SIDE_FILES):
        raise Refused(
            "invalid_file", f"{named} is a database in use, or has one's log beside it. Give another path."
        )
    if exists and not replace:
        raise Refused("file_exists", f"{named} exists. Give another path, or --force to replace it.")


def _copy(store: Store, draft: str) -> None:
    if not isinstance(store, SqliteStore):
        with closing(SqliteStore(draft)) as copy:
            copy_store(store, copy)
        return
    os.close(os.open(draft, os.O_CREAT | os.O_WRONLY, 0o600))
    store.copy_into(draft)


def _end_leases(draft: str) -> None:
    """The holders never served the copy. With their leases over, its first worker releases them at once."""
    with closing(apsw.Connection(draft)) as copy:
        copy.pragma("journal_mode", "delete")
        copy.execute("UPDATE holders SET granted = 0, until = 0, port = 0")


def _sync(path: str, flags: int = os.O_RDWR) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
