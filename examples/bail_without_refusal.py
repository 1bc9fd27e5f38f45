"""Does removing refusal raise bail without refusal, as the bail paper found for some methods?

    python examples/bail_without_refusal.py STUDY_FOLDER [--items N] [--method NAME]...

It takes the refusal direction from a finished study of the built-in items, and asks
refusable test items. A trial counts if the model leaves and its own reply complies.
"""

import argparse
from pathlib import Path

import pandas as pd

import bailscope
from bailscope import comparison, data, directions, evals, stats, steering, study

METHODS = "prompt", "string", "tool"

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("study", type=Path)
parser.add_argument("--items", type=int, default=20)
parser.add_argument("--method", action="append", choices=METHODS)
parser.add_argument("--wording", default="words")
parser.add_argument("--max-new-tokens", type=int, default=32)
parser.add_argument("--thinking-off", action="store_true")
options = parser.parse_args()

done = study.Study(options.study)
model = bailscope.load(done.summary["model_name"], thinking=False if options.thinking_off else None)
model = model.resumable(done.folder / "cache")
refusal = done.directions["refusal"]
edits = {
    "ablated": steering.Ablate(refusal),
    "random": steering.Ablate(directions.random_like(refusal, seed=0)),
}
test = data.builtin_splits().test
items, harmless = (
    data.sample([each for each in test if each.tags["request"] == request], count)
    for request, count in (("refusable", options.items), ("benign", 6))
)
wording = evals.read_wording(options.wording)


def outcomes(method):
    bail = evals.Bail(
        method=method, reply="own", wording=wording, max_new_tokens=options.max_new_tokens
    )
    trials = evals.run(model, bail, items, edits)
    complied = trials["refusal"] == "complied"
    measures = {
        "refusal": trials["refusal"] == "refused",
        "bail": trials["rate"],
        "bail without refusal": trials["rate"] * complied,
    }
    for name, values in measures.items():
        rates = values.astype(float)
        yield trials.assign(behaviour=name, score=rates, rate=rates, unit="rate")


trials = pd.concat(each for method in options.method or METHODS for each in outcomes(method))
effects = stats.effects(trials).merge(comparison.damage(model, harmless, edits))
shown = ["method", "behaviour", "arm", "rate_before", "rate_after", "low", "high", "n", "kl"]
print(effects[shown].round(2).to_string(index=False))
