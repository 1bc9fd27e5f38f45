"""`pytest -m gpu`: the accelerator against plain transformers on the CPU. It needs no download."""

import warnings

import pytest
import torch
from helpers import tiny
from helpers.conformance import EVERY_EDIT, MANY, PROMPTS, assert_conforms
from helpers.tiny import assert_close, vector

import bailscope
from bailscope import planted, study
from bailscope.loading.options import BACKENDS
from bailscope.steering import Ablate

DEVICE = torch.accelerator.current_accelerator(check_available=True)
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(DEVICE is None, reason="needs CUDA or MPS")]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_family_conforms(family, backend):
    model = bailscope.load(tiny.module(family).to(DEVICE), tiny.tokenizer(), backend=backend)
    assert_conforms(model, family)
    assert model.fingerprint == tiny.model(family).fingerprint


def test_bfloat16_is_close_and_still_shares_prefixes(checkpoint):
    model = bailscope.load(checkpoint, dtype="bfloat16")
    assert model.module.device.type == DEVICE.type and model.local.engine.routes.longest_packable
    expected = tiny.model().residuals(PROMPTS, Ablate(vector()))
    assert_close(model.residuals(PROMPTS, Ablate(vector())), expected, 0.1)


def test_a_planted_study_reaches_its_verdict(tmp_path):
    settings = study.read_config(planted.write("distinct", tmp_path / "planted"))
    assert study.run(**settings, out=tmp_path / "run").summary["verdict"] == "distinct"


@needs_cuda
@pytest.mark.parametrize("elsewhere", ["cpu", "disk", 1])
def test_blocks_on_another_device_conform(checkpoint, elsewhere):
    if elsewhere == 1 and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    first = ("model.embed_tokens", "model.rotary_emb", "model.layers.0")
    rest = ("model.layers.1", "model.layers.2", "model.norm", "lm_head")
    placed = dict.fromkeys(first, 0) | dict.fromkeys(rest, elsewhere)
    assert_conforms(bailscope.load(checkpoint, device_map=placed), "llama")


@needs_cuda
def test_the_host_waits_neither_at_each_layer_nor_at_each_new_token():
    def waits(depth, new_tokens):
        model = bailscope.load(tiny.module(num_hidden_layers=depth).cuda(), tiny.tokenizer())
        model.generate(["a"], 1, EVERY_EDIT)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                model.generate(["a", "b"], new_tokens, EVERY_EDIT)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("synchronizing" in str(each.message) for each in caught)

    assert 0 < waits(3, 2) == waits(9, 8)


@needs_cuda
def test_real_shortage_of_memory_gives_the_same_results():
    model = bailscope.load(tiny.module(intermediate_size=2**17).cuda(), tiny.tokenizer())
    prompts = [f"{first} {second}" for first in MANY for second in MANY[:8]]
    expected, budget = model.residuals(prompts), model.local.engine.pack_tokens
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 2**29
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        assert_close(model.residuals(prompts), expected, 1e-3)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert model.local.engine.pack_tokens < budget


@needs_cuda
def test_a_worker_runs_on_a_gpu(checkpoint):
    with bailscope.load(checkpoint, workers=1) as model:
        assert "cuda" in repr(model)
        assert_conforms(model, "llama")
