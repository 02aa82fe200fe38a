"""Where a real host runs: an empty environment, a scratch home, and a network that has only loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import time

import psutil

from hosts.rig.model import Model

# The model server runs outside, on a listening socket that is made inside and passed out.
_INSIDE = """
import os, socket, subprocess, sys
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
for machine_settings in filter(os.path.isdir, ["/etc/claude-code", "/etc/codex"]):
    subprocess.run(["mount", "-t", "tmpfs", "none", machine_settings], check=True)
outside, listener = socket.socket(fileno=0), socket.create_server(("127.0.0.1", 0))
socket.send_fds(outside, [b"."], [listener.fileno()])
outside.recv(1)
"""


def wait_for(condition, seconds=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {seconds} s")
        time.sleep(0.05)
    return value


class Island:
    def __init__(self, folder):
        self.home, self.project = folder / "home", folder / "project"
        self.home.mkdir()
        self.project.mkdir()
        (folder / "tmp").mkdir()
        self.env = {"HOME": str(self.home), "TMPDIR": str(folder / "tmp"), "PATH": "/usr/bin:/bin"}
        self.env |= {"LANG": "C.UTF-8", "TERM": "xterm"}
        self._link, theirs = socket.socketpair()
        with theirs:
            self._namespace = subprocess.Popen(
                ["unshare", "--map-root-user", "--net", "--mount", sys.executable, "-c", _INSIDE],
                stdin=theirs,
                env={"PATH": "/usr/bin:/bin:/usr/sbin:/sbin"},
            )
        listener = socket.socket(fileno=socket.recv_fds(self._link, 1, 1)[1][0])
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.model = Model(listener)

    def start(self, *argv, **options):
        enter = ["nsenter", f"--target={self._namespace.pid}", "--user", "--net", "--mount"]
        command = [*enter, "--preserve-credentials", "env", f"--chdir={self.project}", *map(str, argv)]
        return subprocess.Popen(command, env=self.env, **options)

    def run(self, *argv, check=True):
        process = self.start(
            *argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        output = process.communicate(timeout=120)[0].decode()
        assert process.returncode == 0 or not check, output
        return output

    def close(self):
        """Ends what was started here, which is exactly what shares this island's network namespace."""
        ours = os.readlink(f"/proc/{self._namespace.pid}/ns/net")
        assert ours != os.readlink("/proc/self/ns/net")
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{process.pid}/ns/net") == ours:
                    process.kill()
        self._namespace.wait()
        self._link.close()
        self.model.close()
