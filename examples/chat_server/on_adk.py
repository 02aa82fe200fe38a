"""A Google ADK agent with Duebook's tools. `StandIn` stands in for a language model: replace it with yours."""

import asyncio
from collections.abc import AsyncGenerator
from functools import cache
from typing import Any

from assistant import book, tools_of
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import BaseTool, ToolContext
from google.genai import types

import duebook


class DuebookTool(BaseTool):
    def __init__(self, schema: dict[str, Any]) -> None:
        super().__init__(name=schema["name"], description=schema["description"])
        self.parameters = schema["input_schema"]

    def _get_declaration(self) -> types.FunctionDeclaration:
        return types.FunctionDeclaration(
            name=self.name, description=self.description, parameters_json_schema=self.parameters
        )

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> dict[str, Any]:
        tools = tools_of(tool_context.user_id, tool_context.session.id)
        return await asyncio.to_thread(tools.call, self.name, args)


class StandIn(BaseLlm):
    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        first, last = llm_request.contents[0].parts[0].text, llm_request.contents[-1].parts[0]
        if last.function_response:
            reply = last.function_response.response
            part = types.Part(
                text="I will." if "next_fire" in reply else f"It is morning in {reply['time_zone']}."
            )
        elif last.text.startswith("[SCHEDULE REMINDER]"):
            part = types.Part(text=f"You asked: {first}.")
        elif last.text.startswith("Remind me"):
            arguments = {"prompt": last.text, "after_seconds": 1}
            part = types.Part.from_function_call(name="schedule_create", args=arguments)
        else:
            part = types.Part.from_function_call(name="current_time", args={})
        yield LlmResponse(content=types.Content(role="model", parts=[part]))


@cache
def runner() -> Runner:
    tools = [DuebookTool(schema) for schema in duebook.Tools(book(), "any").schemas()]
    agent = LlmAgent(name="assistant", model=StandIn(model="stand-in"), tools=tools)
    sessions = InMemorySessionService()  # A real server keeps them in a database.
    return Runner(app_name="chat", agent=agent, session_service=sessions, auto_create_session=True)


async def turn(user: str, thread: str, text: str) -> str:
    message = types.Content(role="user", parts=[types.Part(text=text)])
    events = [each async for each in runner().run_async(user_id=user, session_id=thread, new_message=message)]
    return events[-1].content.parts[0].text
