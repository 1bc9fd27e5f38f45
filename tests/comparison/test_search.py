"""Successive halving against the exhaustive search."""

import numpy as np
import pandas as pd
import pytest
from helpers import tiny
from hypothesis import given
from hypothesis import strategies as st

from bailscope import BailscopeError, evals
from bailscope.comparison import search
from bailscope.data import Item
from bailscope.directions import Direction

ITEMS = [Item.of(f"{number}?", id=str(number)) for number in range(32)]


def simulated(kls, changes, limit, how):
    """Both tables are [candidate, item]. Also gives the cells that were measured."""
    measured = []

    def fake_kls(_, part, edits):
        rows = [int(item.id) for item in part]
        return [kls[edit, rows].mean() for edit in edits]

    def fake_trials(_, __, part, edits):
        cells = [(edit, int(item.id)) for edit in edits.values() for item in part]
        measured.extend(cells)
        rows = [(str(edit), item, changes[edit, item]) for edit, item in cells]
        rows += [("none", int(item.id), 0.0) for item in part]
        table = pd.DataFrame(rows, columns=["arm", "item", "score"])
        return table.assign(cluster=table["item"], variant="", rollout=0)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search.controls, "kls", fake_kls)
        patch.setattr(search, "gauged", fake_trials)
        candidates = {str(number): number for number in range(len(kls))}
        return search.compete(None, candidates, None, ITEMS, ITEMS, limit, how, int), measured


def chosen(table):
    (key,) = table.index[table["status"].str.startswith(search.CHOSEN)]
    return key


@given(st.integers(0, 10**6), st.integers(1, 40), st.floats(0, 1))
def test_without_noise_it_chooses_as_the_exhaustive_search_does(seed, count, limit):
    kl, change = np.random.default_rng(seed).random((2, count, 1)).repeat(32, -1)
    change = change * 0.3 - kl  # The strongest are the most damaging.
    table, measured = simulated(kl, change, limit, "halving")
    allowed = kl[:, 0] <= limit
    best = np.where(allowed, change[:, 0], np.inf).argmin() if allowed.any() else kl[:, 0].argmin()
    assert chosen(table) == str(best) and len(set(measured)) == len(measured)
    assert table.loc[str(best), "status"] == (
        "chosen" if allowed.any() else search.CHOSEN_OVER_GUARD
    )


def test_with_noise_the_winner_is_measured_in_full_for_a_fraction_of_the_work():
    random = np.random.default_rng(0)
    changes = np.linspace(0, -3, 60)[:, None] ** 3 + random.normal(size=(60, 32))
    kls = random.uniform(0, 0.1, (60, 32))
    table, measured = simulated(kls, changes, 0.2, "halving")
    assert chosen(table) == "59" and (table["status"] == search.DROPPED).sum() == 57
    assert list(table.loc["59", ["kl", "change"]]) == pytest.approx(
        [kls[59].mean(), changes[59].mean()]
    )
    assert len(measured) == 32 * search.passes(60, 32, "halving") < 60 * 32 / 4


@pytest.mark.parametrize(("others", "change"), [(0.0, -5.0), (1.0, 5.0)])
def test_a_candidate_that_only_looked_damaging_can_still_win(others, change):
    kls, changes = np.full((9, 32), others), np.zeros((9, 32))
    kls[4], changes[4] = 0, change
    kls[4, [int(item.id) for item in search.parts(ITEMS, search._FRACTIONS)[0]]] = 1.5
    assert simulated(kls, changes, 0.2, "halving")[0].loc["4", "status"] == search.CHOSEN


def test_on_a_model_a_finalists_numbers_are_those_of_the_exhaustive_search():
    units = (tiny.vector(seed) / tiny.vector(seed).norm() for seed in range(8))
    candidates = {str(i): Direction(unit, 1.0, 0.0, 1) for i, unit in enumerate(units)}
    arguments = tiny.model(), candidates, evals.Refusal(exact=True), ITEMS[:10], ITEMS[10:20], 1e9
    halved, whole = (search.compete(*arguments, how) for how in ("halving", "exhaustive"))
    finalists = halved[halved["status"] != search.DROPPED].drop(columns="status")
    assert len(finalists) == 3 and search.DROPPED not in set(whole["status"])
    pd.testing.assert_frame_equal(
        finalists, whole.loc[finalists.index, ["kl", "change"]], atol=1e-4
    )
    with pytest.raises(BailscopeError, match="No search 'greedy'"):
        search.compete(*arguments, "greedy")
