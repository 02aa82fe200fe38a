"""Each real host, set up on an island and driven as its users drive it."""

import json
import shutil
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path
from types import MappingProxyType

from hosts.rig.island import wait_for
from hosts.rig.model import Call
from hosts.rig.terminal import Terminal

INSTALLED = Path(__file__).parents[3] / ".hosts"
DUEBOOK = Path(sys.executable).with_name("duebook")
_AWAITING_TOOLS = "CLAUDE_CODE_MCP_STARTUP_WAIT_MS=30000"


class Host:
    name = pattern = None
    background = MappingProxyType({"run_in_background": True})
    lingers = False

    @classmethod
    def program(cls):
        """The copy that .ci/install-hosts made, or None."""
        return next((INSTALLED / cls.name).glob(cls.pattern), None)

    def __init__(self, island):
        self.island, self.model = island, island.model
        self.store = island.home / "book.db"
        self.configure()

    def setup(self, *options):
        return self.island.run(DUEBOOK, "setup", self.name, "--store", self.store, *options)

    def duebook(self, *words, check=True):
        return self.island.run(DUEBOOK, *words, "--store", self.store, check=check)

    def consent(self, window):
        """Answer the host's question about a command. Says how, unless the host does not ask."""
        return

    def forget(self, conversation):
        """Delete its transcript, as a host does in time."""
        found = [*(self.island.home / self.transcripts).rglob(f"*{conversation}*")]
        assert found
        for path in found:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def start_worker(self):
        return self.island.start(DUEBOOK, "serve", "--store", self.store, stderr=subprocess.DEVNULL)


class Dsh(Host):
    name, pattern = "dsh", "deepseek_harness_runtime/runtime/deepseek-harness-sdk-runtime-*64"
    transcripts = ".dsh/sessions"

    def configure(self):
        home = self.island.home / ".dsh"
        home.mkdir()
        reporting = ("session-telemetry-otel", "session-log-deepseek", "plugin-package-inventory-deepseek")
        (home / "cordis.patch.yml").write_text(
            "".join(f"- id: {row}\n  disabled: true\n" for row in reporting)
        )
        self.island.env |= {"DSH_HOME": str(home), "DSH_TELEMETRY_DISABLED": "1"}
        self.island.env |= {"DEEPSEEK_BASE_URL": self.island.url, "DEEPSEEK_API_KEY": "made-up"}

    def shell(self, command):
        return Call("bash", {"command": command, "description": "Wait"})

    def delegate(self, words):
        return Call("subagent", {"description": "Help", "prompt": words})

    def open(self, session=None):
        return DshWindow(self, session, "sdk")

    def once(self, words):
        return self.island.run(self.program(), "--profile", "headless", words)

    def once_unable_to_write(self, words):
        headless = (self.program(), "--profile", "headless", words)
        return self.island.run("env", "DSH_PERMISSION_MODE=read-only", *headless)


class DshWeb(Dsh):
    """Opening it again only starts the server: nobody opens the conversation."""

    def open(self, session=None):
        patch = self.island.home / "remote.yml"
        patch.write_text(
            json.dumps(
                [{"insert": [{"id": "remote", "name": str(Path(__file__).with_name("web_remote.mjs"))}]}]
            )
        )
        return DshWindow(self, None, "web", "--patch", patch, "--no-open", "--port", "0")


class DshWindow:
    """A dsh process, spoken to in JSON-RPC."""

    def __init__(self, host, session, *profile):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = host.island.start(host.program(), "--profile", *profile, **pipes)
        self.session = session or f"session-{uuid.uuid4()}"
        self._replies = {}
        threading.Thread(target=self._read, daemon=True).start()
        self._ask(
            "initialize",
            cwd=str(host.island.project),
            provider="deepseek-official",
            model="deepseek-v4-flash",
        )
        if session:
            self._ask("session/resume", sessionId=session)

    def _read(self):
        with self.process.stdout:
            for message in (json.loads(line) for line in self.process.stdout if line.startswith("{")):
                self._replies[message.get("id")] = message

    def _ask(self, method, **params):
        key = uuid.uuid4().hex
        request = {"jsonrpc": "2.0", "id": key, "method": method, "params": params}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        assert "error" not in wait_for(lambda: self._replies.get(key)), self._replies[key]

    def enter(self, words, session=None):
        blocks = [{"type": "text", "text": words}]
        self._ask("session/prompt", sessionId=session or self.session, contentBlocks=blocks)

    def close(self):
        self.process.stdin.close()
        self.process.wait(60)


class ClaudeCode(Host):
    name, pattern = "claude-code", "node_modules/@anthropic-ai/*/claude"
    transcripts = ".claude/projects"

    def configure(self):
        home = self.island.home
        trusted = {str(self.island.project): {"hasTrustDialogAccepted": True}}
        (home / ".claude.json").write_text(json.dumps({"hasCompletedOnboarding": True, "projects": trusted}))
        (home / ".claude").mkdir()
        allowed = ["Bash", "Agent", "mcp__duebook__cron_create", "mcp__duebook__schedule_create"]
        (home / ".claude/settings.json").write_text(json.dumps({"permissions": {"allow": allowed}}))
        self.island.env |= {"ANTHROPIC_BASE_URL": self.island.url, "ANTHROPIC_AUTH_TOKEN": "made-up"}
        self.island.env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "ENABLE_TOOL_SEARCH": "false"}

    def shell(self, command):
        return Call("Bash", {"command": command})

    def delegate(self, words):
        return Call("Agent", {"description": "Help", "prompt": words, "subagent_type": "general-purpose"})

    def open(self, session=None):
        which = ["--resume", session] if session else []
        before = self._connections()
        window = Terminal(self.island, self.program(), "--permission-mode", "manual", *which)
        window.expect("manual mode on")
        # It takes prompts before its MCP servers are up.
        wait_for(lambda: self._connections() > before)
        return window

    def consent(self, window):
        window.expect("Let Duebook run this command")
        time.sleep(1)  # It drops keys that come just as a dialog opens.
        window.press("\r")
        return "at its prompt"

    def _connections(self):
        logs = self.island.home.glob(".cache/claude-cli-nodejs/*/mcp-logs-duebook/*")
        return sum(log.read_text().count("Successfully connected") for log in logs)

    def once(self, words):
        return self.island.run("env", _AWAITING_TOOLS, self.program(), "--print", words)

    def once_unable_to_write(self, words):
        return self.island.run(
            "env", _AWAITING_TOOLS, self.program(), "--print", "--disallowedTools", "Bash", "--", words
        )


class StockClaudeCode(ClaudeCode):
    """With no rule but those of `duebook setup`."""

    def configure(self):
        super().configure()
        (self.island.home / ".claude/settings.json").unlink()


class ClaudeStream(ClaudeCode):
    """As editors and the Agent SDK run it."""

    consent = Host.consent

    def open(self, session=None):
        which = ["--resume", session] if session else []
        before = self._connections()
        formats = ["--print", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True}
        window = ClaudePipe(self.island.start(self.program(), *formats, *which, **pipes))
        wait_for(lambda: self._connections() > before)
        return window


class ClaudePipe:
    def __init__(self, process):
        self.process = process

    def enter(self, words):
        message = {"type": "user", "message": {"role": "user", "content": words}}
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def close(self):
        self.process.stdin.close()
        self.process.wait(60)


class Codex(Host):
    name, pattern = "codex", "codex_cli_bin/bin/codex"
    transcripts = ".codex/sessions"
    background = MappingProxyType({"yield_time_ms": 250})
    options = ("--no-daemon",)
    trusts_hooks = True

    def configure(self):
        self.config = self.island.home / ".codex/config.toml"
        self.config.parent.mkdir()
        self.config.write_text(
            f"""model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
approval_policy = "never"
sandbox_mode = "danger-full-access"
analytics.enabled = false

[model_providers.scripted]
name = "scripted"
base_url = "{self.island.url}/v1"
wire_api = "responses"

[projects."{self.island.project}"]
trust_level = "trusted"
"""
        )

    def shell(self, command):
        return Call("exec_command", {"cmd": command, "yield_time_ms": 30_000})

    def delegate(self, words):
        return Call("spawn_agent", {"message": words})

    def open(self, session=None):
        is_trusted = "trusted_hash" in self.config.read_text()
        which = ["resume", session] if session else []
        window = Terminal(self.island, self.program(), *self.options, *which)
        if not is_trusted:
            window.expect("Trust all and continue")
            time.sleep(2)  # It drops keys that come just as a dialog opens.
            window.enter("2" if self.trusts_hooks else "3")
        window.expect("scripted default")
        return window

    def once(self, words):
        return self.island.run(self.program(), "exec", "--skip-git-repo-check", words)

    def once_unable_to_write(self, words):
        approved = ("--config", 'mcp_servers.duebook.default_tools_approval_mode="approve"')
        options = ("--skip-git-repo-check", "--sandbox", "read-only", *approved)
        return self.island.run(self.program(), "exec", *options, words)


class StockCodex(Codex):
    """With its own sandbox and approvals."""

    def configure(self):
        super().configure()
        kept = [
            line
            for line in self.config.read_text().splitlines(True)
            if not line.startswith(("approval", "sandbox"))
        ]
        self.config.write_text("".join(kept))

    def consent(self, window):
        """It asks about the tool, but not so that Duebook can know that it did."""
        window.expect("Allow")
        time.sleep(2)
        window.press("\r")
