"""Every family on every backend, under every edit, against plain transformers.

The table in docs/models.md says what must happen, so it cannot drift from what does.
"""

import re

import pytest
from helpers import tiny
from helpers.conformance import NEW_TOKENS, PROMPTS, assert_conforms, state_of
from helpers.machine import ROOT
from helpers.tiny import Plain

import bailscope
from bailscope.models.loading.options import BACKENDS

ROUTES = {"always": lambda n: n > 10**6, "within the window": tiny.WINDOW.__eq__, "no": (0).__eq__}
ROUTES["past the window"] = (tiny.WINDOW + 2048).__eq__


def documented():
    text = (ROOT / "docs/models.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\|[^|`]+\| `(\w+)` \|(.+)\|$", text, re.MULTILINE)
    cells = {family: [cell.strip() for cell in rest.split("|")] for family, rest in rows}
    return {
        family: dict(zip([*BACKENDS, "shares"], row, strict=True)) for family, row in cells.items()
    }


def _wrapper(model):
    """The backend's own object, as a user of that library would hold it."""
    backend = model.local.engine.network.backend
    return getattr(backend, "bridge", getattr(backend, "envoy", backend.module))


def test_the_table_covers_every_family_and_the_prompts_straddle_the_window():
    assert set(documented()) == set(tiny.FAMILIES)
    lengths = [len(Plain(tiny.model()).prompt(each)) for each in PROMPTS]
    assert lengths[1] + NEW_TOKENS < tiny.WINDOW < lengths[2] + NEW_TOKENS
    assert lengths[2] < tiny.WINDOW < lengths[3]


@pytest.mark.fault("vision tower")
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.slow
def test_a_family_does_what_the_table_says(family, backend):
    row, module = documented()[family], tiny.module(family)
    before = state_of(module)
    assert row[backend] == "yes"
    model = bailscope.load(module, tiny.tokenizer(), backend=backend)
    assert_conforms(model, family)
    assert bailscope.load(_wrapper(model), tiny.tokenizer()).fingerprint == model.fingerprint
    # As the page says, the bridge takes only one mask.
    is_masked_once = backend == "transformer_lens" and family.startswith("gemma")
    assert ROUTES["within the window" if is_masked_once else row["shares"]](
        model.local.engine.routes.longest_packable
    )
    assert state_of(module) == before
