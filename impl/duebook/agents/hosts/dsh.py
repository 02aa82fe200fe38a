"""DeepSeek Harness: a plugin in `cordis.patch.yml`, and `dsh --profile headless`.

The plugin (dsh_plugin.mjs) runs inside dsh, and starts a process of ours (dsh_bridge.py) that decides for it.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from duebook.agents.hosts.adapter import Adapter
from duebook.agents.hosts.host import Answer, Host, Resume, run_for_events
from duebook.agents.hosts.install import NAME, OURS
from duebook.agents.hosts.settings_files import Change, yaml_list_file

_DENIED = re.compile(
    r"^\[sandbox: [^]]*denied[^]]*\]|^Error: .*(?:requires approval|rejected).*", re.MULTILINE
)


class Dsh(Host):
    title, program, oldest, next_step = "dsh", "dsh", "0.2.1", "Restart dsh."

    def settings(self, adapter: Adapter, wanted: bool) -> Iterator[Change]:
        plugin = str(Path(__file__).with_name("dsh_plugin.mjs"))
        row = {"id": NAME, "name": plugin, "config": {"bridge": adapter.entry("dsh_bridge")}}
        yield yaml_list_file(adapter.home / "cordis.patch.yml", OURS, {"insert": [row]} if wanted else None)

    def resume(self, run: Resume) -> Answer:
        mode = run.permissions["mode"] if run.permissions else "read-only"
        env = {**os.environ, "DSH_PERMISSION_MODE": mode, "DUEBOOK_DSH_CEILING": mode}
        which = ["--session-id", run.conversation] if run.conversation else []
        command = [*run.start, "--profile", "headless", "--json", *which, run.text]
        code, events, complaint = run_for_events(command, env=env)
        if code:
            errors = "\n".join(str(event.get("message")) for event in events if event.get("type") == "error")
            return Answer(code, complaint or errors, is_lost=f'"{run.conversation}" does not exist' in errors)
        results = [str(event.get("result")) for event in events if event.get("type") == "tool_result"]
        denied = tuple(found[0] for result in results if (found := _DENIED.search(result)))
        return Answer(0, "".join(event["text"] for event in events if event.get("type") == "final"), denied)


HOST = Dsh()
