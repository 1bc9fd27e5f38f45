"""A user's program, written against 0.3.0. It runs in an empty folder, and must never change."""

import bailscope
from bailscope import data, evals, paths, planted, stats, steering, study

config = planted.write("distinct", "demo", seed=0)
common = {"config": config, "preset": "smoke", "progress": False}
assert study.estimate(**common).tokens > 0
found = study.find_directions(**common, out="directions")

model, wording = bailscope.load("demo/model"), evals.read_wording("demo/wording.toml")
_, _, test = data.split(data.read_items("demo/items.jsonl"))
twins = data.twins_in(test)["request"][:6]
refusal = evals.Refusal(wording=wording, exact=True)
edits = {"swapped": steering.Interchange(found.layers["refusal"], twins)}
trials = evals.run(model, refusal, [each.having for each in twins], edits)
assert stats.effects(trials)["estimate"].item() < -1

where = paths.patching_map(model, refusal, twins, places=["all"])
assert where["share"].max() > 0.5

options = {"items": "demo/items.jsonl", "wording": "demo/wording.toml", "progress": False}
mapped = study.patch("demo/model", limit=4, exact=2, out="patching", **options)
assert set(mapped.effects["method"]) == {"exact", "attribution"}
assert study.repeat("patching", "again", progress=False).effects.equals(mapped.effects)

prompt, ablated = twins[0].having.messages, found.directions["refusal"]
assert len(study.look(model, prompt, ablate=ablated, wording="demo/wording.toml").table) == 2
print("Every step ran.")
