"""The sandbox on Linux: bubblewrap, with the whole file system in view except what is guarded."""

import contextlib
import glob
import os
import re
import shutil
from collections.abc import Iterator

from duebook.process.sandbox_strict import Strict, scratch
from duebook.process.start import Confined, Guarded, NoSandbox, Start, unnamed_file

_ISOLATION = (
    *("--unshare-ipc", "--die-with-parent"),
    # Neither root nor a namespace of the command's own may shed the mounts. From another user namespace no process
    # outside can be traced, nor its /proc/PID/fd, root or environ opened.
    *("--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
)
# No process outside can be seen or signalled.
_OWN_PROCESSES = ("--unshare-pid", "--proc", "/proc")
# A new /dev has no disks, which root could write to without any capability.
_KERNEL = ("--dev", "/dev", "--ro-bind-try", "/sys", "/sys")
_SHARED_MEMORY = ("--bind-try", "/dev/shm", "/dev/shm")
_SSH_CONFIGS = ("/etc/ssh/ssh_config", "~/.ssh/config")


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
    with contextlib.ExitStack() as stack:
        temporary = stack.enter_context(scratch(guarded))
        view = (
            _strict_view(guarded, temporary["TMPDIR"])
            if isinstance(guarded, Strict)
            else _whole_view(guarded)
        )
        options, copies = [*_ISOLATION, *view, *_guards(guarded), "--chdir", start.cwd], []
        for path, content in _ssh_configs_of_root().items():
            copies.append(stack.enter_context(unnamed_file(content)).fileno())
            options += ["--ro-bind-data", str(copies[-1]), path]
        # Settings such as LD_PRELOAD would act on bubblewrap itself, so they are set only inside.
        for name, value in (start.env | temporary).items():
            options += ["--setenv", name, value]
        arguments = stack.enter_context(
            unnamed_file(b"".join(os.fsencode(option) + b"\0" for option in options))
        )
        status = stack.enter_context(unnamed_file(b""))
        given, told = arguments.fileno(), status.fileno()

        def ran() -> bool:
            # bubblewrap reports an exit code only for a command that it came to execute.
            status.seek(0)
            return b'"exit-code"' in status.read()

        argv = [program, "--args", str(given), "--json-status-fd", str(told), "--", *start.argv]
        yield Confined(argv, {}, (given, told, *copies), ran)


def _whole_view(guarded: Guarded) -> list[str]:
    mounts = ["--bind", "/", "/"]
    # A mount point cannot be renamed, even when another mount covers it. Each of these covers the one
    # before, so that the command's own files still move between these folders as on one file system.
    for folder in guarded.ancestors():
        mounts += ["--bind", folder, folder]
    mounts += [*_KERNEL, *_OWN_PROCESSES, *_SHARED_MEMORY]
    for folder in guarded.ancestors():
        if folder.startswith("/dev/shm/"):
            mounts += ["--bind", folder, folder]
    return mounts


def _strict_view(strict: Strict, temporary: str) -> list[str]:
    mounts = ["--ro-bind", "/", "/"]
    inner = [folder for folder in strict.ancestors() if folder.startswith(os.path.join(strict.own, ""))]
    own = [word for folder in (*inner, strict.own) for word in ("--bind", folder, folder)]
    kernel = [*_KERNEL, *(("--ro-bind", "/proc", "/proc") if strict.watches else _OWN_PROCESSES)]
    mounts += kernel + own if strict.own.startswith("/dev/") else own + kernel
    mounts += ["--bind", temporary, temporary]
    return mounts + [word for path in strict.read_only for word in ("--ro-bind", path, path)]


def _guards(guarded: Guarded) -> list[str]:
    mounts = []
    # A device on such a mount cannot be opened at all. Even a reader could take the store's locks.
    for path in guarded.files:
        mounts += ["--ro-bind", os.devnull, path]
    for folder in guarded.folders:
        mounts += ["--tmpfs", folder, "--remount-ro", folder]
    return mounts


def _ssh_configs_of_root() -> dict[str, bytes]:
    """In the sandbox root's files seem to be nobody's, and ssh refuses to include those. It is given copies."""
    found: dict[str, bytes] = {}
    pending = [(path, os.path.dirname(path)) for path in map(os.path.expanduser, _SSH_CONFIGS)]
    while pending:
        path, base = pending.pop()
        if (path := os.path.realpath(path)) in found:
            continue
        with contextlib.suppress(OSError), open(path, "rb") as file:
            found[path] = file.read()
            for line in re.findall(r"(?im)^\s*include[\s=]+(.*)", os.fsdecode(found[path])):
                patterns = (os.path.join(base, os.path.expanduser(word.strip('"'))) for word in line.split())
                pending += [(each, base) for pattern in patterns for each in glob.glob(pattern)]
    return {path: content for path, content in found.items() if os.stat(path).st_uid == 0 != os.getuid()}
