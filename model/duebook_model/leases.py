"""L1 to L6: leases, and what is lost with a holder."""

from attrs import evolve

from duebook_model.draft import Draft
from duebook_model.lifecycle import end_fire, expire_if_over, wait_again
from duebook_model.queues import stop_metering
from duebook_model.records import COMMAND_WAYS, Fire, Holder, Pattern


def join(
    d: Draft,
    id: str,
    kind: str,
    lease_ms: int,
    session: str | None = None,
    patterns: tuple[Pattern, ...] = (),
) -> None:
    """W4: give a new holder its record and its first lease."""
    d.holders[id] = Holder(id, kind, session, d.steady, d.steady + lease_ms, patterns=patterns)
    d.log("joined", subject=id, reason=kind)


def renew(d: Draft, id: str, lease_ms: int) -> None:
    """L1: a holder's own command grants it a new lease, if it has not been released."""
    if holder := d.holders.get(id):
        d.holders[id] = evolve(holder, granted=d.steady, until=d.steady + lease_ms)


def holds(holder: Holder, steady_ms: int) -> bool:
    """L2: a reading from before the grant means that the clock restarted."""
    return holder.granted <= steady_ms < holder.until


def release_others(d: Draft, caller: str, dead: tuple[str, ...], alive: tuple[str, ...]) -> None:
    """L3: release the holders that are dead, or whose lease has lapsed."""
    for id in sorted(d.holders.keys() - {caller}):
        holder = d.holders[id]
        spared = holder.kind == "runner" and id in alive
        if id in dead:
            release(d, holder, "dead")
        elif not holds(holder, d.steady) and not spared:
            release(d, holder, "lapsed")


def release(d: Draft, holder: Holder, reason: str) -> None:
    """L4: remove a holder, and free or end the fires that it was running."""
    del d.holders[holder.id]
    d.log("released", subject=holder.id, reason=reason)
    running = d.running_fires(holder.id)
    for fire in running:
        stop_metering(d, fire)
        expire_if_over(d, fire.schedule)
        not_started = fire.way in COMMAND_WAYS and holder.kind != "runner"
        if fire.killed:
            end_fire(d, fire.id, "cancelled", "killed")
        elif not_started or (fire.way == "task" and reason == "left"):
            d.log_fire("lost", fire)
            wait_again(d, fire)
        else:
            count_loss(d, fire, running)


def count_loss(d: Draft, fire: Fire, running: list[Fire]) -> None:
    """L5: a task is blamed only if it was alone. `running` is what its holder was running."""
    fire = d.change_fire(fire.id, losses=fire.losses + 1)
    d.log_fire("lost", fire)
    in_company = fire.way == "task" and any(other.way == "task" and other.id != fire.id for other in running)
    if fire.losses > d.limits.lone_losses and not in_company:
        end_fire(d, fire.id, "failed", "losses")
    else:
        wait_again(d, fire)


def suspect(d: Draft, fire: Fire) -> bool:
    """L6: one loss is usually a crash that no task caused."""
    return (fire.action.kind == "task" and fire.losses >= 2) or lone_suspect(d, fire)


def lone_suspect(d: Draft, fire: Fire) -> bool:
    """L6: its next loss will fail it, so it must run alone."""
    return fire.action.kind == "task" and fire.losses >= max(1, d.limits.lone_losses)
