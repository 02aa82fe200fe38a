"""The paths by which a command could reach a store."""

import os

from duebook.process.start import Guarded
from duebook.store.base import Store
from duebook.store.location import is_postgres

_USUAL_SOCKET_FOLDERS = ("/var/run/postgresql", "/tmp")


def guarded_paths(store: Store) -> Guarded:
    """Keep the store open while the command runs: SQLite removes -wal and -shm when its last user leaves."""
    if is_postgres(store.location):
        files = [path for path in _ways_into_postgres(store.location) if os.path.exists(path)]
    else:
        # SQLite would play a forged -journal back into the database.
        files = [store.location + suffix for suffix in ("", "-wal", "-shm", "-journal")]
    return Guarded(tuple(sorted(set(map(os.path.realpath, files)))), (os.path.realpath(store.lock_folder),))


def _ways_into_postgres(location: str) -> list[str]:
    """libpq's files of credentials, and the server's sockets, which may admit this user with no password."""
    from psycopg.conninfo import conninfo_to_dict

    from duebook.store.postgres.url import parse_url

    given = conninfo_to_dict(parse_url(location).conninfo)

    def setting(name: str, default: str) -> str:
        return str(given.get(name) or os.environ.get("PG" + name.upper()) or os.path.expanduser(default))

    folders = [host for host in setting("host", "").split(",") if os.path.isabs(host)]
    return [
        setting("passfile", "~/.pgpass"),
        setting("servicefile", "~/.pg_service.conf"),
        setting("sslkey", "~/.postgresql/postgresql.key"),
        *(
            os.path.join(folder, f".s.PGSQL.{port or 5432}")
            for folder in (*folders, *_USUAL_SOCKET_FOLDERS)
            for port in setting("port", "").split(",")
        ),
    ]
