"""The seeded defects. Each is a mistake that a scheduler's author could make and its ordinary tests could miss."""

from typing import NamedTuple

from duebook_fuzz.patching import Patch


class Defect(NamedTuple):
    story: str
    patches: tuple[Patch, ...]
    clock: bool  # it does no harm while the clocks behave


DEFECTS: dict[str, Defect] = {}


def _seed(name: str, story: str, *patches: tuple[str, str, str], clock: bool = False) -> None:
    DEFECTS[name] = Defect(story, tuple(Patch(f"duebook.{at}", old, new) for at, old, new in patches), clock)


# fmt: off

# Clocks

_seed("leases-on-wall-clock", "Leases are judged by the wall clock.",
      # The wall reading goes where no rule looks, so that the stored lease itself stays right.
      ("core.holders:_grant", "change.changed_holders[holder] = None",
       "change.changed_holders[holder] = None; holder.machine = str(change.wall)"),
      ("core.holders:_reason_to_release", "change.steady", "holder.granted + change.wall - int(holder.machine)"),
      clock=True)
_seed("clocks-before-lock", "The clocks are read before the write lock is taken.",
      ("store.sqlite.store:SqliteStore._transact", "connection.enter(writing)",
       "early = self.clock.read(); connection.enter(writing)"),
      ("store.sqlite.store:SqliteStore._transact", "result = work(transaction)",
       "transaction.wall_ms, transaction.steady_ms = early; result = work(transaction)"),
      clock=True)
_seed("stall-after-correction", "After a correction, schedules sleep until the false future comes round.",
      ("core.clocks:read_clock", "min(schedule.cursor, wall)", "schedule.cursor"), clock=True)
_seed("lease-outlives-reboot", "A lease from before a reboot holds until the steady clock catches up with it.",
      ("core.records:Holder.holds", "self.granted <= steady_ms < self.until", "steady_ms < self.until"), clock=True)
_seed("refire-after-correction", "Occurrences that fired before a correction fire again after it.",
      ("core.transitions:_catch_up", "first <= schedule.rewound", "False"), clock=True)
_seed("future-fire-kept", "A fire that was made in a false future is not withdrawn.",
      ("core.clocks:_rewind_fire", "fire.occurrence > change.wall", "False"), clock=True)
_seed("mark-follows-clock", "The mark goes back with the clock, so many small steps never make a correction.",
      ("core.clocks:read_clock", "max(rows.mark_ms, wall)", "wall"), clock=True)
_seed("correction-at-threshold", "A step back of exactly the threshold counts as a correction.",
      ("core.clocks:is_correction", "change.wall", "change.wall - 1"), clock=True)

# Leases and attempts

_seed("settle-before-acting", "A task is recorded as done when it is handed out, so a crash loses it.",
      ("core.claiming:claim", "started.append(fire)",
       "started.append(fire)\nif way == 'task': end_fire(change, fire, 'completed')"))
_seed("clear-leases-at-start", "A worker that starts takes every other lease for the leftover of a crash.",
      ("core.holders:step", "_reason_to_release(change, other, probe)",
       "_reason_to_release(change, other, probe) or (holder is None and me.session is None and 'dead')"))
_seed("guard-without-attempt", "The completion guard checks the holder and not the attempt number.",
      ("core.settling:settle_all", "fire.attempt != outcome.attempt", "False"))
_seed("guard-without-holder", "The completion guard checks the attempt number and not the holder.",
      ("core.settling:settle_all", "fire.lane != lane", "fire.state != 'running'"))
_seed("inclusive-lease-end", "A lease still holds at the instant of its end.",
      ("core.records:Holder.holds", "self.until", "self.until + 1"))
_seed("live-runner-lapses", "A runner that is known to be alive loses its fire, so the job runs twice at once.",
      ("core.holders:_reason_to_release", "proof == 'alive'", "False"))
_seed("loss-spends-retry", "A holder's death uses up one of the fire's retries.",
      ("core.settling:lose", "fire.losses += 1", "fire.losses += 1; fire.failures += 1"))
_seed("clean-stop-is-a-crash", "A task that outlasts a clean stop is taken to have killed its worker.",
      ("core.settling:lose", "reason == 'left'", "False"))
_seed("one-retry-short", "`retries` is taken for the number of attempts.",
      ("core.settling:_fail", "fire.failures > fire.action.retries", "fire.failures >= fire.action.retries"))

# Occurrences and windows

_seed("inclusive-window-end", "An occurrence at the very end of the window counts as inside it.",
      ("core.occurrences:first_after", "found >= schedule.end", "found > schedule.end"))
_seed("start-after-window", "A fire that has waited in a queue starts after its window has closed.",
      ("core.claiming:claim", "expire(change, fire.schedule)", "pass"))
_seed("two-expiry-notices", "A fire that settles after its schedule has expired makes a second notice.",
      ("core.transitions:expire", "schedule.ended", "schedule.ended and schedule.state != 'expired'"),
      ("core.transitions:expire", "_end_schedule(change, schedule, 'expired')",
       "if not schedule.ended: _end_schedule(change, schedule, 'expired')"))
_seed("both-passes-of-fold", "A rule with a fixed time fires in both passes of a fold.",
      ("time.cron.rule:_opening", "span.fold_end_ms", "span.start_ms"))
_seed("gap-swallows-run", "A rule whose fixed time falls in a gap does not fire that day.",
      ("time.cron.rule:_opening", "MADE_UP_BELOW_MS", "0"))
_seed("drifting-interval", "An interval counts from when it last fired, so it drifts by each delay.",
      ("core.transitions:_catch_up", "schedule.next = None if following is None or exhausted(schedule) else following",
       "if terms.every_ms: following = first_after(attrs.evolve(schedule, anchor=through), through)\n"
       "schedule.next = None if following is None or exhausted(schedule) else following"))
_seed("backlog-causes-misses", "Lateness is judged by the clock, so a worker's own backlog skips occurrences.",
      ("core.transitions:_catch_up", "change.since", "change.wall"))
_seed("resume-replays-pause", "A resumed schedule catches up on what fell inside its pause.",
      ("core.transitions:resume", "max(schedule.cursor, change.wall - schedule.offset_ms)", "schedule.cursor"))
_seed("absorb-into-retry", "A new occurrence is absorbed by a fire that has already been attempted.",
      ("core.transitions:_absorber", "not fire.attempt", "fire.state == 'waiting'"))

# Sessions

_seed("prompt-to-wrong-session", "A host is handed the prompts that its session scheduled for another.",
      ("core.claiming:deliverable", "fire.action.session == session", "fire.action.session is not None"))
_seed("followup-mid-turn", "A follow-up is handed over between the steps of a turn.",
      ("core.claiming:deliverable", "DELIVERIES[boundary]", "DELIVERIES['idle' if boundary == 'step' else boundary]"))
_seed("two-resumes-at-once", "A cold session is resumed by two commands at once.",
      ("core.staging:_free_lane", "_being_resumed(change, session.id)", "False"))
_seed("retry-to-stopped-session", "A prompt that was out when its session stopped goes back to waiting.",
      ("core.transitions:wait_again", "change.session(fire.action.session).stopped", "False"))
_seed("join-before-sweep", "A returning host joins before its sweep, and gets prompts that are long stale.",
      ("core.holders:step", "more = _sweep(change, me.session, sweep)\njoined = holder is None",
       "joined = holder is None\nif joined and me.session: holder = _join(change, me, lease_ms)\n"
       "more = _sweep(change, me.session, sweep)"),
      # Its event keeps its place, so that only what becomes of the prompts can tell.
      ("core.holders:step", "started = claim(change, holder, offer) if offer is not None else []",
       "change.events.sort(key=lambda event: event[0] == 'joined')\n"
       "started = claim(change, holder, offer) if offer is not None else []"))

# Keys and queues

_seed("redeploy-reruns-one-shot", "Declaring a finished schedule again under its key runs it again.",
      ("core.planning:_put", "old.state != 'cancelled'", "not old.ended"))
_seed("redeploy-resets-timer", "Changing a keyed schedule's policy starts its interval again.",
      ("core.planning:_put", "_revise(change, old, plan, rearm=False, rewindow=False)",
       "_revise(change, old, plan, rearm=True, rewindow=False)"))
_seed("key-edits-spent-schedule", "New work under the key of a one-shot that has its fire is stored and never run.",
      ("core.planning:_put", "_spent(old, plan)", "False"))
_seed("small-tasks-overtake", "Cheap tasks pass a costly one that does not fit, and can starve it.",
      ("core.claiming:_choose", "rooms[queue] -= cost", "if cost > rooms[queue]: continue\nrooms[queue] -= cost"))
_seed("suspect-has-company", "A task that may have killed its worker runs beside others.",
      ("core.claiming:claim", "holder.suspect is not None", "False"))

# Storage

_seed("event-outside-transaction", "The events of a user's command are committed after the change itself.",
      ("engine.operations:Operations._command", "change = Change(transaction)",
       "change = Change(transaction)\nif holder is None: change.late = []"),
      ("store.transaction:Transaction.save", "self.insert('events', rows.EVENT, event_rows)",
       "if hasattr(change, 'late'): change.late += event_rows\nelse: self.insert('events', rows.EVENT, event_rows)"),
      ("engine.operations:Operations._commit", "self.store.announce(change, holder)",
       "from duebook.store.rows import EVENT\n"
       "if getattr(change, 'late', None): self.store.write(lambda t: t.insert('events', EVENT, change.late))"))
_seed("commit-on-error", "A command that is cut short keeps what it had written so far.",
      ("store.sqlite.store:SqliteStore._transact", "'ROLLBACK'", "'COMMIT'"))
_seed("stale-kept-records", "A worker settles the records that it kept, though another process has changed them.",
      ("store.sqlite.transaction:SqliteTransaction.still_current", "self._last_ids[2] == last_event", "True"))
_seed("kept-after-failed-commit", "A worker uses its kept records again after a failed step has changed them.",
      ("engine.operations:Operations._reuse", "kept, self._kept = self._kept, []", "kept = self._kept"))
_seed("prune-live-schedule", "Pruning takes a schedule that is only quiet for one that has ended.",
      ("store.queries:Queries.prune", "AND wake IS NULL", ""))
_seed("prune-open-fire", "Pruning takes a fire along with any old event of its own.",
      ("store.queries:Queries.prune", "DELETE FROM fires WHERE id IN (",
       "DELETE FROM fires WHERE id IN (SELECT fire_id FROM events WHERE id <= ?1 UNION "))
_seed("sweep-in-id-order", "The sweep's query takes the lowest ids, so a backlog starves the newest schedules.",
      ("store.queries:Queries.due_schedules", "ORDER BY wake, id", "ORDER BY id"))
_seed("prefix-by-like", "A key prefix is matched with LIKE, which ignores case and reads % and _ as wildcards.",
      ("store.queries:Queries.prefixed", "key >= ?2 AND key < ?3", "key LIKE ?2 || '%' AND ?3 IS NOT NULL"))
_seed("scope-crosses-owners", "A scope deletes the schedules of other owners.",
      ("store.queries:Queries.prefixed", "coalesce(owner, '') = ?1", "?1 IS NOT NULL"))

# fmt: on
