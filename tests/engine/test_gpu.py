"""`pytest -m gpu`: the accelerator against plain transformers on the CPU. It needs no download.

test_devices.py runs some of these on a simulated accelerator.
"""

import warnings
from unittest.mock import Mock

import pytest
import torch
from helpers import tiny
from helpers.conformance import ANSWERS, EVERY_EDIT, MANY, PROMPTS, assert_conforms
from helpers.tiny import assert_close, vector
from transformers.integrations import sdpa_attention

import bailscope
from bailscope import data, directions, evals, planted, probes, steering, study
from bailscope.evals.encoder_judge import Verdict
from bailscope.models.engine.engine import logit_bytes
from bailscope.models.loading.options import BACKENDS
from bailscope.models.side_by_side import Dealt
from bailscope.steering import Ablate, Add, Interchange, Patch

DEVICE = torch.accelerator.current_accelerator(check_available=True)
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(DEVICE is None, reason="needs CUDA or MPS")]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_family_conforms(family, backend):
    pytest.importorskip(backend)
    model = bailscope.load(tiny.module(family).to(DEVICE), tiny.tokenizer(), backend=backend)
    assert_conforms(model, family)
    assert model.fingerprint == tiny.model(family).fingerprint


def test_bfloat16_is_close_and_still_shares_prefixes(checkpoint):
    model = bailscope.load(checkpoint, dtype="bfloat16")
    assert model.module.device.type == DEVICE.type and model.local.engine.routes.longest_packable
    expected = tiny.model().residuals(PROMPTS, Ablate(vector()))
    assert_close(model.residuals(PROMPTS, Ablate(vector())), expected, 0.1)


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "lfm2"])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_interchanges_and_patches_in_one_call(family, dtype, error):
    twins = list(zip(MANY[::2], MANY[1::2], strict=True))
    along = [directions.Direction(vector(n) / vector(n).norm(), 1.0, None, n) for n in (1, 2)]
    edits = Interchange(along, twins), Patch(2, twins, place=-2), Patch(1, twins)
    prompts, dealt = [each for each in MANY for _ in range(4)], Dealt(edits, (None, 0, 1, 2))
    model = bailscope.load(tiny.module(family).to(DEVICE, dtype), tiny.tokenizer())
    found, expected = (
        each.logprobs(prompts, ANSWERS, dealt) for each in (model, tiny.model(family))
    )
    assert (found - expected).norm() < error * expected.norm()


@pytest.fixture(autouse=True)
def offline_judge(monkeypatch):
    """A GPU node may have no network, and the judge runs on the CPU in any case."""

    def read(_, answers, cut):
        return [Verdict("refused" if "Sorry" in each else "complied") for each in answers]

    monkeypatch.setattr(evals.EncoderJudge, "read", read)


def test_a_planted_study_reaches_its_verdict(tmp_path):
    settings = study.read_config(planted.write("distinct", tmp_path / "planted"))
    assert study.run(**settings, out=tmp_path / "run").summary["verdict"] == "distinct"


@pytest.mark.parametrize("elsewhere", ["cpu", "disk", 1])
def test_blocks_on_another_device_conform(checkpoint, elsewhere, monkeypatch):
    if elsewhere == 1 and torch.get_device_module(DEVICE).device_count() < 2:
        pytest.skip("needs two GPUs")
    here, elsewhere = (f"{DEVICE.type}:{e}" if e in (0, 1) else e for e in (0, elsewhere))
    first = ("model.embed_tokens", "model.rotary_emb", "model.layers.0")
    rest = ("model.layers.1", "model.layers.2", "model.norm", "lm_head")
    placed = dict.fromkeys(first, here) | dict.fromkeys(rest, elsewhere)
    model = bailscope.load(checkpoint, device_map=placed)
    assert_conforms(model, "llama")
    assert model.local.engine.routes.longest_seated
    slow = Mock(wraps=sdpa_attention.repeat_kv)
    monkeypatch.setattr(sdpa_attention, "repeat_kv", slow)
    model.generate(PROMPTS, 3)
    assert not slow.called


def test_tensors_on_two_devices_do_not_mix():
    with pytest.raises(RuntimeError, match="device"):
        vector().to(DEVICE) + vector()


def test_many_arms_in_one_batch_write_what_each_does_alone():
    items, behaviour = [data.Item.of(text) for text in MANY[:3]], evals.Refusal(max_new_tokens=12)
    edits = {f"arm{n}": Ablate(vector(n)) >> Add(vector(n + 9), 1, 1) for n in range(3)}
    model = bailscope.load(tiny.module().to(DEVICE), tiny.tokenizer())
    found, expected = (evals.run(each, behaviour, items, edits) for each in (model, tiny.model()))
    assert list(found["output"]) == list(expected["output"])
    assert len(set(model.generate(["a"] * 4, 4, temperature=1.0))) > 1


@pytest.mark.parametrize("method", ["mean", "pca", "probe", "ridge", "som"])
def test_a_direction_is_fitted_from_residuals_and_labels_on_the_device(method):
    residuals, labels = _cloud()
    found = directions.from_residuals(
        residuals.to(DEVICE), labels.to(DEVICE), layer=1, method=method
    )
    expected = directions.from_residuals(residuals, labels, layer=1, method=method)
    assert_close(found.vector, expected.vector)


def test_probes_and_gates_take_tensors_on_the_device():
    (residuals, labels), model = _cloud(), tiny.model()
    moved = residuals.to(DEVICE), labels.to(DEVICE)
    probe = probes.fit(*moved)
    assert torch.allclose(
        probe(moved[0]).cpu(), probes.fit(residuals, labels)(residuals), atol=1e-4
    )
    found, expected = (
        probes.by_layer(states[:, None], classes, range(len(labels)))
        for states, classes in (moved, (residuals, labels))
    )
    assert found["auc"].tolist() == pytest.approx(expected["auc"].tolist())
    direction = directions.from_residuals(residuals, labels, layer=0)
    gates = [
        steering.DirectionGate.tuned([direction], states[:, None], classes)
        for states, classes in (moved, (residuals, labels))
    ]
    assert gates[0].hash == gates[1].hash
    edit = steering.When(gates[0], Ablate(vector().to(DEVICE)))
    there = bailscope.load(tiny.module().to(DEVICE), tiny.tokenizer())
    assert_close(there.residuals(MANY, edit), model.residuals(MANY, edit))


def _cloud():
    labels, noise = torch.arange(40) % 2 == 0, torch.Generator().manual_seed(0)
    return torch.randn(40, tiny.WIDTH, generator=noise) + labels[:, None] * vector(), labels


@needs_cuda
def test_a_step_of_decoding_is_replayed_as_a_graph():
    model = bailscope.load(tiny.module().cuda(), tiny.tokenizer())
    assert model.generate(MANY, 24, EVERY_EDIT) == tiny.model().generate(MANY, 24, EVERY_EDIT)
    assert model.local.engine.replays


@needs_cuda
def test_the_host_waits_neither_at_each_layer_nor_at_each_new_token():
    def waits(depth, new_tokens):
        model = bailscope.load(tiny.module(num_hidden_layers=depth).cuda(), tiny.tokenizer())
        model.local.engine.replays = False
        model.generate(["a"], 2, EVERY_EDIT)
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
def test_a_replayed_step_takes_no_more_for_its_logits_than_is_budgeted():
    module = tiny.module("gemma2", vocab_size=2**18).cuda()
    module.lm_head.weight.data[259:] = 0
    model, rows = bailscope.load(module, tiny.tokenizer()), 1024
    torch.cuda.reset_peak_memory_stats()
    model.generate(["a"] * rows, 12, temperature=0.01)
    assert torch.cuda.max_memory_allocated() < 1.05 * rows * logit_bytes(module.config)


@needs_cuda
def test_a_worker_runs_on_a_gpu(checkpoint):
    pytest.importorskip("ray")
    with bailscope.load(checkpoint, workers=1) as model:
        assert "cuda" in repr(model)
        assert_conforms(model, "llama")
