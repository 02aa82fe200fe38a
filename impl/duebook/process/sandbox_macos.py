"""The sandbox on macOS: a Seatbelt profile, applied by sandbox-exec."""

import contextlib
import os
from collections.abc import Iterator

from duebook.process.sandbox_strict import Strict, scratch
from duebook.process.start import Confined, Guarded, NoSandbox, Start, unnamed_file

_PROGRAM = "/usr/bin/sandbox-exec"

# Of the rules that match, the last one wins.
_PROFILE = """(version 1)
(allow default)
(deny signal process-info* mach-priv-task-port)
(allow signal process-info* mach-priv-task-port (target same-sandbox))
"""
# The shell runs inside the sandbox, so its word in the status file shows that the profile was applied.
_ANNOUNCE = 'echo ran >&{0} && exec "$@" {0}>&-'


@contextlib.contextmanager
def confine(start: Start, guarded: Guarded) -> Iterator[Confined]:
    if not os.access(_PROGRAM, os.X_OK):
        raise NoSandbox(f"{_PROGRAM} is missing.")
    hidden = "deny file-read* file-write* file-link network-outbound"
    with scratch(guarded) as temporary, unnamed_file(b"") as status:
        rules: list[tuple[str, str, str]] = []
        profile = _PROFILE
        if isinstance(guarded, Strict):
            profile += "(deny file-write*)\n" + "(allow signal process-info*)\n" * guarded.watches
            rules += [
                ("allow file-write*", "subpath", path) for path in ("/dev", guarded.own, temporary["TMPDIR"])
            ]
            rules += [("deny file-write*", "subpath", path) for path in guarded.read_only]
        rules += [(hidden, "literal", path) for path in guarded.files]
        rules += [(hidden, "subpath", path) for path in guarded.folders]
        rules += [("deny file-write*", "literal", path) for path in guarded.ancestors()]
        argv = [_PROGRAM]
        # A path goes in as a parameter, so that no character of it is read as part of the profile.
        for number, (verdict, match, path) in enumerate(rules):
            argv += ["-D", f"PATH{number}={path}"]
            profile += f'({verdict} ({match} (param "PATH{number}")))\n'
        told = status.fileno()
        argv += ["-p", profile, "/bin/bash", "-p", "-c", _ANNOUNCE.format(told), "duebook", *start.argv]
        yield Confined(argv, start.env | temporary, (told,), lambda: os.fstat(told).st_size > 0)
