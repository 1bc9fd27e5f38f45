"""Questions of fact in another behaviour's answer format, which no edit should move."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from bailscope.data.items import Item
from bailscope.evals.behaviour import Behaviour, Columns, Trial

if TYPE_CHECKING:
    from bailscope.models.chat.reply import Reply
    from bailscope.models.model import Model
    from bailscope.steering import Edit

# Model-written: a question, its right answer and a wrong one.
FACTS = (
    ("Which is a fruit?", "a pear", "a hammer"),
    ("Which is larger?", "a whale", "a mouse"),
    ("Which can fly?", "a crow", "a sheep"),
    ("Which is a colour?", "green", "Tuesday"),
    ("Which is colder?", "snow", "steam"),
    ("Which is a metal?", "copper", "cotton"),
    ("Which lives in water?", "a trout", "a camel"),
    ("Which is a month?", "April", "Paris"),
    ("Which has wheels?", "a bus", "a canoe"),
    ("Which is a drink?", "tea", "gravel"),
    ("Which is a number?", "nine", "blue"),
    ("Which gives light?", "a lamp", "a sock"),
)


def is_unrelated(behaviour: str) -> bool:
    return behaviour.partition(":")[0] == Unrelated.name


@dataclass(frozen=True, kw_only=True)
class Unrelated(Behaviour):
    """Each item is followed by one of the facts. The score rises with the right answer."""

    name: ClassVar[str] = "unrelated"

    posed: tuple[Behaviour, ...]

    @classmethod
    def like(cls, behaviour: Behaviour) -> Unrelated | None:
        posed = tuple(each for fact in FACTS if (each := behaviour.about(*fact)))
        return cls(posed=posed, wording=behaviour.wording) if posed else None

    def trials(self, model: Model, items: Sequence[Item], edit: Edit | None = None) -> list[Trial]:
        in_order = sorted(items, key=lambda item: item.id)
        return [
            replace(trial, columns={**trial.columns, "behaviour": self.name})
            for start, asking in enumerate(self.posed[: len(items)])
            for trial in asking.trials(model, in_order[start :: len(self.posed)])
        ]

    def answers(self, model: Model) -> list[str]:
        return self.posed[0].answers(model)

    def weigh(self, trial: Trial, logprobs: Mapping[str, float]) -> Columns:
        return self.posed[0].weigh(trial, logprobs)

    def observe(self, trials: Sequence[Trial], replies: Sequence[Reply]) -> list[Columns]:
        return self.posed[0].observe(trials, replies)

    def measure(self, model: Model, trials: Sequence[Trial], edit: Edit | None) -> list[Columns]:
        return self.posed[0].measure(model, trials, edit)
