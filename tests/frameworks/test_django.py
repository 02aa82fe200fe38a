"""The Django backend and its command, under Django's own test runner, which must also be able to drop its database."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path, PurePosixPath

import pytest

from duebook.django.books import _url


def test_a_certificate_that_is_given_as_a_path_reaches_the_store():
    options = {"sslmode": "require", "sslrootcert": PurePosixPath("/etc/ca.pem"), "cursor_factory": object}
    database = {"NAME": "shop", "HOST": "", "PORT": "", "USER": "", "PASSWORD": "", "OPTIONS": options}
    assert _url(database) == "postgresql:///shop?sslmode=require&sslrootcert=%2Fetc%2Fca.pem"


@pytest.mark.parametrize("vendor", ["sqlite3", "postgresql"])
def test_the_backend_keeps_djangos_contract(vendor, request, tmp_path):
    database = {"ENGINE": f"django.db.backends.{vendor}", "NAME": str(tmp_path / "db.sqlite3")}
    if vendor == "postgresql":
        server = request.getfixturevalue("postgres_server")
        database |= {"NAME": "postgres", "HOST": "127.0.0.1", "PORT": server.port, "CONN_MAX_AGE": None}
        database |= {"USER": "tester", "PASSWORD": server.password, "OPTIONS": {"connect_timeout": 20}}
    env = {
        "PROBE_DATABASE": json.dumps(database),
        "DJANGO_SETTINGS_MODULE": "probe_settings",
        "DUEBOOK_STORE": "",
    }
    run = subprocess.run(
        [sys.executable, "-m", "django", "test", "--noinput", "probe.checks"],
        cwd=Path(__file__).parent / "django_project",
        env=os.environ | env,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0 and re.search(r"Ran [1-9]\d* tests", run.stderr), run.stderr
