"""A throwaway PostgreSQL server on loopback."""

import glob
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

QUICK = {"fsync": "off", "shared_buffers": "64MB"}


def programs():
    """The folder of the server's programs, or None. Debian keeps them off the PATH."""
    debian = sorted(
        glob.glob("/usr/lib/postgresql/*/bin/initdb"), key=lambda path: float(Path(path).parts[-3])
    )
    initdb = shutil.which("initdb") or (debian[-1] if debian and os.name == "posix" else None)
    return initdb and Path(initdb).resolve().parent


def require(found, what):
    if not found:
        stop = pytest.fail if os.environ.get("DUEBOOK_REQUIRE_ALL") == "1" else pytest.skip
        stop(f"needs {what}")


def require_postgres():
    require(programs(), "a PostgreSQL server's programs (Debian: apt-get install postgresql)")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def unprivileged():
    """Arguments for `subprocess`: PostgreSQL's programs refuse to run as root."""
    if os.name != "posix" or os.geteuid():
        return {}
    import pwd

    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def in_new_schema(url):
    return f"{url}?schema=test_{secrets.token_hex(6)}"


class Server:
    """Use it in a `with`. `settings` are the server's; with none, it has PostgreSQL's defaults."""

    def __init__(self, **settings):
        self.port = free_port()
        self.password = "secret-" + secrets.token_hex(8)
        self.url = self.url_at(self.port)
        self._settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", **settings}
        self._process = None

    def url_at(self, port):
        return f"postgresql://tester:{self.password}@127.0.0.1:{port}/postgres"

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="duebook-postgres-"))
        try:
            self._initialise()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop("immediate")
        shutil.rmtree(self.folder, ignore_errors=True)

    def _initialise(self):
        (self.folder / "password").write_text(self.password)
        if who := unprivileged():
            for path in (self.folder, self.folder / "password"):
                os.chown(path, who["user"], who["group"])
        options = "--no-sync --encoding=UTF8 --locale=C --username=tester --auth=md5 --pwfile=password"
        command = [programs() / "initdb", "-D", "data", *options.split()]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **unprivileged())

    def start(self):
        import psycopg

        options = [f"--{name}={value}" for name, value in self._settings.items()]
        with open(self.folder / "log", "ab") as log:
            self._process = subprocess.Popen(
                [programs() / "postgres", "-D", "data", "-p", str(self.port), *options],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **unprivileged(),
            )
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(psycopg.OperationalError):
                psycopg.connect(self.url).close()
                return
            time.sleep(0.05)
        raise RuntimeError(f"the server did not start:\n{self.log()[-2000:]}")

    def stop(self, mode="fast"):
        """`immediate` is a crash: the next start recovers from the log."""
        if self._process is not None:
            self._process.send_signal(signal.SIGINT if mode == "fast" else signal.SIGQUIT)
            self._process.wait(120)
            self._process = None

    @property
    def pid(self):
        return self._process.pid

    def cpu_seconds(self):
        """Of all its processes, living and ended."""
        import psutil

        postmaster = psutil.Process(self.pid)
        total = sum(postmaster.cpu_times()[:4])
        for child in postmaster.children():
            with suppress(psutil.NoSuchProcess):
                total += sum(child.cpu_times()[:2])
        return total

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def sql(self, statement, parameters=None, *, writing=False):
        """`writing` overrides a database that has been made read-only."""
        import psycopg

        options = "-c default_transaction_read_only=off" if writing else None
        with psycopg.connect(self.url, autocommit=True, options=options) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else None

    def drop_connections(self):
        """Returns how many of Duebook's it ended."""
        ended = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'duebook'"
        return len(self.sql(ended))
