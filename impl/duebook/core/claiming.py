"""Which ready fires a holder starts (W6 to W9)."""

import heapq
from collections.abc import Collection, Iterator
from operator import attrgetter

from duebook.core.change import Change, by_id
from duebook.core.lanes import HELD, read_lane
from duebook.core.payloads import NAME_MARK, length_of
from duebook.core.plan import UNREADABLE
from duebook.core.queues import free_places, full_for_ms
from duebook.core.records import NEVER, Fire, Holder, Offer
from duebook.core.sessions import wake_for
from duebook.core.staging import cut_off, late_at
from duebook.core.transitions import drop, end_fire, expire, start_fire
from duebook.core.words import Boundary, Delivery

DELIVERIES: dict[Boundary, tuple[Delivery, ...]] = {
    "idle": ("followup", "steer", "interrupt"),
    "step": ("steer", "interrupt"),
    "tool": ("interrupt",),
}

_PLAIN, _SUSPECT, _LONE = 0, 1, 2  # L6
_BEFORE_ANY_PRIORITY = -10_000

Candidate = tuple[int, int, int, str, str]
"""A ready fire, which sorts as W7 lists it: its lane's rank, when it was ready, its id, its lane and its brief."""


class Capacity:
    """W6 and W7: what a holder can still take. It only shrinks as fires are chosen."""

    def __init__(self, change: Change, holder: Holder, offer: Offer) -> None:
        self._change, self._holder, self._cost_chars = change, holder, change.limits.cost_chars
        self._offer = offer._replace(tasks={}) if holder.is_host else offer
        self._queues = change.queues
        self.most = NEVER if offer.most is None else offer.most
        self.rooms: dict[str, int] = {}
        self._places: dict[str, int] = {}  # in the queues that have a limit
        self.served: dict[str, tuple[int, str, int, int | None]] = {}
        """For each lane: its rank, its queue, a fire's least cost, and how suspect its fires are if they are tasks."""
        self._runs_a_task: bool | None = None
        self._suspicion = _PLAIN
        if holder.suspect is not None:
            self._suspicion = suspicion(change, change.rows.losses_of(holder.suspect))

    def serves(self, lane: str) -> bool:
        if lane not in self.served:
            price = self._offer.price(lane)
            if price is None or self._change.is_held(price[0]):
                return False
            read = read_lane(lane)
            suspect = suspicion(self._change, read.losses) if read.kind == "task" else None
            rank = (_BEFORE_ANY_PRIORITY if suspect == _LONE else 0) - read.priority
            self.served[lane] = rank, *price, suspect
            self.rooms.setdefault(price[0], self._offer.room(price[0]))
        return True

    def has_room_for(self, lane: str) -> bool:
        """Whether the holder itself could take a fire of a lane that it serves."""
        _, queue, _, suspect = self.served[lane]
        if self.most <= 0 or self.rooms[queue] <= 0:
            return False
        if suspect is None or not (suspect or self._suspicion):
            return True
        if self._suspicion == _LONE or (suspect and self._suspicion):
            return False
        if suspect == _LONE and self._runs_a_task is None:
            self._runs_a_task = any(fire.way == "task" for fire in self._change.held_by(self._holder))
        return not (suspect == _LONE and self._runs_a_task)

    def admits(self, lane: str) -> bool:
        """`has_room_for`, and whether the queue's limits allow it. Those are then this holder's alone to use."""
        if not self.has_room_for(lane):
            return False
        if not self._queues or (name := self.served[lane][1]) not in self._queues:
            return True
        if name not in self._places:
            queue = self._queues[name]
            if not queue.limited:
                self._places[name] = NEVER
            else:
                self._places[name] = (
                    free_places(self._change, queue) if self._change.rows.reserve(queue) else 0
                )
        return self._places[name] > 0

    def expected(self, lane: str) -> int:
        """How many fires of a lane it could take."""
        _, queue, cost, suspect = self.served[lane]
        return 1 if suspect else min(self.most, -(-self.rooms[queue] // cost), self._places.get(queue, NEVER))

    def takes_all(self, lane: str, fires: list[Fire]) -> bool:
        """A shortcut for the usual batch: whether it is plain that `admits` would say yes to each of these."""
        _, queue, cost, suspect = self.served[lane]
        return (
            not (suspect or self._suspicion or queue in self._queues)
            and len(fires) <= self.most
            and len(fires) * cost <= self.rooms[queue]
            and not [f for f in fires if len(f.brief) >= self._cost_chars or f.brief[:1] == NAME_MARK]
        )

    def take(self, lane: str, brief: str) -> None:
        _, queue, cost, suspect = self.served[lane]
        self.most -= 1
        length = length_of(brief) if brief[:1] == NAME_MARK else len(brief)
        self.rooms[queue] -= cost if length < self._cost_chars else max(cost, length // self._cost_chars)
        if queue in self._places:
            self._places[queue] -= 1
        if suspect is not None:
            self._runs_a_task = True
            self._suspicion = suspect or self._suspicion


def suspicion(change: Change, losses: int) -> int:
    """L6: a task that has been lost again and again may be what kills its workers."""
    if losses >= max(1, change.limits.lone_losses):
        return _LONE
    return _SUSPECT if losses >= 2 else _PLAIN


def claim(change: Change, holder: Holder, offer: Offer) -> list[Fire]:
    """W8: start the fires that are chosen, but for those that turn out to be too late."""
    chosen = _choose(change, holder, Capacity(change, holder, offer))
    own_lane, queues = "@" + holder.id, change.queues
    started: list[Fire] = []
    for fire, lane in zip(chosen, [fire.lane for fire in chosen], strict=True):
        schedule, kind = fire.schedule, fire.action.kind
        may_be_over = schedule.end is not None or schedule.state != "active" or schedule.terms.perishable
        if (may_be_over and not _may_start(change, fire)) or fire.lane != lane or fire.ready > change.wall:
            continue
        if kind == UNREADABLE:
            fire.error = "Its stored action is unreadable."
            end_fire(change, fire, "failed", UNREADABLE)
            continue
        way = kind if kind != "prompt" else "check" if fire.checking else "resume"
        if way == "resume" and not wake_for(change, fire):
            continue
        start_fire(change, fire, holder, own_lane, way)
        started.append(fire)
        if queues and (queue := queues.get(fire.action.queue)) is not None and queue.rate is not None:
            fire.metered = 1
        if fire.losses and way == "task" and suspicion(change, fire.losses):
            holder.suspect = fire.id
    return started


def _may_start(change: Change, fire: Fire) -> bool:
    """W8: end a chosen fire if its schedule's end or its own lateness forbids it to start."""
    if not fire.aside:
        expire(change, fire.schedule)
    if fire.state != "waiting":
        return False
    if (ending := cut_off(fire)) is not None:
        end_fire(change, fire, *ending)
    elif change.wall >= late_at(change, fire):
        drop(change, fire)
        if (
            fire.state == "waiting" and fire.action.lock is not None
        ):  # it is now due later, perhaps after another
            change.save_so_far()
            return not change.rows.behind_a_schedule([fire.id])
    return fire.state == "waiting" and fire.ready <= change.wall


def _choose(change: Change, holder: Holder, capacity: Capacity) -> list[Fire]:
    """W7: the ready fires in order, for as long as each fits."""
    wall = change.wall
    if change.holds_locks():
        change.save_so_far()  # which lets the first in each lock's line out
    heads: list[Candidate] = []
    if holder.is_host:
        in_memory = waiting_in_scope(change, holder, commands=True)
    else:
        in_memory = [fire for fire in change.fires.values() if fire.state == "waiting"]
        change.lane_heads = change.rows.lane_heads()
        for lane, ready, fire_id in change.lane_heads:
            if ready <= wall and capacity.serves(lane):
                heads.append((capacity.served[lane][0], ready, fire_id, lane, ""))
    if not (heads or in_memory):
        return []
    served = {
        lane: capacity.served[lane][0] for lane in {f.lane or "" for f in in_memory} if capacity.serves(lane)
    }
    ready_now = [f for f in _not_locked_out(change, in_memory) if f.ready <= wall and f.lane in served]
    if not heads and len(served) == 1 and capacity.takes_all(next(iter(served)), ready_now):
        return sorted(sorted(ready_now, key=by_id), key=attrgetter("ready"))
    known = sorted([(served[lane := f.lane or ""], f.ready, f.id, lane, f.brief) for f in ready_now])
    lanes: dict[int, str] = {}
    for _, _, fire_id, lane, brief in (
        heapq.merge(known, _stored(change, heads, capacity)) if heads else known
    ):
        if capacity.admits(lane):
            capacity.take(lane, brief)
            lanes[fire_id] = lane
    change.load_fires(lanes)
    for missing in lanes.keys() - change.fires.keys():
        change.rows.shelve_orphan(missing)
    # On a store with many writers, one may have left its lane between being listed and being loaded.
    return [fire for fire in map(change.fires.get, lanes) if fire is not None and fire.lane == lanes[fire.id]]


def _not_locked_out(change: Change, fires: list[Fire]) -> list[Fire]:
    """F9: those that need not wait for a fire which another schedule with their lock has yet to make."""
    if not (locking := [fire.id for fire in fires if fire.action.lock is not None]):
        return fires
    behind = change.rows.behind_a_schedule(locking)
    return [fire for fire in fires if fire.id not in behind]


def _stored(change: Change, heads: list[Candidate], capacity: Capacity) -> Iterator[Candidate]:
    """The ready fires of some lanes that are not in memory, in order. A lane is read only once its turn comes."""
    lanes_in: dict[str, int] = {}
    for head in heads:
        queue = capacity.served[head[3]][1]
        lanes_in[queue] = lanes_in.get(queue, 0) + 1
    opened: dict[str, Iterator[tuple[int, int, str]]] = {}
    heapq.heapify(heads)
    while heads:
        candidate = heapq.heappop(heads)
        rank, lane = candidate[0], candidate[3]
        if lane in opened:
            yield candidate
        if not capacity.admits(lane):
            continue
        if lane not in opened:
            opened[lane] = change.rows.ready(
                lane, capacity.expected(lane) // lanes_in[capacity.served[lane][1]] + 1
            )
        for ready, fire_id, brief in opened[lane]:
            if fire_id not in change.fires:
                heapq.heappush(heads, (rank, ready, fire_id, lane, brief))
                break


def next_start_ms(change: Change, holder: Holder, offer: Offer) -> int:
    """How long it is until `claim` would choose a fire, if nothing else changes."""
    if holder.is_host:
        fires = _not_locked_out(change, waiting_in_scope(change, holder, commands=True))
        heads = [(fire.lane or "", fire.ready) for fire in fires]
    else:
        heads = [(lane, ready) for lane, ready, _ in change.rows.lane_heads()]
    if not heads:
        return NEVER
    capacity, waits = Capacity(change, holder, offer), dict[str, int]()
    for lane, ready in heads:
        if capacity.serves(lane) and capacity.has_room_for(lane):
            queue = capacity.served[lane][1]
            waits[queue] = min(waits.get(queue, NEVER), ready - change.wall)
    for name, queue_record in change.queues.items():
        if name in waits and queue_record.limited:
            waits[name] = max(waits[name], full_for_ms(change, queue_record))
    return min(waits.values(), default=NEVER)


def waiting_in_scope(change: Change, host: Holder, commands: bool) -> list[Fire]:
    """The waiting fires of a host's scope that are not held. Without `commands`, it may leave those out."""
    if host.session is not None:
        fires = [fire for schedule in change.scope_of(host) for fire in change.all_open(schedule)]
    else:
        change.load_fires(change.rows.waiting_in_scope(host, commands))
        fires = [fire for fire in change.fires.values() if host.attends(fire.schedule)]
    return [fire for fire in fires if fire.state == "waiting" and fire.lane != HELD]


def deliverable(change: Change, host: Holder, boundary: Boundary, busy: Collection[str]) -> list[Fire]:
    """S5: the prompts that a host may take at this boundary, whether or not their time has come."""
    busy = set(busy)
    return [
        fire
        for fire in waiting_in_scope(change, host, commands=False)
        if host.serves(fire.action.session)
        and fire.action.session not in busy
        and not fire.checking
        and fire.action.delivery in DELIVERIES[boundary]
        and not change.is_held(fire.action.queue)
    ]


def hand_over(change: Change, host: Holder, boundary: Boundary, busy: Collection[str]) -> list[Fire]:
    """W9: give a host the prompts that are ready for its sessions."""
    ready = [fire for fire in deliverable(change, host, boundary, busy) if fire.ready <= change.wall]
    started, woken = [], set()
    for fire in sorted(ready, key=lambda fire: (fire.ready, fire.id))[: change.limits.batch]:
        if _may_start(change, fire) and (fire.action.target in woken or wake_for(change, fire)):
            woken.add(fire.action.target)
            start_fire(change, fire, host, "@" + host.id, "handover")
            started.append(fire)
    return started
