"""Loading, families that the conformance suite has not seen, and the cache of finished work."""

import json

import pytest
import torch
from helpers import tiny
from helpers.machine import SMALL_MODEL
from transformers import AutoConfig, AutoModelForImageTextToText, T5ForConditionalGeneration

import bailscope
from bailscope import BailscopeError
from bailscope.models.loading.options import BACKENDS, Loading
from bailscope.models.loading.source import Source
from bailscope.steering import Ablate, Add


def test_a_saved_model_loads_as_float32_with_the_same_fingerprint(tmp_path):
    module = tiny.module().bfloat16()
    module.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    loaded = bailscope.load(tmp_path, device="cpu")
    assert loaded.module.dtype == torch.float32
    assert loaded.fingerprint == bailscope.load(module, tiny.tokenizer()).fingerprint
    assert loaded.fingerprint == bailscope.load(tmp_path, dtype="float16").fingerprint
    assert loaded.fingerprint != tiny.model(seed=1).fingerprint


def test_a_checkpoint_that_lacks_weights_is_refused(tmp_path):
    module = tiny.module()
    module.config.num_hidden_layers += 1
    module.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    with pytest.raises(BailscopeError, match="lacks 9 weights"):
        bailscope.load(tmp_path)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "needs its tokenizer"),
        ({"tokenizer": tiny.tokenizer(template=None)}, "no chat template"),
        ({"tokenizer": tiny.tokenizer(), "dtype": "bfloat16"}, "move it"),
        ({"dtype": "int4"}, "No dtype"),
        ({"backend": "jax"}, "No backend"),
        ({"workers": 2}, "need a model's name"),
        ({"device": "cpu", "device_map": "auto"}, "not both"),
        ({"thinking": "off"}, "True or False"),
    ],
)
def test_load_names_what_is_wrong(options, complaint):
    with pytest.raises(BailscopeError, match=complaint):
        bailscope.load(tiny.module(), **options)


@pytest.mark.parametrize("family", ["gpt_neox", "gpt_oss", "mamba", "rwkv"])
def test_an_unseen_family_matches_plain_transformers(family):
    changes = (
        {"num_local_experts": 4, "head_dim": 8, "sliding_window": 24} if family == "gpt_oss" else {}
    )
    model, prompts = tiny.model(family, **changes), ["Hi", "Ho", "Tell me about the tides."]

    def logprobs(tokens):
        return model.module(torch.tensor([tokens]), use_cache=False).logits[0, -1].log_softmax(-1)

    scores, replies = model.logprobs(prompts, ["Y"]), model.generate(prompts, 3)
    for text, score, reply in zip(prompts, scores, replies, strict=True):
        tokens = tiny.Plain(model).prompt(text)
        torch.testing.assert_close(score, logprobs(tokens)[model.tokenizer.encode("Y")])
        for _ in range(3):
            tokens.append(int(logprobs(tokens).argmax()))
        assert reply == model.tokenizer.decode(tokens[-3:])


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: tiny.module("bert"), "BertLMHeadModel is not supported: .* later tokens"),
        (lambda: tiny.module("roberta", is_decoder=True), "RobertaForCausalLM .* positions"),
        (lambda: tiny.module().model, "LlamaModel is not supported: .* head"),
        (lambda: torch.nn.Linear(2, 2), "Cannot use a Linear"),
        (
            lambda: T5ForConditionalGeneration(
                AutoConfig.for_model("t5", d_model=8, d_ff=8, num_layers=1)
            ),
            "T5ForConditionalGeneration is not supported: it has an encoder",
        ),
    ],
)
def test_a_family_that_would_be_wrong_is_refused_by_name(make, complaint):
    with pytest.raises(BailscopeError, match=complaint):
        bailscope.load(make(), tiny.tokenizer())


def test_ablation_is_refused_by_name_where_it_could_leak():
    with pytest.raises(BailscopeError, match="inside the blocks of BloomForCausalLM"):
        tiny.model("bloom").residuals(["a"], Ablate(tiny.vector()))


@pytest.mark.fault("vision tower")
def test_a_checkpoint_that_comes_only_with_vision_gives_its_decoder(tmp_path):
    decoder = tiny.model("mistral")
    tower = {"model_type": "pixtral", **tiny.VISION_TOWER}
    config = AutoConfig.for_model(
        "mistral3",
        text_config=decoder.module.config,
        vision_config=tower,
        tie_word_embeddings=False,
    )
    whole = AutoModelForImageTextToText.from_config(config)
    whole.model.language_model.load_state_dict(decoder.module.model.state_dict())
    whole.save_pretrained(tmp_path)
    loaded = bailscope.load(tmp_path, decoder.tokenizer, device="cpu")
    tiny.assert_close(loaded.residuals(["a"]), decoder.residuals(["a"]))


def test_a_models_own_code_runs_only_if_asked(tmp_path, monkeypatch):
    folder, witness = tiny.save(tmp_path / "model"), tmp_path / "ran"
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    (tmp_path / "model/own.py").write_text(
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        f"open({str(witness)!r}, 'w').close()\n"
        "class OwnConfig(LlamaConfig): model_type = 'own'\n"
        "class OwnModel(LlamaForCausalLM): config_class = OwnConfig\n"
    )
    config = tmp_path / "model/config.json"
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    changes = {"model_type": "own", "auto_map": classes}
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(BailscopeError, match="only with --trust-remote-code"):
        bailscope.load(folder)
    assert not witness.exists()
    model = bailscope.load(folder, trust_remote_code=True, device="cpu")
    assert witness.exists()
    tiny.assert_close(model.residuals(["a"]), tiny.model().residuals(["a"]))


def test_the_recorded_revision_is_the_commit_that_was_loaded(small_model, tmp_path):
    commit = Source(SMALL_MODEL, Loading(revision="main")).describe()["revision"]
    assert len(commit) == 40 and commit == Source(small_model, Loading()).describe()["revision"]
    with pytest.raises(BailscopeError, match="folder, so it has no revision"):
        bailscope.load(tiny.save(tmp_path), revision="main")


def work(model, strength=1.0, seed=0):
    edit = Add(tiny.vector(), strength, layer=1)
    return (
        model.residuals(["a", "b"], edit).tolist(),
        model.logprobs(["a", "b"], ["c"], edit).tolist(),
        model.generate(["a", "b"], 4, edit, temperature=1.0, seed=seed),
        model.divergence(["a", "b"], Ablate(tiny.vector(seed))).tolist(),
    )


def test_finished_work_is_recalled_and_damaged_files_are_redone(tmp_path):
    model = tiny.model()
    expected = work(model)
    assert work(model.resumable(tmp_path)) == expected
    ran, resumed = [], model.resumable(tmp_path)
    model.module.register_forward_pre_hook(lambda *_: ran.append(True))
    assert work(resumed) == expected and not ran
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-3])
    assert work(resumed) == expected and ran


@pytest.mark.fault("stale results")
def test_no_stale_result_is_recalled(tmp_path):
    work(tiny.model().resumable(tmp_path))
    nudged, hooked = tiny.model(), tiny.model()
    hooked.module.model.norm.register_forward_hook(lambda _, __, output: 2 * output)
    with torch.no_grad():
        nudged.module.model.norm.weight[0] += 1e-3
    for model, options in [
        (tiny.model(seed=1), {}),
        (nudged, {}),
        (hooked, {}),
        (tiny.model(template="!" + tiny.TEMPLATE), {}),
        (tiny.model(rms_norm_eps=0.1), {}),
        (tiny.model(), {"strength": 2.0}),
        (tiny.model(), {"seed": 1}),
    ]:
        assert work(model.resumable(tmp_path), **options) == work(model, **options)


@pytest.mark.fault("stale results")
def test_results_under_a_hook_that_spares_short_prompts_are_not_recalled(tmp_path):
    model = tiny.model()
    before = work(model.resumable(tmp_path))
    tiny.blocks(model)[0].register_forward_hook(lambda _, __, h: h + (h.shape[1] > 9))
    assert work(model.resumable(tmp_path)) == work(model) != before


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_libraries_own_hooks_do_not_stop_recall(backend):
    module = tiny.module()
    module(torch.tensor([[3]]), output_hidden_states=True)
    source = Source(bailscope.load(module, tiny.tokenizer(), backend=backend), Loading())
    assert source.describe() == source.describe()
