"""The `duebook` command, in this process for speed or as a process of its own."""

import contextlib
import json
import os
import subprocess
import sys
from typing import NamedTuple

from click.testing import CliRunner

from duebook.cli import main
from duebook.cli.printing import local_zone

DUEBOOK = [sys.executable, "-m", "duebook"]


class Result(NamedTuple):
    code: int
    out: str
    err: str


class Cli:
    """Use it with `with` if it starts processes, which are then ended."""

    def __init__(self, store, cwd, **env):
        self.store, self.cwd = str(store), str(cwd)
        self.env = {"DUEBOOK_STORE": self.store, "TZ": "UTC", **env}
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self._started:
            process.kill()
            process.communicate()

    def run(self, *arguments, input=None):
        local_zone.cache_clear()
        with contextlib.chdir(self.cwd), CliRunner().isolation(input, self.env) as (out, err, _):
            try:
                main([str(argument) for argument in arguments])
            except SystemExit as ending:
                code = ending.code
            sys.stdout.flush()
            sys.stderr.flush()
            return Result(code, out.getvalue().decode(errors="replace"), err.getvalue().decode())

    def ok(self, *arguments):
        result = self.run(*arguments)
        assert result.code == 0, result
        return result.out

    def json(self, *arguments):
        return json.loads(self.ok("--json", *arguments))

    def refused(self, *arguments):
        """The one message with which bad input is refused."""
        result = self.run(*arguments)
        assert (result.code, result.out, len(result.err.splitlines())) == (2, "", 1), result
        return result.err

    def start(self, *arguments, **options):
        """A real process, by default with its output in pipes, as text."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        command = [*DUEBOOK, *map(str, arguments)]
        self._started.append(subprocess.Popen(command, cwd=self.cwd, env=os.environ | self.env, **options))
        return self._started[-1]

    def serve(self, *arguments):
        """A worker that has joined the store."""
        worker = self.start("serve", *arguments)
        for line in worker.stderr:
            if "Serving" in line:
                return worker
        raise AssertionError(f"the worker ended with {worker.wait()}")
