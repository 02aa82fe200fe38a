"""The checks that need a memory of the run, and mostly true time, which no process can read: I6, I12, P3 and P4."""

from collections import defaultdict
from typing import Protocol

from duebook_fuzz.oracles import occurrences
from duebook_fuzz.oracles.change import OPEN, UNENDED, Change, settled_by
from duebook_fuzz.trace import Json, Move, require
from duebook_model.records import Fire, Schedule, State


class Watch(Protocol):
    def check(self, before: State, move: Move, reply: Json, after: State) -> None:
        """Take in the next move of the run, and raise `Failure` at a breach."""


def watches() -> list[Watch]:
    return [LeaseWatch(), RateWatch(), WakeWatch(), WrongReadingWatch(), BeginningWatch(), HistoryWatch()]


class LeaseWatch:
    """I6: a lease lasts its length, whatever the records and the readings say."""

    def __init__(self) -> None:
        # For each holder: the boot, the true time at which its lease ends, and whether it must last so long.
        self._leases: dict[str, tuple[int, int, int, bool]] = {}

    def check(self, before: State, move: Move, reply: Json, after: State) -> None:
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


class RateWatch:
    """I12: a rate holds wherever each fire truly began, between its start and the first word that it had."""

    def __init__(self) -> None:
        self._boot = 0
        self._unreported: dict[tuple[int, int], str] = {}  # the queue of each fire and attempt
        self._reported: dict[str, list[int]] = defaultdict(list)

    def check(self, before: State, move: Move, reply: Json, after: State) -> None:
        command = move.command
        if move.boot != self._boot:  # nobody can know how long a reboot took
            self._boot, self._reported = move.boot, defaultdict(list)
        if "error" in reply or not (before.queues or self._unreported):
            return
        if command["command"] == "limit":
            self._reported.pop(command["queue"], None)
            self._unreported = {
                key: queue for key, queue in self._unreported.items() if queue != command["queue"]
            }
        running = {(fire.id, fire.attempt): fire for fire in after.fires if fire.state == "running"}
        begun = [(each["fire"], each["attempt"]) for each in command.get("begun", ())]
        holders = {fire.id: fire.holder for fire in before.fires}
        for key in list(self._unreported):
            told = key in begun and holders[key[0]] == command["holder"]
            if told or key not in running:
                queue = self._unreported.pop(key)
                if told or settled_by(move, reply).get(key[0], {}).get("outcome") != "returned":
                    self._reported[queue].append(move.now)
        rates = {
            queue.id: (queue.rate, queue.per_ms) for queue in after.queues if queue.rate and queue.per_ms
        }
        for each in reply.get("started", ()):
            fire = running[each["fire"], each["attempt"]]
            if fire.way != "handover" and (queue := fire.action.queue) in rates:
                rate, per_ms = rates[queue]
                self._unreported[fire.id, fire.attempt] = queue
                self._reported[queue] = recent = [
                    at for at in self._reported[queue] if move.now - at < per_ms
                ]
                together = len(recent) + list(self._unreported.values()).count(queue)
                require(together <= rate, "I12", f"{together} fires may begin within {per_ms} ms", fire)


class WakeWatch:
    """I12: no session is woken more often than its limits allow."""

    def __init__(self) -> None:
        self._wakes: dict[tuple[int, str], list[int]] = {}  # by boot and session

    def check(self, before: State, move: Move, reply: Json, after: State) -> None:
        if before.sessions != after.sessions:  # a session whose record was pruned starts afresh
            known = {session.id for session in after.sessions}
            self._wakes = {key: times for key, times in self._wakes.items() if key[1] in known}
        prompts = {each["fire"] for each in reply.get("started", ()) if each["way"] in ("handover", "resume")}
        for session in {fire.action.target for fire in after.fires if fire.id in prompts} if prompts else ():
            times = self._wakes.setdefault((move.boot, session), [])
            times.append(move.now)
            for most, length_ms in (
                (after.limits.wakes_per_hour, 3_600_000),
                (after.limits.wakes_per_day, 86_400_000),
            ):
                count = sum(move.now - at < length_ms for at in times)
                require(not most or count <= most, "I12", f"woken {count} times in {length_ms} ms", session)


class WrongReadingWatch:
    """P3: if one command alone reads a time far in the past, the fires that were waiting are owed again after it."""

    def __init__(self) -> None:
        self._right: State | None = None  # the state before the latest command, if that made a correction

    def check(self, before: State, move: Move, reply: Json, after: State) -> None:
        if "error" in reply:
            return
        right, correction_ms = self._right, before.limits.correction_ms
        self._right = before if move.wall < before.mark - correction_ms else None
        # Time for which the machine was awake may really have passed, and then the reading was not wrong.
        leapt = move.wall - before.mark > after.age - before.age + correction_ms
        if right and leapt and move.wall >= right.mark and move.command["command"] in ("step", "settle"):
            change = Change(before, move, reply, after)
            for fire in right.fires if change.is_logged else ():
                self._require_owed_again(change, right, fire)

    def _require_owed_again(self, change: Change, right: State, fire: Fire) -> None:
        since = change.old_fires.get(fire.id)
        if fire.state != "waiting" or fire.first is None or since is None or since.occurrence is not None:
            return
        was = next(each for each in right.schedules if each.id == fire.schedule)
        now = change.old_schedules[was.id]
        # An edit or a resume starts a schedule afresh, and an earlier correction may have moved its cursor too.
        undisturbed = now.plan == was.plan and was.state == now.state == "active"
        of_this_rule = was.plan.rule.kind != "once" or fire.occurrence == was.anchor
        if undisturbed and of_this_rule and fire.first > max((was.began, *was.former)):
            firsts = [e.first - 1 for e in change.events if e.schedule == was.id and e.first is not None]
            owed_after = min([change.schedules[was.id].cursor, *firsts])
            require(owed_after < fire.first, "P3", "a wrong reading took a waiting fire away", fire)


class BeginningWatch:
    """P3: when a clock that was far behind, as in 1970, leaps back, nothing is owed from before its schedule."""

    def __init__(self) -> None:
        # After a small step back, an edit or a resume asks for the occurrences from before a schedule was made.
        self._asked_early: dict[int, int] = {}

    def check(self, before: State, move: Move, reply: Json, after: State) -> None:
        if "error" in reply:
            return
        limits = before.limits
        awake_ms = limits.grace_ms if move.steady == move.wall else max(0, move.steady - before.steady_mark)
        leapt = move.wall - before.mark > awake_ms + limits.correction_ms
        if leapt and len(before.peaks) == 1 and move.wall >= before.peaks[0] - limits.correction_ms:
            change = Change(before, move, reply, after)
            for old in before.schedules:
                if old.state == "active" and not old.once and before.mark < old.created <= before.peaks[0]:
                    self._require_nothing_unasked(change, old)
        logged = after.events[max(0, len(after.events) - after.last_event + before.last_event) :]
        if begun := {event.schedule for event in logged if event.kind in ("edited", "resumed")}:
            for each in after.schedules:
                if each.id in begun and each.created - limits.correction_ms <= move.wall < each.created:
                    self._asked_early[each.id] = min(move.wall, self._asked_early.get(each.id, move.wall))

    def _require_nothing_unasked(self, change: Change, old: Schedule) -> None:
        if (new := change.schedules.get(old.id)) is None:
            return
        spans = [e for e in change.events if e.schedule == old.id and e.fire and e.first is not None]
        owed_after = min([new.cursor] + [(span.first or 0) - 1 for span in spans])
        unasked = occurrences.between(old, owed_after + 1, self._asked_early.get(old.id, old.created))
        # One that is used up owes nothing, and an edit that gives it more times begins it afresh.
        is_over = new.state not in UNENDED or occurrences.used_up(new)
        none = (unasked is not None and not unasked) or (is_over and not spans)
        require(none, "P3", "a schedule owes fires from before it existed", new)


class HistoryWatch:
    """P4: keys, failures and results are kept for their time, however busy the store and however wrong its clock."""

    def __init__(self) -> None:
        self._boot = 0
        # A store cannot count time while it waits out a small step back, so it dates an ending from before that.
        self._counted_until = 0
        self._kept_until: dict[tuple[str, int], int] = {}

    def check(self, before: State, move: Move, reply: Json, after: State) -> None:
        if after.mark != before.mark:
            if move.boot != self._boot:  # what the steady clock says across a reboot means nothing
                self._boot, self._kept_until = move.boot, {}
            self._counted_until = move.now
        if after.last_event == before.last_event and after.events[:1] == before.events[:1]:
            return
        limits, lengths = after.limits, {}
        for fire in after.fires:
            if fire.state == "failed" or (
                fire.state in ("completed", "delivered") and fire.result is not None
            ):
                lengths["fire", fire.id] = (
                    limits.keep_failures_ms if fire.state == "failed" else limits.keep_results_ms
                )
        for schedule in after.schedules:
            if (
                schedule.plan.key is not None
                and schedule.state not in UNENDED
                and schedule.before is not None
            ):
                lengths["schedule", schedule.id] = limits.keep_keys_ms
        present = {("fire", f.id) for f in after.fires} | {("schedule", s.id) for s in after.schedules}
        for record, until in self._kept_until.items():
            require(
                record in present or move.now >= until, "P4", f"erased {until - move.now} ms too soon", record
            )
        just_ended = {("fire", f.id) for f in before.fires if f.state in OPEN}
        just_ended |= {("schedule", s.id) for s in before.schedules if s.state in UNENDED}
        self._kept_until = {
            record: self._counted_until + length_ms
            if record in just_ended
            else self._kept_until.get(record, 0)
            for record, length_ms in lengths.items()
        }
