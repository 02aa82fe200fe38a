"""`duebook mcp`, driven over stdio by the SDK's own client."""

import asyncio
import json
import signal
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters

import duebook
from support.jobs import until

MONITOR = {"prompt": "look", "every_seconds": "600", "max_duration_seconds": 7200, "cron": None}


@asynccontextmanager
async def connected(store, *options, mode="auto", **settings):
    words = ["-m", "duebook", "--store", store, "mcp", *options]
    async with Client(
        StdioServerParameters(command=sys.executable, args=words, **settings), mode=mode
    ) as client:

        async def call(name, meta=None, **arguments):
            result = await client.call_tool(name, arguments, meta=meta)
            reply = json.loads(result.content[0].text)
            assert (result.structured_content, result.is_error) == (reply, not reply["ok"])
            called.add(name)
            return reply

        called = set()
        yield client, call, called


def hosted(book):
    return {holder.session for holder in book._engine.holders() if holder.kind == "host"}


@pytest.mark.parametrize(("version", "mode"), [("2025-06-18", "legacy"), ("2026-07-28", "auto")])
def test_a_client_drives_every_tool(real_book, store, cli, tmp_path, monkeypatch, sandbox, version, mode):
    # The client has no option for the version that its handshake asks for.
    monkeypatch.setattr("mcp.client.session.LATEST_HANDSHAKE_VERSION", "2025-06-18")

    offered = duebook.Tools(real_book, "s1", allow_jobs=True).schemas()

    async def main():
        server = connected(store, "--session", "s1", "--allow-jobs", mode=mode, cwd=tmp_path)
        async with server as (client, call, called):
            assert (client.protocol_version, hosted(real_book)) == (version, {"s1"})
            listed = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
            assert listed == {each["name"]: each["input_schema"] for each in offered}

            task = await call("cron_create", **MONITOR)
            assert (task["rule_human"], task.get("warnings")) == ("every 10m", None)
            assert (await call("schedule_pause", id="1"))["status"] == "paused"
            assert (await call("schedule_resume", id=1))["status"] == "scheduled"
            assert (await call("schedule_edit", id=1, every_seconds=120))["rule_human"] == "every 2m"
            fire_id = (await call("schedule_trigger", id=1))["fire_id"]
            assert [fire["id"] for fire in cli("inbox", "--session", "s1", "--json")] == [fire_id]
            assert (await call("cron_delete", id=1))["deleted"]
            report = await call("cron_report", task_id=1, fire_id=fire_id, status="completed", summary="绿")
            assert report["archived"]
            assert (await call("cron_list", include_ended="true"))["tasks"][0]["fires"][0]["summary"] == "绿"

            await call("schedule_create", prompt="p", after_seconds=0.01, job_spec='{"command": "pwd"}')
            until(lambda: real_book.schedule(2).state == "done")
            assert (await call("job_output", id=2))["output"] == f"{tmp_path}\n"
            real_book.add(duebook.Prompt("s1", "half \ud800"), after="1h")
            assert (await call("schedule_list"))["schedules"][0]["prompt"] == "half ?"
            assert (await call("schedule_delete", id=3))["deleted"]
            assert (await call("schedule_delete", id=3))["code"] == "schedule_not_found"
            assert (await call("schedule_snooze", id=1, after_seconds=600))["snoozed"] == 1
            assert (await call("current_time"))["weekday"].endswith("day")
            assert called == set(listed)

            assert (await call("cron_create"))["code"] == "invalid_prompt"
            assert (await call("cron_create", **MONITOR, attach=[7]))["code"] == "invalid_arguments"
            assert (await call("cron_create", **MONITOR, period=5))["code"] == "unknown_parameter"
            assert (await call("cron_make"))["code"] == "unknown_tool"

    asyncio.run(main())
    assert hosted(real_book) == set()


def test_the_host_can_name_the_session_of_each_call(real_book, store, tmp_path):
    async def main():
        async with connected(store, "--dedicated", "cat > $DUEBOOK_SESSION", cwd=tmp_path) as (_, call, _):
            assert "--session" in (await call("cron_list"))["error"]
            assert (await call("cron_list", {"threadId": ["a"]}))["code"] == "invalid_name"
            task = await call("cron_create", {"threadId": "a"}, **MONITOR, attach="new")
            assert (await call("cron_list", {"threadId": "b"}))["tasks"] == []
            assert hosted(real_book) == {"a", "b"}
            waiting = await call("cron_create", {"threadId": "a"}, **MONITOR, check_command="true")
            assert waiting["status"] == "awaiting_approval"
            await call("schedule_trigger", {"threadId": "a"}, id=1)
            until(lambda: real_book.fire(1).state == "delivered")
            return task["session"]

    assert (tmp_path / asyncio.run(main())).read_text().startswith("[CRON FIRE]\ntask_id: 1\n")


def test_only_protocol_is_printed_and_arguments_may_be_json_text(store, monkeypatch):
    monkeypatch.setenv("DUEBOOK_SESSION", "from the environment")
    command = [sys.executable, "-m", "duebook", "--store", store, "mcp"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def ask(method, **params):
            print(
                json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=server.stdin
            )
            server.stdin.flush()
            return json.loads(server.stdout.readline())["result"]

        ask(
            "initialize",
            protocolVersion="2025-06-18",
            capabilities={},
            clientInfo={"name": "t", "version": "1"},
        )
        print('{"jsonrpc": "2.0", "method": "notifications/initialized"}', file=server.stdin)
        made = ask("tools/call", name="cron_create", arguments=json.dumps(MONITOR))
        assert made["structuredContent"]["created_by"] == "from the environment"
        refused = ask("tools/call", name="cron_list", arguments=[1])
        assert (refused["isError"], refused["structuredContent"]["code"]) == (True, "invalid_arguments")
        assert not ask("tools/call", name="cron_list")["isError"]
        assert server.communicate()[0] == ""
    assert server.returncode == 0


def test_the_tools_need_no_sdk():
    script = "import sys, duebook; duebook.Tools.schemas(); duebook.Inbox; sys.exit('mcp' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", script]) == 0


def test_ctrl_c_ends_a_server_whose_input_stays_open(tmp_path):
    command = [sys.executable, "-m", "duebook", "--store", tmp_path / "app.db", "mcp", "--session", "s1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        server.stdin.flush()
        assert json.loads(server.stdout.readline())["id"] == 1
        server.send_signal(signal.SIGINT)
        assert server.wait(30) == -signal.SIGINT
