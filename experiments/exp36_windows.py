"""EXP-36: the tests of the library, the command line and the worker pass on Windows, under Wine.

It needs `wine` and `micromamba`. It sets up conda-forge's Python for Windows, with Windows wheels and this checkout,
and runs each test file in turn. The control is a test that passes only on Windows, and one that must fail there.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parents[1]
PYTHON = "3.11"  # later ones ask WMI for the system's version, in a way that Wine 8 lacks
# pip reads markers for the system that it runs on, so what only Windows needs is named here.
FOR_TESTS = ["pywin32", "colorama", "pytest", "pytest-timeout", "aiosmtpd", "prometheus-client", "selenium"]
FOR_TESTS += ["cronsim", "django", "django-tasks", "fastapi", "httpx", "opentelemetry-sdk", "sentry-sdk"]
FOR_TESTS += ["sqlalchemy[asyncio]"]
EXTRAS = ("mcp", "notify", "postgres", "ui", "verify")
FOLDERS = ("windows", "api", "cli", "worker", "jobs", "process", "store", "folder", "notify", "time")
FOLDERS += ("doors", "audit")
# Wine enforces no access list, so it cannot show the sandbox. Nor is there a PostgreSQL server for it.
BEYOND_WINE = "not postgres and not (test_only_the_sandbox and True)"
# pydantic's compiled part does not load under Wine 8, and mypy is not installed there.
LEFT_OUT = ("test_typed_tasks.py", "test_typing.py")
POSIX_ONLY = tomllib.loads((ROOT / "tests/windows/posix_only.toml").read_text())
FILE_TIMEOUT_S = 300
CONTROL = """
import os, sys
def test_is_windows(): assert sys.getwindowsversion().major == 10
def test_can_fork(): assert os.fork
"""


def set_up(home: Path, env: dict[str, str]) -> None:
    python, ready = home / "python", home / "ready"
    if not python.exists():
        create = f"micromamba create -qy --override-channels -c conda-forge --platform win-64 python={PYTHON}"
        subprocess.run([*create.split(), "-p", python], check=True)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for name in EXTRAS for each in project["optional-dependencies"][name]]
    wanted = [*project["dependencies"], *extras, *FOR_TESTS]
    install = [sys.executable, "-m", "pip", "install", "-qq", "--upgrade", "--no-compile"]
    install += ["--target", f"{python}/Lib/site-packages"]
    if not ready.exists() or ready.read_text() != repr(wanted):
        wheels = f"--platform win_amd64 --python-version {PYTHON} --only-binary :all:"
        subprocess.run([*install, *wheels.split(), *wanted], check=True)
        subprocess.run(["wine", "winecfg", "-v", "win10"], env=env, check=True, capture_output=True)
        ready.write_text(repr(wanted))
    subprocess.run([*install, "--no-deps", str(ROOT)], check=True)


def run(home: Path, env: dict[str, str], path: Path, options: list[str]) -> tuple[Counter[str], list[str]]:
    """How many of a file's tests ended in each way, and a line for each that failed."""
    report = home / "report.xml"
    report.unlink(missing_ok=True)
    # Wine's own services stay up, and are started apart from the tests, whose pipes they would hold open.
    for start in (["wineserver", "-p"], ["wine", "cmd", "/c", "exit"]):
        subprocess.run(start, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    pytest = [
        "wine",
        f"{home}/python/python.exe",
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "--tb=short",
    ]
    command = [*pytest, f"--junitxml=Z:{report}", os.path.relpath(path, ROOT), *options]
    log = home / f"{path.stem}.log"
    # Python under Wine takes pipes as its standard streams, but not files.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=ROOT, env=env, **pipes) as process:
        try:
            log.write_bytes(process.communicate(timeout=FILE_TIMEOUT_S)[0])
        except subprocess.TimeoutExpired:
            subprocess.run(["wineserver", "-k"], env=env)  # ends the programs of this Wine prefix alone
            log.write_bytes(process.communicate()[0])
    if not report.exists():
        return Counter(failed=1), [f"it did not finish: see {log}"]
    counts, failures = Counter[str](), []
    for case in ElementTree.parse(report).iter("testcase"):
        bad = next((part for part in case if part.tag in ("failure", "error")), None)
        counts["failed" if bad is not None else "passed" if case.find("skipped") is None else "skipped"] += 1
        if bad is not None:
            failures.append(f"{case.get('name')}: {bad.get('message', '').partition(chr(10))[0][:160]}")
    return counts, failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "paths",
        nargs="*",
        type=Path,
        default=[ROOT / "tests" / name for name in FOLDERS],
        help="test files or folders",
    )
    parser.add_argument(
        "--home", type=Path, help="keep Python, Wine's prefix and the logs here, for the next run"
    )
    parser.add_argument("-k", default="", help="pytest's selection")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home = (options.home or Path(scratch)).absolute()
        home.mkdir(exist_ok=True)
        env = os.environ | {
            "WINEPREFIX": str(home / "wine"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml=",
        }
        set_up(home, env)
        (home / "test_control.py").write_text(CONTROL)
        control, _ = run(home, env, home / "test_control.py", [])
        total = Counter[str]()
        for path in (file for given in options.paths for file in sorted(given.rglob("test_*.py")) or [given]):
            if any(path.name in names for names in (LEFT_OUT, *POSIX_ONLY.values())):
                continue
            counts, failures = run(
                home, env, path, ["-k", f"{BEYOND_WINE} and ({options.k})" if options.k else BEYOND_WINE]
            )
            total += counts
            print(f"{os.path.relpath(path, ROOT)}: {dict(counts)}", *failures, sep="\n    ", flush=True)
        subprocess.run(["wineserver", "-k"], env=env)
    print(f"In all: {dict(total)}. Control: {dict(control)}")
    return int(bool(total["failed"]) or not total["passed"] or control != {"passed": 1, "failed": 1})


if __name__ == "__main__":
    sys.exit(main())
