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
      # The wall reading is kept beside the store, so that the stored lease itself stays right.
      ("core.holders:_grant", "change.changed_holders[holder] = None",
       "change.changed_holders[holder] = None; "
       "globals().setdefault('walls', {})[holder.id, holder.granted] = change.wall"),
      ("core.holders:_reason_to_release", "change.steady",
       "holder.granted + change.wall - walls[holder.id, holder.granted]"),
      clock=True)
_seed("clocks-before-lock", "The clocks are read before the write lock is taken.",
      ("store.sqlite.store:SqliteStore.write", "connection.begin_writing()",
       "early = self.clock.read(); connection.begin_writing()"),
      ("store.sqlite.store:SqliteStore.write", "result = work(transaction)",
       "transaction.wall_ms, transaction.steady_ms = early; result = work(transaction)"),
      clock=True)
_seed("stall-after-correction", "After a correction, schedules sleep until the false future comes round.",
      ("core.clocks:_rewind_schedule", "rewind(change, schedule, wall)", "pass"), clock=True)
_seed("lease-outlives-reboot", "A lease from before a reboot holds until the steady clock catches up with it.",
      ("core.records:Holder.holds", "self.granted <= steady_ms < self.until", "steady_ms < self.until"), clock=True)
_seed("refire-after-correction", "Occurrences that fired before a correction fire again after it.",
      ("core.transitions:_catch_up", "first <= schedule.rewound", "False"), clock=True)
_seed("future-fire-kept", "A fire that was made in a false future is not withdrawn.",
      ("core.clocks:_rewind_fire", "fire.occurrence > wall", "False"), clock=True)
_seed("mark-follows-clock", "The mark goes back with the clock, so many small steps never make a correction.",
      ("core.clocks:read_clock", "wall > rows.mark_ms", "wall != rows.mark_ms"), clock=True)
_seed("correction-at-threshold", "A step back of exactly the threshold counts as a correction.",
      ("core.clocks:is_correction", "change.wall", "change.wall - 1"), clock=True)
_seed("1970-is-believed", "When the clock comes back from 1970, the years between are owed.",
      ("core.clocks:_uncorrect", "cursor > schedule.cursor", "False"), clock=True)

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
      ("core.settling:_count_loss", "fire.losses += 1", "fire.losses += 1; fire.failures += 1"))
_seed("clean-stop-is-a-crash", "A task that outlasts a clean stop is taken to have killed its worker.",
      ("core.settling:lose_all", "reason == 'left'", "False"))
_seed("one-retry-short", "`retries` is taken for the number of attempts.",
      ("core.settling:_fail", "fire.failures > fire.action.retries", "fire.failures >= fire.action.retries"))

# Occurrences and windows

_seed("inclusive-window-end", "An occurrence at the very end of the window counts as inside it.",
      ("core.occurrences:first_after", "found >= schedule.end", "found > schedule.end"))
_seed("start-after-window", "A fire that has waited in a queue starts after its window has closed.",
      ("core.claiming:_may_start", "expire(change, fire.schedule)", "pass"))
_seed("two-expiry-notices", "A fire that settles after its schedule has expired makes a second notice.",
      ("core.transitions:expire", "schedule.ended", "schedule.ended and schedule.state != 'expired'"),
      ("core.transitions:expire", "_end_schedule(change, schedule, 'expired')",
       "if not schedule.ended: _end_schedule(change, schedule, 'expired')"))
_seed("both-passes-of-fold", "A rule with a fixed time fires in both passes of a fold.",
      ("time.cron.rule:_opening", "span.fold_end_ms", "span.start_ms"))
_seed("gap-swallows-run", "A rule whose fixed time falls in a gap does not fire that day.",
      ("time.cron.rule:_opening", "MADE_UP_BELOW_MS", "0"))
_seed("month-end-sticks", "A monthly interval from the 31st stays on the 28th once February has moved it.",
      ("time.intervals:_Origin.place", "month_length(year, month + 1)", "28"))
_seed("exclusions-edited-late", "An edit of the exclusions makes fires for dates that were excluded till then.",
      ("core.planning:_revise", "begin_afresh(change, schedule, wall - schedule.offset_ms)", "pass"))
_seed("late-fire-starts", "A fire that has waited beyond `max_late` starts if no sweep has dropped it.",
      ("core.claiming:_may_start", "change.wall >= late_at(change, fire)", "False"))
_seed("drifting-interval", "An interval counts from when it last fired, so it drifts by each delay.",
      ("core.transitions:_catch_up", "schedule.next = None if following is None or exhausted(schedule) else following",
       "if terms.every_ms: following = first_after(attrs.evolve(schedule, anchor=through), through)\n"
       "schedule.next = None if following is None or exhausted(schedule) else following"))
_seed("backlog-causes-misses", "Lateness is judged by the clock, so a worker's own backlog skips occurrences.",
      ("core.transitions:_catch_up", "change.since", "change.wall"))
_seed("resume-replays-pause", "A resumed schedule catches up on what fell inside its pause.",
      ("core.transitions:_resume_as_of", "instant - schedule.offset_ms", "schedule.cursor"))
_seed("absorb-into-retry", "A new occurrence is absorbed by a fire that has already been attempted.",
      ("core.transitions:_catch_up", "change.newest_unattempted(schedule)",
       "next((f for f in change.each_open(schedule) if (f.kind, f.state) == ('occurrence', 'waiting')), None)"))

# Sessions

_seed("prompt-to-wrong-session", "A host is handed the prompts that its session scheduled for another.",
      ("core.claiming:deliverable", "host.serves(fire.action.session)", "fire.action.session is not None"))
_seed("followup-mid-turn", "A follow-up is handed over between the steps of a turn.",
      ("core.claiming:deliverable", "DELIVERIES[boundary]", "DELIVERIES['idle' if boundary == 'step' else boundary]"))
_seed("two-resumes-at-once", "A cold session is resumed by two commands at once.",
      ("core.staging:place", "session.resuming", "False"))
_seed("retry-to-stopped-session", "A prompt that was out when its session stopped goes back to waiting.",
      ("core.transitions:wait_again", "change.session(fire.action.session).stopped", "False"))
_seed("join-before-sweep", "A returning host joins before its sweep, and gets prompts that are long stale.",
      ("core.holders:step", "joined = holder is None", "pass"),
      ("core.holders:step", "accepted = settle_all(change, holder, begun, outcomes)",
       "accepted = settle_all(change, holder, begun, outcomes)\njoined = holder is None\n"
       "if joined and me.session: holder = _join(change, me, lease_ms)"),
      # Its event keeps its place, so that only what becomes of the prompts can tell.
      ("core.holders:step", "started = claim(change, holder, offer) if offer is not None else []",
       "change.events.sort(key=lambda event: event[0] == 'joined')\n"
       "started = claim(change, holder, offer) if offer is not None else []"))

# Keys and queues

_seed("redeploy-reruns-one-shot", "Declaring a finished schedule again under its key runs it again.",
      ("core.planning:_is_unchanged", "old.state != 'cancelled'", "not old.ended"),
      ("core.planning:_has_had_its_run", "old.state == 'cancelled'", "old.ended"))
_seed("redeploy-resets-timer", "Changing a keyed schedule's policy starts its interval again.",
      ("core.planning:_put", "_revise(change, old, plan, rearm=False, rewindow=False)",
       "_revise(change, old, plan, rearm=True, rewindow=False)"))
_seed("key-edits-spent-schedule", "New work under the key of a one-shot that has its fire is stored and never run.",
      ("core.planning:_put", "_spent(old, plan)", "False"))
_seed("small-tasks-overtake", "Cheap tasks pass a costly one that does not fit, and can starve it.",
      ("core.claiming:Capacity.has_room_for", "self.rooms[queue] <= 0", "self.rooms[queue] < self.served[lane][2]"))
_seed("suspect-has-company", "A task that may have killed its worker runs beside others.",
      ("core.claiming:Capacity.has_room_for", "self._suspicion == _LONE", "False"))
_seed("edit-misses-retry", "An edit does not reach a fire that is running when it comes, and is then retried.",
      ("core.transitions:wait_again", "take_present_action(change, fire)", "pass"))
_seed("edit-of-arguments-lost", "Waiting fires keep their old arguments if nothing else in the action changed.",
      ("core.transitions:take_present_action", "brief != fire.brief", "False"))
_seed("check-kind-keeps-digest", "Changing only what a check wakes on keeps the digest of its old output.",
      ("core.planning:_revise", "old.terms.action.check", "terms.action.check"))
_seed("backoff-wraps", "The doubling of a retry's wait starts again after eight failures.",
      ("core.settling:_fail", "min(fire.failures - 1, 53)", "(fire.failures - 1) % 8"))

# Limits and operators

_seed("lock-jumps-line", "A fire with a lock starts though an earlier one has yet to be made.",
      ("core.claiming:_not_locked_out", "change.rows.behind_a_schedule(locking)", "()"))
_seed("lock-kept-through-edit", "A fire that is edited to another lock does not pass its old one on.",
      ("core.transitions:take_present_action", "change.left_locks.add(fire.action.lock)", "pass"))
_seed("rate-counts-from-start", "A fire that has started and not yet begun holds no place in its queue's rate.",
      ("core.queues:places_left", "sum(metered for _, metered in own)", "0"))
_seed("concurrency-of-one-worker", "A queue's concurrency counts only the fires that this step has in memory.",
      ("core.queues:places_left", "change.rows.running()", "()"))
_seed("hold-spares-prompts", "A queue that is held for maintenance still hands its prompts over.",
      ("core.claiming:deliverable", "change.is_held(fire.action.queue)", "False"))
_seed("pattern-overlaps", "A pattern's prefix and suffix may share characters of a session's id.",
      ("core.records:Holder.serves", "session.endswith(suffix, len(prefix))", "session.endswith(suffix)"))
_seed("one-wake-too-many", "A session is woken once more than its limit allows.",
      ("core.sessions:wake_for", "recent[-most] + length - steady",
       "(len(recent) > most) * (recent[-most] + length - steady)"))
_seed("killed-fire-retried", "A fire that was killed is tried again if its holder dies first.",
      ("core.settling:lose_all", "fire.killed", "False"))
_seed("retried-twice", "A fire that has its rerun can be retried again.",
      ("core.controls:_rerun", "old.handled == 'retried'", "False"))
_seed("backfill-includes-end", "A backfill takes the occurrence at its end too.",
      ("core.controls:backfill", "until - 1", "until"))

# Storage

_seed("event-outside-transaction", "The events of a user's command are committed after the change itself.",
      ("engine.operations:Operations._command", "change = Change(transaction)",
       "change = Change(transaction)\nif holder is None: change.late = []"),
      ("store.transaction:Transaction.save", "self.insert('log', log.PACK, log.packed(event_ids, change.wall, events))",
       "packs = log.packed(event_ids, change.wall, events)\n"
       "if hasattr(change, 'late'): change.late += packs\nelse: self.insert('log', log.PACK, packs)"),
      ("engine.operations:Operations._commit", "self.store.announce(change, holder)",
       "self.store.announce(change, holder)\nfrom duebook.store.log import PACK\n"
       "if getattr(change, 'late', None): self.store.write(lambda t: t.insert('log', PACK, change.late))"))
_seed("commit-on-error", "A command that is cut short keeps what it had written so far.",
      ("store.sqlite.store:_use", "'ROLLBACK'", "'COMMIT'"))
_seed("stale-kept-records", "A worker settles the records that it kept, though another process has changed them.",
      ("engine.operations:Operations._as_holder", "transaction.still_current([f.schedule for f in fires])", "True"))
_seed("kept-after-failed-commit", "A worker uses its kept records again after a failed step has changed them.",
      ("engine.kept:Kept.take", "self._fires.pop", "self._fires.get"))
_seed("prune-live-schedule", "Pruning takes a schedule that is only quiet for one that has ended.",
      ("store.pruning:_DROP_SCHEDULES", "schedules.state NOT IN ('active', 'paused') AND ", ""))
_seed("prune-fresh-result", "Pruning takes an ended schedule's result along with its event, however fresh.",
      ("store.pruning:_DROP_UNKEPT_FIRES", "AND keep IS NULL AND (SELECT", "AND (SELECT"))
_seed("sweep-in-id-order", "The sweep's query takes the lowest ids, so a backlog starves the newest schedules.",
      ("store.queries:Queries.due_in_line", "ORDER BY", "ORDER BY id,"))
_seed("prefix-by-like", "A key prefix is matched with LIKE, which ignores case and reads % and _ as wildcards.",
      ("store.queries:Queries.prefixed", "key >= ?2 AND key < ?3", "key LIKE ?2 || '%' AND ?3 IS NOT NULL"))
_seed("scope-crosses-owners", "A scope deletes the schedules of other owners.",
      ("store.queries:Queries.prefixed", "coalesce(owner, '') = ?1", "?1 IS NOT NULL"))
_seed("large-batch-drops-row", "The largest statement, which only a large batch uses, repeats one and loses one.",
      ("store.sqlite.transaction:SqliteTransaction._in_batches", "some, rows = rows[:size], rows[size:]",
       "some, rows = rows[:size], rows[size:]\nif size > 100 and sql is not _insert: some[-1] = some[0]"))

# Batches of a real size

_seed("shared-column-by-its-ends", "A column of a batch is written once if its first and last values are equal.",
      ("store.sqlite.transaction:_shared_first", "values.count(values[0]) < len(rows)", "False"))
_seed("long-key-list-cut", "Only the first hundred keys of an add are looked up, so the rest are made twice.",
      ("store.transaction:Transaction._keyed", "self.id_list(k)", "self.id_list(k[:100])"))
_seed("dead-holder-keeps-some", "A dead holder's fires are freed a hundred at most.",
      ("core.settling:lose_all", "change.held_by(holder)", "change.held_by(holder)[:100]"))
_seed("long-backfill-cut", "A backfill makes 64 fires at most, and does not say so.",
      ("core.controls:backfill", "cap + 1", "min(cap + 1, 64)"))
_seed("long-dismissal-cut", "Only the first 50 of the fires that are dismissed together are loaded.",
      ("core.controls:dismiss", "change.load_fires(fire_ids)", "change.load_fires(fire_ids[:50])"))
_seed("large-pruning-leaves-fires", "Pruning forgets the fires of all but the first 70 endings that it drops.",
      ("store.pruning:prune", "execute(_UNLOG, listed(ended))", "execute(_UNLOG, listed(ended[:70]))"))

# One part of an edit

_seed("edit-of-alarm-text-lost", "A waiting alarm keeps its old text if nothing else was edited.",
      ("core.planning:_revise", "_FOR_FIRES(terms) != _FOR_FIRES(old.terms)",
       "_FOR_FIRES(attrs.evolve(terms, on_failure_payload=old.terms.on_failure_payload)) != _FOR_FIRES(old.terms)"),
      ("core.planning:_revise", "_validate(plan)", "_validate(plan)\nimport attrs"))
_seed("edit-of-delivery-lost", "A waiting prompt keeps its old delivery if nothing else was edited.",
      ("core.transitions:take_present_action", "action != fire.action",
       "attrs.evolve(action, delivery=fire.action.delivery) != fire.action"))
_seed("edit-of-machine-lost", "A waiting job stays with its old machine if nothing else was edited.",
      ("core.transitions:take_present_action", "action != fire.action",
       "attrs.evolve(action, machine=fire.action.machine) != fire.action"))

# Long runs of retries

_seed("failures-stop-at-31", "The count of failures stops at 31, so a fire with more retries never gives up.",
      ("core.settling:_fail", "fire.failures += 1", "fire.failures = min(fire.failures + 1, 31)"))
_seed("attempt-compared-as-digit", "The completion guard compares only the last digit of the attempt.",
      ("core.settling:settle_all", "fire.attempt != outcome.attempt", "fire.attempt % 10 != outcome.attempt % 10"))
_seed("postponements-wrap", "The count of postponements starts again at 16, so the limit is never reached.",
      ("core.settling:_postpone", "fire.postponements += 1", "fire.postponements = (fire.postponements + 1) % 16"))
_seed("streak-stops-at-20", "A schedule's count of failures in a row stops at 20.",
      ("core.transitions:count_failure", "schedule.streak += 1", "schedule.streak = min(schedule.streak + 1, 20)"))

# Ways into the engine

_seed("one-limit-resets-period", "Setting a queue's concurrency alone puts its rate's period back to a second.",
      ("engine.operations:Operations.set_queue", "old.per_ms or per_ms", "per_ms"))

IN_THE_SPECIFICATION = tuple(DEFECTS)
"""The defects above. Those below change no reply or state, so the port kit cannot see them."""

# Beside the specification

_seed("error-outlives-success", "A fire that succeeds on a retry keeps the error of the attempt before.",
      ("core.settling:_settle", "fire.error = outcome.error", "fire.error = outcome.error or fire.error"))
_seed("exit-code-of-first-attempt", "A fire keeps the exit code of its first attempt.",
      ("core.settling:_settle", "outcome.exit_code", "fire.exit_code or outcome.exit_code"))
_seed("output-outlives-fire", "A job's output stays when its fire is pruned.",
      ("store.pruning:prune", "execute(_DROP_OUTPUT, listed(reviewed))", "pass"))
_seed("add-rings-nobody", "A new schedule wakes no sleeping worker.",
      ("core.planning:add", "change.news = True", "pass"))
_seed("overdue-untold", "A schedule that has gone too long without a success sends no notification.",
      ("core.transitions:advance", "change.notify()", "pass"))
_seed("new-zone-data-ignored", "Calendar intervals keep the next times that older zone data gave them.",
      ("core.plan:Terms.follows_zone", "('cron', 'calendar')", "('cron',)"))
_seed("zone-data-skips-exclusions", "An interval with excluded dates keeps the next time that older zone data gave it.",
      ("core.plan:Terms.follows_zone", "bool(self.exclude)", "False"))
_seed("zone-data-rings-nobody", "New zone data brings a next time forward, and wakes no sleeping worker.",
      ("core.clocks:rezone", "change.news = True", "pass"))
_seed("old-zone-data-wins", "A worker with older zone data works the next times out again.",
      ("engine.operations:Operations.use_zone_data", "seen >= version", "seen == version"),
      ("engine.operations:Operations.use_zone_data",
       "self.store.read(lambda transaction: transaction.query(query)[0][0]) >= version", "False"))
_seed("freed-queue-rings-nobody", "Ending a queue's hold, or raising its limit, wakes no sleeping worker.",
      ("core.queues:_save", "change.ring_everyone()", "pass"))
_seed("freed-place-rings-nobody", "A fire that ends in a full queue wakes no worker for the next.",
      ("core.settling:settle_all", "change.ring_everyone()", "pass"))
_seed("hosts-are-not-rung", "A ring goes to the workers, and to no host.",
      ("store.sqlite.store:SqliteStore.announce", "change.concerns(holder.session)",
       "holder.session is None and change.news"))
_seed("started-without-payload", "A worker is handed the name of a long payload in place of the payload.",
      ("engine.operations:Operations.step", "transaction.load_payloads(stepped.started)", "pass"))
_seed("retry-event-without-error", "The event of a retry has the start of the error, and not its end.",
      ("core.settling:_log_with_error", "error.strip()[-ERROR_IN_EVENT:]", "error.strip()[:ERROR_IN_EVENT]"))
_seed("trace-not-kept", "A schedule does not keep the trace of the call that added it.",
      ("core.planning:_create", "plan.trace", "None"))
_seed("edit-of-timeout-lost", "A waiting fire keeps its old timeout if nothing else was edited.",
      ("core.transitions:take_present_action", "action != fire.action",
       "attrs.evolve(action, timeout_ms=fire.action.timeout_ms) != fire.action"))
_seed("holder-description-stale", "What a worker says about itself is stored only when it joins.",
      ("core.holders:step", "holder.about = me.about", "pass"))
_seed("dismissed-stays-outstanding", "A failure that has been dismissed still counts as needing attention.",
      ("core.controls:_handle", "how, 0", "how, fire.outstanding"))

# fmt: on
