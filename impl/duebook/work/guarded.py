"""What a sandbox keeps from a command: the ways to its store and, from an agent's, the host's keys and settings."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress

from duebook.process.sandbox_strict import Strict
from duebook.process.start import Guarded
from duebook.store.base import Store
from duebook.store.location import is_postgres

_USUAL_SOCKET_FOLDERS = ("/var/run/postgresql", "/tmp")

_MODEL_KEY = re.compile(
    r"(ANTHROPIC|CLAUDE|CODEX|DSH|DEEPSEEK|OPENAI|AZURE_OPENAI|OPENROUTER|GEMINI|MISTRAL|GROQ|XAI|MOONSHOT|KIMI|ZAI"
    r"|DASHSCOPE|MINIMAX|TOGETHER|FIREWORKS|CEREBRAS|LITELLM|OLLAMA)_.*(KEY|TOKEN|SECRET|HEADERS|SOCKET).*"
    r"|GOOGLE_API_KEY|AWS_BEARER_TOKEN_BEDROCK"
)
# For each host: the variable that names its home, the home's usual name, and the files there that may hold a key.
_KEY_FILES = (
    (
        "CLAUDE_CONFIG_DIR",
        ".claude",
        (".credentials.json", "settings.json", ".claude.json", "../.claude.json"),
    ),
    ("CODEX_HOME", ".codex", ("auth.json", ".credentials.json", "config.toml", ".env")),
    ("DSH_HOME", ".dsh", (".credentials.yaml", ".env")),
)
_RUN_LATER = (".git/hooks", ".git/config", ".claude", ".codex", ".dsh", ".agents", ".mcp.json")
"""In a project, what a host or git would obey later, outside the sandbox."""


def guarded_paths(store: Store) -> Guarded:
    """Keep the store open while the command runs: SQLite removes -wal and -shm when its last user leaves."""
    if is_postgres(store.location):
        files = [path for path in _ways_into_postgres(store.location) if os.path.exists(path)]
    else:
        # SQLite would play a forged -journal back into the database.
        files = [store.location + suffix for suffix in ("", "-wal", "-shm", "-journal", "-ids")]
    return Guarded(tuple(sorted(set(map(os.path.realpath, files)))), (os.path.realpath(store.lock_folder),))


def strictly(guarded: Guarded, env: Mapping[str, str], cwd: str, *, watches: bool) -> Strict:
    """`guarded`, and what an agent's command is kept from besides."""
    keys = [
        os.path.realpath(os.path.join(home, name))
        for variable, usual, names in _KEY_FILES
        for home in {env.get(variable), os.path.join(env.get("HOME") or os.path.expanduser("~"), usual)}
        for name in (*names, "duebook/adapter.json")
        if home
    ]
    own = os.path.realpath(cwd)
    obeyed = [
        os.path.realpath(path) for name in _RUN_LATER if os.path.exists(path := os.path.join(own, name))
    ]
    files = tuple(sorted({*guarded.files, *filter(os.path.isfile, keys)}))
    return Strict(files, guarded.folders, own, tuple(obeyed), watches)


def without_model_keys(env: Mapping[str, str]) -> dict[str, str]:
    """Codex's settings can name any variable as a provider's key."""
    config = os.path.join(env.get("CODEX_HOME") or os.path.expanduser("~/.codex"), "config.toml")
    named = []
    with suppress(OSError), open(config, errors="replace") as file:
        named = re.findall(r"""\benv_key\s*=\s*["'](\w+)""", file.read())
    return {
        name: value for name, value in env.items() if not _MODEL_KEY.fullmatch(name) and name not in named
    }


def _ways_into_postgres(location: str) -> list[str]:
    """libpq's files of credentials, and the server's sockets, which may admit this user with no password."""
    from psycopg.conninfo import conninfo_to_dict

    from duebook.store.postgres.url import parse_url

    given = conninfo_to_dict(parse_url(location).conninfo)

    def setting(name: str, default: str) -> str:
        return str(given.get(name) or os.environ.get("PG" + name.upper()) or os.path.expanduser(default))

    folders = [host for host in setting("host", "").split(",") if os.path.isabs(host)]
    return [
        setting("passfile", "~/.pgpass"),
        setting("servicefile", "~/.pg_service.conf"),
        setting("sslkey", "~/.postgresql/postgresql.key"),
        *(
            os.path.join(folder, f".s.PGSQL.{port or 5432}")
            for folder in (*folders, *_USUAL_SOCKET_FOLDERS)
            for port in setting("port", "").split(",")
        ),
    ]
