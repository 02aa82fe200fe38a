"""What a hunt comes to."""

from collections import Counter

from duebook_fuzz.mutants.hunt import Ledger
from duebook_fuzz.mutants.population import Mutant
from duebook_fuzz.mutants.reviews import EQUIVALENT, UNOBSERVABLE, reviews

LEAST_SHARE = 0.95


class Score:
    def __init__(self, mutants: list[Mutant], ledger: Ledger) -> None:
        names = [mutant.name for mutant in mutants]
        self.total = len(names)
        self.kills = {name: ledger.kills[name] for name in names if name in ledger.kills}
        self.excused = Counter(
            reviews()[name] for name in names if name in reviews().keys() - self.kills.keys()
        )
        self.survivors = [name for name in names if name not in self.kills and name not in reviews()]
        self.wrongly_reviewed = [name for name in self.kills if name in reviews()]

    @property
    def score(self) -> float:
        """Of all the mutants but the equivalent, those that were killed."""
        different = self.total - self.excused[EQUIVALENT]
        return len(self.kills) / different if different else 1

    @property
    def share(self) -> float:
        """Of the mutants that a run could kill, as far as is known, those that one did."""
        killable = len(self.kills) + len(self.survivors)
        return len(self.kills) / killable if killable else 1

    @property
    def passed(self) -> bool:
        return self.share >= LEAST_SHARE and not self.wrongly_reviewed

    def lines(self, part: str) -> list[str]:
        oracles = ", ".join(
            f"{oracle} {count}" for oracle, count in Counter(self.kills.values()).most_common()
        )
        lines = [
            f"{part}: {self.total:,} mutants. {len(self.kills):,} killed, {self.excused[EQUIVALENT]} equivalent, "
            f"{self.excused[UNOBSERVABLE]} not observable, {len(self.survivors)} alive.",
            f"  Killed: {self.score:.1%} of all but the equivalent, and {self.share:.1%} of the killable.",
            f"  By oracle: {oracles}",
        ]
        lines += [f"  alive: {name}" for name in self.survivors]
        return lines + [f"  killed, so its review is wrong: {name}" for name in self.wrongly_reviewed]
