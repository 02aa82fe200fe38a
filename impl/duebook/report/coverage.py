"""Who would run this? The one answer, for a reply's warnings, for lists, for `status` and for the page."""

import json
import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from duebook.core.lanes import lane_for, read_lane
from duebook.core.occurrences import exhausted
from duebook.core.plan import UNREADABLE, Action
from duebook.core.records import EVERY_QUEUE, Holder, Offer, Schedule
from duebook.engine.presence import Prober
from duebook.engine.reading import Reading
from duebook.report.remedies import START_WORKER, Remedy, in_words, session_arguments
from duebook.report.waits import end_of_maintenance, queue_words
from duebook.store.base import Store
from duebook.store.transaction import Transaction
from duebook.values import session_name


class Gap(NamedTuple):
    """Why nobody would act on a fire now."""

    code: Literal["no_worker", "unserved", "session_only", "session_cold", "unapproved", "maintenance"]
    message: str
    remedy: Remedy

    def __str__(self) -> str:
        return f"{self.message} {in_words([self.remedy])}"


NO_WORKER = Gap("no_worker", "No worker is running, so this will not fire yet.", START_WORKER)
SESSION_ONLY = Gap(
    "session_only", "No worker is running, so this fires only while its session is open.", START_WORKER
)


def about(holder: Holder) -> dict[str, Any]:
    """What a holder said of itself when it joined."""
    try:
        return dict(json.loads(holder.about))
    except (ValueError, TypeError):
        return {}


def _source(address: str) -> tuple[str, ...]:
    """What `duebook serve` needs in order to find a task. A home may end in a class, or be a served folder's file."""
    module = re.split(r"\.[A-Z]", address.partition(" in ")[2])[0]
    in_folder = re.fullmatch(r"|__main__|[^.]+\.tasks\.[^.]+", module)
    return ("FOLDER",) if in_folder else ("--import", module)


class Coverage:
    """The workers and the hosts that are alive in one snapshot."""

    def __init__(self, store: Store, transaction: Transaction) -> None:
        probe = Prober(store)
        live = [h for h in transaction.holders if h.holds(transaction.steady_ms) and probe(h) != "dead"]
        live.sort(key=lambda holder: (holder.machine, holder.id))
        self.workers = [holder for holder in live if holder.kind == "worker"]
        self.hosted = {holder.session for holder in live if holder.session is not None}
        self._of_many = [holder for holder in live if holder.patterns]
        self.patterns = {
            f"{prefix}*{suffix}" for holder in self._of_many for prefix, suffix in holder.patterns
        }
        self._held = {queue.id for queue in transaction.queues() if queue.held}
        self._transaction, self._single_machine = transaction, store.single_machine
        self._offers = [self._offer(worker) for worker in self.workers]

    def _offer(self, worker: Holder) -> Offer:
        said = about(worker)
        return Offer(
            dict.fromkeys(said.get("tasks", ()), 1),
            "*" if self._single_machine else worker.machine,
            1,
            dict.fromkeys(said.get("queues") or (), 1),
            int(said.get("queues") is None),
        )

    def hosts(self, session: str | None) -> bool:
        return session in self.hosted or any(holder.serves(session) for holder in self._of_many)

    def serves(self, lane: str) -> bool:
        return any((price := offer.price(lane)) and offer.room(price[0]) > 0 for offer in self._offers)

    def of_lane(self, lane: str, purpose: str = "") -> Gap | None:
        if self.serves(lane):
            return None
        if not self.workers:
            return NO_WORKER
        kind, queue, where, *_ = read_lane(lane)
        if kind == "task":
            name = ".".join(reversed(where.rpartition("/")[2].split(" in ", 1)))
            words = (
                "Serve that queue"
                if any(offer.price(lane) for offer in self._offers)
                else f"If it has a new name, give it @task(aliases=[{name!r}]). Or serve the code that defines it"
            )
            remedy = Remedy(words, ("serve", *_source(where), "--queue", queue))
            return Gap("unserved", f"No running worker has task {where} on queue {queue}.", remedy)
        place = f" on {where}" if where and not self._single_machine else ""
        remedy = Remedy("Start one there" if place else "Start one", ("serve", "--queue", queue))
        return Gap("unserved", f"No running worker serves queue {queue}{place}{purpose}.", remedy)

    def of_action(self, action: Action, creator: str | None, missed: str = "latest") -> Gap | None:
        """A session's host runs the commands of the schedules that it made or receives, but resumes nobody."""
        if action.kind == UNREADABLE or self.hosts(action.session):
            return None
        attended = action.kind != "task" and self.hosts(creator)
        if action.session is None:
            gap = self.of_lane(action.lane)
            return SESSION_ONLY if gap is not None and attended else gap
        session = self._transaction.session(action.session)
        if session is None or session.resume is None:
            name, fate = session_name(action.session), "are missed" if missed == "skip" else "wait"
            return Gap(
                "session_cold",
                f"No worker is running for session {name}: it is cold, so its prompts {fate} until its host connects.",
                Remedy(
                    "Open the session, or read it", ("inbox", "--session", *session_arguments(action.session))
                ),
            )
        if action.check is not None and not attended and (gap := self.of_lane(action.lane)):
            return gap
        resumes = lane_for("job", action.queue, session.machine)
        return self.of_lane(resumes, f", so none can resume session {session_name(action.session)}")

    def of_schedule(self, schedule: Schedule) -> Gap | None:
        if schedule.ended:
            return None
        action = schedule.terms.action
        if not action.approved:
            message = (
                f"Schedule {schedule.id} runs a command that an agent asked for, and waits for your approval."
            )
            return Gap("unapproved", message, Remedy("Read it, and give that", ("approve", schedule.id)))
        gap = self.of_action(action, schedule.creator, schedule.terms.missed)
        if gap is None and (held := sorted(self._held & {EVERY_QUEUE, action.queue})):
            message = f"Fires wait, because of the maintenance of {queue_words(held[0])}."
            return Gap("maintenance", message, end_of_maintenance(held[0]))
        return gap


def gaps(engine: Reading, schedules: Iterable[Schedule]) -> list[Gap]:
    """Each different reason why some of these would not run, from one reading of the store."""
    unlike = {(s.terms.action.text, s.creator, s.terms.missed): s for s in schedules if not s.ended}

    def read(transaction: Transaction) -> list[Gap]:
        found = map(Coverage(engine.store, transaction).of_schedule, unlike.values())
        return list(dict.fromkeys(filter(None, found)))

    return engine.store.read(read) if unlike else []


def warnings_for(engine: Reading, schedule: Schedule) -> list[str]:
    """What may surprise the user of a schedule."""
    found = []
    if (rule := schedule.terms.rule) is not None:
        from duebook.time.describe import cron_warnings

        found += cron_warnings(rule)
    if schedule.state == "active" and (barren := _no_more_fires(schedule)):
        found.append(barren)

    def read(transaction: Transaction) -> str | None:
        coverage = Coverage(engine.store, transaction)
        gap = coverage.of_schedule(schedule)
        return str(gap) if gap else _unheard_alarm(coverage, schedule)

    if not schedule.ended and (missing := engine.store.read(read)):
        found.append(missing)
    return found


def _no_more_fires(schedule: Schedule) -> str | None:
    if schedule.end is None or exhausted(schedule):
        return None
    if schedule.next_due is None:
        return "Its window has no occurrence left, so it will not fire again. Give a later end to go on."
    if schedule.next_due >= schedule.end:
        return "Its jitter puts the next fire past the window's end, so it will not run. Give a later end."
    return None


def _unheard_alarm(coverage: Coverage, schedule: Schedule) -> str | None:
    """Otherwise nobody would learn of it until a failure had gone unreported."""
    alarm = schedule.terms.on_failure
    if alarm is None or alarm.session is not None or coverage.serves(alarm.lane):
        return None
    what = f"task {alarm.target}" if alarm.kind == "task" else "command"
    return f"No running worker can take the on-failure {what}, which is on queue {alarm.queue}."
