"""TransformerLens's and nnsight's own models, and edits handed to the user's own code."""

import subprocess
import sys
from dataclasses import replace
from functools import partial

import pandas as pd
import pytest
import torch
from helpers import tiny
from helpers.conformance import assert_conforms, state_of
from helpers.machine import ROOT
from helpers.tiny import Plain, assert_close, vector

import bailscope
from bailscope import BailscopeError, directions, steering, study
from bailscope.base import store
from bailscope.steering import Ablate, Add, Hold

ADDED = vector(1) - (vector(1) @ vector()) / (vector() @ vector()) * vector()
EDIT = Ablate(vector()) >> Add(ADDED, 2, layer=1)
PROMPTS = ["Hi there, tell me more.", "Ho there, tell me less."]


def own_model(library, folder):
    if library == "nnsight":
        from nnsight import TransformersModel

        return TransformersModel(folder, task="text-generation", tokenizer=tiny.tokenizer())
    from transformer_lens.model_bridge import TransformerBridge

    return TransformerBridge.boot_transformers(folder, device="cpu")


@pytest.fixture(scope="module", params=["gemma2", "gpt2"])
def family(request):
    return request.param


@pytest.fixture(scope="module")
def checkpoint(family, tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp(family), family=family)


@pytest.fixture(scope="module")
def oracle(family):
    """A batch of prompts, and its edited log-probabilities and replies."""
    plain = Plain(tiny.model(family), lambda layer, h, _: h + 2 * ADDED * (layer == 1), vector())
    prompts = list(map(plain.prompt, PROMPTS))
    logprobs = torch.stack([plain.forward(each, len(each))[1] for each in prompts])
    return torch.tensor(prompts), logprobs, plain.generate(PROMPTS, 4)


def replies(tokens):
    return tiny.tokenizer().decode(tokens[:, -4:], skip_special_tokens=True)


@pytest.mark.parametrize("library", ["transformer_lens", "nnsight"])
def test_a_librarys_own_model_conforms_and_takes_the_same_directions(library, family, checkpoint):
    theirs = own_model(library, checkpoint)
    model = bailscope.load(theirs)
    before = state_of(model.module), theirs.tokenizer.padding_side
    assert_conforms(model, family)
    assert (state_of(model.module), theirs.tokenizer.padding_side) == before
    assert model.fingerprint == tiny.model(family).fingerprint != tiny.model(family, 1).fingerprint
    with pytest.raises(BailscopeError, match=f"from {library} runs on that backend"):
        bailscope.load(theirs, backend="torch")


def test_a_bridge_that_changes_the_residuals_is_refused(checkpoint):
    bridge = own_model("transformer_lens", checkpoint)
    bridge.enable_compatibility_mode(disable_warnings=True)
    with pytest.raises(BailscopeError, match="compatibility mode"):
        bailscope.load(bridge)


def test_an_edit_applies_in_transformers_own_generate(family, oracle):
    (tokens, logprobs, written), module = oracle, tiny.module(family)
    before = state_of(module)
    with steering.applied(EDIT, module):
        assert_close(module(tokens).logits.log_softmax(-1), logprobs)
        assert replies(module.generate(tokens, max_new_tokens=4)) == written
    assert state_of(module) == before


def test_an_edit_becomes_transformer_lens_hooks(checkpoint, oracle):
    (tokens, logprobs, written), bridge = oracle, own_model("transformer_lens", checkpoint)
    hooks = steering.to_transformer_lens(EDIT, bridge)
    assert_close(bridge.run_with_hooks(tokens, fwd_hooks=hooks).log_softmax(-1), logprobs)
    with bridge.hooks(fwd_hooks=hooks):
        assert replies(bridge.generate(tokens, 4, do_sample=False, verbose=False)) == written
    assert not torch.allclose(bridge(tokens).log_softmax(-1), logprobs, atol=0.1)


@pytest.mark.filterwarnings("error:.*never reached")
def test_an_edit_covers_every_step_of_the_users_nnsight_trace(checkpoint, oracle):
    (tokens, logprobs, written), theirs = oracle, own_model("nnsight", checkpoint)
    edited = steering.to_nnsight(EDIT, theirs)
    blocks = edited.transformer.h if hasattr(edited, "transformer") else edited.model.layers
    with edited.trace(tokens):
        stream = blocks[2].input.save()
        logits = edited.output.logits.save()
    assert_close(logits.log_softmax(-1), logprobs)
    assert (stream @ vector()).abs().max() < 1e-3
    with edited.generate(tokens, max_new_tokens=4, do_sample=False) as tracer:
        generated = tracer.result.save()
    assert replies(generated) == written
    with theirs.trace(tokens):
        unedited = theirs.output.logits.save()
    assert not torch.allclose(unedited, logits, atol=0.1)


@pytest.mark.slow
def test_an_edit_survives_ndifs_serialisation(tmp_path):
    # In a process of its own, as nnsight hides every other package meanwhile.
    command = [sys.executable, "-m", "helpers.ndif_script", tmp_path]
    done = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_what_cannot_be_handed_over_is_refused():
    module = tiny.module()
    foreign = directions.fit(tiny.model(seed=1), ["a"], ["b"], layer=1)
    for edit, complaint in [
        (Add(vector(), 1, 1, positions="reply"), "chosen positions"),
        (Ablate(vector()) >> Hold(vector(1)), "Hold"),
        (Ablate(foreign), "another model"),
    ]:
        with pytest.raises(BailscopeError, match=complaint):
            steering.applied(edit, module)
    with pytest.raises(BailscopeError, match="from nnsight, not a LlamaForCausalLM"):
        steering.to_nnsight(EDIT, module)


@pytest.mark.fault("exception in a hook")
@pytest.mark.parametrize("backend", ["transformer_lens", "nnsight"])
def test_an_error_in_a_pass_keeps_its_type_and_leaves_no_edit_behind(backend):
    model = bailscope.load(tiny.module().half(), tiny.tokenizer(), backend=backend)
    before = model.residuals(PROMPTS)
    with pytest.raises(BailscopeError, match="overflowed at layer 2"):
        model.logprobs(PROMPTS, ["b"], Add(vector(), 1e6, layer=2))

    def fail(*_):
        raise KeyError("mine")

    block = model.local.engine.network.backend.blocks[1]
    with block.register_forward_hook(fail), pytest.raises(KeyError, match="mine"):
        model.generate(PROMPTS, 2, EDIT)
    assert torch.equal(model.residuals(PROMPTS), before)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["transformer_lens", "nnsight"])
def test_a_study_is_the_same_on_every_backend(tmp_path, backend):
    name, preset = tiny.save(tmp_path / "model"), replace(study.PRESETS["smoke"], beside=())
    run = partial(study.run, name, preset=preset, wording="brief", progress=False)
    first = run(out=tmp_path / "torch")
    other = run(out=tmp_path / backend, backend=backend)
    assert store.read_json(other.folder / "plan.json")["model"]["backend"] == backend
    pd.testing.assert_frame_equal(
        *(each.trials.drop(columns="edit") for each in (first, other)), atol=1e-3
    )
    assert other.summary["verdict"] == first.summary["verdict"]
    pd.testing.assert_frame_equal(first.scores, other.scores, atol=1e-3)
