"""Take a large model's products in bfloat16, where that is faster and its noise does not matter."""

from bailscope.engine.runner import gains_by_rounding
from bailscope.models.model import Model
from bailscope.study.screening import Tried
from bailscope.study.settings import Settings

# Of each behaviour's response. Noise differs from item to item, so intervals take it in.
_MOST_NOISE = 0.05


def fastest(model: Model, settings: Settings, tried: Tried) -> tuple[Model, list[str]]:
    """The model to study, and a note with the noise that was measured on the screen's items."""
    if not model.local.runner.run(gains_by_rounding):
        return model, []
    rounding, sizes, is_small = Model(model.local.rounding()), [], True
    for name in settings.compare:
        exact, rounded = (
            tried.scored(each, settings.behaviour(name)).groupby("item")["score"].mean()
            for each in (model, rounding)
        )
        noise, response = float(((rounded - exact) ** 2).mean() ** 0.5), tried.response(name)
        is_small &= noise <= _MOST_NOISE * max(response, settings.preset.guard.least_effect)
        sizes.append(f"a {name} score by {noise:.3f}, beside a response of {response:.2f}")
    measured = f"In the screen that moved {', and '.join(sizes)}."
    if is_small:
        return rounding, [f"Matrix products were taken in bfloat16, for speed. {measured}"]
    return model, [f"Matrix products in bfloat16 were too noisy to use. {measured}"]
