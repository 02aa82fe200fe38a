"""A worker under Windows's Task Scheduler, whose tasks have no settings of their own, no log and no restart.

So the task runs this module, which has those in a file beside the task's definition, and keeps the worker running.
"""

import getpass
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from xml.sax.saxutils import escape

import platformdirs

from duebook.cli.service_files import MARK, RESTART_S, Service

_MODULE = "duebook.cli.service_windows"

# By default a task is ended after three days, does not start on battery, and runs at a low priority.
_TASK = """\
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo><Description>Duebook worker. {mark}</Description></RegistrationInfo>
  <Triggers><LogonTrigger><UserId>{user}</UserId></LogonTrigger></Triggers>
  <Principals>
    <Principal id="Author"><UserId>{user}</UserId><LogonType>InteractiveToken</LogonType></Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <Priority>5</Priority>
  </Settings>
  <Actions Context="Author">
    <Exec><Command>{program}</Command><Arguments>{arguments}</Arguments></Exec>
  </Actions>
</Task>
"""


class TaskScheduler:
    kind = "task-scheduler"

    def __init__(self, name: str) -> None:
        self._name = name
        folder = Path(platformdirs.user_data_dir("duebook", appauthor=False), "services")
        self.path, self._settings, self._log = (folder / f"{name}.{end}" for end in ("xml", "json", "log"))
        self.paths = [self.path, self._settings]

    def printed(self, service: Service) -> str:
        windowless = Path(service.argv[0]).with_name("pythonw.exe")
        fields = {
            "mark": MARK,
            "user": "\\".join(filter(None, [os.environ.get("USERDOMAIN"), getpass.getuser()])),
            "program": str(windowless if windowless.exists() else service.argv[0]),
            "arguments": subprocess.list2cmdline(["-P", "-m", _MODULE, str(self._settings)]),
        }
        text = _TASK.format_map({name: escape(value) for name, value in fields.items()})
        return text.encode("ascii", "xmlcharrefreplace").decode()  # schtasks reads no UTF-8

    def files(self, service: Service) -> dict[Path, str]:
        settings = {
            "about": MARK,
            "argv": service.argv,
            "folder": service.folder or str(Path.home()),
            "env": service.public | service.private,
            "log": str(self._log),
        }
        return {self._settings: json.dumps(settings, indent=2) + "\n", self.path: self.printed(service)}

    def start(self) -> list[tuple[list[str], bool]]:
        create = self._command("/Create", "/XML", str(self.path), "/F")
        return [(self._command("/End"), False), (create, True), (self._command("/Run"), True)]

    def stop(self) -> list[tuple[list[str], bool]]:
        return [(self._command("/End"), False), (self._command("/Delete", "/F"), True)]

    def _command(self, verb: str, *options: str) -> list[str]:
        return ["schtasks", verb, "/TN", self._name, *options]

    def warnings(self, service: Service) -> list[str]:
        return []

    def advice(self) -> str:
        return f"Its log: {self._log}"


def _keep_running(settings_file: str) -> None:
    settings, flags = json.loads(Path(settings_file).read_text(encoding="utf-8")), 0
    if sys.platform == "win32":
        from duebook.process.strays_windows import Strays

        Strays.mark_this_process()  # ending the task ends only this process, and must end the worker too
        flags = subprocess.CREATE_NO_WINDOW
    while True:
        with open(settings["log"], "ab") as log:
            subprocess.run(
                settings["argv"],
                cwd=settings["folder"],
                env=os.environ | settings["env"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                creationflags=flags,
            )
        time.sleep(RESTART_S)


if __name__ == "__main__":
    _keep_running(sys.argv[1])
