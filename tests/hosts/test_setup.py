import contextlib
import io
import json
import os
import sys
import tomllib
from types import SimpleNamespace

import pytest
import yaml

from duebook.agents.hosts.adapter import HOMES, Adapter, folder_of
from duebook.agents.hosts.health import health
from duebook.cli import main

THEIR_HOOK = {"matcher": "Bash", "hooks": [{"type": "command", "command": "audit é"}]}
THEIRS = {
    "dsh": {
        ".dsh/cordis.patch.yml": "# mine\n- id: tools   # why\n  disabled: !!js a === 'b'\n\n# the end\n"
    },
    "claude-code": {
        ".claude/settings.json": json.dumps(
            {"hooks": {"PostToolUse": [THEIR_HOOK]}, "permissions": {"allow": ["Bash"]}, "model": "m"},
            indent=4,
            ensure_ascii=False,
        ),
        ".claude.json": '{\n\t"mcpServers": {\n\t\t"other": {\n\t\t\t"token": "s3cret"\n\t\t}\n\t},\n'
        '\t"half": "\\ud83d"\n}\n',
    },
    "codex": {
        ".codex/config.toml": "# mine\nmodel = 'm'   # why\n\n"
        "[mcp_servers.other]\ncommand = 's3cret'\n\n[tui]\na = 1\n",
        ".codex/hooks.json": json.dumps({"hooks": {"Stop": [THEIR_HOOK]}}, indent=2, ensure_ascii=False),
    },
}
every_host = pytest.mark.parametrize("host", HOMES)


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "a user's home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", str(tmp_path))  # so that no host of this machine is asked for its version
    monkeypatch.setenv("DUEBOOK_STORE", str(tmp_path / "book.db"))
    for variable, _ in HOMES.values():
        monkeypatch.delenv(variable, raising=False)
    return home


def setup(*arguments, code=0):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as ended:
        main(["setup", *arguments])
    assert ended.value.code == code, err.getvalue()
    return SimpleNamespace(stdout=out.getvalue(), stderr=err.getvalue())


def files(home):
    return {str(p.relative_to(home)): p.read_bytes().decode() for p in home.rglob("*") if p.is_file()}


def write(home, texts):
    for name, text in texts.items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_bytes(text.encode())


@every_host
@pytest.mark.parametrize("spelling", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_remove_gives_back_the_users_files_byte_for_byte(home, host, spelling):
    theirs = {name: spelling(text) for name, text in THEIRS[host].items()}
    write(home, theirs)
    setup(host)
    assert all("duebook" in files(home)[name] for name in theirs)
    setup(host, "--remove")
    assert files(home) == theirs


@every_host
def test_remove_leaves_no_file_in_a_home_that_was_empty(home, host):
    setup(host)
    assert health(host).installed
    setup(host, "--remove")
    assert files(home) == {}
    assert not health(host).installed


@every_host
def test_a_second_run_changes_nothing(home, host):
    write(home, THEIRS[host])
    setup(host)
    once = files(home)
    assert json.loads(setup(host, "--json").stdout)["changes"] == []
    assert files(home) == once


@every_host
def test_dry_run_shows_each_change_and_makes_none(home, host):
    write(home, THEIRS[host])
    shown = setup(host, "--dry-run").stdout
    assert files(home) == THEIRS[host]
    assert all(name in shown for name in THEIRS[host])
    assert "duebook.agents.hosts" in shown
    assert "s3cret" not in shown


@pytest.mark.parametrize(
    ("host", "name", "text"),
    [
        ("dsh", ".dsh/cordis.patch.yml", "- id: [unclosed\n"),
        ("dsh", ".dsh/cordis.patch.yml", "id: not a list\n"),
        ("dsh", ".dsh/cordis.patch.yml", "[" * 5000),
        ("claude-code", ".claude/settings.json", '{"a": 1,}'),
        ("claude-code", ".claude/settings.json", '{"hooks": []}'),
        ("claude-code", ".claude/settings.json", '{"hooks": {"Stop": "say done"}}'),
        ("claude-code", ".claude.json", "[]"),
        ("claude-code", ".claude.json", '{"mcpServers": {"duebook": {"command": "mine"}}}'),
        ("codex", ".codex/config.toml", "model = \n"),
        ("codex", ".codex/config.toml", "a = 1\na = 2\n"),
        ("codex", ".codex/config.toml", "mcp_servers = 3\n"),
    ],
    ids=lambda value: value[:30],
)
def test_a_file_that_cannot_be_edited_is_refused_and_nothing_is_written(home, host, name, text):
    write(home, {name: text})
    assert name in setup(host, code=2).stderr
    assert files(home) == {name: text}


@pytest.mark.parametrize(
    "text",
    [
        "[]\n",
        "# mine\n[]\n",
        '[{"id": "a"}]',
        "  - id: a\n",
        "---\n- id: a\n...\n",
        "- id: a\n  b: |\n    c\n",
    ],
)
def test_the_plugin_joins_a_patch_list_in_any_style(home, text):
    write(home, {".dsh/cordis.patch.yml": text})
    setup("dsh")
    *theirs, ours = yaml.safe_load(files(home)[".dsh/cordis.patch.yml"])
    assert theirs == yaml.safe_load(text)
    assert os.path.isfile(ours["insert"][0]["name"])
    setup("dsh", "--remove")
    assert files(home) == {".dsh/cordis.patch.yml": text}


@pytest.mark.parametrize(
    "text", ["mcp_servers = { a = { command = 'x' } }\n", "mcp_servers.a.command = 'x'\nb = 1\n[c]\nd = 2"]
)
def test_the_server_joins_a_toml_table_in_any_style(home, text):
    write(home, {".codex/config.toml": text})
    setup("codex")
    settings = tomllib.loads(files(home)[".codex/config.toml"])
    assert settings["mcp_servers"].pop("duebook")["command"] == sys.executable
    assert settings.pop("mcp_optional_startup_grace_ms") > 1000
    assert settings == tomllib.loads(text)


def test_a_linked_file_stays_a_link_and_keeps_its_mode(home):
    write(home, {"dotfiles/config.toml": "a = 1\n", ".codex/hooks.json": "{}"})
    (home / "dotfiles/config.toml").chmod(0o640)
    (home / ".codex/config.toml").symlink_to(home / "dotfiles/config.toml")
    setup("codex")
    assert (home / ".codex/config.toml").is_symlink()
    assert "duebook" in files(home)["dotfiles/config.toml"]
    assert (home / "dotfiles/config.toml").stat().st_mode & 0o777 == 0o640


@every_host
def test_the_store_is_recorded_whole_and_jobs_are_off_unless_asked_for(home, host, monkeypatch):
    monkeypatch.chdir(home.parent)
    setup(host, "--store", "here.db")
    adapter = Adapter.read(folder_of(host))
    assert (adapter.store, adapter.allow_jobs) == (str(home.parent / "here.db"), False)
    setup(host, "--allow-jobs")
    assert Adapter.read(folder_of(host)).allow_jobs


def test_a_stores_password_is_not_shown(home):
    shown = setup("codex", "--store", "postgresql://me:hunter2@127.0.0.1/book", "--dry-run").stdout
    assert "127.0.0.1/book" in shown
    assert "hunter2" not in shown


@pytest.mark.parametrize("login", ["me:a/hunter2", "me:a@hunter2"])
def test_a_dry_run_refuses_a_malformed_url_and_shows_none_of_it(home, login):
    url = f"postgresql://{login}@127.0.0.1/book"
    refused = setup("codex", "--store", url, "--dry-run", code=2)
    assert "USER:PASSWORD@HOST" in refused.stderr
    assert "hunter2" not in refused.stdout + refused.stderr
    assert "hunter2" not in setup("codex", "--store", url, "--remove", "--json").stdout


@every_host
def test_a_hosts_home_variable_is_followed(home, host, monkeypatch):
    monkeypatch.setenv(HOMES[host][0], str(home / "elsewhere"))
    setup(host)
    assert {name.split("/")[0] for name in files(home)} == {"elsewhere"}


def test_hooks_of_an_installation_that_moved_are_replaced(home):
    setup("claude-code")
    fresh = files(home)
    write(
        home,
        {name: fresh[name].replace(sys.executable, "/gone/python") for name in fresh if "SKILL" not in name},
    )
    assert "/gone/python" in health("claude-code").problems[0]
    setup("claude-code")
    assert files(home) == fresh


def test_health_names_a_file_that_lost_the_adapter(home):
    setup("claude-code")
    assert health("claude-code").problems == ()
    write(home, {".claude/settings.json": "{}"})
    assert "settings.json" in health("claude-code").problems[0]


@pytest.mark.parametrize(
    ("host", "name", "text"),
    [
        ("claude-code", ".claude/settings.json", None),
        ("claude-code", ".claude/settings.json", "{"),
        ("codex", ".codex/config.toml", None),
        ("codex", ".codex/hooks.json", "{}"),
    ],
)
def test_health_names_a_spoilt_file_of_another_installations_adapter(home, monkeypatch, host, name, text):
    setup(host)
    monkeypatch.setattr(sys, "executable", "/another/bin/python")
    assert name not in "".join(health(host).problems)
    (home / name).unlink() if text is None else (home / name).write_text(text)
    assert name in health(host).problems[0]


def test_health_says_that_codex_has_yet_to_trust_the_hooks(home):
    setup("codex")
    assert health("codex").problems and health("codex").remedy == "Trust them in Codex's /hooks."


def test_the_remedy_for_a_broken_adapter_keeps_its_options(home):
    setup("claude-code", "--allow-jobs")
    write(home, {".claude/settings.json": "{}"})
    found = health("claude-code")
    assert found.remedy.endswith(f"duebook setup claude-code --store {found.store} --allow-jobs")


def allowed(home):
    return json.loads(files(home)[".claude/settings.json"])["permissions"]["allow"]


def test_remove_keeps_the_allow_rules_that_the_user_wrote(home):
    theirs = ["mcp__duebook__cron_list", "mcp__duebook__cron_create", "Bash"]
    write(home, {".claude/settings.json": json.dumps({"permissions": {"allow": theirs}})})
    setup("claude-code")
    setup("claude-code", "--allow-jobs")
    assert "mcp__duebook__cron_report" in allowed(home)
    setup("claude-code", "--remove")
    assert allowed(home) == theirs


def test_an_adapter_of_the_first_release_works_and_names_its_upgrade(home):
    setup("claude-code", "--allow-jobs")
    record, settings = (json.loads(files(home)[f".claude/{n}.json"]) for n in ("duebook/adapter", "settings"))
    record = {name: record[name] for name in ("host", "store", "allow_jobs", "hung_after_ms", "python")}
    del settings["permissions"]["allow"][5:]
    write(
        home,
        {".claude/duebook/adapter.json": json.dumps(record), ".claude/settings.json": json.dumps(settings)},
    )
    found = health("claude-code")
    assert found.problems == () and found.upgrade.endswith("--allow-jobs")
    setup("claude-code")
    assert health("claude-code").upgrade is None
    setup("claude-code", "--remove")
    assert files(home) == {}


@pytest.mark.parametrize(("version", "is_old"), [("2.1.99", True), ("2.1.358", False), ("10.0.0", False)])
def test_a_host_that_is_too_old_is_named_by_setup_and_by_status(home, version, is_old):
    (program := home.parent / "claude").write_text(f"#!/bin/sh\necho '{version} (Claude Code)'\n")
    program.chmod(0o700)
    assert ("2.1.358 or later" in setup("claude-code").stderr) == is_old
    assert bool(health("claude-code").problems) == is_old


@pytest.mark.skipif(sys.platform != "linux", reason="stands in for systemctl")
def test_setup_offers_a_worker_and_installs_one_if_asked(home, monkeypatch):
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    (program := home.parent / "systemctl").write_text(f'#!/bin/sh\necho "$@" >> "{home.parent}/asked"\n')
    program.chmod(0o700)
    assert "duebook service --install" in setup("dsh").stdout
    assert not (home.parent / "asked").exists()
    assert json.loads(setup("dsh", "--service", "--store", str(home / "other.db"), "--json").stdout)[
        "changes"
    ]
    assert "enable" in (home.parent / "asked").read_text()
    assert "other.db" in (home / ".config/systemd/user/duebook.service").read_text()
