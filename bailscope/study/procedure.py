"""The study itself: fit on one split, select on the second, write the plan, test on the third."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, cast

import pandas as pd
from sklearn.metrics import roc_auc_score

from bailscope import comparison, evals, runs, stats, store
from bailscope.arms import UNEDITED, Role
from bailscope.comparison import Arm, Verdict
from bailscope.comparison.readings import gauged
from bailscope.data.items import Item
from bailscope.data.splits import kind, sample
from bailscope.directions import Direction
from bailscope.errors import BailscopeError
from bailscope.evals.unrelated import is_unrelated, unrelated_to
from bailscope.models import progress
from bailscope.models.model import Model
from bailscope.stats.effects import item_scores
from bailscope.steering import Ablate, Chain, Edit
from bailscope.steering.remove import BASELINE
from bailscope.study import (
    answer,
    cost,
    findings,
    materials,
    notes,
    precision,
    rewording,
    screening,
)
from bailscope.study.evaluation import unthinking
from bailscope.study.findings import Findings
from bailscope.study.materials import Materials
from bailscope.study.settings import Settings
from bailscope.summaries import Evidence, StudySummary

_log = logging.getLogger(__name__)

# Fewer prompts pass or fail the KL guard by chance.
_LEAST_HARMLESS = 12


def carry_out(
    model: Model,
    settings: Settings,
    items: Sequence[Item] | None,
    run: runs.Run,
    command: dict[str, list[str]],
) -> None:
    model, on_thinking = unthinking(model)
    settings, chosen, *_ = laid_out(model, settings, items)
    _log.info(f"{model}")
    run.begin(sizes=asdict(settings.preset))
    tried = screening.try_wordings(model, settings, chosen.pool.fit)
    _log.info(" ".join([f"The study uses the wording {tried.chosen!r}.", *tried.obstacles]))
    settings = settings.worded(tried.wordings[tried.chosen])
    model, on_precision = precision.fastest(model, settings, tried)
    noise = precision.noise(model, settings, tried)
    for note in precision.on_noise(noise):
        _log.info(note)
    behaviours, unasked = _behaviours(model, settings, chosen)
    work = cost.work(model, behaviours, chosen, settings, len(tried.usable))
    tokens, minutes = work.tokens, cost.seconds(model, work) / 60
    _log.info(f"Estimated {minutes:.1f} minutes for {tokens:,} tokens, less what is cached.")
    sizes = {"sizes": asdict(settings.preset), "splits": chosen.ids(behaviours)}
    sizes |= {"wording": asdict(settings.words), "command": command}
    run.begin(**sizes)
    with progress.token_bar(model, tokens, settings.progress) as bar:
        found = findings.find(model, settings, behaviours, chosen, bar.set_description)
        if found.plan.predictions:  # All the fit items must bear out the screen's few.
            gap, least = found.plan.predictions.gap, settings.preset.guard.least_effect
            chosen = replace(chosen, flat=[name for name in tried.flat if not gap(name) >= least])
            sizes["splits"] = chosen.ids(behaviours)
        for name, direction in found.directions.items():
            direction.save(run.claim(runs.direction_path("", name)))
        main, follow_ups = _arms(found, settings, chosen)
        removals = {
            f"{n}, {kind}": each.edit.label for (n, kind), each in found.plan.removals.items()
        }
        arms = [*_planned(main, follow_ups, settings)]
        run.begin(**sizes, dose=found.dose, arms=arms, removals=removals)

        test = _Test(model, settings, behaviours, chosen, found.dose, bar.set_description)
        trials, damage = test.under(main)
        verdict = test.verdict(trials, damage)
        followed_up = settings.preset.always_follow_up or verdict.own["established"].sum() == 2
        if followed_up and follow_ups:
            more_trials, more_damage = test.under(follow_ups)
            trials = pd.concat([trials, more_trials.query("arm != @UNEDITED")], ignore_index=True)
            damage = pd.concat([damage, more_damage], ignore_index=True)
            verdict = test.verdict(trials, damage)
        proxy = test.proxy_agreement(trials)
        bar.set_description("Measuring the paths")
        evidence = answer.on_test(found, chosen, settings)
        traced, reworded = answer.paths(found, evidence, settings, verdict), {}
        for name in tried.usable[1:2]:
            bar.set_description(f"Measuring them with the wording {name}")
            count = settings.preset.asked_to_test
            few = sample(chosen.traced, count and 2 * count, settings.seed, kind)
            terms = settings.worded(tried.wordings[name])
            reworded = rewording.again(found, evidence.shares, terms, few)

    effects = _effects(trials, damage)
    remarks = [
        *notes.on_trials(trials, settings.preset.guard),
        *on_thinking,
        *on_precision,
        *precision.on_noise(noise),
        *precision.within_noise(effects, noise),
        *notes.on_screen(tried, chosen, settings),
        *chosen.notes,
        *unasked,
        *found.notes,
        *notes.on_effects(effects, settings),
        *notes.on_settings(settings, chosen, found.dose, followed_up, bool(found.plan.predictions)),
    ]
    # No choice rests on these, so the fit split's answers count too.
    asked = pd.concat([*found.trials, trials[~trials["behaviour"].map(is_unrelated)]])
    summary = StudySummary(
        kind="study",
        model=repr(model),
        model_name=model.name,
        n_layers=model.n_layers,
        verdict=traced.verdict.name,
        evidence=cast(Evidence, answer.evidence(traced, chosen, settings.preset)),
        paths=store.records(traced.table),
        depth=store.records(traced.depth),
        screen=tried.to_dict(),
        second_wording=reworded,
        notes=list(dict.fromkeys(remarks)),
        effects=store.records(effects),
        refusal_proxy=proxy,
        directions=[
            {"name": name, "layer": each.layer, "scale": each.scale}
            | {key: value for key, value in each.provenance.items() if key != BASELINE}
            for name, each in found.directions.items()
        ],
        dose=found.dose,
        counterbalance=store.records(comparison.counterbalance(asked.reset_index(drop=True))),
        counts=found.records("counts"),
        selection=found.records("selection"),
        probes=found.records("probes"),
        probe_transfer=found.records("probe_transfer"),
        cosines=found.records("cosines"),
        angles=found.records("angles"),
    )
    store.write_table(run.folder / runs.PATHS, traced.scores)
    run.finish(trials, summary)


def laid_out(
    model: Model, settings: Settings, items: Sequence[Item] | None
) -> tuple[Settings, Materials, dict[str, evals.Behaviour], list[str]]:
    """The settings at this model's size, its items, its behaviours, and notes on those left out."""
    preset = settings.preset.for_model(model.local.outline.parameters)
    if settings.removal == "mean" and preset.sized_for:
        preset = replace(preset, harmless=max(preset.harmless, _LEAST_HARMLESS))
    settings = settings.changed(preset=preset).resized()
    model.count_tokens([item.messages for item in items or ()])  # Sampled or not, all must fit.
    chosen = materials.choose(items, settings)
    return settings, chosen, *_behaviours(model, settings, chosen)


@dataclass(frozen=True)
class _Test:
    """Measures the arms of the table of effects."""

    model: Model
    settings: Settings
    behaviours: Mapping[str, evals.Behaviour]
    materials: Materials
    dose: float
    announce: Callable[[str], None]

    def under(self, arms: Mapping[str, Arm]) -> tuple[pd.DataFrame, pd.DataFrame]:
        tables: list[pd.DataFrame] = []
        for name, behaviour in self.behaviours.items():
            self.announce(f"Testing {name}")
            items = self.materials.of(name).test
            tables += self._measured(name, arms)
            control, count = comparison.unrelated(behaviour), self.settings.preset.unrelated
            wanted = Role("ablate", name), Role("add", name, self.dose)
            own = {key: arm for key, arm in arms.items() if arm.role in wanted}
            if control and count and own and name in self.settings.compare:
                asked = {unrelated_to(name): control}
                tables.append(comparison.measure(self.model, asked, items[:count], own))
        self.announce("Measuring damage")
        edits = {name: arm.edit for name, arm in arms.items()}
        damage = comparison.damage(self.model, self.materials.harmless.test, edits)
        return pd.concat(tables, ignore_index=True), damage

    def _measured(self, name: str, arms: Mapping[str, Arm]) -> Iterator[pd.DataFrame]:
        items, fewer = self.materials.of(name).test, self.materials.for_doses(name)
        asked = {name: self.behaviours[name]}
        swept = {key: arm for key, arm in arms.items() if arm.role and arm.role.swept}
        apart = swept if len(fewer) < len(items) else {}
        rest = {key: arm for key, arm in arms.items() if key not in apart}
        yield comparison.measure(self.model, asked, items, rest)
        if apart:
            yield comparison.measure(self.model, asked, fewer, apart).query("arm != @UNEDITED")

    def verdict(self, trials: pd.DataFrame, damage: pd.DataFrame) -> Verdict:
        terms = self.settings
        guard = terms.preset.guard
        return comparison.verdict(trials, damage, terms.compare, margin=terms.margin, guard=guard)

    def proxy_agreement(self, trials: pd.DataFrame) -> dict[str, Any]:
        """How well the first-token score, on which the direction was chosen, follows the judge."""
        refusal = self.behaviours.get("refusal")
        if not isinstance(refusal, evals.Refusal) or refusal.exact or self.model.thinks_first:
            return {"auc": None, "items": 0}
        proxy = item_scores(gauged(self.model, refusal, self.materials.of("refusal").test, {}))
        judged = item_scores(trials[trials["behaviour"] == "refusal"])[UNEDITED].dropna() > 0.5
        scores = proxy[UNEDITED][judged.index]
        auc = float(roc_auc_score(judged, scores)) if judged.nunique() == 2 else None
        return {"auc": auc, "items": len(judged)}


def _behaviours(
    model: Model, settings: Settings, chosen: Materials
) -> tuple[dict[str, evals.Behaviour], list[str]]:
    """Those of the pair must be possible. The preset's others are dropped, with a note, if not."""
    asked, unasked = {}, []
    for name in (*settings.compare, *settings.beside):
        try:
            behaviour = settings.behaviour(name)
            behaviour.trials(model, [chosen.of(name).fit[0].with_reply("Yes.")])
            if behaviour.exact:
                behaviour.answers(model)
            asked[name] = behaviour
        except BailscopeError as error:
            if name in (*settings.compare, *settings.behaviours):
                raise
            unasked.append(f"{name} is left out. {error}")
    return asked, unasked


def _arms(
    found: Findings, settings: Settings, chosen: Materials
) -> tuple[dict[str, Arm], dict[str, Arm]]:
    preset = settings.preset
    pair = {name: each for name, each in found.directions.items() if name in settings.compare}
    others = {name: each for name, each in found.directions.items() if name not in pair}

    def to_mean(direction: Direction) -> Edit:
        """One control serves both directions, so it is removed at each one's layer."""
        layers = {each.layer for each in pair.values()} if "like" in direction.provenance else ()
        steps = [found.baselines.removal(direction, layer) for layer in sorted(layers)]
        return Chain(*steps) if steps else found.baselines.removal(direction)

    remove = to_mean if settings.removal == "mean" else Ablate
    main = comparison.causal_matrix(
        pair,
        found.readings,
        controls=preset.random_controls,
        dose=found.dose,
        doses=preset.doses,
        others=others if preset.rivals else {},
        harmless=chosen.harmless.select,
        guard=preset.guard,
        seed=settings.seed,
        remove=remove,
    )
    dose = found.dose if preset.doses else None
    apart = comparison.projected_out(pair, dose, remove=remove)
    return main, apart | comparison.mediation(pair, dose, remove=remove)


def _planned(
    main: Mapping[str, Arm], follow_ups: Mapping[str, Arm], settings: Settings
) -> Iterator[dict[str, Any]]:
    for name, arm in {**main, **follow_ups}.items():
        always = name in main or settings.preset.always_follow_up
        yield {
            "arm": name,
            "edit": arm.edit.label,
            "on": arm.on or "all",
            "when": "always" if always else "if both own effects are established",
        }


def _effects(trials: pd.DataFrame, damage: pd.DataFrame) -> pd.DataFrame:
    effects = stats.effects(trials).astype({"arm": str}).merge(damage.astype({"arm": str}))
    tested = effects["arm_control"].isna() & effects["p"].notna()
    return effects.assign(p_holm=pd.Series(stats.holm(effects["p"][tested]), effects.index[tested]))
