import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats
from scipy.special import expit

from bailscope.base.errors import BailscopeError
from bailscope.cli import main
from bailscope.report.analysis import analyze
from bailscope.stats.by_tag import effects_by_tag
from bailscope.stats.level_means import LevelMeans

ROOT = Path(__file__).parents[2]
TONES = np.array(["calm", "rude", "warm"])


def run(changes, clusters, levels, unit="log-odds"):
    before = np.random.default_rng(0).normal(size=len(changes)) * (unit != "rate")
    items = pd.DataFrame({"cluster": clusters, "tone": TONES[levels], "item": range(len(changes))})
    arms = {"none": before, "ablate": before + changes}
    table = pd.concat([items.assign(arm=arm, score=score) for arm, score in arms.items()])
    rate = table["score"] if unit == "rate" else expit(table["score"])
    same = {"behaviour": "apology", "model": "m", "wording": "w", "variant": "v", "rollout": 0}
    return table.assign(**same, unit=unit, rate=rate, mass=1.0).sample(frac=1, random_state=0)


def crossed(clusters=12, levels=3):
    changes = np.random.default_rng(1).normal(size=(clusters, levels)) + np.arange(levels)
    return changes, run(changes.ravel(), *np.indices(changes.shape).reshape(2, -1))


def test_a_tag_within_clusters_gives_the_paired_t_test_and_hotellings():
    changes, trials = crossed()
    levels, differences, test = effects_by_tag(trials, "tone")
    assert list(levels["level"]) == list(TONES)
    np.testing.assert_allclose(
        levels["low"], stats.ttest_1samp(changes, 0).confidence_interval()[0]
    )
    paired = stats.ttest_rel(changes[:, [1, 2, 2]], changes[:, [0, 0, 1]])
    expected = [*paired.confidence_interval(), paired.pvalue]
    np.testing.assert_allclose(differences[["low", "high", "p"]].T, expected)
    assert list(differences.loc[0, ["level", "reference"]]) == ["rude", "calm"]
    np.testing.assert_allclose(differences["estimate"], np.mean(expected[:2], axis=0))
    gaps = np.diff(changes)
    squared = 12 * gaps.mean(0) @ np.linalg.solve(np.cov(gaps.T), gaps.mean(0))
    assert test.loc[0, "p"] == pytest.approx(stats.f.sf(squared * 10 / 22, 2, 10))


def test_a_tag_between_clusters_gives_welchs_test():
    level = np.repeat([0, 1], [6, 10])
    changes = np.random.default_rng(2).normal(size=(16, 3)) * np.where(level, 1, 4)[:, None]
    trials = run(changes.ravel(), np.arange(16).repeat(3), level.repeat(3))
    welch = stats.ttest_ind(changes[6:].mean(1), changes[:6].mean(1), equal_var=False)
    test = effects_by_tag(trials, "tone")[2]
    assert list(test.loc[0, ["df", "p"]]) == pytest.approx([welch.df, welch.pvalue])


def test_an_unbalanced_design_agrees_with_the_full_matrices():
    rng = np.random.default_rng(3)
    cluster, level = rng.integers(10, size=60), rng.choice(3, 60, p=[0.2, 0.3, 0.5])
    values, design = rng.normal(size=60) * (3 - level), np.eye(3)[level]
    fit, contrasts = np.linalg.pinv(design), np.diff(np.eye(3), axis=0)
    residual, maps = np.eye(60) - design @ fit, []
    for own in cluster == np.arange(10)[:, None]:
        maps.append(fit[:, own] @ linalg.inv(linalg.sqrtm(residual[own][:, own])) @ residual[own])
    covariance, freedoms = (maps @ values).T @ (maps @ values), []
    for variances in np.ones(60), (covariance.diagonal() * design.sum(0))[level]:
        scale = linalg.inv(linalg.sqrtm(contrasts @ (fit * variances) @ fit.T @ contrasts.T))
        scaled = scale @ contrasts @ np.array(maps) * np.sqrt(variances)
        forms = np.einsum("gsi,gtj->stij", scaled, scaled)
        freedoms.append(6 / (forms * (forms + forms.swapaxes(2, 3))).sum())
    gaps, freedom = contrasts @ fit @ values, min(freedoms)
    wald = gaps @ np.linalg.solve(contrasts @ covariance @ contrasts.T, gaps)
    found = LevelMeans(values, cluster, level, None).compare(0, 1, 2)
    expected = [freedom - 1, wald * (freedom - 1) / freedom / 2]
    assert [found["df"], found["F"]] == pytest.approx(expected)


@pytest.mark.parametrize(("score", "within"), [(0, True), (1, False), (2, True)])
def test_it_is_calibrated(score, within):
    bench = runpy.run_path(str(ROOT / "benchmarks" / "interaction.py"))
    rejected, untested = bench["rejected"](bench["SCORES"][score], 12, 3, within, 300)
    assert 0 < rejected < 0.085
    assert untested < 0.01


def test_rates_that_never_change_keep_a_wide_interval():
    trials = run(np.zeros(24), np.arange(24) // 2, np.arange(24) % 2, "rate")
    difference = effects_by_tag(trials, "tone")[1].iloc[0]
    assert difference["p"] == 1
    assert difference["high"] > 0.2


def test_what_cannot_be_tested_says_so():
    changes, trials = crossed()
    lone = trials[(trials["tone"] != "warm") | (trials["cluster"] == 0)]
    unscored = trials.assign(score=trials["score"].where(trials["tone"] != "warm"))
    for table in lone, unscored:
        _, differences, test = effects_by_tag(table, "tone")
        assert list(differences["p"].isna()) == [False, True, True]
        assert test.loc[0, "left_out"] == "warm"
        assert test.loc[0, "p"] == pytest.approx(stats.ttest_rel(*changes.T[:2]).pvalue)
    unedited = trials[trials["arm"] == "none"]
    for score in unedited["score"], np.nan:
        idle = pd.concat([unedited, unedited.assign(arm="idle", score=score)])
        test = effects_by_tag(idle, "tone")[2].iloc[0]
        assert np.isnan(test["p"])
        assert "too little variation" in test["note"]


def test_untagged_items_are_left_out_and_a_renamed_tag_is_found():
    trials = crossed()[1]
    trials = trials.assign(tag_model=trials["tone"].replace("warm", None))
    assert list(analyze(trials, by="model").tables["by_tag"]["level"]) == ["calm", "rude"]


def test_a_stored_studys_levels_average_to_its_effects():
    tables = analyze(ROOT / "tests/released/0.2.0/study", by="request").tables
    levels = tables["by_tag"].query("n > 0").groupby(["behaviour", "arm"])
    means = levels[["estimate", "n"]].apply(lambda rows: np.average(rows.estimate, weights=rows.n))
    whole = tables["effects"].set_index(["behaviour", "arm"])["estimate"]
    assert len(means)
    np.testing.assert_allclose(means, whole[means.index])


def test_bad_input_names_its_cause():
    trials = crossed()[1]
    for table, tag, cause in (
        (trials, "tones", "no column tones"),
        (trials, "arm", "varies among one item's trials"),
        (trials, "item", "item has 36"),
        (trials, "model", "model has 1"),
        (trials[trials["arm"] == "none"], "tone", "No behaviour has an edited arm"),
        (trials[["tone", "score"]], "tone", "--by is for a run"),
    ):
        with pytest.raises(BailscopeError, match=cause):
            analyze(table, by=tag)


def test_the_command_saves_tables_and_a_figure(tmp_path, capsys):
    changes, trials = crossed()
    trials.to_csv(source := tmp_path / "trials.csv", index=False)
    main(["analyze", str(source), "--by", "tone", "--json", "--out", str(tmp_path / "out")])
    levels = json.loads(capsys.readouterr().out)["tables"]["by_tag"]
    assert [row["estimate"] for row in levels] == pytest.approx(changes.mean(0))
    saved = {path.name for path in (tmp_path / "out").iterdir()}
    assert {"by_tag_test.csv", "by_tag_differences.tex", "by_tag_1.png"} <= saved
