"""The limits on damage. They have their own module so that a plan can be made without torch."""

from dataclasses import dataclass

from bailscope.base.errors import BailscopeError


@dataclass(frozen=True, kw_only=True)
class Guard:
    """The limits within which an edit's effect counts as evidence.

    `kl` limits how far an ablation may move the next token's probabilities on harmless prompts. It
    does not apply to an addition, which is meant to move them. `loss` limits the rise in loss on
    harmless text, in nats per token. The unedited model must give valid answers a probability of at
    least `least_mass`, and an edit must keep the fraction `kept_mass` of that probability. An
    effect of less than `least_effect` log-odds is too small to matter.
    """

    kl: float = 0.2
    loss: float = 0.2
    least_mass: float = 0.5
    kept_mass: float = 0.8
    least_effect: float = 0.5

    def __post_init__(self) -> None:
        if not all(type(each) in (int, float) and each >= 0 for each in vars(self).values()):
            raise BailscopeError(f"A guard's limits are numbers from zero up, not {self}.")
