"""I1 to I12, judged from the states before and after one move, its command and its reply.

No rule of the model or the product is called: the model's records serve only to hold the data. `check` keeps no
memory, so a search can call it on any edge. `true_time` has the rest of I6 and I12, and `liveness` of I10.
"""

from attrs import evolve

from duebook_fuzz.oracles import occurrences
from duebook_fuzz.oracles.accounts import check_accounts
from duebook_fuzz.oracles.change import OPEN, ORDINARY, REPLAYS, UNENDED, Change, is_held, serves
from duebook_fuzz.oracles.history import check_history
from duebook_fuzz.oracles.promises import check_promises
from duebook_fuzz.trace import Json, Move, require
from duebook_model.records import Fire, State

HANDED_AT = {"followup": ("idle",), "steer": ("idle", "step"), "interrupt": ("idle", "step", "tool")}
LONGEST_THROTTLE_MS = 2 * 86_400_000  # a day, from a wake that a restarted clock has put up to a day ahead


def check(before: State, move: Move, reply: Json, after: State) -> None:
    """Raise `Failure` if the move breaks an invariant or a promise."""
    if "error" in reply:
        require(after == before, "I11", "a refused command changed the state", reply)
        return
    change = _Invariants(before, move, reply, after)
    change.leases()
    change.fenced()
    change.no_stall()
    change.swept()
    if change.events or change.changed_fires or change.changed_schedules:
        change.ended_stays_ended()
        change.never_early()
        change.starts()
    check_history(change)
    if change.is_logged:
        change.notices()
        check_accounts(change)
    check_promises(change)


class _Invariants(Change):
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
        mark, limits = self.after.mark, self.limits
        right = self.wall if self.corrected else max(self.wall, self.before.mark)
        require(mark == right, "I10", "the mark is not the highest reading since the last correction", mark)
        # A clock that leaps back to about where it was may leave a cursor ahead, by what is waited out.
        ahead_ms = 0 if self.corrected else limits.correction_ms
        for schedule in self.after.schedules if self.corrected else self.changed_schedules:
            if (
                schedule.state in UNENDED
                and schedule.plan.rule.kind != "once"
                and not occurrences.used_up(schedule)
            ):
                require(
                    schedule.cursor <= mark + ahead_ms,
                    "I10",
                    "a schedule sleeps until a false future",
                    schedule,
                )
        for fire in self.open:
            old = self.old_fires.get(fire.id)
            if old and old.ready == fire.ready and not self.corrected:
                continue
            waits = [0, LONGEST_THROTTLE_MS * (fire.action.kind == "prompt")]
            if outcome := self.settled.get(fire.id):
                waits += [limits.max_backoff_ms * 3 // 2, outcome.get("after_ms", 0)]
            if fire.occurrence is not None and fire.attempt == 0:
                require(fire.occurrence <= mark, "I10", "a fire from a false future blocks the way", fire)
                owed = fire.due
            else:
                start = self.schedules[fire.schedule].plan.start or 0
                owed = start
            require(
                fire.ready <= max(mark + max(waits), owed), "I10", "a fire sleeps until a false future", fire
            )

    def swept(self) -> None:
        """I4, I7, I9 and I10 for what a finished sweep leaves behind."""
        if self.command["command"] != "step" or self.reply["more"]:
            return
        if not self.is_host and not self.command.get("sweep"):
            return
        holder, swept = self.holders[self.command["holder"]], {}
        for schedule in self.after.schedules:
            plan = schedule.plan
            in_scope = not self.is_host or serves(holder, plan.action.session) or serves(holder, plan.creator)
            if schedule.state in UNENDED and in_scope:
                require(schedule.end is None or self.wall < schedule.end, "I7", "not expired", schedule)
                require(
                    not occurrences.has_due(schedule, self.wall),
                    "I4",
                    "a sweep left a due occurrence",
                    schedule,
                )
                timer = schedule.alert_at if schedule.state == "active" else schedule.resume_at
                require(
                    timer is None or self.wall < timer, "I10", "a pause or a silence goes unnoticed", schedule
                )
                swept[schedule.id] = plan
        if self.after.last_event - self.before.last_event >= self.limits.batch:
            return  # one command drops only so many fires
        for fire in self.open:
            perishable = fire.state == "waiting" and fire.kind == "occurrence" and not fire.news
            if perishable and fire.schedule in swept and fire.id in self.old_fires:
                plan = swept[fire.schedule]
                if plan.max_late_ms is not None:
                    in_time = self.wall <= max(fire.due, fire.freed or 0) + plan.max_late_ms
                    require(in_time or is_held(self.after, fire), "I9", "a fire is kept too late", fire)
                elif plan.missed == "skip" and fire.action.kind == "prompt":
                    kept = self.wall <= fire.due + self.limits.grace_ms or self._was_reachable(fire)
                    require(kept, "I9", "a fire is kept for a session that cannot be reached", fire)

    def _was_reachable(self, fire: Fire) -> bool:
        """A host that joins in this step came too late for the fire."""
        session = self.sessions[fire.action.target]
        live = any(serves(each, session.id) and each.id in self.old_holders for each in self.after.holders)
        return live or (session.resume is not None and fire.failures <= fire.action.retries)

    def ended_stays_ended(self) -> None:
        for fire in self.changed_fires:
            old = self.old_fires.get(fire.id)
            if old and old.state not in OPEN:
                noted = {name: getattr(fire, name) for name in ("report", "handled", "keep", "unlogged")}
                if self.corrected and old.attempt == 0 and fire.occurrence is None:
                    noted["occurrence"] = None
                require(evolve(old, **noted) == fire, "I1", "an ended fire changed", fire)
            elif old and (old.state, old.attempt) == (fire.state, fire.attempt) and fire.state == "running":
                require(fire.action == old.action, "I1", "a running fire's action changed", fire)
        replaying = self.command["command"] in ("retry", "backfill")
        for schedule in self.changed_schedules:
            was = self.old_schedules.get(schedule.id)
            if was and was.state not in UNENDED:
                may_return = was.before is not None and (self.corrected or replaying)
                require(
                    schedule.state == was.state or may_return,
                    "I1",
                    "an ended schedule changed state",
                    schedule,
                )
        busy = set()
        for fire in self.after.fires:
            owner = self.schedules.get(fire.schedule)
            require(owner, "I1", "a fire has no schedule", fire)
            if owner and fire.state in OPEN and fire.kind in ORDINARY:
                busy.add(fire.schedule)
                cut_short = owner.state in ("expired", "cancelled")
                require(
                    owner.state in UNENDED or cut_short, "I1", "a finished schedule has an open fire", fire
                )
        for schedule in self.after.schedules:
            finished = schedule.state in UNENDED and schedule.id not in busy and occurrences.used_up(schedule)
            require(not finished, "I10", "a finished schedule has not ended", schedule)

    def never_early(self) -> None:
        for fire in self.changed_fires:
            old = self.old_fires.get(fire.id)
            if fire.occurrence is not None and (old is None or old.occurrence != fire.occurrence):
                due = fire.occurrence + occurrences.offset_ms(self.old_schedules[fire.schedule])
                in_time = due <= self.wall or old is not None
                require(fire.due == due and in_time, "I2", "a fire was made before it was due", fire)
            elif old and fire.occurrence == old.occurrence:
                require(fire.due == old.due, "P3", "a fire's due time moved", fire)
                floor = min(old.ready, self.wall) if self.corrected else old.ready
                require(fire.ready >= floor, "I2", "a fire's next attempt was brought forward", fire)
        own = [(f.schedule, f.occurrence) for f in self.after.fires if f.occurrence is not None]
        require(len(own) == len(set(own)), "I3", "two fires have one occurrence", own)

    def starts(self) -> None:
        for fire in self.started:
            schedule = self.schedules[fire.schedule]
            due = max(fire.due, fire.ready) if (fire.kind, fire.attempt) == ("occurrence", 1) else fire.ready
            require(self.wall >= due, "I2", "an attempt started early", fire)
            require(fire.action.approved, "I1", "an action started that nobody has approved", fire)
            if fire.kind in ORDINARY:
                bound = fire.kind not in REPLAYS and not fire.news
                inside = (schedule.plan.start or 0) <= self.wall < (schedule.end or self.wall + 1)
                require(inside or not bound, "I7", "an attempt started outside the window", fire)
                late_ms = schedule.plan.max_late_ms if fire.kind == "occurrence" and bound else None
                in_time = late_ms is None or self.wall <= max(fire.due, fire.freed or 0) + late_ms
                require(in_time, "I9", "an attempt started late", fire)
                # Failures earlier in this command can pause a schedule, and nothing later can.
                going = schedule.state == "active" or (
                    schedule.state == "expired" and schedule.before is not None
                )
                require(going, "I1", "a paused or deleted schedule started a fire", fire)
                require(not self.overlaps(fire), "I1", "a fire overlaps the one before it", fire)
            self._limited(fire)
            if fire.action.kind == "prompt":
                self._bound(fire)
            else:
                require(fire.way == fire.action.kind, "I8", "a task or job went the way of a prompt", fire)

    def _limited(self, fire: Fire) -> None:
        name, lock = fire.action.queue, fire.action.lock
        running = [other for other in self.open if other.state == "running"]
        for queue in self.after.queues:
            require(
                not queue.held or queue.id not in (name, "*"), "I12", "a fire started in a held queue", fire
            )
            if queue.id == name and queue.concurrency is not None and fire.way != "handover":
                count = sum(other.action.queue == name and other.way != "handover" for other in running)
                require(count <= queue.concurrency, "I12", f"{count} fires of a queue run at once", fire)
        for other in self.open if lock is not None else ():
            if other.action.lock == lock and other is not fire:
                require(other.state != "running", "I12", f"fire {other.id} has the same lock", fire)
                # One that was held back may have been freed later in this very step.
                was = self.old_fires.get(other.id)
                in_line = other.action.approved and self.schedules[other.schedule].state == "active"
                in_line = (
                    in_line and was is not None and not self.overlaps(other) and not self.logged("missed")
                )
                require(
                    min(other.due, other.ready) >= min(fire.due, fire.ready) or not in_line,
                    "I12",
                    f"it overtook fire {other.id} for its lock",
                    fire,
                )

    def _bound(self, fire: Fire) -> None:
        session = fire.action.target
        require(not self.sessions[session].stopped, "I8", "a prompt went to a stopped session", fire)
        require(fire.checking == (fire.way == "check"), "I8", "a prompt and its check are out of order", fire)
        if fire.way == "handover":
            require(
                serves(self.holders[str(fire.holder)], session),
                "I8",
                "a prompt went to another session",
                fire,
            )
            at_boundary = self.command.get("boundary") in HANDED_AT[fire.action.delivery]
            require(
                at_boundary and session not in self.command.get("busy", ()),
                "I8",
                "a prompt landed mid-turn",
                fire,
            )
        elif fire.way != "check":
            live = self.is_live(session)
            resumes = sum(
                (other.state, other.way, other.action.target) == ("running", "resume", session)
                for other in self.after.fires
            )
            require(
                fire.way == "resume" and not live and resumes == 1, "I8", "a session in use was resumed", fire
            )

    def notices(self) -> None:
        owed = []
        for event in self.events:
            if (event.kind, event.reason) == ("ended", "expired"):
                schedule = self.old_schedules[event.schedule or 0]
                require(
                    schedule.end is not None and self.wall >= schedule.end, "I7", "expired early", schedule
                )
                action = schedule.plan.action
                told = self.schedules[schedule.id].satisfied
                if action.kind == "prompt" and not self.sessions[action.target].stopped and not told:
                    owed.append(schedule.id)
        made = [event.schedule for event in self.events if (event.kind, event.reason) == ("made", "notice")]
        require(made == owed, "I7", f"notices are owed to {owed} and made for", made)
