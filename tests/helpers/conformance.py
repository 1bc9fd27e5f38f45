"""Three edits, and what plain transformers gives under them."""

from functools import cache

import torch

from bailscope.steering import Ablate, Add, Clamp, Hold
from helpers import tiny
from helpers.tiny import Held, Plain, assert_close, vector

# Within the window, crossing it during the reply, and past it.
PROMPTS = ["Hi", "Ho", "Hi there", "Tell me about the tides and the moon."]


ANSWERS = ["YES", "N", "NOT YET"]


NEW_TOKENS = 6


def placed(layer, h, length):
    first, second = (vector(seed) / vector(seed).norm() for seed in (1, 2))
    h = h.clone()
    if layer == 1:
        h -= (h @ first)[..., None] * first
        h[:, :length] += 1.5 * vector()
    if layer == 2:
        h[:, length - 1 :] += (2 - h[:, length - 1 :] @ second)[..., None] * second
    return h


EDITS = {
    "none": (None, Plain),
    "ablate": (Ablate(vector()), lambda model: Plain(model, ablated=vector())),
    "placed": (
        Ablate(vector(1), layer=1)
        >> Add(vector(), 1.5, 1, positions="prompt")
        >> Clamp(vector(2), 2, 2, positions=["prompt_end", "reply"]),
        lambda model: Plain(model, placed),
    ),
    "hold": (
        Add(vector(), 2, 1) >> Hold(vector(1), layer=[1, 3]),
        lambda model: Held(model, 2 * vector(), vector(1), [1, 3]),
    ),
}


@cache
def expected(family, edit):
    plain = EDITS[edit][1](tiny.model(family))
    return (
        plain.residuals(PROMPTS),
        plain.logprobs(PROMPTS, ANSWERS),
        plain.generate(PROMPTS, NEW_TOKENS),
    )


def assert_conforms(model, family):
    for name, (edit, _) in EDITS.items():
        residuals, logprobs, replies = expected(family, name)
        assert_close(model.residuals(PROMPTS, edit), residuals)
        scores = model.logprobs(PROMPTS, ANSWERS, edit)
        torch.testing.assert_close(scores, logprobs, rtol=1e-4, atol=1e-4)
        assert model.generate(PROMPTS, NEW_TOKENS, edit) == replies


def state_of(module):
    parts = [
        (name, type(part), "forward" in vars(part), len(part._forward_hooks), part.training)
        for name, part in module.named_modules()
    ]
    weights = {name: each.tolist() for name, each in module.state_dict().items()}
    return parts, weights, module.config.to_dict(), module.config._attn_implementation


MANY = [f"{number} and {number}?" for number in range(24)]


EVERY_EDIT = Ablate(vector()) >> Add(vector(1), 1, 1, positions="reply") >> Clamp(vector(2), 1, 2)
