"""The simulated world. Each happening changes it, and may end in a move for the store.

The world sees the model's state, so that it can aim at boundaries. All chance comes from one `Random`.
"""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import accumulate
from random import Random

from attrs import evolve

from duebook_fuzz.generate import episodes
from duebook_fuzz.generate.clocks import HIGHEST_WALL, LOWEST_WALL, SimulatedTime, Skew
from duebook_fuzz.generate.config import DAY_MS, YEAR_MS, clock_changes, draw_config
from duebook_fuzz.generate.plans import Plans
from duebook_fuzz.generate.processes import PATTERNS, Process, draw_offer, draw_outcome
from duebook_fuzz.generate.users import Users
from duebook_fuzz.trace import Json, Move
from duebook_model import State
from duebook_model.occurrences import next_due, offset_ms
from duebook_model.records import COMMAND_WAYS, Fire, Schedule, Session

USER_WEIGHTS = {
    "add": 5.0,
    "edit": 3,
    "pause": 1,
    "resume": 2,
    "trigger": 2,
    "delete": 0.5,
    "cancel": 0.7,
    "report": 0.7,
    "session": 1.2,
    "stop": 0.25,
    "move": 0.4,
    "kill": 0.7,
    "retry": 0.8,
    "dismiss": 0.3,
    "backfill": 0.5,
    "hold": 0.8,
    "limit": 0.7,
    "restore": 0.08,
}
ROUTINE_WEIGHTS = {
    "tick": 22.0,
    "land": 9,
    "work": 26,
    "host": 14,
    "run": 9,
    "renew": 3,
    "leave": 1.2,
    "land_on_limit": 1,
    "repeat": 0.8,
}
FAULT_WEIGHTS = {"crash": 1.5, "stall": 0.7, "land_on_lease": 1.5, "outage": 0.5, "pose": 0.3, "deploy": 0.4}
CLOCK_FAULT_WEIGHTS = {
    "step_wall": 1.5,
    "skew": 0.5,
    "misread": 0.4,
    "take_back_an_end": 0.2,
    "land_on_threshold": 0.5,
    "land_on_clock_change": 0.3,
    "suspend": 0.3,
    "reboot": 0.3,
}
EPISODE_WEIGHTS = {"bad_spell": 0.07, "line_up": 0.25}
WEIGHTS = USER_WEIGHTS | ROUTINE_WEIGHTS | EPISODE_WEIGHTS | FAULT_WEIGHTS | CLOCK_FAULT_WEIGHTS


class World:
    def __init__(self, rng: Random, clock_faults: bool = True) -> None:
        self.rng = rng
        self.config = draw_config(rng, WEIGHTS, FAULT_WEIGHTS | CLOCK_FAULT_WEIGHTS, clock_faults)
        self.plans = Plans(self.config, rng)
        self.users = Users(self.plans)
        self.time = SimulatedTime(self.config.start_ms, rng.choice((0, 5_000, DAY_MS)), self.config.one_clock)
        self.state = State()
        self.user = Process("user")
        self.workers = [Process(f"worker{index}") for index in range(rng.randint(1, 3))]
        self.hosts = [Process(f"host{index}") for index in range(rng.randint(1, 3))]
        self.runners = [Process(f"runner{index}") for index in range(2)]
        self.patient = Process("worker3")  # it serves only the task of a bad spell
        self.holders = self.workers + self.hosts + self.runners
        self._processes = {process.name: process for process in (self.user, self.patient, *self.holders)}
        self._names = [name for name in WEIGHTS if clock_faults or name not in CLOCK_FAULT_WEIGHTS]
        self._odds = list(accumulate(self.config.weights[name] for name in self._names))
        self._born = 0
        self._attempts: deque[Json] = deque(maxlen=8)  # recent ones, to settle again or out of turn
        self._commands: deque[Json] = deque(maxlen=3)  # recent ones of users
        self._aim: int | None = None  # the wall reading that the next command is to get
        self._aims: deque[int] = deque()  # and those after it
        self._earlier = (0, 0)  # (now, boot) before the latest move
        self._notes: list[str] = []
        self._retry: Move | None = None
        self._draining: Process | None = None  # it steps again at once, on the records that it has kept
        self._episode: Iterator[Move] | None = None
        self._declarations = 0  # how many commands a deploy may still send
        self._wrong_readings = 0  # how many commands are still to get the wrong time
        self._right_wall_at_start = 0

    def next_move(self) -> Move:
        if retry := self._retry:
            self._retry = None
            return self._move(self._processes[retry.process], retry.command)
        if (worker := self._draining) and worker.holder:
            self._draining = None
            return evolve(self._step(worker, {"sweep": 50}), crash_at_commit=int(self.rng.random() < 0.15))
        if self._declarations and self.rng.random() < 0.6 and self.users.behind_release(self.state):
            self._declarations -= 1
            return self.as_user(self.users.declare(self.state, self.time.wall(self.user.skew)))
        if self._episode and self.rng.random() < 0.8:
            if move := next(self._episode, None):
                return move
            self._episode = None
        while not (move := self.happen(self.rng.choices(self._names, cum_weights=self._odds)[0])):
            pass
        return move

    def rush(self) -> Iterator[Move]:
        """The end of a run: the rest of an episode, and sometimes batches of a real size or another crowd.

        Each move is to be observed before the next is taken.
        """
        yield from self._episode or ()
        limits = self.state.limits
        if limits.batch >= 1_000 and self.rng.random() < (0.7 if limits.prune_batch >= 10 else 0.05):
            yield from episodes.Rush(self)
        elif self.rng.random() < 0.3:
            yield from self.rng.choice((episodes.many_sessions, episodes.two_rates, episodes.one_line))(self)

    def happen(self, name: str) -> Move | None:
        """Let one of `WEIGHTS` happen."""
        if name in USER_WEIGHTS:
            return self._use(name)
        if name in EPISODE_WEIGHTS:
            self._episode = self._episode or getattr(episodes, name)(self)
            return None
        if name in CLOCK_FAULT_WEIGHTS and not self.config.clock_faults:
            return None
        happening: Callable[[], Move | None] = getattr(self, name)
        return happening()

    def observe(self, move: Move, state: State, reply: Json | None) -> None:
        """Take in the result of a move. The reply is None if the process died in it."""
        self.state, process = state, self._processes[move.process]
        if reply is None and self.rng.random() < 0.5:
            self._kill(process)
        elif reply is None:  # only the commit failed, so the process will send its outcomes again
            settling = {(outcome["fire"], outcome["attempt"]) for outcome in move.command.get("outcomes", ())}
            process.work += [work for work in self._attempts if (work["fire"], work["attempt"]) in settling]
            self._retry = move if self.rng.random() < 0.6 else None
        elif "error" in reply:
            if reply["error"] in ("session_stopped", "stale_attempt") or process in self.runners:
                process.holder = None
        else:
            self._attempts.extend(reply.get("started", ()))
            if not self._mishap():  # otherwise the reply is lost on its way
                process.work += reply.get("started", ())
            if reply.get("started") and process in self.workers and self.rng.random() < 0.2:
                self._draining = process
            if move.command.get("leave"):
                process.holder = None

    # Commands

    def work(self) -> Move | None:
        if not (worker := self._awake(self.workers)):
            return None
        sweeps: tuple[int, ...] = (
            (0, 1, 1, 2, 3)
            if {"backlog", "windows", "locks"} & {*self.config.themes}
            else (0, 1, 1, 2, 50, 50, 50, 50)
        )
        if sum(not each.ended and each.plan.action.lock is not None for each in self.state.schedules) > 1:
            sweeps = (1, 1, 1, 50)  # so that a fire is made while an earlier one with its lock is not
        return self._step(worker, {"sweep": self.rng.choice(sweeps)})

    def host(self) -> Move | None:
        rng = self.rng
        if "prompts" not in self.config.features or not (host := self._awake(self.hosts)):
            return None
        host.busy ^= rng.random() < 0.25
        boundary = rng.choice((None, "step", "tool")) if host.busy else "idle"
        busy = [self.plans.some_session()] if rng.random() < (0.4 if host.patterns else 0.03) else []
        return self._step(host, {"boundary": boundary, "busy": busy, "patterns": host.patterns})

    def run(self) -> Move | None:
        """A runner ends its command, or adopts one from the process that started it."""
        rng = self.rng
        runner = rng.choice(self.runners)
        if runner.holder and runner.stalled_until > self.time.now:
            return None
        if runner.holder and rng.random() < 0.7:
            return (
                self._settle(runner, 1, leave=True)
                if rng.random() < 0.7
                else self._settle(runner, 0.6, leave=False)
            )
        jobs = [(each, work) for each in self.holders for work in each.work if work["way"] in COMMAND_WAYS]
        jobs = [(each, work) for each, work in jobs if each not in self.runners]
        if jobs:
            parent, work = rng.choice(jobs)
            parent.work.remove(work)
        elif self._attempts and self._mishap():
            work = rng.choice(self._attempts)
        else:
            return None
        (runner if runner.holder else self.start(runner)).work.append(work)
        return self.as_holder(runner, "adopt", {"fire": work["fire"], "attempt": work["attempt"]})

    def renew(self) -> Move | None:
        process = self.rng.choice(self.holders)
        if not process.holder or process.stalled_until > self.time.now:
            return None
        return self._settle(process, 0.3, leave=False)

    def leave(self) -> Move | None:
        """A worker shuts down, or a terminal closes and its session stays cold for a while."""
        process = self.rng.choice(self.workers + self.hosts)
        if not process.holder:
            return None
        process.stalled_until = self.time.now + self._units(40)
        return self._settle(process, 0.7, leave=True)

    def repeat(self) -> Move | None:
        """A user sends a recent command again, as after a lost reply."""
        return self.as_user(self.rng.choice(self._commands)) if self._commands else None

    def pose(self) -> Move | None:
        """A command under the id of another holder, which may be of another kind."""
        if not self.state.holders:
            return None
        command = {"holder": self.rng.choice(self.state.holders).id, "lease_ms": self.config.unit_ms}
        if self.rng.random() < 0.3:
            return self._move(
                self.user, {"command": "adopt", **command, "fire": self.state.last_fire, "attempt": 1}
            )
        session = self.rng.choice((None, self.plans.some_session()))
        command["patterns"] = self.rng.sample(PATTERNS, self.plans.uses("patterns", 0.3))
        # Each kind ignores one of `sweep` and `boundary`.
        return self._move(
            self.user, {"command": "step", **command, "session": session, "sweep": 1, "boundary": "idle"}
        )

    # Time

    def tick(self) -> None:
        self.time.now += self.rng.choice((1, self.config.unit_ms // 4, self.config.unit_ms, self._units(3)))

    def outage(self) -> None:
        self.pass_time(self.rng.choice((self._units(30), self._units(300), self._size_ms())))

    def land(self) -> Move | None:
        """Aim the next command at a due time, the end of a grace, a retry or an edge of a window."""
        state, grace_ms = self.state, self.state.limits.grace_ms
        going = [schedule for schedule in state.schedules if not schedule.ended]
        waiting = [fire for fire in state.fires if fire.state == "waiting"]
        dues = [due for due in map(next_due, going) if due is not None]
        starts = [each.plan.start for each in going if each.plan.start is not None]
        perishable = {each.id for each in going if each.plan.missed == "skip" and each.plan.action.session}
        kinds = [
            dues,
            [due + grace_ms for due in dues],
            starts,
            [each.end for each in going if each.end is not None],
            [fire.ready for fire in waiting],
            [fire.due for fire in state.fires if fire.state != "waiting"],  # ahead only after a step back
            [fire.due + grace_ms + 1 for fire in waiting if fire.schedule in perishable],
            [at for each in going for at in (each.alert_at, each.resume_at) if at is not None],
            [
                due + late_ms + 1
                for each in going
                if (late_ms := each.plan.max_late_ms)
                for due in (next_due(each), *[fire.due for fire in waiting if fire.schedule == each.id])
                if due is not None
            ],
            list(_edges_of_lateness(state)),
            [holder.sweep.seen + grace_ms for holder in state.holders if holder.sweep],
        ]
        wall = self.time.wall(Skew())
        if ahead := [
            min(later) for kind in kinds if (later := [at for at in kind if wall <= at < HIGHEST_WALL])
        ]:
            # The nearest is likeliest: a leap to a far one passes over all the others.
            self._aim = sorted(ahead)[int(len(ahead) * self.rng.random() ** 1.5)] + self._nudge()
            if any(abs(start - self._aim) <= 1 for start in starts) and self.rng.random() < 0.5:
                return self._use("trigger")
        # Left to chance, the next command would nearly always be a holder's.
        if self.rng.random() < 0.15:
            return self._use(self.rng.choice(("trigger", "trigger", "edit", "pause", "resume")))
        return None

    def land_on_lease(self) -> None:
        if self.state.holders:
            self.pass_time(self.rng.choice(self.state.holders).until + self._nudge() - self.time.steady)

    def land_on_limit(self) -> None:
        """Let time pass until a rate or a session's wakes allow one more, or until something is kept no longer."""
        state, steady = self.state, self.time.steady
        waits = [start + (queue.per_ms or 0) - steady for queue in state.queues for start in queue.starts]
        if self.config.unit_ms >= 60_000:
            waits += [wake + 3_600_000 - steady for session in state.sessions for wake in session.wakes[:1]]
        records: list[Fire | Schedule | Session] = [*state.fires, *state.schedules, *state.sessions]
        keeps = [each.keep for each in records if each.keep is not None]
        if keeps and (not waits or self.rng.random() < 0.3):
            waits = [self.rng.choice(keeps) - state.age - (steady - state.steady_mark)]
        if waits and (wait_ms := self.rng.choice(waits)) <= 60 * self.config.unit_ms:
            self.pass_time(wait_ms + self._nudge())

    # Faults

    def crash(self) -> None:
        self._kill(self.rng.choice(self.holders))

    def stall(self) -> None:
        process = self.rng.choice(self.holders)
        process.stalled_until = self.time.now + process.lease_ms + self._units(3)

    def deploy(self) -> None:
        """Most workers start again with the new release, while its schedules are declared one by one."""
        self.plans.release = self.plans.release.successor(self.rng)
        self._declarations = len(self.users.behind_release(self.state)) + 1
        self._notes.append(f"{self.plans.release} is deployed")
        for worker in self.workers:
            if self.rng.random() < 0.8:
                self._kill(worker)

    def misread(self) -> None:
        """For a few commands the wall clock says 1970, as after a flat battery, or a false future."""
        if self._wrong_readings:
            return
        rng, time = self.rng, self.time
        self._wrong_readings, self._right_wall_at_start = rng.choice((1, 1, 2, 4, 8)), time.wall_at_start
        if rng.random() < 0.4:
            time.set_wall_at_start(rng.choice((0, 1, time.now)) - time.now)
            self._notes.append("the wall clock says 1970")
        else:
            by_ms = time.step_wall(self.state.limits.correction_ms + self._size_ms())
            self._notes.append(f"the wall clock is {by_ms:,} ms fast")

    def step_wall(self) -> None:
        by_ms = self.time.step_wall(self.rng.choice((-1, 1)) * self._size_ms())
        self._notes.append(f"the wall clock steps by {by_ms:+,} ms")

    def skew(self) -> None:
        if self.config.one_clock:
            return
        rng, process = self.rng, self.rng.choice(list(self._processes.values()))
        offset_ms = rng.choice((0, 1, self._units(1), self._units(4), self.state.limits.correction_ms // 2))
        process.skew = Skew(rng.choice((-1, 1)) * offset_ms, rng.choice((0, 0, -500, 500)), self.time.now)
        self._notes.append(f"the wall clock of {process.name} is now off by {process.skew.offset_ms:+,} ms")

    def land_on_threshold(self) -> None:
        """Step back to where a correction begins, or beyond it to an instant that a record holds."""
        state = self.state
        threshold = state.mark - state.limits.correction_ms
        held = [at for fire in state.fires for at in (fire.occurrence or fire.ready, fire.last or 0)]
        held += [at for each in state.schedules for at in (each.cursor, each.cursor, each.began)]
        beyond = [at for at in held if LOWEST_WALL < at < threshold]
        if state.peaks and self.rng.random() < 0.5:
            # Forward instead, to where a correction begins to look false.
            leap = state.mark + state.limits.correction_ms
            back = [*state.peaks, *(at for each in state.schedules for at in each.former)]
            self._aim = (
                self.rng.choice((leap, self.rng.choice(back) - state.limits.correction_ms)) + self._nudge()
            )
        elif state.mark:
            self._aim = self.rng.choice((threshold, self.rng.choice(beyond or [threshold]))) + self._nudge()

    def take_back_an_end(self) -> None:
        """Leap far enough ahead that a step back to just before a schedule ended is a correction."""
        ended = [each for each in self.state.schedules if each.state in ("missed", "expired") and each.before]
        if not ended:
            return
        schedule = max(
            ended, key=lambda each: (each.before == "paused", each.state == "missed", self.rng.random())
        )
        before_end = (schedule.anchor if schedule.state == "missed" else schedule.end or 0) - self.rng.choice(
            (0, 1, 1)
        )
        needed = before_end + self.state.limits.correction_ms + 1
        if before_end > LOWEST_WALL:
            self._aims.extend((max(needed, self.state.mark), before_end))

    def land_on_clock_change(self) -> None:
        before_ms = self.rng.choice((0, 0, 60_000, 1_800_000, 3_600_000, -1_800_000))
        self._aim = self.rng.choice(clock_changes(self.config.zone)) - before_ms + self._nudge()

    def suspend(self) -> None:
        self._notes.append(f"the machine sleeps for {self.time.step_wall(self._size_ms()):,} ms")

    def reboot(self) -> None:
        """The steady clock starts again: from nothing, or near the grant of an old lease."""
        for process in self._processes.values():
            self._kill(process)
        grants = [holder.granted + self._nudge() for holder in self.state.holders]
        self.time.reboot(max(0, self.rng.choice([0, self._units(5), *grants])))
        self.time.step_wall(self._units(10))
        self._notes.append("the machine reboots")

    # The parts of happenings

    def _units(self, most: int) -> int:
        return self.rng.randint(1, most) * self.config.unit_ms

    def _nudge(self) -> int:
        return self.rng.choice((-1, 0, 0, 1))

    def _size_ms(self) -> int:
        rng = self.rng
        if rng.random() < 0.8:
            return rng.choice((1, rng.randint(2, 999), self._units(3), self._units(10), self._units(40)))
        return rng.randint(
            1, rng.choice((4 * 3_600_000, 4 * 3_600_000, 3 * DAY_MS, 40 * DAY_MS, 10 * YEAR_MS))
        )

    def _mishap(self) -> bool:
        return self.rng.random() < self.config.mishap_rate

    def pass_time(self, time_ms: int) -> None:
        if time_ms > 0 and self.time.wall(Skew()) + time_ms < HIGHEST_WALL:
            self.time.now += time_ms

    def start(self, process: Process) -> Process:
        self._born += 1
        # Holders are released in the order of their ids, which must not follow their kind, case or a locale.
        process.holder = f"{self.rng.choice('aBé')}{self._born}.{process.name}"
        process.work, process.stalled_until, process.release = [], 0, self.plans.release
        process.session, process.patterns = None, []
        if process in self.hosts and self.plans.uses("patterns", 0.15):
            process.patterns = self.rng.sample(PATTERNS, self.rng.choice((1, 1, 2)))
        if process in self.hosts and (not process.patterns or self.rng.random() < 0.2):
            process.session = self.plans.some_session()
        process.lease_ms = self.rng.choice((2, 6, 20, 60)) * self.config.unit_ms
        return process

    def _kill(self, process: Process) -> None:
        if process.holder:
            self._notes.append(f"{process.holder} dies")
            process.stalled_until = self.time.now + self.rng.choice((0, self._units(20)))
        # Opening a store costs as much as several steps, so most new processes inherit the connection.
        process.holder, process.reopen = None, self.rng.random() < 0.25

    def _awake(self, processes: list[Process]) -> Process | None:
        process = self.rng.choice(processes)
        if process.stalled_until > self.time.now:
            return None
        return process if process.holder else self.start(process)

    def _use(self, name: str) -> Move | None:
        going = sum(not schedule.ended for schedule in self.state.schedules)
        if going < self.config.crowd and self.rng.random() < 0.5:
            name = "add"
        elif name == "add" and going >= self.config.crowd and self.rng.random() < 0.8:
            return None
        elif name == "add" and going > self.config.crowd + 1:
            name = "delete"
        if self._aim is not None:
            self._take_aim(self.user)
        waiting = [fire.schedule for fire in self.state.fires if fire.state == "waiting"]
        if any(queue.held for queue in self.state.queues) and self.rng.random() < 0.2:
            name = "hold"
        if len(waiting) > 5 * self.config.crowd and self.rng.random() < 0.5:
            # A long queue that nobody serves slows every step and shows nothing new.
            return self.as_user({"command": "delete", "id": self.rng.choice(waiting)})
        self._commands.append(getattr(self.users, name)(self.state, self.time.wall(self.user.skew)))
        return self.as_user(self._commands[-1])

    def as_user(self, command: Json) -> Move:
        return self._move(self.user, command)

    def as_holder(self, process: Process, command: str, fields: Json) -> Move:
        return self._move(
            process, {"command": command, "holder": process.holder, "lease_ms": process.lease_ms} | fields
        )

    def _outcomes(self, process: Process, chance: float) -> list[Json]:
        outcomes = process.outcomes(self.config, self.rng, chance)
        if (again := [work for work in process.work if work["attempt"] > 1]) and self.rng.random() < 0.2:
            work = self.rng.choice(again)  # an earlier attempt comes back late
            attempt = self.rng.choice((work["attempt"] - 1, self.rng.randrange(1, work["attempt"])))
            outcomes.append(draw_outcome(self.config, self.rng, work | {"attempt": attempt}))
        if self._attempts and self._mishap():
            stale = draw_outcome(self.config, self.rng, self.rng.choice(self._attempts))
            outcomes.insert(self.rng.randint(0, len(outcomes)), stale)
        return outcomes

    def _begun(self, process: Process) -> list[Json]:
        """Only a queue with a rate takes notice, so most runs need not say."""
        if "limits" not in self.config.features:
            return []
        works = [work for work in process.work if self.rng.random() < 0.4]
        works += [self.rng.choice(self._attempts)] if self._attempts and self.rng.random() < 0.1 else []
        return [{"fire": work["fire"], "attempt": work["attempt"]} for work in works]

    def _settle(self, process: Process, chance: float, leave: bool) -> Move:
        fields = {"begun": self._begun(process), "outcomes": self._outcomes(process, chance), "leave": leave}
        return self.as_holder(process, "settle", fields)

    def _step(self, process: Process, fields: Json) -> Move:
        rng = self.rng
        running = {each.holder for each in (self.patient, *self.holders)}
        # On another machine, or where locks are not to be had, nothing can be proved.
        proved = [holder.id for holder in self.state.holders] if rng.random() < 0.5 else []
        fields |= {
            "session": process.session,
            "begun": self._begun(process),
            "outcomes": self._outcomes(process, 0.65),
            "dead": [id for id in proved if id not in running],
            "alive": [id for id in proved if id in running],
            "offer": draw_offer(rng, process.release),
        }
        return self.as_holder(process, "step", fields)

    def _take_aim(self, process: Process) -> None:
        """Bring this process's wall clock to the aim: by waiting if that is short, or else by a step."""
        if self._aim is None and self._aims:
            self._aim = self._aims.popleft()
        if self._aim is None:
            return
        gap_ms = self._aim - self.time.wall(process.skew)
        if gap_ms < 40 * self.config.unit_ms or not self.config.clock_faults:
            self.pass_time(gap_ms)
        if self.config.clock_faults and (
            by_ms := self.time.step_wall(self._aim - self.time.wall(process.skew))
        ):
            self._notes.append(f"the wall clock steps by {by_ms:+,} ms")
        self._aim = None

    def _move(self, process: Process, command: Json) -> Move:
        self._take_aim(process)
        time, rng = self.time, self.rng
        move = Move(process.name, command, time.wall(process.skew), time.steady, time.now, time.boot)
        waited_ms = time.now - self._earlier[0]
        if self.config.clock_faults and waited_ms and self._earlier[1] == time.boot and rng.random() < 0.1:
            # This process began to wait for the lock before the latest move, and a tick, went ahead of it.
            move.early = [move.wall - waited_ms, move.steady - waited_ms]
        if rng.random() < self.config.mishap_rate * (2 if command.get("outcomes") else 0.5):
            # PostgreSQL takes no id back from a sequence, so a `restore` that dies may have worked all the same.
            move.crash_at_commit = rng.choice((1, 1, 2)) if command["command"] != "restore" else 2
        move.peek = command["command"] == "step" and not command.get("outcomes") and rng.random() < 0.3
        move.reopen, process.reopen = process.reopen, False
        move.notes, self._notes = self._notes, []
        self._earlier = (max(0, time.now - 1), time.boot)
        if self._wrong_readings:
            self._wrong_readings -= 1
            if not self._wrong_readings:
                time.set_wall_at_start(self._right_wall_at_start)
                self._notes.append("the wall clock is right again")
        return move


def _edges_of_lateness(state: State) -> Iterator[int]:
    """When a waiting fire's last occurrence turns late, and when a running one's failure would be its last."""
    schedules = {each.id: each for each in state.schedules if each.plan.max_late_ms}
    for fire in state.fires:
        if (schedule := schedules.get(fire.schedule)) and (late_ms := schedule.plan.max_late_ms):
            if fire.state == "waiting" and fire.last:
                yield max(fire.last + offset_ms(schedule), fire.freed or 0) + late_ms
            elif fire.state == "running" and fire.action.retries:
                yield fire.due + late_ms + 1 - fire.action.backoff_ms * 2**fire.failures
