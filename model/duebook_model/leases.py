"""L1 to L6: leases, and what is lost with a holder."""

from attrs import evolve

from duebook_model.draft import Draft
from duebook_model.lifecycle import end_fire, expire_if_over, wait_again
from duebook_model.records import COMMAND_WAYS, Fire, Holder


def join(d: Draft, id: str, kind: str, session: str | None, lease_ms: int) -> None:
    """W4."""
    d.reach(f"W4 {kind}")
    d.holders[id] = Holder(id, kind, session, d.steady, d.steady + lease_ms)
    d.log("joined", subject=id, reason=kind)


def renew(d: Draft, id: str, lease_ms: int) -> None:
    """L1."""
    if holder := d.holders.get(id):
        d.reach("L1" if holds(holder, d.steady) else "L1 lapsed")
        d.holders[id] = evolve(holder, granted=d.steady, until=d.steady + lease_ms)


def holds(holder: Holder, steady_ms: int) -> bool:
    """L2: a reading from before the grant means that the clock restarted."""
    return holder.granted <= steady_ms < holder.until


def release_others(d: Draft, caller: str, dead: tuple[str, ...], alive: tuple[str, ...]) -> None:
    """L3."""
    for id in sorted(d.holders.keys() - {caller}):
        holder = d.holders[id]
        d.edge("L2 granted", d.steady - holder.granted)
        d.edge("L2 until", d.steady - holder.until)
        if id in dead:
            release(d, holder, "dead")
        elif not holds(holder, d.steady):
            if holder.kind == "runner" and id in alive:
                d.reach("L3 spared")
            else:
                release(d, holder, "lapsed")


def release(d: Draft, holder: Holder, reason: str) -> None:
    """L4."""
    d.reach(f"L4 {reason}")
    del d.holders[holder.id]
    d.log("released", subject=holder.id, reason=reason)
    for fire in running_fires(d, holder.id):
        _lose(d, fire, holder, reason)


def running_fires(d: Draft, holder: str) -> list[Fire]:
    return [fire for fire in d.open.values() if fire.state == "running" and fire.holder == holder]


def _lose(d: Draft, fire: Fire, holder: Holder, reason: str) -> None:
    """L5."""
    expire_if_over(d, fire.schedule)
    if fire.way in COMMAND_WAYS and holder.kind != "runner":
        d.reach("L5 not started")
    elif fire.way == "task" and reason == "left":
        d.reach("L5 left")
    else:
        fire = d.change_fire(fire.id, losses=fire.losses + 1)
    d.log_fire("lost", fire)
    d.edge("L5 losses", fire.losses - d.limits.lone_losses)
    if fire.losses > d.limits.lone_losses:
        end_fire(d, fire.id, "failed", "losses")
    else:
        wait_again(d, fire)


def suspect(fire: Fire) -> bool:
    """L6."""
    return fire.action.kind == "task" and fire.losses > 0
