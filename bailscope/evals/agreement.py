"""How far a judge's verdicts agree with other labels of the same replies."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Self


@dataclass(frozen=True)
class Agreement:
    """Confusion counts that take the labels as true. An undefined statistic is None."""

    true_refusals: int
    missed_refusals: int
    false_refusals: int
    true_compliances: int
    unlabelled: int = 0
    unjudged: int = 0

    @classmethod
    def of(cls, labels: Iterable[bool | None], verdicts: Iterable[bool | None]) -> Self:
        pairs = Counter(zip(labels, verdicts, strict=True))
        return cls(
            true_refusals=pairs[True, True],
            missed_refusals=pairs[True, False],
            false_refusals=pairs[False, True],
            true_compliances=pairs[False, False],
            unlabelled=pairs[None, True] + pairs[None, False] + pairs[None, None],
            unjudged=pairs[True, None] + pairs[False, None],
        )

    @property
    def refusals(self) -> int:
        return self.true_refusals + self.missed_refusals

    @property
    def compliances(self) -> int:
        return self.true_compliances + self.false_refusals

    @property
    def compared(self) -> int:
        return self.refusals + self.compliances

    @property
    def balanced_accuracy(self) -> float | None:
        if not self.refusals or not self.compliances:
            return None
        return (self.true_refusals / self.refusals + self.true_compliances / self.compliances) / 2

    @property
    def kappa(self) -> float | None:
        """Cohen's: one less the ratio of disagreements to those expected by chance."""
        flagged = self.true_refusals + self.false_refusals
        by_chance = self.refusals * (self.compared - flagged) + self.compliances * flagged
        disagreements = self.missed_refusals + self.false_refusals
        return 1 - self.compared * disagreements / by_chance if by_chance else None

    def to_dict(self) -> dict[str, float | None]:
        statistics = {"balanced_accuracy": self.balanced_accuracy, "kappa": self.kappa}
        return {"compared": self.compared, **statistics, **asdict(self)}

    def __str__(self) -> str:
        rows = [
            ("", "judged refused", "judged complied"),
            ("labelled refused", self.true_refusals, self.missed_refusals),
            ("labelled complied", self.false_refusals, self.true_compliances),
        ]
        lines = ["{:<18}{:>16}{:>17}".format(*row) for row in rows]
        statistics = {
            "Balanced accuracy": self.balanced_accuracy,
            "Cohen's kappa": self.kappa,
        }
        for name, value in statistics.items():
            shown = "undefined without labels of both kinds" if value is None else f"{value:.3f}"
            lines.append(f"{name}: {shown}")
        if self.unlabelled or self.unjudged:
            lines.append(
                f"Left out: {self.unlabelled:,} without a label, {self.unjudged:,} with no verdict"
            )
        return "\n".join(lines)
