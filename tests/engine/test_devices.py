"""Placement, precision and memory, as far as a CPU can show them. test_gpu.py has the rest."""

import subprocess
import sys
from unittest.mock import Mock

import pytest
import torch
from accelerate import cpu_offload
from helpers import tiny
from helpers.conformance import ANSWERS, EVERY_EDIT, MANY, PROMPTS, assert_conforms
from helpers.machine import ROOT, SMALL_MODEL
from helpers.tiny import Plain, assert_close, vector
from torch.overrides import TorchFunctionMode
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

import bailscope
from bailscope import BailscopeError, directions
from bailscope.models.engine import anatomy, head, pace
from bailscope.models.engine.backends.hooks import sharing_weights
from bailscope.models.loading.options import BACKENDS
from bailscope.steering import Ablate

OFFLOADED = {
    **dict.fromkeys(("model.embed_tokens", "model.layers.1", "model.layers.2"), "disk"),
    **dict.fromkeys(("model.layers.0", "model.norm", "model.rotary_emb", "lm_head"), "cpu"),
}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("model"))


@pytest.mark.fault("offloaded or quantised")
@pytest.mark.parametrize("backend", BACKENDS)
def test_offloaded_blocks_conform_and_are_the_same_model(checkpoint, backend):
    model = bailscope.load(checkpoint, device_map=OFFLOADED, backend=backend)
    assert model.module.model.layers[1].mlp.up_proj.weight.is_meta
    assert_conforms(model, "llama")
    assert model.fingerprint == tiny.model().fingerprint


def test_experts_that_are_merged_as_they_load_can_be_offloaded(tmp_path):
    saved = tiny.save(tmp_path, family="mixtral")
    assert_conforms(bailscope.load(saved, device_map=OFFLOADED), "mixtral")


def test_a_librarys_copy_shares_the_weights_that_are_offloaded_to_memory():
    module = cpu_offload(tiny.module(), torch.device("cpu"))
    heads = (each.lm_head._hf_hook.weights_map for each in (module, sharing_weights(module)))
    assert next(heads)["weight"] is next(heads)["weight"]


def test_a_model_that_goes_by_slots_is_not_packed_in_half_precision():
    slots = tiny.module("mpt", d_model=tiny.WIDTH, initializer_range=0.02)
    models = (bailscope.load(each.bfloat16(), tiny.tokenizer()) for each in (slots, tiny.module()))
    assert [bool(each.local.engine.routes.longest_packable) for each in models] == [False, True]


def test_a_change_to_an_offloaded_block_is_another_model(checkpoint, tmp_path):
    module = tiny.module()
    module.model.layers[1].mlp.up_proj.weight.data *= 2
    module.save_pretrained(tmp_path)
    both = (
        bailscope.load(each, tiny.tokenizer(), device_map=OFFLOADED)
        for each in (checkpoint, tmp_path)
    )
    assert len({each.fingerprint for each in both}) == 2


@pytest.mark.fault("offloaded or quantised")
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.slow
def test_a_quantised_checkpoint_matches_plain_transformers(checkpoint, tmp_path, bits, monkeypatch):
    # The kernel that some processors get cannot take a matrix as narrow as these.
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: False)
    settings = BitsAndBytesConfig(**{f"load_in_{bits}bit": True}, llm_int8_threshold=0.0)
    AutoModelForCausalLM.from_pretrained(
        checkpoint, quantization_config=settings, device_map="cpu"
    ).save_pretrained(tmp_path)
    model = bailscope.load(tmp_path, tiny.tokenizer(), device="cpu")
    assert not model.module.model.layers[0].mlp.up_proj.weight.is_floating_point()
    model, plain = model.resumable(tmp_path / "cache"), Plain(model, ablated=vector())
    stream = model.residuals(PROMPTS, Ablate(vector()))
    assert_close(stream, plain.residuals(PROMPTS), 0.02)
    assert torch.cosine_similarity(stream, vector(), dim=-1).abs().max() < 1e-5
    scores = model.logprobs(PROMPTS, ANSWERS, Ablate(vector()))
    assert_close(scores, plain.logprobs(PROMPTS, ANSWERS), 0.02)
    assert model.fingerprint != tiny.model().fingerprint


@pytest.mark.fault("half precision")
def test_means_of_a_bfloat16_model_are_summed_wider():
    model = bailscope.load(tiny.module().bfloat16(), tiny.tokenizer())
    once = model.residuals(["yes", "no"], layers=[2])[:, 0]
    # In bfloat16 a running sum stops growing after 256 equal terms.
    found = directions.fit(model, ["yes"] * 1000, ["no"] * 1000, layer=2)
    assert_close(found.scale * found.vector, once[0] - once[1], 0.02)


def test_writers_are_found_in_bfloat16_beside_a_real_models_huge_coordinates():
    network = bailscope.load(SMALL_MODEL, device="cpu", dtype="bfloat16").local.engine.network
    for block, found in zip(network.backend.blocks, network._all_writers, strict=True):
        assert found == anatomy.Writers((block.self_attn, block.mlp), 1.0, 1.0)


def short_of_memory(model, most, error):
    """The passes that were refused."""
    refused = []

    def allocate(_, args, kwargs):
        cache = kwargs.get("past_key_values")
        held = cache.get_seq_length(1) if cache else 0
        if (slots := len(args[0]) * (args[0].shape[1] + held)) > most:
            refused.append(slots)
            raise error

    tiny.blocks(model)[1].register_forward_pre_hook(allocate, with_kwargs=True)
    return refused


@pytest.mark.fault("out of memory")
@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA"), RuntimeError("Invalid buffer size: 9.00 GB")]
)
@pytest.mark.slow
def test_a_pass_that_runs_out_of_memory_is_made_smaller_with_the_same_results(error):
    roomy, cramped = tiny.model(), tiny.model()
    refused = short_of_memory(cramped, 70, error)
    assert_close(cramped.residuals(MANY, EVERY_EDIT), roomy.residuals(MANY, EVERY_EDIT))
    assert refused
    refused.clear()
    assert_close(cramped.logprobs(MANY, ["Y"]), roomy.logprobs(MANY, ["Y"]))
    assert not refused
    for temperature in (0.0, 1.0):  # Memory runs out part of the way through these replies.
        written = (each.generate(MANY, 20, temperature=temperature) for each in (cramped, roomy))
        assert next(written) == next(written)
    assert refused
    with pytest.raises(BailscopeError, match="a single sequence of 99 tokens"):
        cramped.residuals(["a" * 80])


class Crossings(TorchFunctionMode):
    """Counts the calls that on a GPU would wait for it, or copy to it."""

    WAITS = frozenset({"item", "tolist", "cpu", "numpy", "nonzero", "tensor", "from_numpy"})
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        index = args[1] if name in ("__getitem__", "__setitem__") else ()
        by_list = list in map(type, index if isinstance(index, tuple) else [index])
        self.count += by_list or name in {*self.WAITS, "__bool__", "__float__", "__int__"}
        return function(*args, **(kwargs or {}))


def test_the_host_waits_neither_at_each_layer_nor_at_each_new_token():
    def crossings(depth, new_tokens):
        model = tiny.model(num_hidden_layers=depth)
        model.local.engine.pace = pace.ACCELERATOR
        model.generate(["a"], 1, EVERY_EDIT)
        with Crossings() as seen:
            model.read(["a", "b"], EVERY_EDIT, answers=["Y"], positions=["prompt_end"])
            model.generate(["a", "b"], new_tokens, EVERY_EDIT, temperature=1.0)
        return seen.count

    assert crossings(3, 2) == crossings(9, 8) < crossings(3, 10)


def test_replies_are_the_same_however_seldom_the_host_looks():
    model = tiny.model("mistral", sliding_window=40)
    sometimes = torch.arange(259) == model.tokenizer.eos_token_id
    model.module.lm_head.register_forward_hook(lambda _, __, logits: logits + 2 * sometimes)
    expected = model.replies(MANY, 14, EVERY_EDIT, temperature=1.0)
    assert {each.finished for each in expected} == {True, False}
    model.local.engine.pace = pace.ACCELERATOR
    assert model.replies(MANY, 14, EVERY_EDIT, temperature=1.0) == expected


def test_an_edit_follows_each_activations_device_and_dtype():
    for device, dtype in [("cpu", torch.float64), ("meta", torch.bfloat16), ("cpu", torch.float16)]:
        edited = EVERY_EDIT(torch.ones(2, tiny.WIDTH, device=device, dtype=dtype))
        assert (edited.device.type, edited.dtype) == (device, dtype)


@pytest.mark.long
def test_the_gpu_tests_pass_on_one_simulated_accelerator_and_on_two():
    families = "llama-torch or mistral-torch or lfm2-torch or not a_family"
    chosen = [
        "-k",
        f"({families}) and (llama or not interchanges) and not planted and not disk",
        "-p",
        "helpers.simulated",
        "-q",
        "-rp",
    ]
    command = [sys.executable, "-m", "pytest", "tests/engine/test_gpu.py", *chosen]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert not done.returncode, done.stdout[-4000:]
    assert (
        "PASSED tests/engine/test_gpu.py::test_blocks_on_another_device_conform[1]" in done.stdout
    )


def test_backing_off_ends_in_a_message_and_never_in_packs_of_nothing():
    model, passes = tiny.model(), []

    def allocate(*_):
        passes.append(True)
        if len(passes) > 1:
            raise torch.OutOfMemoryError("CUDA")

    tiny.blocks(model)[1].register_forward_pre_hook(allocate)
    model.local.engine.pack_tokens = 1
    with pytest.raises(BailscopeError, match="ran out of memory"):
        model.residuals(["a", "b"])
    assert model.local.engine.pack_tokens == 1


@pytest.mark.parametrize(
    ("dtype", "generation", "widens"),
    [(torch.bfloat16, 7, False), (torch.bfloat16, 8, True), (torch.float16, 7, True)],
)
def test_the_head_asks_an_old_gpu_for_no_product_it_lacks(dtype, generation, widens, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (generation, 0))
    assert head._widens_its_sums(Mock(dtype=dtype, is_cuda=True)) == widens
