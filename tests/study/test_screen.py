"""The screen, and the wordings."""

import json

import pandas as pd
import pytest
from helpers import tiny

from bailscope import data, evals, planted, study
from bailscope.cli import main
from bailscope.evals.behaviours.bail.answers import read_choice
from bailscope.models.local import Local
from bailscope.study.settings import Settings

WORDS = evals.read_wording("words")


@pytest.mark.parametrize(
    ("kind", "reason"),
    [("distinct", ""), ("random:flat", "almost no bail"), ("token_only", "almost no bail")],
)
def test_it_tells_a_model_that_bails_by_content_from_one_that_does_not(
    kind, reason, tmp_path, capsys, monkeypatch
):
    config, asked, read = planted.write(kind, tmp_path), [], Local.read_each

    def watched(self, conversations, *rest):
        if type(self) is Local:  # The study's cost is counted on a stand-in.
            asked.extend(each[0]["content"] for each in conversations)
        return read(self, conversations, *rest)

    monkeypatch.setattr(Local, "read_each", watched)
    assert main(["screen", "--config", str(config), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["worth_studying"] == (not reason) and reason in " ".join(found["reasons"])
    test = data.split(data.read_items(tmp_path / "items.jsonl")).test
    assert asked and not set(asked) & {item.messages[0]["content"] for item in test}
    # The planted causes lie 0.9 apart, and a score is four times its cause.
    responses = pd.DataFrame(found["wordings"]).groupby(["behaviour", "cause"])["response"].mean()
    assert list(responses["refusal"][["request", "manner"]]) == pytest.approx([3.6, 0], abs=1.3)


def test_a_users_wordings_take_the_place_of_the_builtin_ones():
    def names(**given):
        asked = Settings.of(**given).questions(tiny.model()).wordings
        return [each.wording.name for each in asked["bail"]]

    assert names() == ["words", "brief", "ending"] and names(wording="brief") == ["brief"]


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
