"""The sandbox on Linux: bubblewrap, with the whole file system in view except what is guarded."""

import contextlib
import os
import shutil
from collections.abc import Iterator

from duebook.process.start import Confined, Guarded, NoSandbox, Start, unnamed_file

_ISOLATION = (
    # No process outside can be seen, signalled or traced, nor its /proc/PID/fd opened.
    *("--unshare-pid", "--unshare-ipc", "--die-with-parent"),
    # Neither root nor a namespace of the command's own may shed the mounts.
    *("--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
)
# A new /dev has no disks, which root could write to without any capability.
_KERNEL = ("--dev", "/dev", "--proc", "/proc", "--ro-bind-try", "/sys", "/sys")
_SHARED_MEMORY = ("--bind-try", "/dev/shm", "/dev/shm")


@contextlib.contextmanager
def confine(start: Start, guarded: Guarded) -> Iterator[Confined]:
    # The worker's PATH finds bubblewrap, never the command's, and never by way of the command's folder.
    program = shutil.which("bwrap", path=os.pathsep.join(filter(os.path.isabs, os.get_exec_path())))
    if program is None:
        raise NoSandbox("bubblewrap (bwrap) is not on the worker's PATH. Install bubblewrap 0.8 or later.")
    try:
        guarded.reserve()
    except OSError as error:
        raise NoSandbox(str(error)) from None
    options = [*_ISOLATION, *_mounts(guarded), "--chdir", start.cwd]
    # Settings such as LD_PRELOAD would act on bubblewrap itself, so they are set only inside.
    for name, value in start.env.items():
        options += ["--setenv", name, value]
    with (
        unnamed_file(b"".join(os.fsencode(option) + b"\0" for option in options)) as arguments,
        unnamed_file(b"") as status,
    ):
        given, told = arguments.fileno(), status.fileno()

        def ran() -> bool:
            # bubblewrap reports an exit code only for a command that it came to execute.
            status.seek(0)
            return b'"exit-code"' in status.read()

        argv = [program, "--args", str(given), "--json-status-fd", str(told), "--", *start.argv]
        yield Confined(argv, {}, (given, told), ran)


def _mounts(guarded: Guarded) -> list[str]:
    mounts = ["--bind", "/", "/"]
    # A mount point cannot be renamed, even when another mount covers it. Each of these covers the one
    # before, so that the command's own files still move between these folders as on one file system.
    for folder in guarded.ancestors():
        mounts += ["--bind", folder, folder]
    mounts += [*_KERNEL, *_SHARED_MEMORY]
    for folder in guarded.ancestors():
        if folder.startswith("/dev/shm/"):
            mounts += ["--bind", folder, folder]
    # A device on such a mount cannot be opened at all. Even a reader could take the store's locks.
    for path in guarded.files:
        mounts += ["--ro-bind", os.devnull, path]
    for folder in guarded.folders:
        mounts += ["--tmpfs", folder, "--remount-ro", folder]
    return mounts
