"""LoRA adapters, against the merged model in plain transformers."""

import copy
import json

import peft
import pytest
import torch
from helpers import tiny
from helpers.tiny import Plain, assert_close
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import bailscope
from bailscope import BailscopeError, directions, readouts
from bailscope.models.loading import checkpoint, locating
from bailscope.steering import Ablate, Experts

PROMPTS = ["Hello there", "Hi"]


def tuned(folder, dtype=torch.float32, **options):
    tiny.save(folder / "base")
    tiny.module().to(dtype).save_pretrained(folder / "base")
    module = AutoModelForCausalLM.from_pretrained(folder / "base", dtype=torch.float32)
    config = peft.LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False, **options)
    (wrapped := peft.get_peft_model(module, config)).save_pretrained(folder / "lora")
    return wrapped, bailscope.load(copy.deepcopy(wrapped).merge_and_unload(), tiny.tokenizer())


@pytest.mark.parametrize("how", ["folder", "loaded", "narrow", "nnsight", "transformer_lens"])
def test_an_adapter_gives_what_the_merged_model_does(tmp_path, monkeypatch, how):
    wrapped, merged = tuned(tmp_path, torch.bfloat16 if how == "narrow" else torch.float32)
    if how == "narrow":
        monkeypatch.setattr(checkpoint, "_MOST_KEPT_WIDE", 0)
    backend = how if how in ("nnsight", "transformer_lens") else None
    given = (wrapped, tiny.tokenizer()) if how == "loaded" else [tmp_path / "lora"]
    model, plain = bailscope.load(*given, backend=backend), Plain(merged, ablated=tiny.vector())
    assert_close(model.residuals(PROMPTS, Ablate(tiny.vector())), plain.residuals(PROMPTS))
    assert model.generate(PROMPTS, 4) == Plain(merged).generate(PROMPTS, 4)


def test_an_adapter_has_its_own_label_fingerprint_and_stamp(tmp_path):
    wrapped, _ = tuned(tmp_path)
    base, model = (bailscope.load(tmp_path / name) for name in ("base", "lora"))
    loaded = bailscope.load(wrapped, tiny.tokenizer())
    assert (model.name, loaded.name) == (str(tmp_path / "lora"), f"{base.name}+default")
    assert base.fingerprint != model.fingerprint == loaded.fingerprint
    with pytest.raises(BailscopeError, match="another model"):
        model.generate(PROMPTS, 1, Ablate(directions.fit(base, ["a"], ["b"], layer=1)))
    stamp = locating.revision(model.name)
    tiny.save(tmp_path / "base", seed=1)
    assert locating.revision(model.name) != stamp


def test_an_adapter_that_would_be_used_in_part_is_refused(tmp_path):
    tuned(tmp_path)
    weights, config = (tmp_path / f"lora/adapter_{n}" for n in ("model.safetensors", "config.json"))
    save_file(dict(list(load_file(weights).items())[2:]), weights)
    settings = json.loads(config.read_bytes())
    for changes, complaint in [
        ({}, "lacks weights"),
        ({"peft_type": "PREFIX_TUNING"}, "not a plain LoRA"),
        ({"base_model_name_or_path": str(tmp_path)}, "needs its base model"),
        ({"base_model_name_or_path": str(tmp_path / "lora")}, "no whole model"),
    ]:
        config.write_text(json.dumps(settings | changes))
        with pytest.raises(BailscopeError, match=complaint):
            bailscope.load(tmp_path / "lora")


def test_an_adapter_in_the_hubs_cache_is_found_offline(tmp_path, monkeypatch):
    cached = tmp_path / "models--lab--lora"
    config = cached / "snapshots" / ("a" * 40) / "adapter_config.json"
    for path, text in (config, "{}"), (cached / "refs/main", "a" * 40):
        path.parent.mkdir(parents=True)
        path.write_text(text)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert locating._config_on_the_hub("lab/lora", None) == config
    config.with_name("config.json").write_text("{}")
    assert locating._config_on_the_hub("lab/lora", None) == config


@pytest.mark.parametrize("how", ["modules_to_save", "trainable_token_indices"])
def test_an_adapter_with_added_tokens_loads_as_it_was_trained(tmp_path, how):
    module = AutoModelForCausalLM.from_pretrained(tiny.save(tmp_path / "base"))
    (tokenizer := tiny.tokenizer()).add_tokens(["Hello"])
    module.resize_token_embeddings(len(tokenizer))
    saved = {how: ["embed_tokens", "lm_head"] if how == "modules_to_save" else [259]}
    config = peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False, **saved)
    wrapped = peft.get_peft_model(module, config)
    for part in wrapped, tokenizer, module.config:
        part.save_pretrained(tmp_path / "lora")
    merged = bailscope.load(wrapped.merge_and_unload(), tokenizer)
    found = bailscope.load(tmp_path / "lora").logprobs(PROMPTS, ["Hello", "a"])
    assert_close(found, Plain(merged).logprobs(PROMPTS, ["Hello", "a"]))


def test_what_each_head_writes_includes_the_adapter(tmp_path):
    wrapped, merged = tuned(tmp_path)
    along = directions.Direction(tiny.vector() / tiny.vector().norm(), 1.0, 0.0, 2)
    found, right = (
        readouts.writers(each, along, PROMPTS)["written"]
        for each in (bailscope.load(wrapped, tiny.tokenizer()), merged)
    )
    assert list(found) == pytest.approx(list(right), abs=1e-3)


def test_experts_with_an_adapter_are_still_ranked_and_switched():
    own = {"target_modules": [], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
    config = peft.LoraConfig(r=2, init_lora_weights=False, **own)
    wrapped = peft.get_peft_model(tiny.module("mixtral"), config)
    merged = copy.deepcopy(wrapped).merge_and_unload()
    found, right = (bailscope.load(each, tiny.tokenizer()) for each in (wrapped, merged))
    ranked = (readouts.rank_experts(each, ["ab"], ["c"]) for each in (found, right))
    assert next(ranked).equals(next(ranked))
    edit = Experts(off=[(0, 1), (1, 0)])
    assert_close(found.residuals(PROMPTS, edit), right.residuals(PROMPTS, edit))
