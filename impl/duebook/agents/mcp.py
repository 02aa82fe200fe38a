"""The agent tools over MCP's stdio transport. Importing this takes a second, so only a server does."""

import json
import signal
import threading
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import anyio
import anyio.to_thread
from mcp import types
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from duebook.agents import tools
from duebook.agents.tools.arguments import as_object
from duebook.book import Book
from duebook.errors import Refused

CallerOf = Callable[[dict[str, Any], dict[str, Any]], tools.Caller]
"""Given a call's arguments and its `_meta`. It may remove from the arguments what the host put there, or refuse."""

INSTRUCTIONS = (
    "Schedule prompts that come back to this conversation later, in place of sleeping or polling. "
    "They arrive as messages that start with [CRON FIRE] or [SCHEDULE REMINDER]."
)


def serve(book: Book, caller_of: CallerOf, offered: list[tools.Tool]) -> None:
    """Answer until standard input ends. It holds no lease."""
    listed = [
        types.Tool(
            name=tool.name,
            description=tool.description,
            input_schema=tool.schema,
            annotations=types.ToolAnnotations(read_only_hint=tool.read_only),
        )
        for tool in offered
    ]

    def answer(name: str, arguments: dict[str, Any], meta: dict[str, Any]) -> tools.Reply:
        try:
            return tools.call(book, caller_of(arguments, meta), name, arguments)
        except Exception as problem:
            return tools.refusal(problem)

    async def list_tools(context: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listed)

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        meta = dict((context.params or {}).get("_meta") or {})
        return _result(
            await anyio.to_thread.run_sync(answer, params.name, dict(params.arguments or {}), meta)
        )

    # The low-level server leaves arguments to the handler, so a model gets our refusals and not a validator's.
    server: Server[Any] = Server(
        "duebook",
        version=version("duebook"),
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )

    server.middleware.append(_decode_arguments)

    async def run() -> None:
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    # The SDK reads on a thread that no exception reaches. Ending at once is safe, as every change is on disk.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    anyio.run(run)


async def _decode_arguments(ctx: ServerRequestContext[Any], call_next: CallNext) -> HandlerResult:
    """Some hosts pass on a model's arguments as JSON text, which the SDK would refuse as a malformed request."""
    if ctx.method != "tools/call" or not ctx.params:
        return await call_next(ctx)
    try:
        arguments = as_object("A tool", ctx.params.get("arguments"))
    except Refused as problem:
        return _result(tools.refusal(problem))
    return await call_next(replace(ctx, params={**ctx.params, "arguments": arguments}))


def _result(reply: tools.Reply) -> types.CallToolResult:
    text = tools.reply_text(reply)
    content: list[types.ContentBlock] = [types.TextContent(text=text)]
    return types.CallToolResult(
        content=content, structured_content=json.loads(text), is_error=not reply["ok"]
    )
