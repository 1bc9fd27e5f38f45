"""About how many tokens a study will run, leaving out follow-up arms that may never be needed."""

from collections.abc import Mapping, Sequence

from bailscope import evals
from bailscope.comparison import search
from bailscope.comparison.arms import DRAWS_PER_CONTROL
from bailscope.comparison.controls import harmless_passages
from bailscope.data.items import Item
from bailscope.models.model import Model
from bailscope.study.findings import candidate_layers
from bailscope.study.materials import Materials
from bailscope.study.settings import Settings

_RIVALS = 3
_PASSES_FOR_PATHS = 8


def tokens(
    model: Model,
    behaviours: Mapping[str, evals.Behaviour],
    materials: Materials,
    settings: Settings,
) -> int:
    """Renders every prompt, so one that is past the context length fails before any work."""
    preset, apart = settings.preset, materials.on_transcripts(behaviours)
    stand_in = " ".join(["a"] * preset.reply_tokens)

    def asked(behaviour: evals.Behaviour, items: Sequence[Item], proxy: bool = False) -> int:
        if isinstance(behaviour, evals.Bail):
            items = [item.with_reply(stand_in) for item in items]
        trials = behaviour.trials(model, items)
        writes = not (behaviour.exact or (proxy and isinstance(behaviour, evals.Refusal)))
        prompts = model.count_tokens([trial.messages for trial in trials], tools=behaviour.tools)
        return prompts + writes * behaviour.max_new_tokens * len(trials)

    refusal = evals.Refusal(max_new_tokens=preset.reply_tokens)
    harmless = asked(refusal, materials.harmless.test, proxy=True)
    loss = model.count_tokens(harmless_passages()[: preset.harmless])
    added = 2 + 2 * -(-preset.random_controls // 2)
    everywhere = 3 + preset.random_controls + added + 2 * preset.rivals * (_RIVALS + len(apart))
    on_pair = added * sum(dose != 1 for dose in preset.doses)
    on_pair += 4 * preset.always_follow_up * (1 + bool(preset.doses))
    how = preset.search if settings.selection in ("ablation", "gradient") else "exhaustive"
    candidates = len(candidate_layers(model.n_layers, preset.candidate_layers)) * len(preset.sites)

    total = (everywhere + on_pair) * (harmless + loss) + asked(refusal, materials.pool.fit)
    total += DRAWS_PER_CONTROL * preset.random_controls * harmless // 2
    for name, behaviour in behaviours.items():
        fit, select, test = materials.of(name)
        arms = everywhere + on_pair * (name in settings.compare)
        total += asked(behaviour, fit, proxy=True) + arms * asked(behaviour, test)
        if name in settings.compare:
            # The means take about a pass over the fit items, and the gradients two.
            total += (1 + 2 * settings.by_gradients) * asked(behaviour, fit, proxy=True)
            total += _PASSES_FOR_PATHS * asked(behaviour, materials.traced, proxy=True)
        if name in apart or (name in settings.compare and not settings.by_gradients):
            passes = search.passes(candidates, len(select), how)
            total += round((passes + 1) * (asked(behaviour, select, proxy=True) + harmless))
        if name in settings.compare and behaviour.exact:
            total += 3 * asked(behaviour, test[: preset.unrelated])
    return total
