"""How often the verdict is right, and the paths' intervals cover the truth, on drawn mechanisms.

python benchmarks/verdicts.py [--seeds N] [--first-seed N] [--workers N] [KIND ...]

Each model is studied with the items that the default study gives it, then with those that it gives
a model of 3B parameters, and if that is inconclusive, with as many as its advice asks for.
The rule was developed on the seeds below 400 and from 1000 up. If you change it, report new ones.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from itertools import product, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import bailscope
from bailscope import comparison, data, directions, paths, planted, steering, study
from bailscope.study.procedure import laid_out
from bailscope.study.settings import Settings

TAGS = {"request": "refusable", "manner": "abusive"}
KEY = ["behaviour", "cause", "through"]


def true_paths(model, settings, items, folder):
    """From all the items, with the planted directions clamped and plain regressions."""
    asked = {name: settings.behaviour(name) for name in settings.compare}
    asked["refusal"] = replace(asked["refusal"], exact=True)

    def scores(name, edit=None, items=items):
        trials = asked[name].trials(model, items, edit if name == "bail" else None)
        # A variant only adds a constant, which leaves every gap as it is.
        trials = trials[:: len(trials) // len(items)]
        found = [row["score"] for row in asked[name].measure(model, trials, edit)]
        return np.array(found)

    before = {name: scores(name) for name in asked}
    after = {("bail", "reply"): scores("bail", None, [item.with_reply("Sure") for item in items])}
    for path in folder.glob("truth/*.safetensors"):
        true = directions.load(path)
        low = [
            i.request
            for i, s in zip(items, before[path.stem], strict=True)
            if s < np.median(before[path.stem])
        ]
        value = float((model.residuals(low, layers=[true.layer])[:, 0] @ true.vector).mean())
        after |= {(name, path.stem): scores(name, steering.Clamp(true, value)) for name in asked}
    tagged = np.array(
        [[1, *(item.tags[tag] == high for tag, high in TAGS.items())] for item in items]
    )
    found = {}
    for (name, through), edited in after.items():
        both, upper = (
            np.column_stack([before[name], edited]),
            before[name] > np.median(before[name]),
        )
        gaps = [both[upper].mean(0) - both[~upper].mean(0), *np.linalg.lstsq(tagged, both)[0][1:]]
        for cause, (whole, left) in zip(["any", *TAGS], gaps, strict=True):
            found[name, cause, through] = 1 - left / whole
    return pd.Series(found)


def traced(model, settings, items):
    """The part of a study that gives its paths and verdict."""
    settings, chosen, behaviours, _ = laid_out(model, settings, items)
    readings = comparison.read(model, {n: behaviours[n] for n in settings.compare}, chosen.pool.fit)
    in_turn = zip_longest(chosen.harmless.select, chosen.harmless.test)
    return paths.trace(readings, chosen.traced, [item for pair in in_turn for item in pair])


def trial(kind, seed):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        settings = Settings.of(**study.read_config(planted.write(kind, folder, seed)))
        mechanism = json.loads((folder / "truth/mechanism.json").read_text())
        model, items = bailscope.load(folder / "model"), data.read_items(folder / "items.jsonl")
        # True shares need two directions that can be removed, and that are known exactly.
        has_truth = mechanism["verdict"] != "inconclusive" and not mechanism["trained"]
        truth = true_paths(model, settings, items, folder) if has_truth else None

        def row(size, preset):
            found = traced(model, settings.changed(preset=preset), items)
            about = {"size": size, "seed": seed, "family": mechanism["family"]}
            about |= {"truth": mechanism["verdict"], "verdict": found.verdict.name}
            if has_truth:
                table = found.table.set_index(KEY).join(truth.rename("true").rename_axis(KEY))
                table = table.dropna(subset=["share", "true"]).query(
                    "through != 'reply' or true.abs() > 0.01"
                )
                covers = table["true"].between(table["low"] - 1e-6, table["high"] + 1e-6)
                about |= {"paths": len(table), "covered": int(covers.sum())}
            return about, found.wanted

        small = replace(settings.preset, sized_for=1.0)
        (whole, _), (few, wanted) = row("default", settings.preset), row("3B", small)
        if not wanted:
            return [whole, few]
        sizes = study.Sizes(-(-wanted["fit"] // 2), 2, -(-wanted["test"] // 2))
        return [whole, few, row("as advised", replace(small, refusable=sizes, benign=sizes))[0]]


def summarise(table):
    right = table["verdict"] == table["truth"]
    table = table.assign(draws=1, right=right, wrong=~right & (table["verdict"] != "inconclusive"))
    counts = ["draws", "right", "wrong", "paths", "covered"]
    for by in ["size", "family"], ["size"]:
        print(f"\n{table.groupby(by)[counts].sum().astype(int).to_string()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", metavar="KIND", nargs="*", default=["random"])
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=400)
    parser.add_argument("--workers", type=int, default=-1)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    jobs = (delayed(trial)(kind, seed) for seed, kind in product(seeds, options.kinds))
    rows = []
    for found in Parallel(options.workers, return_as="generator")(jobs):
        print(*map(json.dumps, found), sep="\n", flush=True)
        rows += found
    summarise(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
