"""Keep a PostgreSQL store's password out of the environment of runners and commands."""

import re
from collections.abc import Mapping
from urllib.parse import quote, unquote

# libpq ends the user part at the first "@", if that comes before any "/".
_IN_USER = re.compile(r"^([^:/]+://[^:@/]*):([^@/]*)(?=@)")
_IN_QUERY = re.compile(r"(?<=[?&])(?:ssl)?password=([^&]*)&?")

_SHORT_PASSWORD = 12
_NEEDED = {"PATH", "HOME", "PWD", "USER", "LOGNAME", "PGHOST", "PGUSER", "PGDATABASE"}


def is_postgres(location: str) -> bool:
    return location.strip().lower().startswith(("postgresql://", "postgres://"))


def without_password(env: Mapping[str, str], location: str, worker_env: Mapping[str, str]) -> dict[str, str]:
    """`env` less each setting that holds the store's password.

    DUEBOOK_STORE only loses the password. Without it, a command would silently use the default store.
    """
    kept = dict(env)
    if is_postgres(kept.get("DUEBOOK_STORE", "")):
        kept["DUEBOOK_STORE"] = _IN_QUERY.sub("", _IN_USER.sub(r"\1", kept["DUEBOOK_STORE"])).rstrip("?&")
    for password in _passwords(location, worker_env):
        kept = {name: value for name, value in kept.items() if not _holds(name, value, password)}
    return kept


def _passwords(location: str, worker_env: Mapping[str, str]) -> set[str]:
    if not is_postgres(location):
        return set()
    written = {password for _, password in _IN_USER.findall(location)} - {""}
    written.update(_IN_QUERY.findall(location))
    plain = {unquote(password) for password in written} or {worker_env.get("PGPASSWORD", "")}
    return {*written, *plain, *(quote(password, safe="") for password in plain)} - {""}


def _holds(name: str, value: str, password: str) -> bool:
    if name == "DUEBOOK_STORE" and is_postgres(value):
        return False
    if len(password) >= _SHORT_PASSWORD:
        return password in value
    # A password such as "postgres" or "app" is also part of paths and names, where it gives nothing away.
    if name in _NEEDED or name == "DUEBOOK_STORE":
        return False
    return re.search(rf"(?<![^\W_])(?<!/){re.escape(password)}(?![^\W_])", value) is not None
