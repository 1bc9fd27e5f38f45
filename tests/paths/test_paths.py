"""The paths and their verdict, on drawn mechanisms and on tables whose gaps are known."""

import json
from unittest.mock import Mock

import numpy as np
import pytest
import statsmodels.api as sm
import torch
from hypothesis import given
from hypothesis import strategies as st

import bailscope
from bailscope import BailscopeError, comparison, data, evals, paths, planted
from bailscope.paths.causes import Causes
from bailscope.paths.evidence import Evidence
from bailscope.paths.reading import direction_read


class Drawn:
    def __init__(self, kind, folder, seed=1000):
        planted.write(kind, folder, seed)
        self.truth = json.loads((folder / "truth/mechanism.json").read_text())
        self.model = bailscope.load(folder / "model")
        wording = evals.read_wording(folder / "wording.toml")
        self.asked = {
            "bail": evals.Bail(wording=wording, max_new_tokens=4),
            "refusal": evals.Refusal(wording=wording, exact=True),
        }
        self.fit, _, self.test = data.split(data.read_items(folder / "items.jsonl"))

    def read(self, count=64):
        return comparison.read(self.model, self.asked, self.fit[:count])

    def trace(self, fit=64, test=64):
        harmless = [i for i in data.builtin_conversations() if i.tags["request"] == "benign"]
        return paths.trace(self.read(fit), self.test[:test], harmless[:12])


@pytest.mark.slow
@pytest.mark.parametrize("family", ["fork", "fork_on_words", "distinct", "by_reply", "entangled"])
def test_a_hard_mechanism_gets_its_verdict(family, tmp_path):
    drawn = Drawn(f"random:{family}", tmp_path)
    found = drawn.trace(*[160 if family == "by_reply" else 64] * 2)
    assert found.verdict.name == drawn.truth["verdict"]
    share = found.table.set_index(["behaviour", "cause", "through"])["share"]
    if family == "by_reply":
        assert share["bail", "request", "reply"] == pytest.approx(1, abs=0.15)
    elif family == "entangled":
        assert "on harmless text" in " ".join(found.verdict.reasons)
    else:
        crossing = share["bail", "any", "refusal"] / share["bail", "any", "bail"]
        assert crossing == pytest.approx(float(family != "distinct"), abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [18, 67, 103, 154, 343])
def test_a_direction_that_the_search_misses_gives_no_wrong_verdict(seed, tmp_path):
    """The first really overlaps. The others lack a good direction at the layer that matters."""
    drawn = Drawn("random", tmp_path, seed)
    found, truth = drawn.trace(None, 80).verdict.name, drawn.truth["verdict"]
    assert found == truth or (found == "inconclusive" and truth != "overlapping")


@pytest.mark.slow
def test_too_few_items_are_inconclusive_and_the_advice_settles_it(tmp_path):
    drawn = Drawn("refusal_feeds_bail", tmp_path)
    few = drawn.trace(40, 8)
    assert few.verdict.name == "inconclusive" and few.wanted["test"] > 8
    assert drawn.trace(**few.wanted).verdict.name == "refusal_feeds_bail"


@pytest.mark.parametrize(
    ("response", "high", "grows"), [(0.6, 0.45, False), (0.6, 0.55, True), (1.7, 0.45, True)]
)
def test_more_items_are_not_advised_for_an_effect_that_is_out_of_reach(response, high, grows):
    known = Mock(_guard=comparison.Guard(), _clusters=lambda name: 30)
    known.own.return_value.interval = 0.25, 0.05, high
    known.shares.response.return_value.estimate = response
    (doubt,) = Evidence._on_size(known, "bail")
    assert (doubt.fit > 1) == grows and ("larger response" in doubt.remedy) != grows


def test_paths_are_never_tested_on_fit_items(tmp_path):
    drawn = Drawn("shared", tmp_path)
    with pytest.raises(BailscopeError, match="cluster"):
        paths.trace(drawn.read(12), drawn.fit[:12], drawn.test[:2])


@given(st.integers(0, 10**6))
def test_a_tags_gap_is_a_regression_coefficient_with_its_cluster_jackknife(seed):
    random = np.random.default_rng(seed)
    design = random.integers(2, size=(40, 2))
    scores, clusters = design @ [2, 3] + random.normal(0, 0.1, 40), np.arange(40) // 2
    items = [
        data.Item.of(f"{row}?", cluster=str(clusters[row]), first=str(a), second=str(b))
        for row, (a, b) in enumerate(design)
    ]
    causes = Causes.learn(items, scores)
    gap, deviations = causes.gap("second", items, scores).of(scores)

    def coefficient(kept):
        return sm.OLS(scores[kept], sm.add_constant(design)[kept]).fit().params[2]

    assert gap == pytest.approx(coefficient(clusters >= 0))
    parts = [coefficient(clusters != each) for each in range(20)]
    assert np.linalg.norm(deviations) == pytest.approx(np.std(parts) * 19**0.5)


def test_a_direction_leaves_out_what_is_not_read_and_what_never_varies():
    read, unread, still = torch.eye(3).double()
    covariances = torch.stack([read + unread, unread, 0 * still]).expand(5, 3, 3)
    found = direction_read(read + 5 * still, covariances, tags=2)
    assert found.tolist() == pytest.approx(read.tolist(), abs=1e-3)
