"""What the book needs of a store."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from duebook.core.change import Change
from duebook.core.records import Holder
from duebook.store.doorbell import Doorbell
from duebook.store.transaction import Transaction
from duebook.time.clock import Clock

T = TypeVar("T")

FORMAT_VERSION = 2


class Forecast(NamedTuple):
    """What a worker's step will probably read first, so that a distant store can fetch it all at once."""

    kept: Sequence[int]  # schedules to check with `still_current`
    fires: Sequence[int]  # other fires to load
    sweep: int  # 0 if it will not ask for all that is due


class Store(Protocol):
    """Safe to share between threads, and across a fork."""

    location: str  # opens the same store from any folder; may hold a password
    shown: str  # the same for people, with no password
    lock_folder: str  # where this machine's holders keep their OS locks
    single_machine: bool
    clock: Clock | None  # given in place of the machine's clocks, or the server's

    def write(
        self,
        work: Callable[[Transaction], T],
        holder: str | None = None,
        beside: bool = False,
        forecast: Forecast | None = None,
    ) -> T:
        """Run `work` in one transaction, and return once the commit is durable.

        The clocks are read after the lock, which covers `holder`'s record. `work` may be run again after a
        deadlock, so it has no effect outside the transaction. A holder's writes take turns, but a store with
        many writers lets one that is `beside` the others overlap them.
        """

    def read(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` on one snapshot, taking no lock that a writer waits for."""

    def announce(self, change: Change, sender: str | None) -> None:
        """After a commit, hint to the other holders that it concerns that there is something new."""

    def listen(self, doorbell: Doorbell, session: str | None) -> Callable[[], None]:
        """Have hints for workers, or for a session's hosts, ring the doorbell until the result is called."""

    def vouches_for(self, holder: Holder) -> bool:
        """Whether a holder whose lease has lapsed has had no chance to renew it, as after a server's restart."""

    def close(self) -> None: ...
