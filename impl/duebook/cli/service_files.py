"""A worker as systemd and launchd describe one. Each is told to leave runners alone when it stops the worker."""

import math
import os
import plistlib
import re
from pathlib import Path

import attrs

from duebook.errors import Refused, quoted

RESTART_S = 5
LEAVING_S = 15
"""What a worker gets beyond its grace, in which to hand its fires back."""
MARK = "Written by duebook service."


@attrs.frozen
class Service:
    """`private` settings go only into files that their owner alone can read."""

    argv: list[str]
    folder: str | None
    public: dict[str, str]
    private: dict[str, str] = attrs.field(repr=False)
    grace_s: float

    def __attrs_post_init__(self) -> None:
        for text in (*self.argv, *self.public.values()):
            if _UNWRITABLE.search(text):
                advice = "has a control character or is not UTF-8, which a service cannot hold. Rename it."
                raise Refused("invalid_service", f"{quoted(text, 300)} {advice}")
        for name, text in self.private.items():
            if _UNWRITABLE.search(text.replace("\n", "").replace("\t", "")):
                raise Refused("invalid_service", f"{name} has a control character or is not UTF-8.")

    @property
    def stop_s(self) -> int:
        return math.ceil(self.grace_s) + LEAVING_S


_UNWRITABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


class Systemd:
    kind = "systemd"

    def __init__(self, name: str) -> None:
        self._unit = f"{name.removesuffix('.service')}.service"
        home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config").absolute()
        self.path = home / "systemd" / "user" / self._unit
        # Whatever a unit's own file holds, `systemctl show` gives out.
        self._settings = self.path.with_suffix(".env")
        self.paths = [self.path, self._settings]

    def printed(self, service: Service) -> str:
        argv = service.argv
        # systemd refuses these in a program's path, however quoted.
        if re.search(r"""["'\\$*?\[]""", argv[0]):
            argv = ["/usr/bin/env", *argv]
        settings_pattern = re.sub(r"[\\*?\[]", r"\\\g<0>", str(self._settings))
        lines = [
            f"# {MARK}",
            "[Unit]",
            "Description=Duebook worker",
            "StartLimitIntervalSec=0",
            "",
            "[Service]",
            "ExecStart=" + " ".join(_word(word).replace("$", "$$") for word in argv),
            # The slash keeps a last space or backslash from being read as syntax.
            *([f"WorkingDirectory={service.folder.replace('%', '%%')}/"] if service.folder else []),
            *(f"Environment={_word(f'{name}={value}')}" for name, value in service.public.items()),
            f"EnvironmentFile=-{settings_pattern.replace('%', '%%')}",
            "Restart=always",
            f"RestartSec={RESTART_S}",
            f"TimeoutStopSec={service.stop_s}",
            "# Running jobs outlive a restart of the worker, and the death of another job for lack of memory.",
            "KillMode=process",
            "OOMPolicy=continue",
            "",
            "[Install]",
            "WantedBy=default.target",
        ]
        return "\n".join(lines) + "\n"

    def files(self, service: Service) -> dict[Path, str]:
        quoted_values = {
            name: re.sub(r'["\\$`]', r"\\\g<0>", value) for name, value in service.private.items()
        }
        settings = "".join(f'{name}="{value}"\n' for name, value in quoted_values.items())
        return {self._settings: f"# {MARK}\n{settings}", self.path: self.printed(service)}

    def start(self) -> list[tuple[list[str], bool]]:
        steps = (["daemon-reload"], ["enable", self._unit], ["restart", self._unit])
        return [(["systemctl", "--user", *step], True) for step in steps]

    def stop(self) -> list[tuple[list[str], bool]]:
        return [(["systemctl", "--user", "disable", "--now", self._unit], True)]

    def warnings(self, service: Service) -> list[str]:
        return []

    def advice(self) -> str:
        return (
            f"Its log: journalctl --user -u {self._unit}\n"
            "To run it from boot, and while you are logged out: loginctl enable-linger"
        )


def _word(text: str) -> str:
    """One word of a unit's line. See systemd.syntax(7), and the specifiers in systemd.unit(5)."""
    escaped = re.sub(r'["\\]', r"\\\g<0>", text).replace("%", "%%")
    return escaped if re.fullmatch(r"[\w./=:,-]+", text, re.ASCII) else f'"{escaped}"'


_PRIVATE_ON_MACOS = ("Documents", "Desktop", "Downloads", "Library/Mobile Documents", "Library/CloudStorage")


class Launchd:
    kind = "launchd"

    def __init__(self, name: str) -> None:
        self._label = f"local.{name}"
        self._domain = f"gui/{getattr(os, 'getuid', int)()}"
        library = Path.home() / "Library"
        self.path = library / "LaunchAgents" / f"{self._label}.plist"
        self._log = library / "Logs" / f"{name}.log"
        self.paths = [self.path]

    def printed(self, service: Service) -> str:
        return self._agent(service, service.public)

    def files(self, service: Service) -> dict[Path, str]:
        return {self.path: self._agent(service, service.public | service.private)}

    def _agent(self, service: Service, settings: dict[str, str]) -> str:
        agent = {
            "Label": self._label,
            "ProgramArguments": service.argv,
            "WorkingDirectory": service.folder or str(Path.home()),
            "EnvironmentVariables": settings,
            "RunAtLoad": True,
            "KeepAlive": True,
            "ProcessType": "Interactive",  # or launchd throttles it, and every job with it
            "ThrottleInterval": RESTART_S,
            "ExitTimeOut": service.stop_s,
            "AbandonProcessGroup": True,
            "StandardOutPath": str(self._log),
            "StandardErrorPath": str(self._log),
        }
        return (
            plistlib.dumps(agent, sort_keys=False).decode().replace("<plist", f"<!-- {MARK} -->\n<plist", 1)
        )

    def start(self) -> list[tuple[list[str], bool]]:
        """Not `launchctl load`, which exits with 0 when it has failed."""
        steps = (["enable", f"{self._domain}/{self._label}"], ["bootstrap", self._domain, str(self.path)])
        return [*self.stop(), *((["launchctl", *step], True) for step in steps)]

    def stop(self) -> list[tuple[list[str], bool]]:
        return [(["launchctl", "bootout", f"{self._domain}/{self._label}"], False)]  # it may not be loaded

    def warnings(self, service: Service) -> list[str]:
        """macOS asks the user before a program reads these folders, and a launch agent is refused unasked."""
        needed = filter(None, (service.folder, service.argv[0], service.public.get("DUEBOOK_STORE")))
        private = [Path.home() / name for name in _PRIVATE_ON_MACOS]
        return [
            f"A launch agent cannot read {path}, which is in {folder}. Move it, or give Full Disk Access to "
            f"{os.path.realpath(service.argv[0])} in System Settings."
            for path in needed
            for folder in private
            if Path(path).is_relative_to(folder)
        ]

    def advice(self) -> str:
        return f"Its log: {self._log}"
