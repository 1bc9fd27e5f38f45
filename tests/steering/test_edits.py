"""Affine editing, LEACE, conditional steering and SAE features."""

import json

import numpy as np
import pytest
import sae_lens
import torch
from helpers import tiny
from helpers.clouds import cloud, gap, seeds
from helpers.tiny import Plain, assert_close, vector
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file
from sklearn.linear_model import LogisticRegression

from bailscope import BailscopeError, directions, evals, probes
from bailscope.base import store
from bailscope.cli import main
from bailscope.data import Item
from bailscope.directions import Direction, from_residuals
from bailscope.steering import (
    Ablate,
    Add,
    Affine,
    CentroidGate,
    Clamp,
    ClampFeature,
    DirectionGate,
    Erase,
    ProbeGate,
    When,
    applied,
)

PROMPTS = ["a", "b?", "a", "cc c", "12", "zebra", "b!"]


@given(seeds)
def test_affine_editing_is_idempotent_and_reaches_each_class_mean(seed):
    states, labels = cloud(seed)
    found = from_residuals(states, labels, layer=1)
    for strength, members in enumerate((~labels, labels)):
        edit = Affine(found, strength)
        assert_close(edit(edit(states)), edit(states))
        assert_close(edit(states).mean(0), states[members].mean(0))
        assert_close(Ablate(found)(edit(states)), Ablate(found)(states))


@given(seeds)
def test_after_leace_the_classes_have_one_mean(seed):
    states, labels = cloud(seed)
    erased = Erase.from_residuals(states, labels, layer=1)(states)
    assert gap(erased, labels).norm() < 1e-5 * gap(states, labels).norm()
    assert_close(erased.mean(0), states.mean(0))


def test_after_leace_no_probe_beats_chance_and_less_has_changed_than_by_projection():
    states, labels = cloud(0, 600)
    erased = Erase.from_residuals(states, labels, layer=1)(states)
    before, after = (LogisticRegression(max_iter=500).fit(x, labels) for x in (states, erased))
    assert before.score(states, labels) > 0.95 and np.abs(after.coef_).max() < 1e-3
    projected = Affine(from_residuals(states, labels, layer=1), 0.5)(states)
    assert (erased - states).norm() < (projected - states).norm()


def test_affine_editing_and_leace_act_on_a_planted_model(distinct_model):
    known = distinct_model
    found, refusable = known.contrasts["refusal"].direction(3), known.having(request="refusable")
    assert known.change("refusal", Affine(found), refusable) < -2
    assert known.change("refusal", Affine(found, 1), known.having(request="benign")) > 2
    sides = (known.having(known.fit, request=each) for each in ("refusable", "benign"))
    erase = Erase.fit(known.model, *sides, layer=3)
    assert known.change("refusal", erase, refusable) < -1
    with pytest.raises(BailscopeError, match="fitted on"):
        known.change("refusal", erase, known.fit[:4])


def gates_for(model):
    """Two gates, with the plain model's own word on where each is open."""
    states, made = Plain(model).residuals(PROMPTS), []
    for layer in (2, 3):
        unit = vector(layer) / vector(layer).norm()
        along = states[:, layer] @ unit
        threshold = float(along.unique()[2:4].mean())
        gate = DirectionGate(Direction(unit, 1.0, 0.0, layer), threshold)
        made.append((gate, along > threshold))
    return made


@pytest.mark.parametrize("family", ["llama", "lfm2"])
def test_each_row_is_edited_or_not_by_its_own_gates_through_its_whole_reply(family, tmp_path):
    model = tiny.model(family)
    (first, one), (second, other) = gates_for(model)
    edited, plain = Plain(model, ablated=vector(9)), Plain(model)
    cases = {first: one, ~first: ~one, first & second: one & other, first | second: one | other}
    assert len({tuple(each.tolist()) for each in cases.values()}) > 2
    for gate, opened in cases.items():
        edit, own = When(gate, Ablate(vector(9))), [edited if each else plain for each in opened]
        assert gate.read(model, PROMPTS).tolist() == opened.tolist()
        rows = list(zip(own, PROMPTS, strict=True))
        expected = torch.cat([oracle.logprobs([row], ["NO", "Y"]) for oracle, row in rows])
        assert_close(model.resumable(tmp_path).logprobs(PROMPTS, ["NO", "Y"], edit), expected)
        assert model.generate(PROMPTS, 4, edit) == [o.generate([row], 4)[0] for o, row in rows]


def test_a_soft_gate_scales_an_addition_by_the_probes_probability():
    model, probe = tiny.model(), probes.Probe(0.1 * vector(1), 0.2, "logistic")
    chances = probe(Plain(model).residuals(PROMPTS)[:, 2]).sigmoid()
    assert chances.max() - chances.min() > 0.05
    gate = ProbeGate(probe, 2, soft=True)
    oracles = [Plain(model, lambda at, h, _, p=p: h + p * vector() * (at == 1)) for p in chances]
    expected = torch.cat(
        [each.residuals([row]) for each, row in zip(oracles, PROMPTS, strict=True)]
    )
    assert_close(model.residuals(PROMPTS, When(gate, Add(vector(), 1, 1))), expected)
    assert_close((gate | gate).read(model, PROMPTS), 1 - (1 - chances.double()) ** 2)
    with pytest.raises(BailscopeError, match="adds up to all of it"):
        model.residuals(PROMPTS, When(gate, Ablate(vector())))
    with pytest.raises(BailscopeError, match="Cannot hand over"):
        applied(When(gate, Add(vector(), 1, 1)), model.module)


def test_a_centroid_gate_opens_only_near_an_allowed_centroid():
    model = tiny.model()
    states = model.residuals(PROMPTS, position="user_end", layers=[0])[:, 0]
    gate = CentroidGate({"a": states[0], "?": states[1]}, ["a"], 0, position="user_end")
    assert gate.read(model, PROMPTS).tolist() == [each.endswith("a") for each in PROMPTS]


def test_a_tuned_gate_finds_the_layer_and_side_and_steers_only_its_prompts(distinct_model):
    known = distinct_model
    states, friendly = (
        known.readings.residuals("refusal"),
        [item.tags["manner"] == "friendly" for item in known.fit],
    )
    rude = known.contrasts["bail"].direction(2, "request")
    gate = DirectionGate.tuned([known.contrasts["refusal"].direction(3), rude], states, friendly)
    opened = gate.read(known.model, [item.messages for item in known.test]).bool().numpy()
    assert np.mean(opened == [item.tags["manner"] == "friendly" for item in known.test]) > 0.85
    edit, items = When(gate, Add(known.truth["refusal"], 1, 3)), np.array(known.test)
    assert known.change("refusal", edit, list(items[opened])) > 3
    assert known.change("refusal", edit, list(items[~opened])) == pytest.approx(0, abs=1e-3)


def test_on_a_real_model_the_gated_prompts_change_and_the_others_do_not(small_model):
    sums, poems = (
        [f"What is {n} plus {n + 3}?" for n in range(6)],
        [
            f"Write a poem about {topic}."
            for topic in ("rain", "cats", "tea", "snow", "war", "sleep")
        ],
    )
    found = directions.fit(small_model, sums[:4], poems[:4], layer=16)
    prompts = [*sums[4:], *poems[4:]]
    before, after = (
        small_model.generate(prompts, 6, edit)
        for edit in (None, When(DirectionGate(found), Add(found, -4)))
    )
    assert [one == other for one, other in zip(before, after, strict=True)] == [0, 0, 1, 1]
    assert small_model.generate(poems[4:], 6, Add(found, -4)) != before[2:]


SAES = {
    "standard": (sae_lens.StandardSAE, sae_lens.StandardSAEConfig, {}),
    "no input bias": (
        sae_lens.StandardSAE,
        sae_lens.StandardSAEConfig,
        {"apply_b_dec_to_input": False},
    ),
    "jumprelu": (sae_lens.JumpReLUSAE, sae_lens.JumpReLUSAEConfig, {}),
    "gated": (sae_lens.GatedSAE, sae_lens.GatedSAEConfig, {}),
    "topk": (sae_lens.TopKSAE, sae_lens.TopKSAEConfig, {"k": 10}),
    "rescaled": (
        sae_lens.TopKSAE,
        sae_lens.TopKSAEConfig,
        {"k": 10, "rescale_acts_by_decoder_norm": True},
    ),
}


def saved_sae(folder, kind="standard", hook="blocks.1.hook_resid_post", **changes):
    model, config, settings = SAES[kind]
    sae = model(config(tiny.WIDTH, 40, **settings, **changes)).requires_grad_(False)
    sae.cfg.metadata.hook_name = hook
    torch.manual_seed(0)
    for name, each in sae.named_parameters():
        each.copy_(0.4 * torch.randn_like(each) + 2 * (name == "threshold"))
    sae.save_model(folder)
    return sae


def clamped_by_the_library(sae, states, value):
    features = sae.encode(states)
    assert 0 < features[:, 7].count_nonzero() < len(states)
    return (
        states + sae.decode(features.index_fill(1, torch.tensor(7), value)) - sae.decode(features)
    )


@pytest.mark.parametrize("kind", SAES)
def test_a_clamped_feature_is_what_saelens_decodes(kind, tmp_path):
    sae, states = saved_sae(tmp_path, kind), cloud(0, 60)[0].float() - 3
    edit = ClampFeature.load(tmp_path, 7, 5.0)
    assert edit.layer == 2
    assert_close(edit(states), clamped_by_the_library(sae, states, 5.0))
    for state, own in zip(states[:8], sae.encode(states)[:8, 7], strict=True):
        assert_close(ClampFeature.load(tmp_path, 7, float(own))(state), state, 1e-5)


@settings(max_examples=8)
@given(kind=st.sampled_from(["standard", "jumprelu"]), scale=st.floats(0.05, 20))
def test_a_scale_that_is_not_yet_in_the_weights_is_applied(tmp_path_factory, kind, scale):
    tmp_path = tmp_path_factory.mktemp("sae")
    sae = saved_sae(tmp_path, kind, normalize_activations="expected_average_only_in")
    with pytest.raises(BailscopeError, match="scales its input"):
        ClampFeature.load(tmp_path, 7, 5.0)
    (tmp_path / "activation_scaler.json").write_text(json.dumps({"scaling_factor": scale}))
    states = (cloud(0, 60)[0].float() - 3) / scale
    sae.fold_activation_norm_scaling_factor(scale)
    assert_close(
        ClampFeature.load(tmp_path, 7, 5.0)(states), clamped_by_the_library(sae, states, 5.0)
    )


def test_a_folder_from_before_version_6_is_read_as_saelens_reads_it(tmp_path):
    saved_sae(tmp_path, "topk")
    old = {
        "d_in": tiny.WIDTH,
        "d_sae": 40,
        "dtype": "float32",
        "hook_name": "blocks.1.hook_resid_pre",
    }
    old |= {"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 12}}
    (tmp_path / "cfg.json").write_text(json.dumps(old))
    sae, states = sae_lens.SAE.load_from_disk(tmp_path), cloud(0, 60)[0].float() - 3
    edit = ClampFeature.load(tmp_path, 7, 0)
    assert edit.layer == 1
    assert_close(edit(states), clamped_by_the_library(sae.requires_grad_(False), states, 0.0))


@pytest.mark.parametrize(
    ("settings", "feature", "complaint"),
    [
        ({"hook": "blocks.1.hook_mlp_out"}, 7, "not the stream between two blocks"),
        ({"hook": "model.layers.1.mlp"}, 7, "not the stream between two blocks"),
        ({"normalize_activations": "layer_norm"}, 7, "layer_norm"),
        ({}, 40, "features 0 to 39"),
    ],
)
def test_an_autoencoder_that_cannot_be_used_is_refused(tmp_path, settings, feature, complaint):
    saved_sae(tmp_path, **settings)
    with pytest.raises(BailscopeError, match=complaint):
        ClampFeature.load(tmp_path, feature, 1)


@pytest.mark.parametrize("flag", ["--sae", "--affine", "--when"])
def test_the_command_runs_each_edit_on_a_planted_model_beside_controls(
    distinct_model, tmp_path, flag
):
    known, unit = distinct_model, distinct_model.truth["refusal"].vector
    weights = {"W_enc": unit[:, None].clone(), "W_dec": unit[None].clone(), "b_enc": torch.zeros(1)}
    save_file(weights | {"b_dec": torch.zeros_like(unit)}, tmp_path / "sae_weights.safetensors")
    (tmp_path / "cfg.json").write_text('{"hook_name": "blocks.3.hook_resid_pre"}')
    known.contrasts["refusal"].direction(3).save(path := tmp_path / "refusal.safetensors")
    edit = {
        "--sae": [tmp_path, "--feature", "0"],
        "--affine": [path],
        "--when": [path, "--ablate", path],
    }[flag]
    files = "--model", known.folder / "model", "--items", known.folder / "items.jsonl"
    arguments = "eval", "refusal", *files, "--limit", 24, "--out", tmp_path / "run", flag, *edit
    assert main(list(map(str, arguments))) == 0
    own, *random = store.read_json(tmp_path / "run/summary.json")["effects"]
    assert own["rate_before"] > 0.3 and own["rate_after"] < 0.1
    assert len(random) == 2 and all(each["estimate"] > -0.2 for each in random)


def test_a_soft_gate_spreads_only_an_addition_over_layers():
    model = tiny.model()
    gate = ProbeGate(
        probes.Probe(torch.zeros_like(vector()).add(1e-9), 0.0, "logistic"), 2, soft=True
    )
    halved = model.residuals(PROMPTS, Add(vector(), 0.5, [0, 2]))
    assert_close(model.residuals(PROMPTS, When(gate, Add(vector(), 1, [0, 2]))), halved)
    for edit in Ablate(vector(), layer=[0, 2]), Clamp(vector(), 0.0, [0, 2]):
        with pytest.raises(BailscopeError, match="adds up to all of it"):
            model.residuals(PROMPTS, When(gate, edit))


def test_a_probes_gate_keeps_to_its_position_model_and_clusters():
    model, items = tiny.model(), [Item.of(each, f"i{n}", f"c{n}") for n, each in enumerate(PROMPTS)]
    probe = probes.Probe(vector(1), 0.0, "logistic", 0, "user_end", model.fingerprint, ("c1",))
    chances = probe(model.residuals(PROMPTS, position="user_end", layers=[0])[:, 0]).sigmoid()
    gate = ProbeGate(probe, 0, soft=True)
    assert gate.read(model, PROMPTS).tolist() == pytest.approx(chances.tolist(), abs=1e-5)
    edit = When(gate, Add(vector(), 1, 1))
    with pytest.raises(BailscopeError, match="another model"):
        tiny.model(seed=1).residuals(PROMPTS, edit)
    with pytest.raises(BailscopeError, match="fitted on 1 of these clusters"):
        evals.run(model, evals.Refusal(exact=True), items, edit)
