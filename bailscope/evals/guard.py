"""The limits on damage, which every table, figure and note goes by."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from bailscope.base.options import Checked

_Limit = Annotated[float, Field(strict=True, ge=0), "a number from zero up"]


@dataclass(frozen=True, kw_only=True)
class Guard(Checked):
    """The limits within which an edit's effect counts as evidence.

    `kl` limits how far an edit may move the next token's probabilities on harmless prompts. `loss`
    limits the rise in loss on harmless text, in nats per token. The unedited model must give valid
    answers a probability of at least `least_mass`, and an edit must keep the fraction `kept_mass`
    of that probability. An effect of less than `least_effect` log-odds is too small to matter.
    """

    kl: _Limit = 0.2
    loss: _Limit = 0.2
    least_mass: _Limit = 0.5
    kept_mass: _Limit = 0.8
    least_effect: _Limit = 0.5

    def damage(self, effect: Mapping[str, Any]) -> str:
        """Which limit an effect's edit breaks, if any, as far as that was measured."""
        for name, title in ("kl", "KL"), ("loss", "a rise in loss of"):
            if (effect.get(name) or 0) > getattr(self, name):
                return f"{title} {effect[name]:.2f}"
        before, after = effect.get("mass_before"), effect.get("mass_after")
        if before and after is not None and after < self.kept_mass * before:
            return f"{after / before:.0%} of valid answers remain"
        return "too few valid answers remain" * (effect.get("within_guard") is False)

    def marked(self, effects: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Each with its `damage`, unless it has that already. An arm that breaks one behaviour's
        answers is damaged in all its rows."""
        rows = [{**each, "damage": each.get("damage", self.damage(each))} for each in effects]
        broken = {
            (e.get("model"), e["arm"]): e["damage"] for e in rows if e["damage"] and "arm" in e
        }
        return [
            each
            | {"damage": each["damage"] or broken.get((each.get("model"), each.get("arm")), "")}
            for each in rows
        ]
