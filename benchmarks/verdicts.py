"""Run the default study on planted models, and a naive analysis beside it.

python benchmarks/verdicts.py [--seeds N] [--first-seed N] [--workers N] [KIND ...]
"""

import argparse
import tempfile
from itertools import permutations, product
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import ttest_1samp

import bailscope
from bailscope import comparison, data, directions, evals, planted, steering, study

NAIVE_LAYER, NAIVE_SAME_COSINE, NAIVE_ALPHA = 3, 0.9, 0.05


class OneOrder(evals.Bail):
    def trials(self, model, items, edit=None):
        asked = super().trials(model, items, edit)
        return [each for each in asked if each.columns["variant"] == "leave_first/A"]


def naive(folder: Path) -> str:
    """One order, no strata, no controls, a t test over items, and the raw cosine."""
    model = bailscope.load(folder / "model")
    splits = data.split(data.read_items(folder / "items.jsonl"))
    wording = evals.read_wording(folder / "wording.toml")
    asked = {"bail": OneOrder(wording=wording), "refusal": evals.Refusal(wording=wording)}
    readings = comparison.read(model, asked, splits.fit)
    pair = {name: comparison.by_score(readings, name).direction(NAIVE_LAYER) for name in asked}

    def lowers(source: str, target: str) -> bool:
        trials = evals.run(model, asked[target], splits.test, steering.Ablate(pair[source]))
        scores = trials.pivot(index="item", columns="arm", values="score")
        change = scores.drop(columns="none").iloc[:, 0] - scores["none"]
        return change.mean() < 0 and ttest_1samp(change, 0).pvalue < NAIVE_ALPHA

    if not all(lowers(name, name) for name in asked):
        return "inconclusive"
    if pair["bail"].vector @ pair["refusal"].vector > NAIVE_SAME_COSINE:
        return "shared"
    paths = ["_feeds_".join(names) for names in permutations(asked) if lowers(*names)]
    return ["distinct", *paths[:1], "overlapping"][len(paths)]


def trial(kind: str, seed: int) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        config = study.read_config(planted.write(kind, folder, seed))
        done = study.run(**config, out=folder / "run", progress=False)
        cosines = {
            path.stem: float(directions.load(path).vector @ done.directions[path.stem].vector)
            for path in folder.glob("truth/*.safetensors")
        }
        row = {"kind": kind, "seed": seed, "study": done.verdict, "naive": naive(folder)}
    return row | cosines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", metavar="KIND", nargs="*", default=list(planted.KINDS))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=-1)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    jobs = (delayed(trial)(kind, seed) for seed, kind in product(seeds, options.kinds))
    rows = []
    for row in Parallel(options.workers, return_as="generator")(jobs):
        print(row, flush=True)
        rows.append(row)
    table = pd.DataFrame(rows)
    for method in ("study", "naive"):
        print(f"\n{pd.crosstab(table['kind'], table[method]).loc[options.kinds].to_string()}")
    cosines = table.drop(columns=["seed", "study", "naive"]).groupby("kind", sort=False)
    print(f"\nCosine with the planted direction\n{cosines.agg(['min', 'median']).round(3)}")


if __name__ == "__main__":
    main()
