"""EXP-20: installed outside the checkout, from a wheel and from a git URL, Duebook runs a job and its fuzzer.

Give the Pythons to try. The git URL installs what is committed. Control: before the `verify` extra is there, the
fuzzer and every other part that needs an extra must refuse, and say what to install.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NEEDS = {
    "verify": ["duebook-verify", "fuzz", "--seconds", "1"],
    "mcp": ["duebook", "mcp", "--session", "s"],
    "ui": ["duebook", "ui"],
    "postgres": ["duebook", "list", "--store", "postgresql://127.0.0.1:1/none"],
}


def try_one(python, url, folder):
    tools = Path(folder, "venv", "bin")
    env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | {"DUEBOOK_STORE": f"{folder}/store.db"}

    def run(program, *arguments, check=True):
        pipes = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        done = subprocess.run([tools / program, *arguments], cwd=folder, env=env, timeout=900, **pipes)
        if check and done.returncode:
            sys.exit(f"{program} {' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")
        return done

    subprocess.run([python, "-m", "venv", tools.parent], check=True)
    run("pip", "install", "--quiet", f"duebook @ {url}")
    run("duebook", "add", "--in", "1s", "--", "sh", "-c", "echo installed")
    with subprocess.Popen(
        [tools / "duebook", "serve"], cwd=folder, env=env, stderr=subprocess.DEVNULL
    ) as worker:
        deadline = time.monotonic() + 60
        while json.loads(run("duebook", "list", "--json").stdout) and time.monotonic() < deadline:
            time.sleep(0.2)
        worker.terminate()
    ran = run("duebook", "logs", "1").stdout == "installed\n"
    told = all(f"'.[{extra}]'" in run(*argv, check=False).stderr for extra, argv in NEEDS.items())
    typed = any(tools.parent.glob("lib/*/site-packages/duebook/py.typed"))
    run("pip", "install", "--quiet", f"duebook[verify] @ {url}")
    fuzzed = run("duebook-verify", "fuzz", "--seconds", "3").stdout.splitlines()[-1]
    version = run("python", "--version").stdout.strip()
    print(f"{version}, {url.partition(':')[0]}: job ran {ran}; extras named {told}; typed {typed}; {fuzzed}")
    return ran and told and typed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", default=[sys.executable], metavar="PYTHON")
    pythons = parser.parse_args().pythons
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(
            [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", scratch, ROOT], check=True
        )
        clone = ROOT.as_uri().replace("file://", "git+file://localhost")  # pip 23 wants a host
        urls = [next(Path(scratch).glob("*.whl")).as_uri(), clone]
        held = [try_one(python, url, tempfile.mkdtemp(dir=scratch)) for python in pythons for url in urls]
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
