"""Tell the model a story, one command at a time. The invariants watch every command."""

from duebook_fuzz.run import Run
from duebook_fuzz.trace import Move

SECOND = 1_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
T0 = 1_798_761_600_000  # 2027-01-01T00:00Z

EVERY_MINUTE = {"kind": "every", "every_ms": MINUTE}
NOW = {"kind": "once", "after_ms": 0}
TASK = {"kind": "task", "target": "report"}
JOB = {"kind": "job"}
PROMPT = {"kind": "prompt", "target": "chat"}
OFFER = {"tasks": {"report": 1}, "machine": "*", "command_cost": 1, "rooms": {}, "other_room": 10}


class Story:
    def __init__(self, **limits):
        self.run = Run(limits)
        self.wall, self.steady = T0, 0

    @property
    def state(self):
        return self.run.state

    def wait(self, time_ms):
        self.wall += time_ms
        self.steady += time_ms

    def send(self, command, **fields):
        move = Move("teller", {"command": command, **fields}, self.wall, self.steady, now=self.steady)
        return self.run.play(move)[1]

    def add(self, rule=EVERY_MINUTE, action=TASK, **fields):
        """The schedule's id, or the error."""
        reply = self.send("add", plans=[{"rule": rule, "action": action, **fields}])
        return reply.get("error") or reply["schedules"][0]["id"]

    def step(self, holder="worker", **fields):
        """The ids of the fires that were started."""
        fields = {"lease_ms": MINUTE, "sweep": 100, "offer": OFFER} | fields
        return [each["fire"] for each in self.send("step", holder=holder, **fields)["started"]]

    def ask(self, boundary, session="chat"):
        return self.step(f"host of {session}", session=session, boundary=boundary, offer=None)

    def settle(self, fire, outcome="ok", **fields):
        """Whether the outcome was accepted. By default it comes from the fire's latest attempt."""
        holder = fields.pop("holder", self.fire(fire).holder)
        outcomes = [{"fire": fire, "attempt": self.fire(fire).attempt, "outcome": outcome} | fields]
        return self.send("settle", holder=holder, lease_ms=MINUTE, outcomes=outcomes)["accepted"][0]

    def fire(self, id):
        return next(fire for fire in self.state.fires if fire.id == id)

    def schedule(self, id=1):
        return next(schedule for schedule in self.state.schedules if schedule.id == id)

    def fires(self, *names):
        return [tuple(getattr(fire, name) for name in names) for fire in self.state.fires]

    def skips(self):
        return [(event.reason, event.count) for event in self.state.events if event.kind == "skipped"]
