"""Follow edits and a direction through the turns of a scan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from bailscope import evals
from bailscope.base import store
from bailscope.data.items import Item
from bailscope.data.splits import harmless_prompts
from bailscope.evals.behaviour import Columns, Trial
from bailscope.evals.measuring import seen_clusters
from bailscope.report.analysis.by_turn import AT_QUESTION, BEFORE_REPLY, SEEN, column_for
from bailscope.stats.arms import UNEDITED, Arm

if TYPE_CHECKING:
    from bailscope.directions import Direction
    from bailscope.models.model import Model
    from bailscope.steering import Edit


@dataclass(frozen=True)
class Along:
    """Every arm is asked after the same replies, so an edit's effect is its direct one."""

    arms: Mapping[str, Arm]
    direction: Direction | None
    allow_seen_clusters: bool
    allow_other_model: bool

    def check(self, model: Model) -> None:
        from bailscope.steering.edit import check_fit

        for arm in self.arms.values():
            arm.edit.rewrites(model.local.stream)
        if self.direction:
            check_fit(self.direction, model.local.stream, self.allow_other_model)

    def kls(self, model: Model) -> dict[str, float]:
        from bailscope.comparison.controls import kls

        found = kls(model, harmless_prompts(), (arm.edit for arm in self.arms.values()))
        return dict(zip(self.arms, found, strict=True))

    def describe(self) -> dict[str, Any]:
        from bailscope.steering.edit import content

        own, fitted = self.direction, (e for arm in self.arms.values() for e in arm.edit.directions)
        seen = [[getattr(each, kind, ()) for kind in ("clusters", "requests")] for each in fitted]
        return {
            "edits": {name: arm.edit.label for name, arm in self.arms.items()},
            "direction": own and [own.name, own.position, content(own)],
            "seen": None if self.allow_seen_clusters else store.digest(seen),
        }

    def columns(
        self,
        model: Model,
        behaviour: evals.Bail,
        items: Sequence[Item],
        trials: Sequence[Trial],
        unedited: Sequence[Columns],
    ) -> pd.DataFrame:
        """For each turn, by its item's id, each measure under each arm."""
        edits = {name: arm.edit for name, arm in self.arms.items()}
        tables, asked = [], [trial.item.id for trial in trials]
        for name, edit in {UNEDITED: None, **edits}.items():
            rows = pd.DataFrame(behaviour.measure(model, trials, edit) if edit else unedited, asked)
            table = rows[["p_bail", "p_stay"]].assign(log_odds=rows["score"])
            table = table if behaviour.exact else table.drop(columns="log_odds")
            if self.direction:
                questions = [trial.messages for trial in trials]
                requests = [behaviour.prefixed(item.request) for item in items]
                found = _coordinates(model, [*questions, *requests], self.direction, edit)
                before = pd.Series(found[len(trials) :], [item.id for item in items])
                table[AT_QUESTION], table[BEFORE_REPLY] = found[: len(trials)], before[asked].array
            means = table.groupby(level=0, sort=False).mean()
            tables.append(means.set_axis([column_for(each, name) for each in means], axis=1))
        guarded = () if self.allow_seen_clusters else edits.values()
        seen = {cluster for edit in guarded for cluster in seen_clusters(edit, items)}
        flags = pd.Series({item.id: float(item.cluster in seen) for item in items}, name=SEEN)
        return pd.concat([*tables, flags], axis=1)


def _coordinates(
    model: Model, asked: list[Any], along: Direction, edit: Edit | None
) -> list[float]:
    position: Any = along.position
    states = model.residuals(asked, edit, position=position, layers=[along.layer])
    return (states[:, 0] @ along.vector.cpu().float()).tolist()
