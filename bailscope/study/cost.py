"""About how many tokens a study will run."""

from collections.abc import Sequence

from bailscope import evals
from bailscope.data.items import Item
from bailscope.models.model import Model
from bailscope.study import arms, fitting
from bailscope.study.gauges import Behaviours
from bailscope.study.materials import Materials
from bailscope.study.presets import BEHAVIOURS, Preset


def tokens(model: Model, behaviours: Behaviours, materials: Materials, preset: Preset) -> int:
    """Renders every prompt, so one that is past the context length fails before any work."""
    stand_in = " ".join(["a"] * preset.reply_tokens)

    def asked(behaviour: evals.Behaviour, items: Sequence[Item]) -> int:
        if behaviour is behaviours.bail:
            items = [item.with_reply(stand_in) for item in items]
        return model.count_tokens([trial.messages for trial in behaviour.trials(model, items)])

    def replied(items: Sequence[Item]) -> int:
        return asked(behaviours.refusal, items) + preset.reply_tokens * len(items)

    layers = len(fitting.candidate_layers(model.n_layers, preset.candidate_layers))
    harmless = asked(behaviours.refusal, materials.harmless.test)
    total = replied(materials.bail.fit) + replied(materials.bail.select)
    each_arm = harmless + preset.reply_tokens * len(materials.refusal.test)
    for name in BEHAVIOURS:
        fit, select, test = (
            asked(getattr(behaviours, name), part) for part in getattr(materials, name)
        )
        total += fit + select + layers * (select + harmless)
        each_arm += test
    return (
        total
        + asked(behaviours.refusal, materials.refusal.test)
        + (1 + arms.count(preset)) * each_arm
    )
