"""The sandbox, which keeps a command from the store. `sandbox_problem` says why it cannot be applied here."""

import sys

if sys.platform == "win32":
    from duebook.process.sandbox_windows import sandbox_problem
else:
    import subprocess
    from pathlib import Path

    from duebook.process.start import Guarded, NoSandbox, Start

    if sys.platform == "darwin":
        from duebook.process.sandbox_macos import confine as confine
    else:
        from duebook.process.sandbox_linux import confine as confine

    def sandbox_problem() -> str | None:
        """None if a trial command ran in the sandbox."""
        try:
            with confine(Start(("/bin/sh", "-c", ":"), "/", {}), Guarded()) as confined:
                trial = subprocess.run(
                    confined.argv,
                    env=confined.env,
                    pass_fds=confined.descriptors,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=30,
                )
        except NoSandbox as error:
            return error.reason
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
        if trial.returncode == 0:
            return None
        return (trial.stderr.decode(errors="replace").strip() or f"{confined.argv[0]} failed") + _advice()

    def _advice() -> str:
        """Ubuntu 24.04 and later let only programs that have an AppArmor profile make user namespaces."""
        switch = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
        if not switch.exists() or switch.read_text().strip() != "1":
            return ""
        profile = "abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }"
        return (
            f". AppArmor forbids it here. Allow it with: echo '{profile}' | sudo tee /etc/apparmor.d/bwrap "
            "&& sudo apparmor_parser -r /etc/apparmor.d/bwrap"
        )


__all__ = ["sandbox_problem"]
