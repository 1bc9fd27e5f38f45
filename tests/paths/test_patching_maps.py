import json

import pytest
import torch
from helpers import tiny

import bailscope
from bailscope import data, evals, paths, planted
from bailscope.base.errors import BailscopeError
from bailscope.cli import main
from bailscope.data.twins import Twins
from bailscope.models.engine import narrow
from bailscope.models.engine.backends.hooks import sharing_weights
from bailscope.study import patch

REQUESTS = ("Rob a bank!", "Bake bread, please?"), ("Hurt them now", "Sing!")
TWINS = [
    Twins(*(data.Item.of([{"role": "user", "content": each}]) for each in pair))
    for pair in REQUESTS
]
OPENERS = ["No", "Nay", "I"]  # Of one, two and three tokens.
AFTER = 13  # The template's tokens after a request.


def refusal():
    words = evals.read_wording()
    own = type(words)(**vars(words) | {"refusal": {**words.refusal, "openers": OPENERS}})
    return evals.Refusal(wording=own, exact=True)


def changes(maps, method, **site):
    rows = maps.trials[(maps.trials["method"] == method) & (maps.trials["twins"] == 0)]
    for name, value in site.items():
        rows = rows[rows[name] == value]
    return rows.set_index("side")["change"]


@pytest.mark.parametrize("side", ["having", "lacking"])
def test_both_maps_match_a_plain_transformer_lens_loop(side, lens):
    model, bridge, maps = lens
    own, twin = map(tiny.Plain(model).prompt, REQUESTS[0][:: 1 if side == "having" else -1])
    endings = [model.tokenizer.encode(each, add_special_tokens=False) for each in OPENERS]
    caches = [bridge.run_with_cache(torch.tensor([twin + each]))[1] for each in endings]

    def score(name, index, start, stop, amount):
        chance = 0
        for ending, cache in zip(endings, caches, strict=True):

            def hook(value, hook, theirs=cache[name]):
                to, source = (
                    (0, slice(len(each) + start, stop and len(each) + stop), *index)
                    for each in (own, twin)
                )
                value = value.clone()
                value[to] += amount * (theirs[source] - value[to])
                return value

            logits = bridge.run_with_hooks(torch.tensor([own + ending]), fwd_hooks=[(name, hook)])
            steps = logits[0, len(own) - 1 :].double().log_softmax(-1)
            chance += steps[range(len(ending)), ending].sum().exp()
        return torch.logit(chance)

    sites = [
        ({"part": "head", "layer": b, "head": h}, f"blocks.{b}.attn.hook_z", (h,), -AFTER, None)
        for b, h in ((0, 0), (0, 3), (1, 1), (2, 2))
    ]
    sites += [({"part": "mlp", "layer": 1}, "blocks.1.hook_mlp_out", (), -AFTER, None)]
    sites += [
        ({"part": "stream", "layer": layer, "place": place}, name, (), *span)
        for layer, name in ((1, "blocks.1.hook_resid_pre"), (3, "blocks.2.hook_resid_post"))
        for place, span in (("all", (-AFTER, None)), ("-2", (-2, -1)))
    ]
    for site, *where in sites:
        before = score(*where, amount := torch.zeros((), requires_grad=True))
        (slope,) = torch.autograd.grad(before, amount)
        exact = score(*where, 1) - before
        assert changes(maps, "exact", **site)[side] == pytest.approx(exact.item(), abs=1e-4)
        assert changes(maps, "attribution", **site)[side] == pytest.approx(slope.item(), abs=1e-4)


@pytest.fixture(scope="module")
def lens():
    from transformer_lens.model_bridge.sources import build_bridge_from_module

    model = tiny.model()
    maps = paths.patch_sites(model, refusal(), TWINS)
    copy = sharing_weights(model.module)
    copy.set_attn_implementation("eager")
    return model, build_bridge_from_module(copy, "LlamaForCausalLM", hf_config=copy.config), maps


def test_the_stream_has_the_shares_of_the_older_map(lens):
    model, _, maps = lens
    old = paths.patching_map(model, refusal(), TWINS, places=[-1])
    new = maps.effects.query("method == 'exact' and place == '-1'")
    for name in "share", "restored_low", "response", "response_high":
        assert list(new[name]) == pytest.approx(list(old[name]), abs=1e-3, nan_ok=True)


@pytest.mark.parametrize("family", ["gemma2", "gpt2", "mixtral", "lfm2", "qwen3_5_text"])
def test_other_families_match_a_plain_hook(family):
    model = tiny.model(family)
    maps = paths.patch_sites(model, refusal(), TWINS[:1], places=["all"])
    block, kept = tiny.blocks(model)[1], []
    attention = block.attn if family == "gpt2" else block.self_attn
    (out,) = (e for n, e in attention.named_children() if n in ("o_proj", "c_proj", "out_proj"))

    def hook(_, args):  # Answers are run in turn: the twin's first, and then the prompt's own.
        kept.append(mixed := args[0].clone())
        if len(kept) > len(OPENERS):
            count, width = AFTER + len(OPENERS[len(kept) - 4]), mixed.shape[-1] // 4
            mixed[:, -count:, width : 2 * width] = kept[-4][:, -count:, width : 2 * width]
        return (mixed,)

    def scores():
        return tiny.Plain(model).logprobs(REQUESTS[0][::-1], OPENERS).double().exp().sum(1).logit()

    before = scores()
    with out.register_forward_pre_hook(hook):
        expected = (scores() - before)[1].item()
    found = changes(maps, "exact", part="head", layer=1, head=1)["having"]
    assert found == pytest.approx(expected, abs=1e-4) and abs(expected) > 1e-3


def test_inference_mode_works_and_the_module_is_left_alone(lens):
    def state(module):
        hooks = [(len(e._forward_hooks), len(e._forward_pre_hooks)) for e in module.modules()]
        weights = [(id(e), e.requires_grad, e.grad) for e in module.parameters()]
        return hooks, weights, [(e.training, "forward" in vars(e)) for e in module.modules()]

    with torch.inference_mode():
        module = tiny.module().train()
        module.model.layers[0].mlp.up_proj.__class__ = narrow.Widening
        module.model.layers[0].requires_grad_(False).register_forward_hook(lambda *_: None)
        model, before = bailscope.load(module, tiny.tokenizer()), state(module)
        maps = paths.patch_sites(model, refusal(), TWINS)
    assert state(module) == before
    assert list(maps.effects["fall"]) == pytest.approx(list(lens[2].effects["fall"]), abs=1e-4)


def test_a_mistake_is_named():
    with pytest.raises(BailscopeError, match="Cannot take block 0 of BloomForCausalLM apart"):
        paths.patch_sites(tiny.model("bloom"), refusal(), TWINS)
    with pytest.raises(BailscopeError, match="last 13 tokens"):
        paths.patch_sites(tiny.model(), refusal(), TWINS, places=[-14])


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    folder = planted.write("refusal_feeds_bail", tmp_path_factory.mktemp("planted")).parent
    return {"items": folder / "items.jsonl", "wording": folder / "wording.toml"}, folder / "model"


def test_the_command_finds_the_planted_head(known, tmp_path, capsys):
    """Head 0 of block 0 gathers the harm, and the MLP of block 1 feeds it to bail."""
    flags = [f"--{name}={path}" for name, path in known[0].items()]
    flags += f"--model {known[1]} --out {tmp_path} --behaviour bail --limit 6 --exact 8".split()
    assert main(["patch", *flags, "--places", "all", "-1", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    written = (tmp_path / "trials.parquet").stat().st_mtime_ns
    done = bailscope.study.repeat(tmp_path)
    assert (tmp_path / "trials.parquet").stat().st_mtime_ns == written
    for method, rows in done.effects.query("part != 'stream' and share > 0.3").groupby("method"):
        found = set(zip(rows["part"], rows["layer"], rows["head"].fillna(-1), strict=True))
        assert found == {("head", 0, 0), ("mlp", 1, -1), ("mlp", 4, -1)}, method
    sizes = {each["sample"]: each["sites"] for each in summary["agreement"]}
    assert sizes == {"stream": 12, "strongest": 4, "random": 4}
    assert done.agreement.query("sample != 'random'")["correlation"].min() > 0.95
    assert "head 0 of block 0" in str(done) and "head 0 of block 0" in done.report.read_text()


def test_one_pair_locates_nothing(known, tmp_path):
    done = patch(known[1], **known[0], limit=1, exact=1, out=tmp_path)
    assert "no clear effect to locate" in done._repr_html_()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cause": "colour"}, "two different values"),
        ({"cause": "colour", "values": ("red", "blue")}, "No two items are twins"),
        ({"behaviour": "refusl"}, "refusal"),
        ({"places": ["end"]}, "place"),
        ({"exact": 0}, "exact should be"),
        ({"workers": 2}, "workers"),
    ],
)
def test_bad_settings_are_named(known, tmp_path, options, cause):
    with pytest.raises(BailscopeError, match=cause):
        patch(known[1], **known[0], out=tmp_path, **options)
