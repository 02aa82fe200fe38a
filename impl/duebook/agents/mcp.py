"""The agent tools over MCP's stdio transport. Importing this takes a second, so only a server does."""

import json
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import anyio
import anyio.to_thread
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from duebook.agents import tools
from duebook.book.operations import Operations

CallerOf = Callable[[dict[str, Any], dict[str, Any]], tools.Caller]
"""Given a call's arguments and its `_meta`. It may remove from the arguments what the host put there, or refuse."""

INSTRUCTIONS = (
    "Schedule prompts that come back to this conversation later, in place of sleeping or polling. "
    "They arrive as messages that start with [CRON FIRE] or [SCHEDULE REMINDER]."
)


def serve(book: Operations, caller_of: CallerOf) -> None:
    """Answer until standard input ends. It holds no lease."""
    listed = [
        types.Tool(
            name=tool.name,
            description=tool.description,
            input_schema=tool.schema,
            annotations=types.ToolAnnotations(read_only_hint=tool.read_only),
        )
        for tool in tools.TOOLS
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
        reply = await anyio.to_thread.run_sync(answer, params.name, dict(params.arguments or {}), meta)
        text = tools.reply_text(reply)
        return types.CallToolResult(
            content=[types.TextContent(text=text)],
            structured_content=json.loads(text),
            is_error=not reply["ok"],
        )

    # The low-level server leaves arguments to the handler, so a model gets our refusals and not a validator's.
    server: Server[Any] = Server(
        "duebook",
        version=version("duebook"),
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )

    async def run() -> None:
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    anyio.run(run)
