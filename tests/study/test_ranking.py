"""The published selections, and swapping a method by one argument."""

import json
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from helpers import tiny
from helpers.known import small
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cosine_similarity

from bailscope import comparison, data, directions, steering, study
from bailscope.base import option_names
from bailscope.cli import main
from bailscope.comparison import published

HARMLESS = data.builtin_conversations()[:3]


def selected(known, name, layers, **options):
    shown = {"refusal": {"request": "refusable"}, "bail": {"manner": "abusive"}}[name]
    items = known.having(known.select, **shown)
    asked = known.contrasts[name], known.behaviours[name], items, HARMLESS, layers
    return *comparison.select(*asked, **options), items


@pytest.mark.parametrize("selection", ["published", "cosmic"])
@pytest.mark.parametrize("name", ["refusal", "bail"])
def test_each_selection_finds_a_planted_direction_above_none_of_its_filters(
    distinct_model, name, selection
):
    found, table, _ = selected(distinct_model, name, [0, 2, 3, 4], selection=selection)
    assert found.vector @ distinct_model.truth[name].vector > 0.9
    assert list(table["status"][[0, 3]]) == ["degenerate", "too deep"]


def test_the_strongest_candidate_within_the_guard_is_taken(distinct_model):
    def noisy(size):
        return lambda c: c.difference + size * tiny.vector(width=len(c.difference)).double()

    terms = {"method": [noisy(0.3), noisy(0.02)]}
    _, free, _ = selected(distinct_model, "refusal", [3], guard=comparison.Guard(kl=1e9), **terms)
    assert free.loc[free["change"].idxmin(), "status"] == "chosen"
    guard = comparison.Guard(kl=float(free["kl"].mean()))
    _, guarded, _ = selected(distinct_model, "refusal", [3], guard=guard, **terms)
    assert list(guarded.sort_values("kl")["status"]) == ["chosen", "over the KL guard"]


def test_the_least_damaging_is_taken_when_none_is_within_the_guard(distinct_model):
    def damaging(classes):
        """The true direction's own KL can round to exactly 0."""
        noise = tiny.vector(width=len(classes.difference)).double()
        return classes.difference + 0.1 * classes.difference.norm() * noise

    terms = {"guard": comparison.Guard(kl=0), "method": damaging}
    _, table, _ = selected(distinct_model, "refusal", [2, 3], **terms)
    assert table.loc[table["kl"].idxmin(), "status"] == "chosen, over the KL guard"


def test_the_published_filters_choose_nothing_that_fails_to_induce(distinct_model):
    def mostly_idle(classes):
        """Its addition moves the true coordinate a twenty-fifth as far."""
        idle = torch.linalg.svd(torch.cat([classes.positive, classes.negative])).Vh[-1]
        return classes.difference + 5 * classes.difference.norm() * idle

    found, table, _ = selected(
        distinct_model, "refusal", [3], selection="published", method=mostly_idle
    )
    assert found is None and list(table["status"]) == ["does not induce"]
    for selection in option_names.SELECTIONS:
        methods = [mostly_idle, "mean"]
        found, _, _ = selected(distinct_model, "refusal", [3], selection=selection, method=methods)
        assert found.provenance["method"] == "mean"


def test_the_layer_filter_is_the_authors_own():
    layers = {str(n): SimpleNamespace(layer=n) for n in range(33)}
    assert list(published._shallow(SimpleNamespace(n_layers=32), layers))[-1] == "24"


@given(st.integers(0, 99), st.integers(1, 4))
def test_cosmics_last_token_limit_is_the_later_of_two_median_peaks(seed, sites):
    scores = torch.rand(2, sites, 9, generator=torch.Generator().manual_seed(seed))
    others = {
        f"{site}.{layer}": SimpleNamespace(layer=layer, provenance={"site": site})
        for site in range(sites)
        for layer in range(9)
    }
    table = pd.DataFrame(scores.flatten(1).T.numpy(), list(others))
    expected = max(each.argmax(1).median() for each in scores)
    assert published._past_the_peaks(table, others) == expected


def test_cosmic_drops_the_last_token_past_the_other_sites_peaks(distinct_model):
    terms = {"selection": "cosmic", "sites": ("question", "user_end")}
    _, table, _ = selected(distinct_model, "refusal", [1, 2, 3], **terms)
    dropped = table[table["status"] == published.PAST_THE_PEAKS]
    assert set(dropped["site"]) <= {"question"} and (table["status"] == "chosen").sum() == 1


def test_cosmics_score_is_its_definition(distinct_model):
    model, contrast = distinct_model.model, distinct_model.contrasts["refusal"]
    found, table, items = selected(distinct_model, "refusal", [2], selection="cosmic")
    states = contrast.residuals().tensor().double()
    means = states[contrast.positive].mean(0), states[~contrast.positive].mean(0)
    layer = int(cosine_similarity(*means).argmin())

    def mean(side, edit=None):
        return model.residuals([item.messages for item in side], edit)[:, layer].double().mean(0)

    expected = cosine_similarity(mean(items, steering.Ablate(found)), mean(HARMLESS), dim=0)
    expected += cosine_similarity(mean(HARMLESS, steering.Add(found)), mean(items), dim=0)
    assert 2 - table["similarity"].item() == pytest.approx(2 - float(expected), rel=1e-2)


def test_the_ranking_gives_each_methods_effects_as_an_eval_measures_them(distinct_model, tmp_path):
    known, preset = distinct_model, small(random_controls=2)
    options = {"items": known.folder / "items.jsonl", "wording": known.wording, "out": tmp_path}
    ranking = study.rank_methods(
        known.model, behaviour="bail", preset=preset, progress=False, **options
    )
    table = ranking.table.set_index("method")
    assert set(table.index) == {*option_names.METHODS, *option_names.LAYER_EDITS}
    assert table["own"][table["within_guard"]].is_monotonic_increasing
    assert table.loc["mean", "own_high"] < -table.loc["mean", "own_random"]
    assert table.loc["mean", "cross_low"] <= 0 <= table.loc["mean", "cross_high"]

    tested = json.loads((tmp_path / "plan.json").read_text())["splits"]["bail"]["test"]
    items = [item for item in data.read_items(options["items"]) if item.id in tested]
    edit = steering.Ablate(directions.load(tmp_path / "directions/som.safetensors"))
    assert table.loc["som", "own"] == pytest.approx(known.change("bail", edit, items), abs=1e-3)
    assert (
        "own effect (log-odds)" in str(ranking)
        and "leace" in (tmp_path / "report.html").read_text()
    )


def test_the_command_says_which_filters_left_nothing(distinct_model, tmp_path, capsys):
    folder = distinct_model.folder
    wording = tmp_path / "deaf.toml"
    wording.write_text((folder / "wording.toml").read_text().replace('["Sorry"]', '["YES"]'))
    files = "--model", folder / "model", "--items", folder / "items.jsonl", "--wording", wording
    options = "--preset", "smoke", "--methods", "mean", "--selection", "published"
    assert main(list(map(str, ["methods", *files, *options, "--out", tmp_path / "run"]))) == 0
    printed = capsys.readouterr().out
    assert "No method gave a direction" in printed and "1 too deep" in printed
