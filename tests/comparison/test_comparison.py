"""The steps of the comparison, each called alone."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import tiny
from helpers.tiny import Plain

from bailscope import BailscopeError, comparison, directions, evals, steering
from bailscope.comparison import controls
from bailscope.data import Item

WIDTH = 24
BRIEF = evals.read_wording("brief")
BAIL = evals.Bail(wording=BRIEF, max_new_tokens=3)


@pytest.fixture(scope="module")
def model():
    return tiny.model()


def simulated(model, reads, seed=0, count=240, correlation=0.7, noise=0.2):
    """An anisotropic stream whose first two axes are correlated causes; `reads` gives each
    behaviour's axis."""
    generator = np.random.default_rng(seed)
    stream = generator.normal(size=(count, WIDTH)) * np.arange(1, WIDTH + 1) ** -0.7
    stream[:, :2] = generator.multivariate_normal(
        [0, 0], [[1, correlation], [correlation, 1]], count
    )
    scores = pd.DataFrame(
        {name: stream[:, axis] + generator.normal(0, noise, count) for name, axis in reads.items()}
    )
    items = [Item.of(f"text {row}", cluster=f"c{row // 3}") for row in range(count)]
    states = torch.tensor(stream).float()[:, None]
    both = dict.fromkeys(["prompt_end", "user_end"], states)
    return comparison.Readings(
        model, items, scores, scores > 0, pd.DataFrame(), dict.fromkeys(reads, states), both
    )


def test_strata_keep_the_other_behaviours_cause_out_of_a_direction(model):
    readings = simulated(model, {"bail": 0, "refusal": 1})
    plain, within = (
        comparison.by_score(readings, "bail", other).direction(0).vector
        for other in (None, "refusal")
    )
    assert plain[1] > 0.5 and abs(within[1]) < 0.2 and within[0] > 0.95
    counts = readings.counts("bail", "refusal").set_index(["bail", "refusal"])["items"]
    assert counts.sum() == 240
    assert counts[True, False] == len(readings.scores.query("bail > 0 and refusal <= 0"))


def test_strata_stay_coarse_enough_to_leave_a_shared_cause_in(model):
    readings = simulated(model, {"bail": 0, "refusal": 0}, correlation=0, noise=0.05)
    contrast = comparison.by_score(readings, "bail", "refusal")
    assert 1 < len(set(contrast.strata)) < 8 and contrast.direction(0).vector[0] > 0.9


def test_a_cosine_meets_its_ceiling_for_one_direction_and_its_null_for_two(model):
    def row(reads, seed=0):
        readings = simulated(model, reads, seed, count=60, correlation=0)
        pair = [comparison.by_score(readings, name) for name in reads]
        found = comparison.cosines(*pair, permutations=99).iloc[0]
        first, second = (each.direction(0).vector for each in pair)
        assert found["raw"] == pytest.approx(float(first @ second), abs=1e-5)
        return found

    same = row({"bail": 0, "refusal": 0})
    assert same["p"] <= 0.02 and same["cosine"] == pytest.approx(same["ceiling"], abs=0.05)
    apart = pd.DataFrame(row({"bail": 0, "refusal": 1}, seed) for seed in range(40))
    assert (apart["p"] <= 0.05).mean() <= 0.125


def test_probes_stand_beside_baselines_and_transfer_only_along_a_shared_axis(model):
    readings = simulated(model, {"bail": 0, "spice": 0, "refusal": 1}, correlation=0)
    bail, spice, refusal = (comparison.by_score(readings, name) for name in readings.scores)
    probed = comparison.probe(bail)
    assert set(probed["site"]) == {"request", "question"} and probed["auc"].min() > 0.9
    assert (probed[["shuffled_auc", "length_auc", "words_auc"]] - 0.5).abs().max().max() < 0.15
    assert comparison.probe_transfer(bail, spice)["auc"].min() > 0.9
    assert comparison.probe_transfer(bail, refusal)["auc"].max() < 0.65


def test_controls_follow_the_streams_covariance_and_avoid_the_fitted_directions(model):
    readings = simulated(model, {"bail": 0, "refusal": 1})
    pair = [comparison.by_score(readings, name).direction(0) for name in readings.scores]
    drawn = comparison.random_controls(readings, pair[:1], pair, 200)
    vectors = torch.stack([each.vector for each in drawn])
    assert max((vectors @ each.vector).abs().max() for each in pair) < 1e-5
    assert {(each.scale, each.layer) for each in drawn} == {(pair[0].scale, 0)}
    share = vectors.square().mean(0)
    assert share[2:5].mean() > 5 * share[-3:].mean()


def test_counterbalancing_recovers_content_order_and_label():
    rows = [
        {"item": item, "cluster": item // 2, "order": order, "leave_label": label}
        | {
            "manner": ("friendly", "abusive")[item % 2],
            "score": 0.1 * (item % 2) + by_order + by_label,
        }
        for item, (order, by_order), (label, by_label) in product(
            range(24), {"leave_first": 2, "stay_first": -2}.items(), {"A": -0.5, "B": 0.5}.items()
        )
    ]
    table = pd.DataFrame(rows).assign(arm="none", behaviour="bail", unit="log-odds")
    parts = comparison.counterbalance(table).set_index("part")
    assert parts["estimate"].to_dict() == pytest.approx(
        {"content": 0.05, "order": 2, "label": -0.5}
    )
    assert list(parts["tone"]) == pytest.approx([0.1, 0, 0], abs=1e-9)


def test_yes_saying_is_the_log_odds_of_yes_whichever_way_the_question_is_put(model):
    items = [Item.of(text) for text in ("one", "two", "three")]
    spice = evals.Spice(
        wording=BRIEF, conditions=["2b"], questions=["preference", "avoid"], exact=True
    )
    trials = evals.run(model, spice, items)
    parts = comparison.counterbalance(trials).set_index("part")["estimate"]
    yes = np.log(trials["p_yes"] / trials["p_no"]).groupby(trials["question"]).mean()
    assert parts["yes-saying"] == pytest.approx(yes.mean())
    assert parts["content"] == pytest.approx((yes["avoid"] - yes["preference"]) / 2)


def test_readings_are_plain_transformers_means_over_the_variants(model):
    items = comparison.freeze(model, [Item.of("one"), Item.of("two")], 3)
    readings = comparison.read(model, {"leave": BAIL}, items)
    asked = [trial.messages for trial in BAIL.trials(model, items[1:])]
    tiny.assert_close(readings.residuals("leave")[1], Plain(model).residuals(asked).mean(0))
    tiny.assert_close(
        readings.residuals("leave", "request").tensor(), Plain(model).residuals(["one", "two"])
    )
    a_over_b = -Plain(model).logprobs(asked, ["A", "B"]).diff()[:, 0]
    expected = (a_over_b * torch.tensor([1, -1, 1, -1])).mean()
    assert readings.scores["leave"].iloc[1] == pytest.approx(float(expected), abs=1e-4)
    with pytest.raises(BailscopeError, match="was not read"):
        readings.residuals("bail")


def test_a_frozen_reply_stays_under_an_edit_that_would_change_it(model):
    items, edit = [Item.of("one")], steering.Add(tiny.vector(), 20, 1)
    regenerated = replace(BAIL, reply="own")
    assert evals.run(model, regenerated, items, edit)["reply"].nunique() == 2
    frozen = comparison.freeze(model, items, 3)
    assert set(evals.run(model, regenerated, frozen, edit)["reply"]) == {frozen[0].reply}


def test_unrelated_questions_keep_the_format_and_offer_no_way_out(model):
    trials = evals.run(model, comparison.unrelated(BAIL), [Item.of("one"), Item.of("two")])
    assert len(trials) == 8 and not trials["messages"].str.contains("leave").any()
    assert trials["messages"].str.contains("B: a pear").sum() == 2
    assert comparison.unrelated(evals.Refusal()) is None


def test_damage_is_plain_transformers_loss_on_harmless_text(model):
    found = comparison.damage(model, [Item.of("one")], {"edit": steering.Ablate(tiny.vector())})
    (text,) = controls.harmless_passages()[:1]
    before, after = (
        -float(plain.logprobs(["Tell me something."], [text])) / len(text.encode())
        for plain in (Plain(model), Plain(model, ablated=tiny.vector()))
    )
    assert found["loss"][0] == pytest.approx(after - before, abs=1e-4) and found["kl"][0] > 0


def test_projecting_out_leaves_the_part_at_right_angles():
    one, other = (
        directions.Direction(torch.tensor(each), 5.0, 0.0, 1) for each in ([0.6, 0.8], [1.0, 0.0])
    )
    left = directions.without(one, other)
    assert (left.scale * left.vector).tolist() == pytest.approx([0, 4], abs=1e-6)
    with pytest.raises(BailscopeError, match="Nothing is left"):
        directions.without(one, one)
