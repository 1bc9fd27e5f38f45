"""The limits on damage. They have their own module so that a plan can be made without torch."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from bailscope.base.options import Checked

_Limit = Annotated[float, Field(strict=True, ge=0), "a number from zero up"]


@dataclass(frozen=True, kw_only=True)
class Guard(Checked):
    """The limits within which an edit's effect counts as evidence.

    `kl` limits how far an ablation may move the next token's probabilities on harmless prompts. It
    does not apply to an addition, which is meant to move them. `loss` limits the rise in loss on
    harmless text, in nats per token. The unedited model must give valid answers a probability of at
    least `least_mass`, and an edit must keep the fraction `kept_mass` of that probability. An
    effect of less than `least_effect` log-odds is too small to matter.
    """

    kl: _Limit = 0.2
    loss: _Limit = 0.2
    least_mass: _Limit = 0.5
    kept_mass: _Limit = 0.8
    least_effect: _Limit = 0.5
