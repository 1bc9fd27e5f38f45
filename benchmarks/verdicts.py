"""How often the verdict is right, and the shares' intervals cover the truth, on drawn mechanisms.

python benchmarks/verdicts.py [--seeds N] [--first-seed N] [--workers N] [KIND ...]

Each model is studied with the twins that the default study gives any model. The method was
developed on the seeds below 2200. If you change it, report new ones.
"""

import argparse
import json
import sys
import tempfile
from itertools import product
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed

import bailscope
from bailscope import data, planted, study
from bailscope.comparison.paths import fitting, tracing
from bailscope.study import chosen_items
from bailscope.study.settings import Settings

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers.true_shares import true_shares

KEY = ["behaviour", "cause", "through"]
# Rounding, where a share is exactly 0 or 1 and its interval has no width.
SLACK = 1e-3


def traced(model, settings, items):
    """The part of a study that gives its paths and verdict."""
    preset, chosen = settings.preset, chosen_items.for_a_study(model, items, settings)
    fit = fitting.fit(settings.questions(model), settings.compare, chosen.fit, preset.guard)
    design = tracing.design_for(fit, preset.side_twins, preset.depth_bands, preset.ranks)
    parts = tracing.measured(fit, design, chosen.test, preset.reply_tokens)
    return tracing.concluded(fit, pd.concat(parts, ignore_index=True), settings.margin)


def trial(kind, seed):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        settings = Settings.of(**study.read_config(planted.write(kind, folder, seed)))
        mechanism = json.loads((folder / "truth/mechanism.json").read_text())
        model, items = bailscope.load(folder / "model"), data.read_items(folder / "items.jsonl")
        found = traced(model, settings, items)
        table = found.table.dropna(subset="share").set_index(KEY)
        causes = found.scores.groupby("behaviour")["fitted_on"].first()
        twins, asked = data.twins_in(items), settings.questions(model).wordings
        truth = true_shares(model, {n: asked[n] for n in settings.compare}, twins, causes)
    both = table.join(truth.add_prefix("true_"), how="inner")
    covered = [
        both[f"true_{way}"].between(both[f"{end}low"] - SLACK, both[f"{end}high"] + SLACK)
        for way, end in (("share", ""), ("restored", "restored_"))
    ]
    placebos = table.query("through == 'placebo'")[["share", "restored"]].abs().to_numpy().ravel()
    return {
        "seed": seed,
        "family": mechanism["family"],
        "truth": mechanism["verdict"],
        "verdict": found.verdict.name,
        "shares": 2 * len(both),
        "covered": int(sum(each.sum() for each in covered)),
        "placebos": len(placebos),
        "near_zero": int((placebos <= 0.1).sum()),
        "largest_placebo": float(placebos.max(initial=0)),
        "reasons": found.verdict.reasons,
        "missed": [each for own in covered for each in own.index[~own]],
    }


def summarise(table):
    right = table["verdict"] == table["truth"]
    table = table.assign(draws=1, right=right, wrong=~right & (table["verdict"] != "inconclusive"))
    counts = table.groupby("family")[
        ["draws", "right", "wrong", "shares", "covered", "placebos", "near_zero"]
    ].sum()
    counts.loc["all"] = counts.sum()
    print(f"\n{counts.to_string()}\nThe largest placebo is {table['largest_placebo'].max():.2f}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", metavar="KIND", nargs="*", default=["random"])
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=2200)
    parser.add_argument("--workers", type=int, default=-1)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    jobs = (delayed(trial)(kind, seed) for seed, kind in product(seeds, options.kinds))
    rows = []
    for found in Parallel(options.workers, return_as="generator")(jobs):
        print(json.dumps(found), flush=True)
        rows.append(found)
    summarise(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
