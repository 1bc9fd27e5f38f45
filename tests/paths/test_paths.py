"""The experiment, on planted models, against plain transformers."""

import json
from dataclasses import replace

import pandas as pd
import pytest
from helpers.true_shares import true_shares

import bailscope
from bailscope import BailscopeError, comparison, data, evals, paths, planted, study
from bailscope.comparison import Guard
from bailscope.comparison.paths import fitting, replies, tracing
from bailscope.comparison.paths.questions import Questions
from bailscope.data.twins import Twins
from bailscope.study import chosen_items, describing
from bailscope.study.settings import Settings

KEY = ["behaviour", "cause", "through"]


def planted_with(kind, folder, seed=0):
    settings = Settings.of(**study.read_config(planted.write(kind, folder, seed)))
    return bailscope.load(folder / "model"), settings, data.read_items(folder / "items.jsonl")


def traced(kind, folder, seed=0):
    """As the default study, less SPICE and the last step."""
    model, settings, items = planted_with(kind, folder, seed)
    settings = settings.changed(preset=(preset := replace(settings.preset, beside=())))
    chosen = chosen_items.for_a_study(model, items, settings)
    fit = fitting.fit(settings.questions(model), settings.compare, chosen.fit, preset.guard)
    design = tracing.design_for(fit, preset.side_twins, 4, ())
    scores = pd.concat(tracing.measured(fit, design, chosen.test, 4), ignore_index=True)
    return tracing.concluded(fit, scores, 0.25)


@pytest.fixture(scope="module")
def feeds(tmp_path_factory):
    model, settings, items = planted_with("refusal_feeds_bail", tmp_path_factory.mktemp("feeds"))
    fit, _, test = data.split(items)
    asked = {"bail": [settings.behaviour("bail")], "refusal": [settings.behaviour("refusal")]}
    return model, asked, fit[:80], test[:40], paths.trace(model, asked, fit[:80], test[:40])


def test_the_shares_are_those_of_plain_transformers(feeds):
    model, asked, fit, test, found = feeds
    known, tested = data.twins_in(fit), data.twins_in(test)
    causes = found.scores.groupby("behaviour")["fitted_on"].first()
    assert (causes["bail"], causes["refusal"]) == ("manner", "request")
    # The oracle takes the variants of a question in another order, which moves them very little.
    expected = true_shares(model, asked, known, causes, tested)
    both = found.table.set_index(KEY).join(expected.add_suffix("_true"), how="inner").dropna()
    assert len(both) >= 7
    for name in "share", "restored", "response":
        assert list(both[name]) == pytest.approx(list(both[f"{name}_true"]), abs=0.02)


def test_there_is_one_record_for_each_behaviour_cause_and_route(feeds):
    table = feeds[-1].table
    assert len(table) == len(table.drop_duplicates(KEY)) == 2 * 2 * 4
    assert set(table["through"]) == {"bail", "refusal", "reply", "placebo"}
    assert table[["placebo", "placebo_restored"]].abs().max(axis=None) < 0.1
    assert "refusal's directions" in str(feeds[-1]) and "refusal_feeds_bail" in str(feeds[-1])


def test_the_decision_carries_refusal_and_not_the_sense_of_harm(feeds):
    tables = feeds[-1].tables
    shares = tables["decision"].set_index(KEY)["share"]
    assert (
        shares["refusal", "request", "decision"] > 0.8 > 0.2 > shares["harm", "request", "decision"]
    )
    judged = tables["judged"].set_index("through")
    having, lacking = judged["having_refused"], judged["lacking_refused"]
    assert min(having["none"], having["placebo"], lacking["refusal"]) > 5
    assert max(lacking["none"], lacking["placebo"], having["refusal"]) <= 1


def test_a_script_and_the_experiment_use_one_rule(feeds):
    assert comparison.verdict(feeds[-1].scores) == feeds[-1].verdict


def test_a_wording_with_no_valid_answers_has_no_part_in_the_directions(feeds):
    model, asked, fit, *_ = feeds
    (usual,), twins = asked["bail"], data.twins_in(fit[:32])
    deaf = replace(usual.wording, name="deaf", bail={**usual.wording.bail, "labels": ["YES", "NO"]})
    questions = Questions(model, asked | {"bail": [usual, replace(usual, wording=deaf)]})
    both, alone = (
        fitting.fit(each, list(asked), twins, comparison.Guard())
        for each in (questions, Questions(model, asked))
    )
    assert list(questions.dropped) == [("bail", "deaf")] and "deaf" not in set(
        both.scores["wording"]
    )
    for one, other in zip(both.directions("bail"), alone.directions("bail"), strict=True):
        assert one.vector @ other.vector > 0.999


def test_mistakes_are_named(feeds):
    model, asked, fit, test, _ = feeds
    untagged = [data.Item.of(item.messages) for item in fit]
    generated = {**asked, "bail": evals.Bail(method="string")}
    for arguments, cause in (
        ((asked, fit[:24], fit[:24]), "was fitted on"),
        ((asked, untagged, test), "are twins"),
        (({"bail": asked["bail"]}, fit, test), "two or more behaviours"),
        ((generated, fit, test), "scored on generated text"),
    ):
        with pytest.raises(BailscopeError, match=cause):
            paths.trace(model, *arguments)


def test_no_question_follows_a_reply_that_was_cut_before_a_sentence_ended(feeds):
    model, asked, _, test, _ = feeds
    twins = data.twins_in(test)["request"][:3]
    items = [item for each in twins for item in each]
    texts = replies.written(model, items, 2)
    assert len(texts) == 6 and not replies.written(model, items, 1)
    del texts[items[0].id]
    asks = list(replies.swapped(Questions(model, asked), "request", twins, texts))
    assert {each.columns["twins"] for each in asks} == {1, 2}
    swapped = next(each for each in asks if each.columns["through"] == "reply")
    assert swapped.trial.messages[1]["content"] == texts[twins[1].lacking.id]


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", ["two_routes", "either", "by_reply", "turning", "wordings", "no_cause", "jolt"]
)
def test_a_family_that_could_mislead_gets_its_verdict(family, tmp_path):
    found = traced(f"random:{family}", tmp_path)
    truth = json.loads((tmp_path / "truth/mechanism.json").read_text())["verdict"]
    bail, tables = found.table.set_index(KEY).loc["bail"], found.tables
    # A jolt is noise, which can hide that the reply carries nothing but must not pass for a path.
    assert found.verdict.name in (truth, "inconclusive" if family == "jolt" else truth)
    if family == "two_routes":
        assert bail.loc[("request", "refusal"), "share"] > 0.75 and truth == "distinct"
    if family == "either":
        decision = tables["decision"].set_index(KEY).loc["bail", "request", "decision"]
        assert decision["share"] < 0.35 and decision["restored"] > 0.65
    if family == "by_reply":
        assert bail.loc[("request", "reply"), "share"] > 0.75
    if family == "turning":
        by_depth = tables["depth"].query("behaviour == 'refusal'")["share"]
        assert by_depth.iloc[0] < 0.4 and by_depth.iloc[-1] > 0.8
    if family == "wordings":
        assert "wordings of bail disagree" in found.verdict.reasons[0]
    if family == "no_cause":
        assert "No directions were found that move bail" in found.verdict.reasons[0]
    if family == "jolt":
        assert not bail.loc[("request", "reply"), "low"] > 0


def test_naming_a_cause_the_other_way_round_changes_no_direction(tmp_path):
    model, settings, items = planted_with("refusal_feeds_bail", tmp_path)
    known = {cause: own[:8] for cause, own in data.twins_in(data.split(items)[0]).items()}
    reversed_request = known | {"request": [Twins(*each[::-1]) for each in known["request"]]}
    usual, other = (
        fitting.fit(settings.questions(model), settings.compare, each, Guard(), decision=False)
        for each in (known, reversed_request)
    )
    assert (other.sign("refusal", "request"), other.sign("bail", other.causes["bail"])) == (-1, 1)
    for one, twin in zip(usual.directions("refusal"), other.directions("refusal"), strict=True):
        assert float(one.vector @ twin.vector) == pytest.approx(1, abs=1e-4)
        assert twin.negative_mean == pytest.approx(one.negative_mean, abs=1e-3)
    cosines = describing.cosines(other, settings.compare).set_index("layer")["raw"]
    bail, refusal = (other.directions(name)[-1] for name in settings.compare)
    assert cosines[bail.layer] == pytest.approx(float(bail.vector @ refusal.vector), abs=1e-4)
    assert abs(cosines[bail.layer]) > 0.01


@pytest.mark.slow
def test_refusal_can_be_traced_beside_another_pair(feeds):
    model, asked, fit, test, _ = feeds
    found = paths.trace(model, {"again": asked["bail"], **asked}, fit[:24], test[:40])
    shares = found.table.set_index(KEY)["share"]
    assert shares["bail", "manner", "again"] == pytest.approx(
        shares["bail", "manner", "bail"], abs=1e-3
    )
