"""A program in a pseudo-terminal, as a person would run it."""

import contextlib
import os
import pty
import re
import select
import termios
import threading
import time

from hosts.rig.island import wait_for

_ESCAPE = re.compile(rb"\x1b(\[[0-9;?<>=]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))|\s")


class Terminal:
    def __init__(self, island, *argv):
        self._master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (50, 160))
        self.process = island.start("setsid", "--ctty", *argv, stdin=slave, stdout=slave, stderr=slave)
        os.close(slave)
        self._output = b""
        self._open = True
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with contextlib.suppress(OSError):
            while self._open:
                if select.select([self._master], [], [], 0.1)[0]:
                    self._output += (chunk := os.read(self._master, 65536))
                    if b"\x1b[6n" in chunk:  # a question for the cursor's place
                        self.press("\x1b[1;1R")

    @property
    def shown(self):
        """All that was written, without escapes and spaces."""
        return _ESCAPE.sub(b"", self._output).decode(errors="replace")

    def expect(self, words):
        wait_for(lambda: words.replace(" ", "") in self.shown)

    def press(self, keys):
        os.write(self._master, keys.encode())

    def enter(self, line):
        self.press(line)
        time.sleep(0.5)  # an Enter that comes at once is taken for part of a paste
        self.press("\r")

    def close(self):
        """Closes the window: the program gets a hang-up."""
        self._open = False
        self._reader.join()
        os.close(self._master)
        self.process.wait(60)
