"""I1 to I11, judged from the states before and after one move, its command and its reply.

No rule of the model or the product is called: the model's records serve only to hold the data. `check` keeps
no memory, so a search can call it on any edge. `LeaseWatch` adds I6 on true time, and `liveness` the rest of I10.
"""

from attrs import evolve

from duebook_fuzz.oracles import occurrences
from duebook_fuzz.oracles.accounts import check_accounts
from duebook_fuzz.oracles.change import OPEN, ORDINARY, UNENDED, Change
from duebook_fuzz.trace import Json, Move, require
from duebook_model.records import Fire, State

HANDED_AT = {"followup": ("idle",), "steer": ("idle", "step"), "interrupt": ("idle", "step", "tool")}

# For each kind of event about a fire: the states that it may find, and the state that it leaves.
FIRE_EVENTS: dict[str, tuple[tuple[str | None, ...], str]] = {
    "made": ((None,), "waiting"),
    "absorbed": (("waiting",), "waiting"),
    "started": (("waiting",), "running"),
    "adopted": (("running",), "running"),
    **dict.fromkeys(("retry", "returned", "checked", "lost"), (("running",), "waiting")),
    **{kind: (("running",), kind) for kind in ("delivered", "completed")},
    **{kind: (("waiting",), kind) for kind in ("missed", "cancelled")},
    "failed": (OPEN, "failed"),
}
SCHEDULE_EVENTS: dict[str, tuple[tuple[str | None, ...], str | None]] = {
    "created": ((None,), "active"),
    "paused": (("active",), "paused"),
    "resumed": (("paused",), "active"),
    "ended": (UNENDED, None),
}


def check(before: State, move: Move, reply: Json, after: State) -> None:
    """Raise `Failure` if the move breaks an invariant."""
    if "error" in reply:
        require(after == before, "I11", "a refused command changed the state", reply)
        return
    change = _Invariants(before, move, reply, after)
    change.log_grows()
    change.leases()
    change.fenced()
    change.no_stall()
    change.swept()
    if change.events or change.changed_fires or change.changed_schedules:
        change.ended_stays_ended()
        change.never_early()
        change.starts()
        # A very short history can lose a command's events within that command.
        if len(change.events) == after.last_event - before.last_event:
            change.events_explain_states()
            change.notices()
            check_accounts(change)


class _Invariants(Change):
    def log_grows(self) -> None:
        before, after = self.before, self.after
        kept = after.events[: len(after.events) - len(self.events)]
        require(kept == before.events[len(before.events) - len(kept) :], "I11", "history was rewritten", "")
        enough = min(self.limits.keep_events, after.last_event)
        require(len(after.events) >= enough, "I11", "history is too short", len(after.events))
        for id, event in enumerate(self.events, after.last_event - len(self.events) + 1):
            require((event.id, event.at) == (id, self.wall), "I11", "an event is out of place", event)

    def leases(self) -> None:
        command, steady = self.command, self.move.steady
        stepping = command["command"] == "step"
        for id, holder in self.old_holders.items():
            if id == command.get("holder"):
                stays = self.holders.get(id)
                renewed = stays and (stays.granted, stays.until) == (steady, steady + command["lease_ms"])
                require(not stays if command.get("leave") else renewed, "I6", "not renewed or left", holder)
                continue
            spared = holder.kind == "runner" and id in command.get("alive", ())
            lapsed = not (holder.granted <= steady < holder.until or spared)
            if stepping and (lapsed or id in command.get("dead", ())):
                require(id not in self.holders, "I6", "a dead or lapsed holder was kept", holder)
            else:
                require(self.holders.get(id) == holder, "I6", "a live lease was taken or changed", holder)

    def fenced(self) -> None:
        caller, settled = self.command.get("holder"), set()
        for outcome, accepted in zip(
            self.command.get("outcomes", ()), self.reply.get("accepted", ()), strict=True
        ):
            fire = self.old_fires.get(outcome["fire"])
            current = fire and (fire.state, fire.attempt, fire.holder) == (
                "running",
                outcome["attempt"],
                caller,
            )
            right = accepted == bool(current and outcome["fire"] not in settled)
            require(right, "I5", f"accepted is {accepted} for {outcome}", fire)
            if accepted:
                settled.add(outcome["fire"])
        for old in self.before.fires:
            if old.state != "running":
                continue
            fire = self.fires.get(old.id)
            goes_on = fire is not None and (fire.state, fire.attempt) == ("running", old.attempt)
            over = old.id in settled or old.holder not in self.holders
            require(goes_on != over, "I5", "an attempt ends just when it is settled or its holder goes", old)
            if fire and goes_on and fire.holder != old.holder:
                named = (self.command.get("fire"), self.command.get("attempt"), caller)
                from_runner = self.old_holders[str(old.holder)].kind == "runner"
                adopted = named == (old.id, old.attempt, fire.holder) and not from_runner
                require(adopted, "I5", "an attempt changed hands", fire)
        started = {(each["fire"], each["attempt"], each["way"]) for each in self.reply.get("started", ())}
        for fire in self.changed_fires:
            attempts = self.old_fires[fire.id].attempt if fire.id in self.old_fires else 0
            if (fire.id, fire.attempt, fire.way) in started:
                started.remove((fire.id, fire.attempt, fire.way))
                fresh = (fire.state, fire.holder, fire.attempt) == ("running", caller, attempts + 1)
                require(fresh, "I5", "a start is not a new attempt of the caller", fire)
            else:
                require(fire.attempt == attempts, "I5", "an attempt started that nobody was told of", fire)
        require(not started, "I5", "an attempt was handed out and not recorded", started)

    def no_stall(self) -> None:
        """The part of I10 that one state shows: nothing sleeps until a false future."""
        mark = self.after.mark
        right = self.wall if self.corrected else max(self.wall, self.before.mark)
        require(mark == right, "I10", "the mark is not the highest reading since the last correction", mark)
        for schedule in self.after.schedules if self.corrected else self.changed_schedules:
            if schedule.state in UNENDED and schedule.plan.rule.kind != "once":
                require(schedule.cursor <= mark, "I10", "a schedule sleeps until a false future", schedule)
        for fire in self.after.fires if self.corrected else self.changed_fires:
            if fire.state not in OPEN:
                continue
            if fire.occurrence is not None and fire.attempt == 0:
                require(fire.occurrence <= mark, "I10", "a fire from a false future blocks the way", fire)
            else:
                latest = max(mark + self.limits.max_backoff_ms, self.schedules[fire.schedule].plan.start or 0)
                require(fire.ready <= latest, "I10", "a fire sleeps until a false future", fire)

    def swept(self) -> None:
        """I4, I7 and I9 for what a finished sweep leaves behind."""
        if self.command["command"] != "step" or self.reply["more"]:
            return
        session = self.command.get("session")
        if session is None and not self.command.get("sweep"):
            return
        perishable = set()
        for schedule in self.after.schedules:
            plan = schedule.plan
            target = plan.action.target if plan.action.kind == "prompt" else None
            if schedule.state not in UNENDED or session not in (None, target, plan.creator):
                continue
            require(schedule.end is None or self.wall < schedule.end, "I7", "not expired", schedule)
            if schedule.state == "active" and not occurrences.used_up(schedule):
                left = occurrences.between(
                    schedule, schedule.cursor + 1, self.wall - occurrences.offset_ms(schedule)
                )
                require(not left, "I4", "a sweep left a due occurrence", schedule)
            if plan.missed == "skip" and target is not None:
                perishable.add(schedule.id)
        for fire in self.after.fires if perishable else ():
            late = fire.state == "waiting" and self.wall > fire.due + self.limits.grace_ms
            if (
                late
                and fire.kind == "occurrence"
                and fire.schedule in perishable
                and fire.id in self.old_fires
            ):
                record = self.sessions[fire.action.target]
                resumable = record.resume is not None and fire.failures <= fire.action.retries
                # A host that joins in this step came too late for the fire.
                live = any(h.session == record.id and h.id in self.old_holders for h in self.after.holders)
                require(resumable or live, "I9", "a fire is kept for a session that cannot be reached", fire)

    def ended_stays_ended(self) -> None:
        for fire in self.changed_fires:
            old = self.old_fires.get(fire.id)
            if old is None:
                require(fire.id > self.before.last_fire, "I1", "a fire's id is used again", fire)
            elif old.state not in OPEN:
                require(evolve(old, report=fire.report) == fire, "I1", "an ended fire changed", fire)
            else:
                require(fire.action == old.action, "I1", "a fire's action changed", fire)
        for schedule in self.changed_schedules:
            was = self.old_schedules.get(schedule.id)
            if was and was.state not in UNENDED:
                require(schedule.state == was.state, "I1", "an ended schedule changed state", schedule)
        busy = set()
        for fire in self.after.fires:
            owner = self.schedules.get(fire.schedule)
            require(owner, "I1", "a fire has no schedule", fire)
            if owner and fire.state in OPEN and fire.kind in ORDINARY:
                busy.add(fire.schedule)
                finishing = fire.state == "running" and owner.state in ("expired", "cancelled")
                require(owner.state in UNENDED or finishing, "I1", "an ended schedule has an open fire", fire)
        for schedule in self.after.schedules:
            finished = schedule.state in UNENDED and schedule.id not in busy and occurrences.used_up(schedule)
            require(not finished, "I10", "a finished schedule has not ended", schedule)

    def never_early(self) -> None:
        for fire in self.changed_fires:
            if old := self.old_fires.get(fire.id):
                lowered = self.corrected and (old.attempt > 0 or old.occurrence is None)
                require(fire.due == old.due or lowered, "I2", "a fire's due time moved", fire)
            elif fire.occurrence is not None:
                due = fire.occurrence + occurrences.offset_ms(self.old_schedules[fire.schedule])
                require(fire.due == due <= self.wall, "I2", "a fire was made before it was due", fire)
        if self.after.last_fire > self.before.last_fire:
            own = [(f.schedule, f.occurrence) for f in self.after.fires if f.occurrence is not None]
            require(len(own) == len(set(own)), "I3", "two fires have one occurrence", own)

    def starts(self) -> None:
        for each in self.reply.get("started", ()):
            fire = self.fires[each["fire"]]
            schedule = self.schedules[fire.schedule]
            require(self.wall >= max(fire.due, fire.ready), "I2", "an attempt started early", fire)
            if fire.kind in ORDINARY:
                inside = self.wall >= (schedule.plan.start or 0) and (
                    schedule.end is None or self.wall < schedule.end
                )
                require(inside, "I7", "an attempt started outside the window", fire)
                # Failures earlier in this command can pause a schedule, and nothing later can.
                require(schedule.state == "active", "I1", "a paused or ended schedule started a fire", fire)
                ahead = (
                    any(
                        other.schedule == schedule.id and other.id < fire.id and other.state in OPEN
                        for other in self.after.fires
                        if other.kind in ORDINARY
                    )
                    if schedule.plan.overlap == "coalesce"
                    else False
                )
                require(not ahead, "I1", "a fire overlaps the one before it", fire)
            if fire.action.kind == "prompt":
                self._bound(fire)
            else:
                require(fire.way == fire.action.kind, "I8", "a task or job went the way of a prompt", fire)

    def _bound(self, fire: Fire) -> None:
        session = fire.action.target
        require(not self.sessions[session].stopped, "I8", "a prompt went to a stopped session", fire)
        require(fire.checking == (fire.way == "check"), "I8", "a prompt and its check are out of order", fire)
        if fire.way == "handover":
            require(self.command.get("session") == session, "I8", "a prompt went to another session", fire)
            at_boundary = self.command.get("boundary") in HANDED_AT[fire.action.delivery]
            require(at_boundary, "I8", "a prompt landed mid-turn", fire)
        elif fire.way != "check":
            live = any(holder.session == session for holder in self.after.holders)
            resumes = sum(
                (other.state, other.way, other.action.target) == ("running", "resume", session)
                for other in self.after.fires
            )
            require(
                fire.way == "resume" and not live and resumes == 1, "I8", "a session in use was resumed", fire
            )

    def events_explain_states(self) -> None:
        """I1 and I11: the new events, played on the old states, are legal and give the new states."""
        fires: dict[int | None, str] = {id: fire.state for id, fire in self.old_fires.items()}
        schedules: dict[int | None, str | None] = {id: each.state for id, each in self.old_schedules.items()}
        holders = set(self.old_holders)
        for event in self.events:
            if event.kind in FIRE_EVENTS:
                found, left = FIRE_EVENTS[event.kind]
                require(fires.get(event.fire) in found, "I1", f"the fire was {fires.get(event.fire)}", event)
                fires[event.fire] = left
            elif event.kind in SCHEDULE_EVENTS:
                found, becomes = SCHEDULE_EVENTS[event.kind]
                require(schedules.get(event.schedule) in found, "I1", "a schedule cannot move so", event)
                schedules[event.schedule] = becomes or event.reason
            elif event.kind in ("joined", "released"):
                holders ^= {str(event.subject)}
        require(holders == self.holders.keys(), "I11", "holders and their events differ", holders)
        for id, state in fires.items():
            fire = self.fires.get(id or 0)
            require(
                fire.state == state if fire else state not in OPEN, "I11", f"events leave fire {id}", state
            )
        for id, logged in schedules.items():
            schedule = self.schedules.get(id or 0)
            explained = schedule.state == logged if schedule else logged not in UNENDED
            require(explained, "I11", f"events leave schedule {id}", logged)
        named_fires, named_schedules = {e.fire for e in self.events}, {e.schedule for e in self.events}
        for fire in self.changed_fires:
            logged_at_all = fire.id in named_fires or (self.corrected and fire.schedule in named_schedules)
            require(logged_at_all, "I11", "a fire changed with no event", fire)
        for schedule in self.changed_schedules:
            require(schedule.id in named_schedules, "I11", "a schedule changed with no event", schedule)

    def notices(self) -> None:
        owed = []
        for event in self.events:
            if (event.kind, event.reason) == ("ended", "expired"):
                schedule = self.old_schedules[event.schedule or 0]
                require(
                    schedule.end is not None and self.wall >= schedule.end, "I7", "expired early", schedule
                )
                action = schedule.plan.action
                if action.kind == "prompt" and not self.sessions[action.target].stopped:
                    owed.append(schedule.id)
        made = [event.schedule for event in self.events if (event.kind, event.reason) == ("made", "notice")]
        require(made == owed, "I7", f"notices are owed to {owed} and made for", made)


class LeaseWatch:
    """I6 on true time, whatever the records and the readings say."""

    def __init__(self) -> None:
        # For each holder: the boot, the true time at which its lease ends, and whether it must last so long.
        self._leases: dict[str, tuple[int, int, int, bool]] = {}

    def check(self, move: Move, reply: Json, after: State) -> None:
        command = move.command
        if "error" in reply or "holder" not in command:
            return
        kinds = {holder.id: holder.kind for holder in after.holders}
        self._leases.pop(command["holder"], None)
        for id, (boot, since, lease_ms, promised) in list(self._leases.items()):
            running = boot == move.boot and move.now < since + lease_ms
            if id not in kinds:
                taken = running and promised and id not in command.get("dead", ())
                require(not taken, "I6", f"a lease was taken {move.now - since} ms after its grant", id)
                del self._leases[id]
            elif command["command"] == "step" and not (
                kinds[id] == "runner" and id in command.get("alive", ())
            ):
                if boot == move.boot:
                    require(running, "I6", f"a silent holder is kept after {move.now - since} ms", id)
                else:
                    # A restarted clock may fall inside the old lease, which then has at most its length to go.
                    self._leases[id] = (move.boot, move.now, lease_ms, False)
        if command["holder"] in kinds:
            self._leases[command["holder"]] = (move.boot, move.now, command["lease_ms"], True)
