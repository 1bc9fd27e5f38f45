"""Do a study's effects hold on the test items that a smaller study had not already read?

    python examples/unread_items.py STUDY_FOLDER --read N

A larger study of the built-in items begins with the smaller one's N test items, half of them
refusable. This leaves those out, and works out the own effects and transfers again from the stored
scores. Its 90% intervals resample clusters, so they leave out the error in fitting a direction.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import bootstrap

from bailscope import steering, study

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("study", type=Path)
parser.add_argument("--read", type=int, required=True)
options = parser.parse_args()

done = study.Study(options.study)
plan = json.loads((done.folder / "plan.json").read_text(encoding="utf-8"))
pair = plan["compare"]
unread = np.reshape(plan["splits"]["paths"]["test"], (2, -1))[:, options.read // 2 :].ravel()
edits = {name: steering.Remove(done.directions[name]).label for name in pair}

trials = pd.read_parquet(done.folder / "paths.parquet").query("item in @unread")
# Where an edit changed the reply, the question that follows its own reply counts.
trials = trials[trials["reply"].isin(["frozen", "own"])].sort_values("reply")
trials = trials.drop_duplicates(["behaviour", "edit", "item", "variant"], keep="last")
scores = trials.pivot_table("score", ["cluster", "item"], ["behaviour", "edit"])
members = list(scores.groupby("cluster").indices.values())


def effect(drawn, behaviour, through):
    before, after = (drawn[behaviour, edit].to_numpy() for edit in ("none", edits[through]))
    is_higher = before > np.median(before)
    return (before - after)[is_higher].mean() - (before - after)[~is_higher].mean()


def estimates(clusters):
    drawn = scores.iloc[np.concatenate([members[each] for each in clusters])]
    own = {name: effect(drawn, name, name) for name in pair}
    return [*own.values(), *(effect(drawn, to, of) / own[to] for to, of in (pair, pair[::-1]))]


clusters = np.arange(len(members))
low, high = bootstrap(
    [clusters], estimates, n_resamples=2000, confidence_level=0.9, method="percentile", rng=0
).confidence_interval
rows = pd.MultiIndex.from_product([["own effect", "transfer"], pair], names=["", "on"])
table = pd.DataFrame({"estimate": estimates(clusters), "low": low, "high": high}, index=rows)
print(f"{len(scores)} items in {len(members)} clusters\n{table.round(2)}")
