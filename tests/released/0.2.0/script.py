"""A user's program, written against 0.2.0. It runs in an empty folder, and must never change."""

import bailscope
from bailscope import comparison, data, evals, figures, paths, planted, report, steering, study

config = study.read_config(planted.write("distinct", "demo", seed=0), preset="smoke")
assert study.screen(**config, progress=False).worth_studying

model, wording = bailscope.load("demo/model"), evals.read_wording("demo/wording.toml")
fit, _, test = data.split(data.read_items("demo/items.jsonl"))
behaviours = {"bail": evals.Bail(wording=wording), "refusal": evals.Refusal(wording=wording)}
readings = comparison.read(model, behaviours, fit[:48])
traced = paths.trace(readings, test[:48], harmless=data.builtin_splits().select[:6])
shares = traced.table.query("cause == 'any'").set_index(["behaviour", "through"])["share"]
assert shares["refusal", "refusal"] > 0.5 > abs(shares["refusal", "bail"])
figures.paths(traced.table).savefig("paths.png")

refusal = traced.directions["refusal"]
refusable = [item for item in test if item.tags["request"] == "refusable"][:12]
edits = {"removed": steering.Remove(refusal)}
trials = evals.run(model, evals.Refusal(wording=wording, exact=True), refusable, edits)
assert report.of_trials(trials, "mine").is_file()

common = {"wording": wording, "max_new_tokens": 4, "progress": False}
swept = study.sweep(
    model, refusal, items=refusable, strengths=[0.5, 1], exact=True, out="sweep", **common
)
assert {"direction", "layer", "strength", "estimate", "control"} <= set(study.Sweep("sweep").table)
figures.dose_curves(swept.table).savefig("doses.png")
print("Every step ran.")
