"""What the server and its task know of the agent, whichever framework it is built on."""

import importlib
import os
from functools import cache

import duebook

ZONES = {"ann": "Europe/London", "bob": "Asia/Shanghai"}


@cache
def book() -> duebook.Book:
    return duebook.open()


def tools_of(user: str, thread: str) -> duebook.Tools:
    """The server names the user and the thread, and the model never can."""
    return duebook.Tools(book().for_owner(user), thread, time_zone=ZONES[user])


async def turn(user: str, thread: str, text: str) -> str:
    """The agent's answer. A real application has one framework, and imports its `turn`."""
    agent = importlib.import_module(f"on_{os.environ.get('FRAMEWORK', 'langgraph')}")
    return await agent.turn(user, thread, text)
