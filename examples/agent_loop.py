"""An agent loop that can schedule its own work.

    python examples/agent_loop.py [STORE]

`model` stands in for a language model: replace it with a call to yours, and pass it `tools.schemas()`.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import duebook

Message = dict[str, Any]


def model(messages: list[Message], schemas: list[dict[str, Any]]) -> Message:
    """Answers with text, or with a tool call."""
    last = messages[-1]
    if last["role"] == "tool":
        return {"text": f"I will remind you at {json.loads(last['text'])['next_fire']}."}
    if last["text"].startswith("[SCHEDULE REMINDER]"):
        return {"text": "Your tea is ready."}
    return {
        "tool": "schedule_create",
        "arguments": {"prompt": "Say that the tea is ready.", "after_seconds": 1},
    }


def hear(messages: list[Message], role: str, text: str) -> None:
    messages.append({"role": role, "text": text})
    print(f"{role}: {text}")


def turn(messages: list[Message], tools: duebook.Tools, inbox: duebook.Inbox) -> None:
    while "tool" in (answer := model(messages, tools.schemas())):
        hear(messages, "tool", json.dumps(tools.call(answer["tool"], answer["arguments"])))
        # Between tool calls only steers arrive. Follow-ups wait for the end of the turn.
        with inbox.receive(timeout=0, boundary="step") as steers:
            for steer in steers:
                hear(messages, "user", steer.text)
    hear(messages, "assistant", answer["text"])


def main(store: str | Path) -> None:
    messages: list[Message] = []
    with duebook.open(store) as book, duebook.Inbox(book, "kitchen") as inbox:
        tools = duebook.Tools(book, "kitchen")
        hear(messages, "user", "Remind me about my tea in a second.")
        turn(messages, tools, inbox)
        while tools.schedule_list()["schedules"]:
            # Acknowledged when the block ends. If the program dies inside it, the same fire comes again.
            with inbox.receive() as prompts:
                for prompt in prompts:
                    hear(messages, "user", prompt.text)
            turn(messages, tools, inbox)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if len(sys.argv) > 1 else Path(scratch, "duebook.db"))
