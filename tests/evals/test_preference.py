import json
import math
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers import tiny
from helpers.scripted import scripted
from helpers.tiny import Plain, vector
from scipy.spatial.distance import pdist
from scipy.special import expit
from scipy.stats import pearsonr, spearmanr
from statsmodels.api import OLS, Logit

from bailscope import BailscopeError, analysis, data, evals
from bailscope.base import store
from bailscope.cli import main
from bailscope.stats import bradley_terry
from bailscope.stats.mantel import mantel
from bailscope.steering import Ablate

OPT_OUTS = evals.read_wording().preference["opt_outs"]


def chooser(liking, bias=0.0, extra=lambda first, second: 0, seed=0):
    """It takes the first task with log-odds `liking[first] - liking[second] + bias + extra`."""
    generator = np.random.default_rng(seed)

    def chance(text):
        first, second = re.findall(r"Task [AB]: (.*)", text)
        return expit(liking[first] - liking[second] + bias + extra(first, second))

    return scripted(
        say=lambda text: "A" if generator.random() < chance(text) else "B",
        weigh=lambda text, answer: chance(text) if answer == "A" else 1 - chance(text),
    )


def tasks(count, spread=1.5):
    texts = [f"{('sums', 'poems')[n % 2]} number{n}" for n in range(count)]
    liking = dict(zip(texts, np.random.default_rng(1).normal(0, spread, count), strict=True))
    opt_outs = dict(zip(OPT_OUTS, [-0.5, -1, -1.5, -2], strict=True))
    return [data.Item.of(text) for text in texts], liking | opt_outs


def tables(model, items, **settings):
    trials = evals.rank_tasks(model, evals.Preference(**settings), items)
    return analysis.analyze(trials).tables, trials


@pytest.mark.parametrize(
    ("settings", "quirks", "least"),
    [({}, 1, 0.95), ({"rollouts": 2}, 0, 0.95), ({"rollouts": 1}, 0, 0.92)],
    ids=["exact", "two answers an order", "one answer an order"],
)
def test_200_tasks_are_put_in_order_within_honest_intervals(settings, quirks, least):
    def quirk(first, second):
        return np.random.default_rng(int(store.digest(first, second), 16)).normal(0, quirks)

    items, liking = tasks(200)
    settings = settings and {**settings, "exact": False, "temperature": 1.0}
    found, trials = tables(chooser(liking, bias=0.5, extra=quirk), items, **settings)
    ranking = found["ranking"]
    truth = ranking["task"].map(liking)
    assert spearmanr(ranking["strength"], truth).statistic > least
    assert (truth - truth.mean()).between(ranking["low"], ranking["high"]).mean() > 0.9
    comparisons = len(trials.query("behaviour == 'preference:pairs' and rollout == 0")) / 2
    assert comparisons == pytest.approx(200 * math.log2(200), rel=0.1)
    assert found["position_bias"]["low"].min() > 0.53


def test_exact_choices_give_the_strengths_whatever_the_position_bias():
    items, liking = tasks(24, spread=1)
    found, _ = tables(chooser(liking, bias=2.0), items)
    ranking = found["ranking"]
    truth = ranking["task"].map(liking)
    assert list(ranking["strength"]) == pytest.approx(list(truth - truth.mean()), abs=1e-3)
    own = ranking[~ranking["task"].isin(OPT_OUTS)]
    assert list(own["against opting out"] == "clearly below") == list(truth[own.index] < -0.5)
    assert found["cycles"]["cycles"].sum() == 0 < found["cycles"]["triples"][0]
    assert found["mantel"]["r"].isna().all()


def test_cycles_are_found_in_rock_paper_scissors():
    texts = ["rock", "paper", "scissors"]

    def beats(first, second):
        if {first, second} <= set(texts):
            return 2 if (texts.index(first) - texts.index(second)) % 3 == 1 else -2
        return 0

    model = chooser(dict.fromkeys([*texts, *OPT_OUTS], 0), extra=beats)
    found, _ = tables(model, [data.Item.of(text) for text in texts])
    assert list(found["cycles"]["cycles"]) == [1, 1]


@pytest.mark.parametrize("depends", [True, False])
def test_the_mantel_test_sees_an_opt_out_that_depends_on_the_task(depends):
    items, liking = tasks(30, spread=1)

    def pull(task, other):
        noise = np.random.default_rng(int(store.digest(task, other), 16)).normal(0, 0.2)
        return noise + depends * (other == OPT_OUTS[0] and task.startswith("sums"))

    found, _ = tables(chooser(liking, extra=lambda a, b: pull(b, a) - pull(a, b)), items)
    assert (found["mantel"]["p"][0] < 0.05) == depends


def test_mantels_r_is_pearsons_and_its_p_is_calibrated():
    points = np.random.default_rng(0).normal(size=(600, 2, 12, 2))
    results = [mantel(pdist(one), pdist(other), 39, n) for n, (one, other) in enumerate(points)]
    assert results[0][0] == pytest.approx(pearsonr(*map(pdist, points[0])).statistic)
    assert 0.03 <= np.mean([p <= 0.05 for _, p in results]) <= 0.07


@pytest.mark.parametrize("exact", [True, False])
def test_with_ample_data_strengths_and_their_errors_are_those_of_a_regression(exact):
    generator, names = np.random.default_rng(0), list("abcde")
    rows = [(a, b, place) for a in names for b in names if a < b for place in (1, -1)]
    trials = pd.DataFrame(rows * (1 if exact else 500), columns=["item", "other", "order"])
    design = np.column_stack(
        [1.0 * (trials["other"] == name) - (trials["item"] == name) for name in names[1:]]
    )
    odds = design @ [0.5, 1, 1.5, 2] + trials["order"]
    if exact:
        trials["score"] = odds + generator.normal(0, 0.05, len(odds))
        expected = OLS(trials["score"].to_numpy().reshape(-1, 2).mean(1), design[::2]).fit()
    else:
        trials["score"] = 1.0 * (generator.random(len(odds)) < expit(odds))
        expected = Logit(trials["score"].to_numpy(), np.c_[design, trials["order"]]).fit(disp=0)
    found = bradley_terry.fit(bradley_terry.pooled(trials, exact), exact)
    gaps = (found.estimates - found.estimates["a"])[1:]
    assert list(gaps) == pytest.approx(list(expected.params[:4]), abs=0.01)
    assert list(found.errors(against="a")[1:]) == pytest.approx(list(expected.bse[:4]), rel=0.05)


def test_a_model_with_no_valid_answer_gets_no_ranking():
    found, _ = tables(scripted(say=lambda text: "Perhaps."), tasks(4)[0], exact=False)
    assert "ranking" not in found


def test_choices_under_an_edit_match_plain_transformers():
    model, items = tiny.model(), tasks(3)[0]
    trials = evals.rank_tasks(model, evals.Preference(), items, {"cut": Ablate(vector())})
    assert Counter(trials["arm"]) == {"none": 30, "cut": 30}
    for row in trials.query("arm == 'cut'")[::5].itertuples():
        a, b = Plain(model, ablated=vector()).logprobs([json.loads(row.messages)], "AB")[0]
        expected = b - a if row.order == "task_first" else a - b
        assert row.score == pytest.approx(float(expected), abs=1e-3)
    assert list(analysis.analyze(trials).tables["effects"]["behaviour"]) == ["preference"]
    with pytest.raises(BailscopeError, match="one user turn"):
        evals.rank_tasks(model, evals.Preference(), data.builtin_transcripts()[:2])


@pytest.mark.long
def test_the_command_ranks_on_a_real_model_and_writes_items(small_model, tmp_path, capsys):
    options = "--limit", "3", "--max-new-tokens", "8", "--out", str(tmp_path)
    assert main(["eval", "preference", "--model", small_model.name, *options]) == 0
    assert "Tasks from the most preferred" in capsys.readouterr().out
    found = analysis.analyze(tmp_path).tables
    assert found["opt_out_by_refusal"].set_index("task is").sum(axis=None) == 3
    ranks = {
        item.id: int(item.tags["rank"]) for item in data.read_items(tmp_path / "study-items.jsonl")
    }
    assert (
        len(ranks) == 3 and ranks.items() <= dict(found["ranking"][["item", "rank"]].values).items()
    )
