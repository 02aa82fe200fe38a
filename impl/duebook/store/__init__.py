"""Load, lock and save rows. No policy lives here."""

import os
import re

from duebook.errors import Refused, StoreError
from duebook.store.base import Store
from duebook.time.clock import Clock

_NO_PATH = r"""(?ix)
    ^:memory:$ | [\0\ud800-\udfff]
    | ^postgres(ql)?(\+\w+)?(:|//) | ^[^/\\]*:[^/\\]*@  # a URL with its start mistyped or left out
    | ^(host|dbname|user|service)\s*= | password\s*=     # libpq's other way to name a database
"""


def default_location() -> str:
    """`DUEBOOK_STORE`, else a file in the user's data folder."""
    if location := os.environ.get("DUEBOOK_STORE", "").strip():
        return location
    import platformdirs

    return os.path.join(platformdirs.user_data_dir("duebook", appauthor=False), "duebook.db")


def open_store(location: str | os.PathLike[str] | None = None, *, clock: Clock | None = None) -> Store:
    """Open a SQLite file or a `postgresql://` URL, making the store if it is not there.

    `clock` replaces the machine's clocks, or the server's.
    """
    location = (os.fspath(location) if location is not None else "").strip() or default_location()
    scheme, is_url, _ = location.partition("://")
    if is_url and scheme.lower() in ("postgresql", "postgres"):
        try:
            from duebook.store.postgres.store import PostgresStore
        except ImportError as missing:
            advice = "A PostgreSQL store needs the postgres extra: pip install 'duebook[postgres]'"
            raise StoreError("missing_extra", advice) from missing
        return PostgresStore(location, clock)
    # The rest of a URL may hold a password, so it is never echoed or made into a file's name.
    if is_url or re.search(_NO_PATH, location):
        given = (
            f"a {scheme[:30]}:// URL" if is_url and re.fullmatch(r"[\w+]+", scheme) else "not a file's path"
        )
        raise Refused("invalid_store", f"The store is {given}. Give a file's path or a postgresql:// URL.")
    from duebook.store.sqlite.store import SqliteStore

    return SqliteStore(location, clock)
