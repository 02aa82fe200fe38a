"""What dsh's plugin talks to: `... FOLDER`, with JSON a line each way on standard input and output.

It holds the leases of dsh's open conversations, answers their tool calls, and decides when a prompt goes in.
"""

import contextlib
import itertools
import json
import os
import queue
import sys
import threading
import time
import uuid
from collections.abc import Iterable
from typing import IO, Any

from duebook.agents import tools
from duebook.agents.hosts.adapter import Adapter
from duebook.agents.hosts.host import Call, option_words
from duebook.agents.hosts.launch import Launch
from duebook.agents.hosts.live import LiveSession, log
from duebook.agents.tools.approval import question
from duebook.book import Book
from duebook.errors import Refused

Message = dict[str, Any]

_RECEIPT_S = 60
_TAKEN_NAMES = {"job_output": "schedule_output"}
"""dsh has tools of its own by these names, so ours go by others."""
_OWN_NAMES = {there: here for here, there in _TAKEN_NAMES.items()}


def program_of(hello: Message) -> tuple[str, ...]:
    """How this dsh was started, with its own patch files but not its profile."""
    _, script, *options = hello["argv"]
    is_packaged = script.replace("\\", "/").split("/")[1:2] == ["snapshot"]
    patches = [
        os.path.abspath(path) for flag, path in itertools.pairwise(option_words(options)) if flag == "--patch"
    ]
    start = [hello["execPath"]] if is_packaged else [hello["execPath"], script]
    return (*start, *(word for path in patches for word in ("--patch", path)))


class Conversation:
    def __init__(self, bridge: "Bridge", header: Message) -> None:
        self.name = header["id"]
        self.idle = False
        self.tools_began: dict[str, float] = {}
        self._bridge = bridge
        # dsh's one-shot runner refuses a fork, and a conversation of the web profile.
        resumable = not (header.get("agentPreset") or header.get("parentSession"))
        self.session = LiveSession(bridge.book, bridge.launch(header), self.name, resumable, self._attend)

    def _attend(self) -> None:
        began = min(self.tools_began.copy().values(), default=None)
        if began is not None and (time.monotonic() - began) * 1000 >= self._bridge.adapter.hung_after_ms:
            self.session.hand_over("tool", self._interrupt)
        elif self.idle and self._bridge.outlasts_a_turn:
            self.session.hand_over("idle", self._follow)

    def _follow(self, text: str) -> bool:
        return self.idle and self._bridge.deliver({"conversation": self.name, "text": text})

    def _interrupt(self, text: str) -> bool:
        if not self.tools_began:  # It returned while the store was asked.
            return False
        self.tools_began.clear()
        return self._bridge.deliver({"conversation": self.name, "text": text, "interrupt": True})


class Bridge:
    def __init__(self, book: Book, adapter: Adapter, output: IO[bytes]) -> None:
        self.book, self.adapter = book, adapter
        self.outlasts_a_turn = False
        self._program: tuple[str, ...] = ()
        self._open: dict[str, Conversation] = {}
        self._receipts: dict[str, queue.SimpleQueue[bool]] = {}
        self._output = output
        self._lock = threading.Lock()

    def serve(self, lines: Iterable[bytes]) -> None:
        """Events are noted in order. Whatever needs the store has a thread, so that receipts get through."""
        try:
            for line in lines:
                self._hear(json.loads(line))
        finally:
            for receipt in list(self._receipts.values()):
                receipt.put(False)
            for conversation in self._open.values():
                conversation.session.close()

    def launch(self, header: Message) -> Launch:
        return Launch(self.adapter, self._program, header.get("cwd") or os.getcwd())

    def deliver(self, message: Message) -> bool:
        key = message.setdefault("id", str(uuid.uuid4()))
        self._receipts[key] = queue.SimpleQueue()
        try:
            self._say(message)
            return self._receipts[key].get(timeout=_RECEIPT_S)
        except queue.Empty:
            return False
        finally:
            del self._receipts[key]

    def _say(self, message: Message) -> None:
        with self._lock, contextlib.suppress(BrokenPipeError):
            self._output.write(json.dumps(message).encode() + b"\n")
            self._output.flush()

    def _hear(self, heard: Message) -> None:
        event = heard["event"]
        if event == "hello":
            self._program, self.outlasts_a_turn = program_of(heard), heard.get("profile") != "headless"
            listed = [
                {
                    "name": _TAKEN_NAMES.get(t.name, t.name),
                    "description": t.description,
                    "parameters": t.schema,
                }
                for t in tools.offered(tools.Caller("", allow_jobs=self.adapter.jobs, project=os.curdir))
            ]
            self._say({"id": heard["id"], "tools": listed})
        elif event == "can_load":
            threading.Thread(target=self._load_awaited, args=(heard["archived"],), daemon=True).start()
        elif event == "receipt":
            if receipt := self._receipts.get(heard["id"]):
                receipt.put(bool(heard.get("handed_over")))
        elif event == "disposed":
            if closed := self._open.pop(heard["header"]["id"], None):
                threading.Thread(target=closed.session.close).start()
        else:
            conversation = self._note(heard)
            if answer := {"step": self._step, "call": self._call}.get(event):
                threading.Thread(target=answer, args=(heard, conversation), daemon=True).start()

    def _load_awaited(self, archived: list[str]) -> None:
        """Only the web server can open its conversations, so it keeps open those with prompts to come."""
        hosting = self.book.hosting
        for session in hosting.sessions():
            if not (session.resume or session.id in archived) and hosting.schedules(session.id, limit=1):
                self._say({"load": session.id})  # dsh passes over one that is not its own.

    def _note(self, heard: Message) -> Conversation | None:
        """None for a child, which owns nothing."""
        header = heard["header"]
        if header.get("origin") == "subagent":
            return None
        if not (conversation := self._open.get(header["id"])):
            conversation = self._open[header["id"]] = Conversation(self, header)
            conversation.session.start()
        conversation.idle = heard["status"] == "idle"
        if heard["event"] == "tool_began":
            conversation.tools_began[heard["id"]] = time.monotonic()
        elif heard["event"] == "tool_ended":
            conversation.tools_began.pop(heard["id"], None)
        return conversation

    def _step(self, heard: Message, conversation: Conversation | None) -> None:
        reply = {"id": heard["id"]}

        def deliver(text: str) -> bool:
            return self.deliver({**reply, "text": text})

        try:
            if conversation and not conversation.session.tell_unread(deliver):
                conversation.session.hand_over("step", deliver)
        except Exception as problem:
            log.warning("duebook: %s", problem)
        self._say(reply)  # After a delivery the plugin no longer waits for this, and drops it.

    def _call(self, heard: Message, conversation: Conversation | None) -> None:
        header, name = heard["header"], _OWN_NAMES.get(heard["tool"]) or heard["tool"]
        try:
            session = conversation.session.id if conversation else header["id"]
            allowed = {"mode": heard["mode"]} if heard.get("mode") else None
            launch, approved = self.launch(header), None
            if conversation and (command := Adapter.read(self.adapter.folder).to_ask(name, heard["input"])):
                if "answer" not in heard:  # The plugin asks the user, and calls again.
                    conversation.tools_began.clear()  # To wait for the user is not to hang.
                    self._say({"id": heard["id"], "question": question(command, launch.cwd)})
                    return
                if heard["answer"] in ("rejected", "cancelled"):
                    raise Refused(
                        "not_approved", "The user did not approve the command, so nothing was scheduled."
                    )
                approved = command if heard["answer"] == "allowed-once" else None
            caller = launch.caller(
                self.book, session, Call(header["id"], not conversation, launch.cwd, allowed, approved)
            )
            reply = tools.call(self.book, caller, name, heard["input"])
        except Exception as problem:
            reply = tools.refusal(problem)
        self._say({"id": heard["id"], "result": tools.reply_text(reply)})


def main(folder: str) -> None:
    adapter = Adapter.read(folder)
    with adapter.open_book() as book:
        Bridge(book, adapter, sys.stdout.buffer).serve(sys.stdin.buffer)


if __name__ == "__main__":
    main(*sys.argv[1:])
