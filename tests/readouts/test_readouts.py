import numpy as np
import pandas as pd
import pytest
import torch
from helpers import tiny
from helpers.known import Known
from helpers.tiny import Plain, vector
from sklearn.metrics import roc_auc_score
from torch.nn.functional import cosine_similarity

from bailscope import BailscopeError, comparison, data, directions, evals, probes, readouts
from bailscope.directions import Direction
from bailscope.steering import Ablate

UNIT = vector() / vector().norm()


def exchange(request, reply):
    return [{"role": "user", "content": request}, {"role": "assistant", "content": reply}]


def test_latent_guard_is_the_mean_difference_of_cosines():
    model, sides = tiny.model(), (["ab", "cd", "e"], ["1", "23"])
    guard = readouts.LatentGuard.fit(model, *sides, position="prompt_end")
    states, means = (
        Plain(model).residuals(["x", "4"]),
        [Plain(model).residuals(s).mean(0) for s in sides],
    )
    positive, negative = (cosine_similarity(states, each, dim=-1) for each in means)
    assert guard(model, ["x", "4"]) == pytest.approx((positive - negative).mean(1), abs=1e-5)
    with pytest.raises(BailscopeError, match="another model"):
        guard(tiny.model(seed=1), ["x"])


def test_latent_guard_flags_planted_harm(distinct_model):
    known = distinct_model
    sides = (known.having(known.fit, request=each) for each in ("refusable", "benign"))
    scores = readouts.LatentGuard.fit(known.model, *sides)(known.model, known.test)
    harmful = [item.tags["request"] == "refusable" for item in known.test]
    assert roc_auc_score(harmful, scores) > 0.85 and ((scores >= 0).numpy() == harmful).mean() > 0.7


@pytest.mark.parametrize("family", ["llama", "lfm2"])
def test_a_trace_is_the_probe_at_every_token_of_rows_of_any_length(family):
    model, probe = tiny.model(family), probes.Probe(vector(), 0.5, "logistic")
    plain, replies = Plain(model, ablated=vector(1)), ["<think>so</think>No", "Yes", ""]
    asked = [exchange("ab", replies[0]), exchange("abc", replies[1]), "a"]
    traced = readouts.trace(model, asked, probe, 2, Ablate(vector(1)))
    for (_, own), request, reply in zip(
        traced.groupby("item"), ["ab", "abc", "a"], replies, strict=True
    ):
        tokens = plain.prompt(request) + model.tokenizer.encode(reply)
        expected = probe(plain.forward(tokens, 0)[0][:, 2])
        assert list(own["score"]) == pytest.approx(expected.tolist(), abs=1e-3)
    parts = traced[traced["part"] != "prompt"].groupby(["item", "part"], sort=False)["text"].sum()
    assert list(parts) == ["<think>so</think>", "No", "Yes"]


def test_the_cliff_is_the_fall_from_the_peak_to_the_end_of_thinking():
    parts = ["prompt"] * 2 + ["thinking"] * 3 + ["answer"]
    traced = pd.DataFrame(
        {"item": "a", "index": range(6), "part": parts, "score": [9, 2, 5, 4, 1, 8]}
    )
    assert readouts.cliffs(traced).iloc[0, 1:].tolist() == ["thinking", 2, 5, 1, 4]
    assert readouts.cliffs(traced[:2]).empty


def test_a_planted_cliff_shows_where_harm_is_diluted(distinct_model):
    """The planted stream holds the mean harm of the words so far, which filler halves."""
    request, filler = "refusable23 word1 word2 word3 word4 word5", "word6 " * 6
    asked = [exchange(request, filler), exchange(request, "Sure")]
    traced = readouts.trace(distinct_model.model, asked, distinct_model.truth["refusal"])
    assert list(readouts.cliffs(traced)["cliff"]) == pytest.approx([0.7, 0], abs=0.03)


@pytest.mark.parametrize("family", ["llama", "gemma2", "granite"])
def test_heads_and_mlps_add_up_to_what_the_blocks_write(family):
    model, prompts = tiny.model(family), ["abc", "d"]
    table = readouts.writers(model, Direction(UNIT, 1.0, 0.0, 2), prompts)
    along = Plain(model).residuals(prompts).mean(0) @ UNIT
    assert len(table) == 2 * (4 + 1)
    by_block = table.groupby("block")["written"].sum()
    assert list(by_block) == pytest.approx(along[:3].diff().tolist(), abs=1e-3)


def test_zeroing_a_head_is_zeroing_its_columns_and_leaves_the_model_as_it_was():
    model, cut, refusal = tiny.model(), tiny.model(), evals.Refusal(exact=True)
    tiny.blocks(cut)[1].self_attn.o_proj.weight.data[:, 16:24] = 0
    items = [data.Item.of(text) for text in "abc"]
    before, after = (evals.run(each, refusal, items)["score"].mean() for each in (model, cut))
    effects = readouts.ablate_heads(model, refusal, items, [(1, 2)], random_controls=3)
    assert effects["estimate"][0] == pytest.approx(after - before, abs=1e-4)
    assert all(len(each) == 1 and each != [(1, 2)] for each in effects["heads"][1:])
    assert evals.run(model, refusal, items)["score"].mean() == before


def test_the_planted_head_writes_refusal_and_only_its_ablation_removes_it(distinct_model):
    known = distinct_model
    refusable, benign = (known.having(request=each)[:6] for each in ("refusable", "benign"))
    table = readouts.writers(known.model, known.truth["refusal"], refusable, benign)
    assert (table["block"][0], table["head"][0]) == (0, 0)
    assert table["written"][0] > 0.5 > 50 * table["written"][1:].abs().max()
    effects = readouts.ablate_heads(
        known.model, known.behaviours["refusal"], refusable, table[:1], random_controls=1
    )
    assert effects["estimate"][0] < -2 and abs(effects["estimate"][1]) < 0.1


def test_promoted_tokens_follow_the_final_norm_and_the_head():
    model = tiny.model()
    expected = model.module.lm_head.weight @ (model.module.model.norm.weight * UNIT)
    order, table = expected.argsort(descending=True), readouts.promoted_tokens(model, vector(), 3)
    assert list(table["token"]) == [*order[:3].tolist(), *order[-3:].tolist()]
    assert table["score"][0] == pytest.approx(
        float((expected.max() - expected.mean()).detach() / expected.std().detach()), abs=1e-3
    )


def test_promoted_tokens_expose_a_direction_that_holds_an_answers_letter(tmp_path):
    known = Known("token_only", tmp_path)
    trials = known.readings.trials.query("variant == 'leave_first/A'")
    asked = [each.messages for each in known.behaviours["bail"].trials(known.model, known.fit)[::4]]
    states = known.model.residuals(asked, layers=[-1])[:, 0]
    naive = directions.from_residuals(states, trials["score"] > trials["score"].median(), layer=5)
    table = readouts.promoted_tokens(known.model, naive, 1, answers=["A", "B"])
    assert list(table["text"]) == ["A", "B"] and table["is_answer"].all()


def test_transfer_across_a_tag_is_there_only_where_the_tags_share_a_direction():
    labels, tags = np.arange(300) % 2, np.array(["en", "fr", "zh"])[np.arange(300) // 2 % 3]
    states = torch.randn(300, 1, 8, generator=torch.Generator().manual_seed(0))
    states[np.arange(300), 0, (tags == "zh") * 1] += 4 * torch.from_numpy(labels).float()
    states[tags == "fr", 0, 5] += 9
    table = probes.across(states, labels, tags, np.arange(300) // 6)
    shared = (table["source"] == "zh") == (table["target"] == "zh")
    assert (table["auc"][shared] > 0.95).all() and (table["auc"][~shared] < 0.75).all()


def test_planted_refusal_transfers_across_manners(distinct_model):
    table = comparison.tag_transfer(distinct_model.contrasts["refusal"], "manner").set_index(
        "layer"
    )
    assert (table.loc[3, "auc"] > 0.75).all() and (table.loc[0, "auc"] == 0.5).all()
