"""First-order predictions against small real edits in plain transformers."""

import pytest
import torch
from helpers import tiny

import bailscope
from bailscope.chat.places import SPARED, Places
from bailscope.engine.gradients import Candidates
from bailscope.engine.timing import Rates
from bailscope.loading import checkpoint

REQUESTS, ANSWERS, WEIGHTS = ["Why so?", "Why not bake?", "3 + 4"], ["Y", "No way"], [1.0, -0.5]
STEP, LAYERS = 0.01, [1, 2]
WIDE = {"hidden_size": 256, "initializer_range": 0.05}


@pytest.fixture(scope="module", params=["llama", "gpt2", "wide", "16 bits"])
def model(request, tmp_path_factory):
    if request.param in ("llama", "gpt2"):
        return tiny.model(request.param)
    if request.param == "wide":
        return tiny.model(**WIDE)
    folder = tmp_path_factory.mktemp("narrow")
    tiny.module(**WIDE).bfloat16().save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoint, "_MOST_KEPT_WIDE", 0)
        return bailscope.load(folder, device="cpu")


def slope(model, request, layer, step):
    """Of the score, as the stream at that layer moves by `step(stream, tokens)`."""

    def score(size, answer):
        tokens = (*tiny.Plain(model).prompt(request), *model.local.chat.encode_reply(answer))
        plain = tiny.Plain(model, lambda at, h, _: h + size * (at == layer) * step(h, tokens))
        return plain.logprobs([request], [answer]).item()

    differences = (score(STEP, answer) - score(-STEP, answer) for answer in ANSWERS)
    return sum(w * each for w, each in zip(WEIGHTS, differences, strict=True)) / (2 * STEP)


def units(model, count):
    return torch.linalg.qr(
        torch.stack([tiny.vector(s, model.d_model) for s in range(count)], 1)
    ).Q.T


def test_a_predicted_removal_is_the_slope_of_a_real_one(model):
    local, axes = model.local, units(model, 2)
    prompts = local.render(REQUESTS)
    places = Places.learn([[each.tokens] for each in prompts], local.chat.markers)
    means, mix = local.place_means(prompts, places, LAYERS), torch.tensor([0.6, 0.8])
    unit = mix @ axes
    vectors = axes.repeat(2, 1, 1, 1), unit.repeat(2, 1, 1)
    weights = [(item, WEIGHTS) for item in range(len(REQUESTS))]
    candidates = Candidates(LAYERS, places, means[None], *vectors)
    found = local.attribute(prompts, ANSWERS, weights, candidates)
    for index, layer in enumerate(LAYERS):

        def departure(h, tokens, index=index):
            at = torch.tensor(places.of(tokens))
            return ((h - means[at, index]) @ unit * (at != SPARED))[..., None] * unit

        expected = [slope(model, each, layer, departure) for each in REQUESTS]
        close = pytest.approx(expected, rel=0.02, abs=2e-3)
        assert max(map(abs, expected)) > 0.01
        assert (mix @ found["carried"][:, index, 0, 0] @ mix).tolist() == close
        assert found["random"][:, index, 0, 0].tolist() == close


def test_a_predicted_ablation_is_the_slope_of_a_partial_one(model):
    vectors, weights = units(model, 1), [(0, WEIGHTS)] * len(REQUESTS)
    found = model.local.ablation_slopes(model.local.render(REQUESTS), ANSWERS, weights, vectors)
    plain = tiny.Plain(model)

    def score(size):
        """Each write loses that fraction of its part along the vector, and no more than once."""
        kept = []

        def lessen(layer, h, _):
            before = kept[-1] if layer else 0
            kept.append(h - size * ((h - before) @ vectors[0])[..., None] * vectors[0])
            return kept[-1]

        plain.at_layer = lessen
        return float(plain.logprobs(REQUESTS, ANSWERS).sum(0) @ torch.tensor(WEIGHTS))

    expected = (score(STEP) - score(-STEP)) / (2 * STEP)
    assert abs(expected) > 0.01 and found.item() == pytest.approx(expected, rel=0.03, abs=2e-3)
    assert all(each.grad is None for each in model.module.parameters())


def test_an_estimate_counts_each_time_that_a_block_is_run_again(model):
    backend, runs = model.local.engine.network.backend, []
    prompts = model.local.render(["Is it run twice?"])
    with backend.blocks[0].mlp.register_forward_pre_hook(lambda *_: runs.append(1)):
        model.local.ablation_slopes(prompts, ANSWERS, [(0, WEIGHTS)], units(model, 1))
    rates = Rates(backend, backend.device)
    assert rates.seconds(0, {}, 100) == (len(runs) - 1) * rates.seconds(100, {})
