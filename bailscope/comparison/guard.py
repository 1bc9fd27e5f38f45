"""The limits on damage. Apart from the controls that measure it, so that plans need no torch."""

from dataclasses import dataclass

from bailscope.errors import BailscopeError


@dataclass(frozen=True, kw_only=True)
class Guard:
    """The most damage that an edit may do and still count as evidence.

    `kl` is for an ablation's next token on harmless prompts; an addition is meant to move that.
    `loss` is the rise in nats a token on harmless text. The unedited model must put `least_mass`
    on valid answers, and an edit must leave `kept_mass` of what there was. An own effect
    of fewer log-odds than `least_effect` is too small to matter.
    """

    kl: float = 0.2
    loss: float = 0.2
    least_mass: float = 0.5
    kept_mass: float = 0.8
    least_effect: float = 0.5

    def __post_init__(self) -> None:
        if not all(type(each) in (int, float) and each >= 0 for each in vars(self).values()):
            raise BailscopeError(f"A guard's limits are numbers from zero up, not {self}.")
