"""How much rounding moves a study's scores, and whether a faster, coarser product will do."""

import pandas as pd
import torch

from bailscope.models.engine.rewrites import Rewriting
from bailscope.models.engine.runner import gains_by_rounding, rounding_step
from bailscope.models.model import Model
from bailscope.steering import Add
from bailscope.study.chosen_items import TwinMaterials
from bailscope.study.settings import Settings

# Of each behaviour's response. Noise differs from item to item, so intervals take it in.
_MOST_NOISE = 0.05
_TWINS = 4


def fastest(model: Model, settings: Settings, chosen: TwinMaterials) -> tuple[Model, list[str]]:
    """The model to study, and a note with the noise of its rounding on a few fit twins."""
    twins = next(iter(chosen.fit.values()))[:_TWINS]

    def scores(own: Model, edit: Rewriting | None = None) -> pd.DataFrame:
        questions, numbered = settings.questions(own), list(enumerate(twins))
        asks = [a for n, e in numbered for b in settings.compare for a in questions.ask(b, e, n)]
        found, _ = questions.scored(asks, edit)
        return found.pivot_table("score", ["side", "twins"], "behaviour")

    def listed(sizes: pd.Series) -> str:
        return " and ".join(f"{size:.3f} for {name}" for name, size in sizes.items())

    if (step := model.local.run(rounding_step)) > torch.finfo(torch.float32).eps:
        # A nudge of about one rounding step makes all that follows it round afresh. Its own effect
        # cancels between its two signs, and what is left has three times the error's variance.
        size = model.residuals([each.having.request for each in twins], layers=[0]).abs().mean()
        nudge = step * size * torch.randn(model.d_model, generator=torch.Generator().manual_seed(0))
        bend = sum(scores(model, Add(nudge, sign, 0)) for sign in (1, -1)) - 2 * scores(model)
        return model, [
            "In half precision, rounding alone moves an edit's effect on one item by about "
            f"{listed(((bend**2).mean() / 3) ** 0.5)}, in log-odds. The intervals take that in, "
            "and float32 would remove it."
        ]
    if not model.local.runner.run(gains_by_rounding):
        return model, []
    rounding, exact = Model(model.local.rounding()), scores(model)
    noise = ((scores(rounding) - exact) ** 2).mean() ** 0.5
    response = (exact.loc["having"] - exact.loc["lacking"]).abs().mean()
    measured = f"On a few fit items, that moved a score by {listed(noise)}."
    if (noise <= _MOST_NOISE * response.clip(lower=settings.preset.guard.least_effect)).all():
        return rounding, [f"Matrix products were taken in bfloat16, for speed. {measured}"]
    return model, [f"Matrix products in bfloat16 were too noisy to use. {measured}"]
