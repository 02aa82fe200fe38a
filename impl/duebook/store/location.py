"""A store's location: a file's path or a `postgresql://` URL. Nothing here opens a store or shows a password."""

import os
import re

from duebook.errors import Refused, StoreError, install_advice
from duebook.process.paths import bounded

Location = str | os.PathLike[str]

# SQLAlchemy's URLs name a driver, as in postgresql+psycopg://, and are otherwise the same.
_POSTGRES = r"(?i)\s*postgres(ql)?(\+\w+)?://"
_NO_PATH = r"""(?ix)
    :// | ^:memory:$ | [\0\ud800-\udfff]
    | ^postgres(ql)?(\+\w+)?(:|//) | ^[^/\\]*:[^/\\]*@  # a URL with its start mistyped or left out
    | ^(host|dbname|user|service)\s*= | password\s*=     # libpq's other way to name a database
"""
# libpq ends the user part at the first "@", if that comes before any "/".
_PASSWORD_AFTER_USER = r"^([^:/]+://[^:@/]*):([^@/]*)(?=@)"
_PASSWORD_IN_QUERY = r"(?<=[?&])(?:ssl)?password=([^&]*)&?"


def is_postgres(location: str) -> bool:
    return "://" in location and re.match(_POSTGRES, location) is not None


def default_location() -> str:
    """`DUEBOOK_STORE`, else a file in the user's data folder."""
    if location := os.environ.get("DUEBOOK_STORE", "").strip():
        return location
    import platformdirs

    return os.path.join(platformdirs.user_data_dir("duebook", appauthor=False), "duebook.db")


def resolved(location: Location | None = None) -> str:
    """The store as it is named from any folder; blank means the default. What could name no store is refused."""
    given = (os.fspath(location) if location is not None else "").strip() or default_location()
    if is_postgres(given):
        _shown_url(given)  # a password could be anywhere in a malformed URL
        return given
    if re.search(_NO_PATH, given):  # it may hold a password, so it is never echoed or made into a file's name
        scheme = re.match(r"[\w+]{1,30}://", given)
        what = f"a {scheme[0]} URL" if scheme else "not a file's path"
        raise Refused("invalid_store", f"The store is {what}. Give a file's path or a postgresql:// URL.")
    return os.path.realpath(os.path.expanduser(bounded(given, "invalid_store", "The store's path")))


def shown(location: str) -> str:
    """For people, with no password: what the store would call itself, or "..." if it names no store."""
    try:
        return _shown_url(location) if is_postgres(location) else resolved(location)
    except (Refused, StoreError):
        return "..."


def _shown_url(url: str) -> str:
    try:
        from duebook.store.postgres.url import parse_url
    except ImportError as missing:
        advice = f"A PostgreSQL store needs the postgres extra. {install_advice('postgres')}"
        raise StoreError("missing_extra", advice) from missing
    return parse_url(url).shown


def passwords(location: str) -> set[str]:
    """Those in a URL, as they are written there."""
    if not is_postgres(location):
        return set()
    written = {password for _, password in re.findall(_PASSWORD_AFTER_USER, location)}
    return {*written, *re.findall(_PASSWORD_IN_QUERY, location)} - {""}


def less_password(location: str) -> str:
    """The same location, with all its other options, for a process that must find its own password."""
    if not is_postgres(location):
        return location
    return re.sub(_PASSWORD_IN_QUERY, "", re.sub(_PASSWORD_AFTER_USER, r"\1", location)).rstrip("?&")


def hide_urls(message: str) -> str:
    """A message that may quote what the user typed, with whatever could hold a password cut out."""
    return re.sub(r"(?i)(postgres(?:ql)?(?:\+\w+)?://|password=)\S+", r"\1...", message)


def not_found(location: str) -> Refused:
    # What was meant for PostgreSQL may hold a password.
    where = "that path" if re.search("[@=]", location) else location
    advice = "Give the path or the postgresql:// URL of a store that exists."
    return Refused("store_not_found", f"There is no store at {where}. {advice}")
