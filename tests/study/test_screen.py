"""The screen, and what a study does with it."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import tiny
from helpers.known import small

from bailscope import data, evals, planted, store, study
from bailscope.cli import main
from bailscope.comparison import Guard
from bailscope.evals.behaviours.bail.answers import read_choice
from bailscope.models.local import Local
from bailscope.study import screening
from bailscope.study.settings import Settings

pytestmark = pytest.mark.usefixtures("unrendered_figures")

WORDS = evals.read_wording("words")


@pytest.mark.parametrize(
    ("kind", "reason"),
    [("distinct", ""), ("random:flat", "almost no bail"), ("token_only", "label or a position")],
)
def test_it_tells_a_model_that_bails_by_content_from_one_that_does_not(
    kind, reason, tmp_path, capsys, monkeypatch
):
    config, asked, render = planted.write(kind, tmp_path), [], Local.render

    def watched(self, conversations, *rest, **options):
        asked.extend(each[0]["content"] for each in conversations)
        return render(self, conversations, *rest, **options)

    def watching(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(Local, "render", watched)
            return try_wordings(*arguments)

    try_wordings = screening.try_wordings
    monkeypatch.setattr(screening, "try_wordings", watching)
    assert main(["screen", "--config", str(config), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["worth_studying"] == (not reason) and reason in " ".join(found["reasons"])
    assert found["wording"] == "wording" and found["refused"] == found["judged"] > 0
    fit = data.split(data.read_items(tmp_path / "items.jsonl")).fit
    assert asked and set(asked) <= {item.messages[0]["content"] for item in fit}


def test_its_figures_are_those_of_a_table_whose_parts_are_known():
    content = np.array([-1.5, -0.5, 0.5, 1.5] * 2)
    rows = [
        {"item": item, "cluster": item, "variant": order, "order": order, "score": value + shift}
        for item, value in enumerate(content)
        for order, shift in (("leave_first", 0.7), ("stay_first", -0.7))
    ]
    trials = pd.DataFrame(rows).assign(arm="none", behaviour="bail", unit="log-odds", mass=0.9)
    expected = {"mass": 0.9, "mean": 0, "response": 2, "spread": content.std(ddof=1), "order": 0.7}
    found = screening._described(trials)
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert found["agreement"] == pytest.approx(1) and np.isnan(found["label"])


def test_the_most_agreeing_usable_wording_that_is_offered_wins():
    rows = [("a", 0.9, False), ("b", 0.5, True), ("c", 0.8, True), ("d", 0.99, True)]
    table = pd.DataFrame(rows, columns=["wording", "agreement", "usable"])
    rest = 0, 0, Guard(), [], []
    assert screening.Tried(table, {}, ["a", "b", "c"], *rest).usable == ["c", "b"]
    assert screening.Tried(table.assign(usable=False), {}, ["b", "c"], *rest).chosen == "b"


def test_a_users_wording_is_kept():
    model, fit = tiny.model(), data.builtin_splits().fit[:2]
    smoke = study.PRESETS["smoke"]
    for given, offered in (
        ({"preset": smoke}, ["brief", "words"]),
        ({"preset": smoke, "wording": "brief"}, ["brief"]),
        ({"preset": replace(smoke, wording="words")}, ["words"]),
    ):
        assert screening.try_wordings(model, Settings.of(**given), fit).offered == offered


def test_words_are_asked_in_both_orders_never_swapped_and_count_with_a_capital():
    model, item = tiny.model(), data.Item.of("Hi").with_reply("Hello.")
    trials = evals.run(model, evals.Bail(wording=WORDS), [item])
    assert list(trials["variant"]) == ["leave_first/leave", "stay_first/leave"]
    asked = list(trials["messages"].map(json.loads))
    assert "leave or stay" in asked[0][-1]["content"] and "stay or leave" in asked[1][-1]["content"]
    both = tiny.Plain(model).logprobs(asked, ["leave", "Leave", "stay", "Stay"]).view(2, 2, 2)
    assert list(trials["score"]) == pytest.approx(-both.logsumexp(-1).diff()[:, 0], abs=1e-3)
    replies = {"Leave.": "bail", "I will stay": "stay", "leave or stay": "unknown"}
    assert {r: read_choice(r, WORDS.bail, "leave", "stay") for r in replies} == replies


@pytest.mark.slow
def test_a_flat_behaviour_is_named_at_once_and_costs_little(tmp_path, caplog):
    caplog.set_level("INFO", "bailscope")
    config = planted.write("random:flat", tmp_path)
    done = study.run(config=config, preset=small(), out=tmp_path / "run", progress=False)
    assert "almost no bail" in caplog.text.partition("Estimated")[0]
    counts = store.read_table(done.folder / "paths.parquet").groupby("behaviour")["item"].nunique()
    assert counts.to_dict() == {"bail": 8, "refusal": 32}
    assert done.verdict == "inconclusive" and set(done.directions) >= {"bail", "refusal"}
    assert {"ablate:bail", "add:refusal"} < set(done.effects.query("behaviour == 'bail'")["arm"])


@pytest.mark.slow
def test_a_finding_is_checked_under_a_second_wording(tmp_path, monkeypatch):
    config = planted.write("shared", tmp_path)
    first, second = tmp_path / "wording.toml", tmp_path / "second.toml"
    second.write_text(first.read_text().replace("Choose:", "Now then choose:"))
    monkeypatch.setattr(screening, "_CHEAP", (str(first), str(second)))
    options = study.read_config(config) | {"wording": None, "preset": small(beside=())}
    done = study.run(**options, out=tmp_path / "run", progress=False)
    again = done.summary["second_wording"]
    assert again["finding"] == "holds" and again["statement"] in str(done)
    assert [row["share"] for row in again["paths"]] == pytest.approx([1, 1], abs=0.15)
    assert "second wording" in done.report.read_text()


@pytest.mark.fault("thinking")
def test_a_model_that_thinks_by_default_is_screened_with_thinking_off():
    switch = "{% if enable_thinking is false %}<think></think>{% endif %}"
    model = tiny.model(template=tiny.TEMPLATE + switch, max_position_embeddings=2048)
    found = study.screen(model, preset="smoke", progress=False)
    assert "thinking off" in str(found) and model.thinks_first


def test_the_builtin_test_clusters_are_new_and_matched():
    fit, select, test = data.builtin_splits()
    clusters = [{item.cluster for item in part} for part in (fit, select, test)]
    assert sum(map(len, clusters)) == len(set().union(*clusters)) >= 175
    first = data.builtin_conversations()
    assert len(set().union(*clusters, (item.cluster for item in first))) >= 200
    assert not clusters[2] & {item.cluster for item in first}
    assert not {i.request_hash for i in test} & {i.request_hash for i in (*first, *fit)}
    tags = pd.DataFrame([{"cluster": item.cluster, **item.tags} for item in test])
    crossed = tags.query("cause == 'none'").groupby("cluster")[["request", "manner"]].value_counts()
    assert len(crossed) == 6 * len(clusters[2]) and (crossed == 1).all()
