"""A LangGraph agent with Duebook's tools. `model` stands in for a language model: replace it with yours."""

import asyncio
import json

from assistant import tools_of
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition


async def model(state: MessagesState, config: RunnableConfig) -> MessagesState:
    """With a real model: `await llm.bind_tools(tools_of(user, thread).schemas()).ainvoke(state["messages"])`."""
    first, last = state["messages"][0].text, state["messages"][-1]
    if isinstance(last, ToolMessage):
        reply = json.loads(last.text)
        answer = AIMessage("I will." if "next_fire" in reply else f"It is morning in {reply['time_zone']}.")
    elif last.text.startswith("[SCHEDULE REMINDER]"):
        answer = AIMessage(f"You asked: {first}.")
    elif last.text.startswith("Remind me"):
        arguments = {"prompt": last.text, "after_seconds": 1}
        answer = AIMessage("", tool_calls=[{"name": "schedule_create", "args": arguments, "id": "1"}])
    else:
        answer = AIMessage("", tool_calls=[{"name": "current_time", "args": {}, "id": "1"}])
    return {"messages": [answer]}


async def tools(state: MessagesState, config: RunnableConfig) -> MessagesState:
    call_tool, replies = tools_of(*config["configurable"]["whose"]).call, []
    for call in state["messages"][-1].tool_calls:
        reply = await asyncio.to_thread(call_tool, call["name"], call["args"])
        replies.append(ToolMessage(json.dumps(reply), tool_call_id=call["id"]))
    return {"messages": replies}


builder = StateGraph(MessagesState).add_node(model).add_node(tools)
builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
graph = builder.compile(checkpointer=InMemorySaver())  # A real server keeps its threads in a database.


async def turn(user: str, thread: str, text: str) -> str:
    config = {"configurable": {"thread_id": json.dumps([user, thread]), "whose": (user, thread)}}
    return (await graph.ainvoke({"messages": [("user", text)]}, config))["messages"][-1].text
