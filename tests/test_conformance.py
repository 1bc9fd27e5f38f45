"""Every family on every backend, under every edit, against plain transformers.

The table in docs/models.md says what must happen, so it cannot drift from what does.
"""

import re
from functools import cache
from pathlib import Path

import pytest
import tiny
import torch
from tiny import Held, Plain, assert_close, vector

import bailscope
from bailscope import BailscopeError
from bailscope.loading.options import BACKENDS
from bailscope.steering import Ablate, Add, Clamp, Hold

# Within the window, crossing it during the reply, and past it.
PROMPTS = ["Hi", "Ho", "Hi there", "Tell me about the tides and the moon."]
ANSWERS = ["YES", "N", "NOT YET"]
NEW_TOKENS = 6
ROUTES = {"always": lambda n: n > 10**6, "within the window": tiny.WINDOW.__eq__, "no": (0).__eq__}


def documented():
    text = (Path(__file__).parents[1] / "docs/models.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\|[^|`]+\| `(\w+)` \|(.+)\|$", text, re.MULTILINE)
    cells = {family: [cell.strip() for cell in rest.split("|")] for family, rest in rows}
    return {
        family: dict(zip([*BACKENDS, "shares"], row, strict=True)) for family, row in cells.items()
    }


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


def _wrapper(model):
    """The backend's own object, as a user of that library would hold it."""
    backend = model.local.engine.network.backend
    return getattr(backend, "bridge", getattr(backend, "envoy", backend.module))


def state_of(module):
    parts = [
        (name, type(part), "forward" in vars(part), len(part._forward_hooks), part.training)
        for name, part in module.named_modules()
    ]
    weights = {name: each.tolist() for name, each in module.state_dict().items()}
    return parts, weights, module.config.to_dict(), module.config._attn_implementation


def test_the_table_covers_every_family_and_the_prompts_straddle_the_window():
    assert set(documented()) == set(tiny.FAMILIES)
    lengths = [len(Plain(tiny.model()).prompt(each)) for each in PROMPTS]
    assert lengths[1] + NEW_TOKENS < tiny.WINDOW < lengths[2] + NEW_TOKENS
    assert lengths[2] < tiny.WINDOW < lengths[3]


@pytest.mark.fault("vision tower")
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_family_does_what_the_table_says(family, backend):
    row, module = documented()[family], tiny.module(family)
    before = state_of(module)
    if row[backend] == "refused":
        with pytest.raises(BailscopeError, match=type(module).__name__):
            bailscope.load(module, tiny.tokenizer(), backend=backend)
    else:
        assert row[backend] == "yes"
        model = bailscope.load(module, tiny.tokenizer(), backend=backend)
        assert_conforms(model, family)
        assert bailscope.load(_wrapper(model), tiny.tokenizer()).fingerprint == model.fingerprint
        assert ROUTES[row["shares"]](model.local.engine.routes.longest_packable)
    assert state_of(module) == before
