"""A scripted model server that speaks Anthropic Messages and OpenAI Responses, both as event streams."""

import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

SCRIPT = re.compile(r"(?:script|prompt)-[0-9a-f]{8}")
_UNREAD = "[DUEBOOK UNREAD]"
"""It quotes earlier prompts, which are not thereby said again."""


class Call(NamedTuple):
    """One step of a script. The model calls the host's tool whose name ends in `tool`."""

    tool: str
    arguments: dict


class Item(NamedTuple):
    kind: str  # "input", "call", "result" or "answer"
    text: str


class Model:
    """Plays the script that a conversation named last, a step a request, and then answers "done"."""

    def __init__(self, listener):
        self.requests = []
        self.bodies = []
        self.posted = []  # to /phone, which stands for a notification target
        self._scripts = {}
        self._server = ThreadingHTTPServer(listener.getsockname(), _Handler, bind_and_activate=False)
        self._server.socket.close()
        self._server.socket = listener
        self._server.model = self
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def script(self, *steps):
        """The words that make the model take these steps."""
        name = f"script-{uuid.uuid4().hex[:8]}"
        self.script_for(name, *steps)
        return name

    def script_for(self, prompt, *steps):
        self._scripts[prompt] = steps

    def conversation(self, words):
        """The newest request of the conversation in which `words` were said."""
        said = [
            items
            for items in self.requests
            if any(k == "input" and words in t and _UNREAD not in t for k, t in items)
        ]
        return said[-1] if said else []

    def next_step(self, items):
        self.requests.append(items)
        calls = 0
        for kind, text in reversed(items):
            if kind == "answer":
                break
            calls += kind == "call"
            is_request = kind == "input" and _UNREAD not in text
            if is_request and (names := [n for n in SCRIPT.findall(text) if n in self._scripts]):
                steps = self._scripts[names[-1]]
                return steps[calls] if calls < len(steps) else None
        return None


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.split("?")[0]
        if path == "/phone":
            self.server.model.posted.append(body)
            self.send_response(200)
            self.end_headers()
            return
        if not path.endswith(("/messages", "/responses")):
            self.send_error(404)
            return
        read, write = (_read_messages, _messages) if "messages" in body else (_read_responses, _responses)
        model = self.server.model
        model.bodies.append(body)
        # A request with no tools is the host's own, such as for a title.
        step = model.next_step(list(read(body))) if body.get("tools") else None
        stream = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in write(body, step))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(stream.encode())


def _text(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def _read_messages(body):
    for message in body["messages"]:
        content = message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "text":
                yield Item("answer" if message["role"] == "assistant" else "input", block["text"])
            elif block["type"] == "tool_use":
                yield Item("call", block["name"])
            elif block["type"] == "tool_result":
                yield Item("result", _text(block.get("content", "")))


def _read_responses(body):
    for item in body["input"]:
        if item.get("type", "message") == "message":
            yield Item("answer" if item["role"] == "assistant" else "input", _text(item["content"]))
        elif item["type"] == "function_call":
            yield Item("call", item["name"])
        elif item["type"] == "function_call_output":
            yield Item("result", _text(item["output"]))


def _named(body, ending):
    """How the host spells the tool, as the fields of a call."""
    for tool in body["tools"]:
        for inner in tool.get("tools", []):
            if inner["name"].endswith(ending):
                return {"namespace": tool["name"], "name": inner["name"]}
        if tool.get("name", "").endswith(ending):
            return {"name": tool["name"]}
    return {"name": ending}


def _messages(body, step):
    key = uuid.uuid4().hex
    usage = {"input_tokens": 1, "output_tokens": 1}
    if step:
        block = {"type": "tool_use", "id": f"toolu_{key}", "input": {}, **_named(body, step.tool)}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "done"}
    message = {"id": f"msg_{key}", "type": "message", "role": "assistant", "model": body["model"]}
    return [
        {"type": "message_start", "message": {**message, "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use" if step else "end_turn"},
            "usage": usage,
        },
        {"type": "message_stop"},
    ]


def _responses(body, step):
    key = uuid.uuid4().hex
    if step:
        item = {"type": "function_call", "call_id": f"call_{key}", "arguments": json.dumps(step.arguments)}
        item |= _named(body, step.tool)
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "done"}]}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    return [
        {"type": "response.created", "response": {"id": f"resp_{key}"}},
        {"type": "response.output_item.done", "item": {"id": f"item_{key}", **item}},
        {"type": "response.completed", "response": {"id": f"resp_{key}", "usage": usage}},
    ]
