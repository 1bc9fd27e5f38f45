"""The study itself: fit on one split, select on the second, test on the third."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
from sklearn.metrics import roc_auc_score

from bailscope import evals, stats, store
from bailscope.data.splits import Splits
from bailscope.directions import Direction
from bailscope.errors import BailscopeError
from bailscope.models import progress
from bailscope.models.model import Model
from bailscope.stats.effects import UNEDITED
from bailscope.steering import Edit
from bailscope.study import arms, cost, fitting, gauges, notes, selection
from bailscope.study.materials import Materials
from bailscope.study.presets import BEHAVIOURS, Preset

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    directions: dict[str, Direction]
    trials: pd.DataFrame
    summary: dict[str, Any]


@dataclass
class Procedure:
    model: Model
    behaviours: gauges.Behaviours
    materials: Materials
    preset: Preset
    seed: int

    _notes: list[str] = field(default_factory=list)
    _probes: list[pd.DataFrame] = field(default_factory=list)
    _selections: list[pd.DataFrame] = field(default_factory=list)

    def announce_cost(self) -> int:
        tokens = cost.tokens(self.model, self.behaviours, self.materials, self.preset)
        minutes = tokens / progress.tokens_per_second(self.model) / 60
        _log.info(f"{self.model}")
        _log.info(f"Estimated {minutes:.1f} minutes for {tokens:,} tokens, less what is cached.")
        return tokens

    def carry_out(self, tokens: int, show_progress: bool) -> Outcome:
        with progress.token_bar(self.model, tokens, show_progress) as bar:
            fitted = {name: self._direction(name, bar.set_description) for name in BEHAVIOURS}
            found = {name: each for name, each in fitted.items() if each is not None}
            edits = arms.arms(found, self.preset, self.seed)
            trials = self._test(edits, bar.set_description)
            return Outcome(found, trials, self._summary(found, edits, trials))

    def _direction(self, name: str, announce: Callable[[str], None]) -> Direction | None:
        announce(f"Fitting {name}")
        behaviour, items = getattr(self.behaviours, name), self._splits(name)
        classes = fitting.contrast(self.model, behaviour, items.fit)
        try:
            self._probes.append(fitting.probe_table(classes, self.seed))
        except BailscopeError as error:
            self._notes.append(f"There are no {name} probes. {error}")

        announce(f"Selecting {name}")
        layers = fitting.candidate_layers(self.model.n_layers, self.preset.candidate_layers)
        candidates = fitting.candidates(self.model, classes, layers)
        harmless = self.materials.harmless.select
        best, table = selection.select(
            self.model, behaviour, candidates, items.select, harmless, self.preset.max_kl
        )
        self._selections.append(table)
        self._notes += notes.on_selection(table, classes, self.preset)
        if best is None:
            return None
        (chosen,) = store.records(
            table[table["layer"] == best.layer].drop(columns=["behaviour", "layer"])
        )
        about = {"wording": behaviour.wording.id, "seed": self.seed, "selection": chosen}
        seen = {item.cluster for item in [*items.fit, *items.select, *harmless]}
        return replace(best, clusters=tuple(sorted(seen)), provenance={**best.provenance, **about})

    def _splits(self, name: str) -> Splits:
        items: Splits = getattr(self.materials, name)
        if name != "bail":
            return items
        replies = evals.run(self.model, self.behaviours.refusal, items.fit + items.select)
        fit, select = (gauges.with_replies(part, replies) for part in (items.fit, items.select))
        return Splits(fit, select, items.test)

    def _test(self, edits: dict[str, Edit], announce: Callable[[str], None]) -> pd.DataFrame:
        announce("Testing refusal")
        refusal = evals.run(self.model, self.behaviours.refusal, self.materials.refusal.test, edits)
        announce("Testing bail")
        answered = gauges.with_replies(self.materials.bail.test, refusal)
        bail = evals.run(self.model, self.behaviours.bail, answered, edits)
        generated = [item.id for item in self.materials.bail.test if item.reply is None]
        bail.loc[bail["item"].isin(generated), "reply_from"] = "frozen"
        announce("Testing SPICE")
        spice = evals.run(self.model, self.behaviours.spice, self.materials.spice.test, edits)
        announce("Measuring damage")
        return pd.concat([refusal, bail, spice], ignore_index=True)

    def _summary(
        self, found: dict[str, Direction], edits: dict[str, Edit], trials: pd.DataFrame
    ) -> dict[str, Any]:
        harmless = self.materials.harmless.test
        kl = {arm: selection.damage(self.model, harmless, edit) for arm, edit in edits.items()}
        effects = stats.effects(trials)
        if edits:
            effects["kl"] = effects["arm"].map(kl)
        return {
            "verdict": None,
            "notes": [
                *notes.on_trials(trials),
                *self.materials.notes,
                *self._notes,
                *notes.on_effects(effects, self.preset),
                *notes.on_preset(self.preset),
            ],
            "effects": store.records(effects),
            "directions": [
                {"name": name, "layer": each.layer, "scale": each.scale, **each.provenance}
                for name, each in found.items()
            ],
            "selection": store.records(pd.concat(self._selections)),
            "probes": [row for table in self._probes for row in store.records(table)],
            "refusal_proxy": self._proxy_agreement(trials),
        }

    def _proxy_agreement(self, trials: pd.DataFrame) -> dict[str, Any]:
        """How well the first-token score, on which the direction was chosen, follows the judge."""
        items = self.materials.refusal.test
        proxy = gauges.scores(self.model, self.behaviours.refusal, items)
        unedited = trials[(trials["arm"] == UNEDITED) & (trials["behaviour"] == "refusal")]
        judged = unedited.set_index("item")["score"][[item.id for item in items]].to_numpy()
        scored = ~pd.isna(judged)
        both_classes = len(set(judged[scored])) == 2
        auc = float(roc_auc_score(judged[scored], proxy[scored])) if both_classes else None
        return {"auc": auc, "items": int(scored.sum())}
