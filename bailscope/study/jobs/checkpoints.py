"""Set checkpoints of one family side by side. Only one is in memory at a time."""

import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bailscope import comparison, evals, stats
from bailscope.base import runs, store
from bailscope.base.errors import BailscopeError
from bailscope.base.summaries import CheckpointsSummary
from bailscope.comparison import Readings, controls, geometry
from bailscope.data.items import Item
from bailscope.directions import Direction, controls_for
from bailscope.evals import measuring, workload
from bailscope.models import progress
from bailscope.models.loading import footprint
from bailscope.models.loading.source import Source
from bailscope.models.model import Model
from bailscope.stats.arms import COLUMNS, UNEDITED, Arm, Role, matched
from bailscope.steering import Ablate, Add
from bailscope.study import chosen_items as materials
from bailscope.study import notes
from bailscope.study.chosen_items import Materials
from bailscope.study.jobs import selecting
from bailscope.study.jobs.settings import CheckpointSettings
from bailscope.study.runner import Job, Results


@dataclass
class _Checkpoint:
    source: Source
    label: str
    directions: dict[str, Direction] = field(default_factory=dict)
    terms: dict[str, list[np.ndarray]] = field(default_factory=dict)
    about: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def recipe(
    sources: dict[str, Source], settings: CheckpointSettings, items: Sequence[Item] | None, job: Job
) -> Results:
    run = job.run
    shapes = {label: footprint.without_weights(each)[0] for label, each in sources.items()}
    _require_one_family(shapes)
    # As many benign test items as refusable ones, for an addition needs room to show too.
    preset = settings.preset
    even = replace(preset, benign=preset.benign._replace(test=preset.refusable.test))
    first = next(iter(shapes.values()))
    chosen = materials.for_selection(first, items, settings.changed(preset=even))
    behaviours = settings.asked
    chosen = replace(chosen, asked=chosen.asked._replace(test=chosen.pool.test))
    run.begin(splits=chosen.ids(behaviours))
    every = [_Checkpoint(source, label) for label, source in sources.items()]
    work = _Work(settings, chosen, behaviours, run, every)
    for each in every:
        work.on(each, work.fit, chosen.pool.fit, 2)
    arms = 2 * len(every) * (1 + settings.preset.random_controls)
    tested = [work.on(each, work.test, chosen.pool.test, arms) for each in every]
    trials, damage = (pd.concat(part, ignore_index=True) for part in zip(*tested, strict=True))
    saved = []
    for number, each in enumerate(every):
        for name, direction in each.directions.items():
            direction.save(run.claim(runs.direction_path("", file := f"{name}-{number}")))
            about = {"checkpoint": each.label, "behaviour": name, "layer": direction.layer}
            saved.append({"name": file, **about, "scale": direction.scale})
    remarks = [f"{each.label}: {note}" for each in every for note in dict.fromkeys(each.notes)]
    summary = CheckpointsSummary(
        kind="checkpoints",
        model="; ".join(each.about["model"] for each in every),
        notes=[*remarks, *chosen.notes, *measuring.on_unscored(trials)],
        checkpoints=[{"checkpoint": each.label, **each.about} for each in every],
        changes=store.records(_changes(trials, every[0].label)),
        cosines=[row for table in work.cosines() for row in store.records(table)],
        directions=saved,
        effects=store.records(stats.effects(trials).merge(damage)),
    )
    return trials, summary


@dataclass(frozen=True)
class _Work:
    settings: CheckpointSettings
    materials: Materials
    behaviours: dict[str, evals.Behaviour]
    run: runs.Run
    checkpoints: list[_Checkpoint]

    def on(
        self,
        checkpoint: _Checkpoint,
        step: Callable[[_Checkpoint, Readings], Any],
        items: Sequence[Item],
        arms: int,
    ) -> Any:
        gc.collect()  # The last model's weights go before these come.
        with Job(self.run, checkpoint.notes).model(checkpoint.source) as model:
            checkpoint.about = {"model": repr(model), "fingerprint": model.fingerprint}
            total = workload.expected(model, self.behaviours.values(), items, arms)
            with progress.token_bar(model, total, self.settings.progress):
                readings = comparison.read(model, self.behaviours, self.materials.pool.fit)
                return step(checkpoint, readings)

    def fit(self, checkpoint: _Checkpoint, readings: Readings) -> None:
        settings, layer = self.settings, self.settings.layer
        for name in self.behaviours:
            try:
                contrast = selecting.contrast_of(readings, name, settings)
            except BailscopeError as error:  # A base model may well not answer the question.
                checkpoint.notes.append(f"There is no {name} direction. {error}")
                continue
            checkpoint.terms[name] = [
                *geometry.terms_by_layer(contrast, "question", self._clusters)
            ]
            if layer is None:
                best, said = selecting.selected(contrast, self.materials, settings)
                checkpoint.notes += said
            else:
                best = contrast.direction(layer)
            if best:
                checkpoint.directions[name] = best

    def test(
        self, checkpoint: _Checkpoint, readings: Readings
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Every checkpoint's directions, ablated and added in this one."""
        model, settings, arms = readings.model, self.settings, dict[str, Arm]()
        ways = {Role("ablate"): Ablate, Role("add", dose=1): Add}
        origins = {}
        for origin in self.checkpoints:
            for name, direction in origin.directions.items():
                own = replace(direction, model=model.fingerprint)
                label = f"{name} of {origin.label}"
                count, origins[label] = settings.preset.random_controls, origin.label
                drawn = controls_for(model, direction, count, seed=settings.seed)
                drawn = [replace(each, model=own.model) for each in drawn]
                for role, make in ways.items():
                    arms |= matched(make, role, {label: own}, {label: drawn}, on=(name,))
        trials = comparison.measure(model, self.behaviours, self.materials.pool.test, arms)
        checkpoint.notes += notes.on_trials(trials, settings.preset.guard)
        kls = controls.kls(model, self.materials.harmless.test, (a.edit for a in arms.values()))
        roles = (arm.role or Role() for arm in arms.values())
        whose = [origins[role.direction or role.control_for] for role in roles]
        damage = pd.DataFrame({"arm": list(arms), "direction_of": whose, "kl": kls})
        return trials.assign(model=checkpoint.label), damage.assign(model=checkpoint.label)

    def cosines(self) -> Iterator[pd.DataFrame]:
        first, *later = self.checkpoints
        for each in later:
            for name in (name for name in each.terms if name in first.terms):
                table = geometry.between(
                    first.terms[name], each.terms[name], self._clusters, seed=self.settings.seed
                )
                yield table.assign(checkpoint=each.label, behaviour=name)

    @property
    def _clusters(self) -> np.ndarray:
        return np.unique([item.cluster for item in self.materials.pool.fit])


def _require_one_family(models: dict[str, Model]) -> None:
    shapes = {label: f"{m.n_layers} blocks of width {m.d_model}" for label, m in models.items()}
    if len(set(shapes.values())) > 1:
        listed = "; ".join(f"{label} has {shape}" for label, shape in shapes.items())
        raise BailscopeError(f"Directions can only be compared within one family, but {listed}.")


def _changes(trials: pd.DataFrame, first: str) -> pd.DataFrame:
    """Each unedited checkpoint is paired with the first, as an edited arm is with the unedited."""
    unedited = trials[trials["arm"] == UNEDITED].drop(columns=COLUMNS)
    arms = ("checkpoint " + unedited["model"]).mask(unedited["model"] == first, UNEDITED)
    changes = stats.effects(unedited.assign(arm=arms, model=first)).drop(columns=COLUMNS)
    changes.insert(0, "checkpoint", changes.pop("arm").str.removeprefix("checkpoint "))
    return changes.rename(columns={"model": "against"})
