"""The shares and the rule, on scores whose effects are set directly."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bailscope import BailscopeError, comparison
from bailscope.comparison.shares import Effects

# By behaviour and `through`, what goes and what appears of a response of 4. One number is both.
OWN = {("bail", "bail"): 4, ("refusal", "refusal"): 4, ("judged_refusal", "refusal"): 4}
OWN |= {("refusal", "decision"): 4, ("bail", "apart"): 4}
ARMS = "none", "bail", "refusal", "decision", "apart", "placebo"
ARMS += "own_reply", "reply", "reply_placebo"
FORWARD, BACK = ("bail", "decision"), ("refusal", "apart")


def scores(effects=(), clusters=12, gains=(1, 1, 1), mass=1.0, noise=0.05, seed=0):
    generator, effects, rows = np.random.default_rng(seed), OWN | dict(effects), []
    sizes = generator.uniform(0.7, 1.3, clusters)
    for name in "bail", "refusal", "judged_refusal", "harm":
        for wording, gain in enumerate(gains if name == "bail" else [1]):
            for through in ARMS:
                goes, appears = np.resize(effects.get((name, through), 0), 2)
                for side, level in ("having", 4 - goes), ("lacking", appears):
                    about = {"behaviour": name, "wording": f"w{wording}", "through": through}
                    score = gain * level * sizes + generator.normal(0, noise, clusters)
                    rows.append(pd.DataFrame({**about, "side": side, "score": score}))
    table = pd.concat(rows).rename_axis("twins").reset_index()
    fixed = {"cause": "request", "fitted_on": "request", "variant": "v", "refit": -1, "mass": mass}
    return table.assign(cluster=table["twins"].astype(str), profile="", part="", **fixed)


@pytest.mark.parametrize(
    ("effects", "name"),
    [
        ({}, "distinct"),
        # One cause drives two routes, so each behaviour's directions carry all of the other.
        ({("bail", "refusal"): 4, ("refusal", "bail"): 4}, "distinct"),
        ({FORWARD: 4, ("refusal", "bail"): 4, ("bail", "apart"): 0}, "shared"),
        ({FORWARD: 2}, "refusal_feeds_bail"),
        ({FORWARD: (0, 4)}, "refusal_feeds_bail"),
        ({FORWARD: (4, 0)}, "refusal_feeds_bail"),
        ({("bail", "reply"): 2}, "refusal_feeds_bail"),
        ({BACK: 2}, "bail_feeds_refusal"),
        ({FORWARD: 2, BACK: 2}, "overlapping"),
        ({FORWARD: 1}, "inconclusive"),
        ({("bail", "reply"): 2, ("bail", "reply_placebo"): 2}, "inconclusive"),
    ],
)
def test_each_pattern_has_its_name_whichever_behaviour_comes_first(effects, name):
    for pair in ("bail", "refusal"), ("refusal", "bail"):
        assert comparison.verdict(scores(effects), pair).name == name


@pytest.mark.parametrize("fault", [{("refusal", "decision"): 0}, {("harm", "decision"): 4}])
def test_a_causes_trace_names_nothing_unless_the_decision_is_told_from_the_harm(fault):
    both = {("bail", "refusal"): 4, ("refusal", "bail"): 4, FORWARD: 4, ("bail", "apart"): 0}
    found = comparison.verdict(scores(both | fault))
    assert found.name == "inconclusive" and "side by side" in found.reasons[-1]


@pytest.mark.parametrize(
    ("terms", "reason"),
    [
        ({"mass": 0.2}, "Only 20% of the answers"),
        ({"clusters": 5}, "takes 6 test clusters"),
        ({"gains": (1, 1, -0.3)}, "wordings of bail disagree"),
        ({"effects": {("bail", "bail"): 0.3}}, "by enough to matter"),
        ({"effects": {("bail", "bail"): 1}}, "less than half"),
        ({"effects": {("bail", "placebo"): 2}}, "A placebo moves bail"),
        ({"effects": {("judged_refusal", "refusal"): 0}}, "judged replies do not follow"),
        ({"effects": {("judged_refusal", "refusal"): -4}}, "judged replies do not follow"),
    ],
)
def test_each_obstacle_is_named(terms, reason):
    found = comparison.verdict(scores(**terms))
    assert found.name == "inconclusive" and reason in found.reasons[0]


@pytest.mark.parametrize("through", ["decision", "bail", "placebo"])
def test_no_verdict_rests_on_an_interchange_that_breaks_the_answers(through):
    table = scores({FORWARD: 2})
    table.loc[(table["behaviour"] == "bail") & (table["through"] == through), "mass"] = 0.7
    found = comparison.verdict(table)
    assert found.name == "inconclusive" and "damages the model" in found.statement
    lenient = comparison.Guard(kept_mass=0.5)
    assert comparison.verdict(table, guard=lenient).name == "refusal_feeds_bail"


def test_the_reply_is_a_route_only_from_refusal_and_only_if_it_was_measured():
    table = scores({("bail", "reply"): 2})
    renamed = table.replace({"refusal": "spice"})
    assert comparison.verdict(renamed, ("bail", "spice")).name == "distinct"
    found = comparison.verdict(table[~table["through"].str.contains("reply")])
    assert found.name == "inconclusive" and "was not measured" in found.reasons[1]


def test_the_margin_is_a_part_of_the_own_effect():
    table = scores({FORWARD: 1.6})
    names = [comparison.verdict(table, margin=each).name for each in (0.25, 0.55)]
    assert names == ["refusal_feeds_bail", "distinct"]


def test_other_tables_and_names_are_refused():
    with pytest.raises(BailscopeError, match="needs the `scores`"):
        comparison.verdict(pd.DataFrame({"arm": ["none"]}))
    with pytest.raises(BailscopeError, match="two of the behaviours"):
        comparison.verdict(scores(), ("spice", "refusal"))


def test_a_reply_has_fiellers_interval_and_the_response_students():
    table = scores({("bail", "reply"): (2, 1)}, noise=1)
    row = Effects(table).record("bail", "request", "reply")
    each = table.query("behaviour == 'bail'").pivot_table("score", "twins", ["through", "side"])
    gap = each["own_reply", "having"] - each["own_reply", "lacking"]
    ends = stats.ttest_1samp(gap, 0).confidence_interval()
    assert (row["response_low"], row["response_high"]) == pytest.approx(ends)
    for keys, moved in (
        (("share", "low", "high"), each["own_reply", "having"] - each["reply", "having"]),
        (
            ("restored", "restored_low", "restored_high"),
            (each["reply"] - each["own_reply"])["lacking"],
        ),
    ):
        p = [stats.ttest_1samp(moved - row[key] * gap, 0).pvalue for key in keys]
        assert p == pytest.approx([1, 0.05, 0.05], abs=1e-6)


def test_a_response_that_could_be_zero_has_no_share():
    row = Effects(scores(gains=(1, -1), noise=1, seed=1)).record("bail", "request", "bail")
    assert row["response_low"] < 0 < row["response_high"] and np.isnan(row["share"])


def test_twins_of_one_cluster_count_once():
    table = scores({("bail", "reply"): 2}, noise=1)
    doubled = pd.concat([table, table.assign(twins=table["twins"] + 100)])
    once, twice = (Effects(each).record("bail", "request", "reply") for each in (table, doubled))
    assert twice["twins"] == 24 and twice["low"] == pytest.approx(once["low"])


def test_intervals_cover_an_error_of_fitting_that_all_test_twins_share():
    """The directions' effect is a mean over four groups of fit clusters, each with an error."""
    covered = {True: 0, False: 0}
    table = scores(gains=[1]).query("behaviour == 'bail' and through in ('none', 'refusal')")
    edited = table.eval("through == 'refusal' and side == 'having'")
    again = table.query("through == 'refusal'").eval("refit = twins % 4")
    for errors in np.random.default_rng(0).normal(0, 0.6, (60, 4)):
        whole = table.assign(score=table["score"].mask(edited, table["score"] / 2 - errors.mean()))
        left_out = (errors.sum() - errors[again["refit"]]) / 3
        refits = again.assign(score=again["score"] / 2 - left_out)
        for has_refits in covered:
            own = pd.concat([whole, refits]) if has_refits else whole
            row = Effects(own).record("bail", "request", "refusal")
            covered[has_refits] += row["low"] <= 0.5 <= row["high"]
    assert covered[True] >= 51 and covered[False] < 30


def test_the_way_back_is_the_one_that_the_rule_tested():
    by_reply = {("bail", "reply"): 2}
    assert comparison.verdict(scores(by_reply)).back == BACK
    undecided = comparison.verdict(scores(by_reply | {("refusal", "decision"): 0}))
    assert (undecided.name, undecided.back) == ("refusal_feeds_bail", ("refusal", "bail"))
    assert comparison.verdict(scores({BACK: 2})).back == FORWARD


@pytest.mark.parametrize("spoilt", [["reply"], ["reply", "own_reply"]])
def test_no_verdict_rests_on_replies_after_which_the_answers_are_invalid(spoilt):
    table = scores({("bail", "reply"): 2})
    table.loc[table["through"].isin(spoilt), "mass"] = 0.02
    found = comparison.verdict(table)
    assert found.name == "inconclusive" and "too few valid answers" in found.statement


def test_a_few_twins_give_no_share_of_a_response_that_could_be_zero():
    table = scores({FORWARD: 2})
    table.loc[table["twins"] >= 6, "score"] *= -1
    table = table[(table["through"] != "decision") | (table["twins"] < 6)]
    row = Effects(table).record("bail", "request", "decision")
    assert row["response_low"] < 0 < row["response_high"] and np.isnan(row["share"])
