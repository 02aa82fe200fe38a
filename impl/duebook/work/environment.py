"""How a store is named to runners, commands and hosts, with a PostgreSQL password kept out of their environment."""

import re
from collections.abc import Mapping
from urllib.parse import quote, unquote

from duebook.store.location import is_postgres as is_postgres
from duebook.store.location import less_password, passwords, resolved, shown

resolved_store, shown_store = resolved, shown

_SHORT_PASSWORD = 12
_NEEDED = {"PATH", "HOME", "PWD", "USER", "LOGNAME", "PGHOST", "PGUSER", "PGDATABASE"}


def without_password(env: Mapping[str, str], location: str, worker_env: Mapping[str, str]) -> dict[str, str]:
    """`env` less each setting that holds the store's password.

    DUEBOOK_STORE only loses the password. Without it, a command would silently use the default store.
    """
    kept = dict(env)
    if "DUEBOOK_STORE" in kept:
        kept["DUEBOOK_STORE"] = less_password(kept["DUEBOOK_STORE"])
    for password in _passwords(location, worker_env):
        kept = {name: value for name, value in kept.items() if not _holds(name, value, password)}
    return kept


def _passwords(location: str, worker_env: Mapping[str, str]) -> set[str]:
    if not is_postgres(location):
        return set()
    written = passwords(location)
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
