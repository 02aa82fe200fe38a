"""A chat server in which one inbox wakes whichever thread a reminder is for.

    python examples/chat_server/server.py                  # with the agent of on_langgraph.py
    FRAMEWORK=adk python examples/chat_server/server.py    # with that of on_adk.py, on Google ADK

cron/ and tasks/ have a schedule of the application's own, whose task calls the same agent.
"""

import asyncio
import os
import tempfile
from collections import defaultdict
from pathlib import Path

from assistant import book, turn

import duebook


class Server:
    def __init__(self, inbox: duebook.AsyncInbox) -> None:
        self.inbox = inbox
        self.turns: defaultdict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)

    async def say(self, user: str, thread: str, text: str) -> None:
        """One turn. Meanwhile the thread's prompts wait and coalesce, and those of other threads go on."""
        with self.inbox.busy(thread, owner=user):
            async with self.turns[user, thread]:
                print(f"{user} {thread}: {await turn(user, thread, text)}")

    async def wake(self, prompt: duebook.Delivery) -> None:
        """If the server dies before it acknowledges, the same prompt comes again."""
        await self.say(prompt.owner or "", prompt.session, prompt.text)
        await self.inbox.acknowledge(prompt)


async def main() -> None:
    async with duebook.AsyncInbox(book(), sessions="chat:*") as inbox, asyncio.TaskGroup() as waking:
        server = Server(inbox)
        await server.say("ann", "chat:1", "Remind me about tea")
        await server.say("bob", "chat:1", "Remind me about the oven")
        await server.say("bob", "chat:2", "Remind me about the bus")
        awaited = 3  # A real server goes on for ever.
        while awaited:
            for prompt in await inbox.wait():
                waking.create_task(server.wake(prompt))
                awaited -= 1
    async with book().serving(Path(__file__).parent):
        (morning,) = book().schedules()
        fire = book().trigger(morning)  # rather than wait for the morning
        while (fire := book().fire(fire)).ended_at is None:
            await asyncio.sleep(0.05)
    print(f"{morning.key}: {fire.result or fire.error}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DUEBOOK_STORE"] = os.path.join(scratch, "duebook.db")
        with book():
            asyncio.run(main())
