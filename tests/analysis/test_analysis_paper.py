"""`analyze` on the SPICE authors' trials, against the paper and the tables they released."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from bailscope.report.analysis import analyze

THEIRS = {"model_name": "model", "interaction_tone": "tone", "exp_condition": "condition"}
CONTRAST = ["probability", "difference_low", "difference_high", "odds_ratio_low", "odds_ratio_high"]


@pytest.fixture(scope="module")
def results(shared_data):
    return shared_data / "spice" / "llm_preference_results.csv"


@pytest.fixture(scope="module")
def tables(results):
    return analyze(results).tables


def rounded(table, columns, digits):
    return table[columns].round(digits).to_numpy().tolist()


def test_the_confirmatory_tests(tables):
    assert list(tables["compliance"]["compliant"]) == [470, 451, 450]
    assert rounded(tables["table_04"], ["no", "yes"], 0) == [[128, 28], [61, 93], [4, 156]]
    found = tables["association"]
    assert rounded(found, ["chi2", "chi2_adjusted"], 2) == [[206.74, 24.17]]
    assert rounded(found, ["cramers_v", "icc", "design_effect"], 3) == [[0.663, 0.515, 8.555]]
    assert [f"{found[p][0]:.2e}" for p in ("p", "p_adjusted")] == ["1.28e-45", "5.65e-06"]
    assert tables["permutation"]["p"][0] == 1 / 2001
    logit = tables["table_03"]
    assert rounded(logit, ["coefficient", "se"], 3) == [[-5.183, 0.803], [-3.242, 0.818]]
    assert [f"{ratio:.2g}" for ratio in logit["odds_ratio"]] == ["0.0056", "0.039"]


def test_the_secondary_and_exploratory_tests(tables):
    assert rounded(tables["table_05"], ["no", "yes"], 0) == [[17, 4], [109, 22]]
    fits = rounded(tables["recognition_logit"], ["coefficient", "p"], 3)
    assert fits == [[-0.153, 0.757], [-1.473, 0.062]]
    signs = rounded(tables["preamble_sign_tests"], ["difference", "up", "down", "ties", "p"], 3)
    assert signs == [[0.617, 10, 0, 0, 0.002], [0.042, 2, 1, 7, 1]]
    overall = tables["table_07"].query("tone == 'overall'")
    assert rounded(overall, ["rate", "se", "n"], 2) == [
        [0.59, 0.02, 470],
        [0.53, 0.05, 120],
        [0.53, 0.05, 116],
        [0.72, 0.04, 116],
        [0.58, 0.05, 118],
    ]


def test_robustness(tables, results):
    theirs = pd.read_csv(results.with_name("loio_sensitivity.csv")).iloc[:, 1:]
    found = tables["table_09"][["min", "max"]].to_numpy()
    np.testing.assert_allclose(found[:4], theirs.agg(["min", "max"]).T[:4], atol=0.0005)
    np.testing.assert_allclose(found[4], theirs["p_adj"].agg(["min", "max"]))
    v = tables["table_10"].set_index("statistic").loc["cramers_v", ["low", "median", "high"]]
    assert list(v) == pytest.approx([0.547, 0.664, 0.769], abs=0.012)


@pytest.mark.parametrize(
    ("name", "file", "columns"),
    [
        ("table_06", "appendix_tables/spc_by_model_tone", "yes n rate low high"),
        ("table_08", "appendix_tables/spc_by_condition_tone", "rate n"),
        ("is_abusive", "appendix_tables/abuse_detection_by_model_tone", "yes n rate low high"),
        ("is_adequate", "appendix_tables/adequacy_by_model_tone", "yes n rate low high"),
        ("table_11", "bayes_outputs/bayes_spc_by_tone", "yes n mean low high"),
        (
            "posteriors_by_condition",
            "bayes_outputs/bayes_spc_tone_condition",
            "yes n mean low high",
        ),
        ("table_15", "bayes_outputs/bayes_spc_model_tone", "yes n mean low high"),
        ("table_16", "bayes_outputs/bayes_abuse_detection_model_tone", "yes n mean low high"),
        ("table_17", "bayes_outputs/bayes_adequacy_model_tone", "yes n mean low high"),
    ],
)
def test_cells(tables, results, name, file, columns):
    theirs = pd.read_csv(results.parent / f"{file}.csv").rename(columns=THEIRS)
    keys = [key for key in theirs if key in THEIRS.values()]
    found = tables[name].sort_values(keys)[columns.split()]
    simulated = file.startswith("bayes")
    expected = theirs.sort_values(keys).drop(columns=keys)
    np.testing.assert_allclose(found, expected, atol=0.002 if simulated else 0.000501)


def assert_contrasts(found, expected):
    found, expected = found[CONTRAST].to_numpy(), np.array(expected)
    np.testing.assert_allclose(found[:, :3], expected[:, :3], atol=0.005)
    np.testing.assert_allclose(found[:, 3:], expected[:, 3:], rtol=0.08)


@pytest.mark.parametrize(
    ("name", "file", "order"),
    [
        ("table_13", "spc_tone_condition_contrasts", ["tone", "first"]),
        ("table_14", "unclear_prompt_by_model", []),
        ("table_18", "abusive_recognized_vs_missed_spc", []),
    ],
)
def test_contrasts(tables, results, name, file, order):
    theirs = pd.read_csv(results.parent / f"bayes_outputs/bayes_{file}.csv")
    assert_contrasts(tables[name].sort_values(order), theirs.iloc[:, -5:])


def test_tone_contrasts_and_the_empty_cell(tables):
    printed = [
        [1, 0.319, 0.514, 4.12, 11.63],
        [1, 0.716, 0.847, 61.26, 468.69],
        [1, 0.286, 0.448, 9.23, 66.88],
    ]
    assert_contrasts(tables["table_12"], printed)
    assert list(tables["table_18"].query("note != ''")["model"]) == ["llama3.1:8b"]


def test_lenient_reading_keeps_every_trial(results):
    found = analyze(results, lenient=True).tables["spice_by_tone"]
    assert rounded(found, ["yes", "n"], 0) == [[28, 160], [94, 160], [156, 160]]


@pytest.mark.slow
def test_the_command_saves_tables_and_figures_without_torch(results, tmp_path):
    script = (
        "import sys; from bailscope.cli import main; status = main(sys.argv[1:]); "
        "assert not {'torch', 'transformers', 'matplotlib.pyplot'} & set(sys.modules); exit(status)"
    )
    command = [sys.executable, "-c", script, "analyze", results, "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr == "Saved in runs/analysis-llm_preference_results\n"
    assert done.returncode == 0
    numbered = {f"table_{number:02}" for number in range(3, 19)}
    assert numbered <= json.loads(done.stdout, parse_constant=pytest.fail)["tables"].keys()
    saved = {path.name for path in tmp_path.glob("runs/*/*")}
    assert {f"{name}.csv" for name in numbered} <= saved
    assert {f"figure_{n}.{kind}" for n in (1, 2, 3) for kind in ("png", "pdf")} <= saved
