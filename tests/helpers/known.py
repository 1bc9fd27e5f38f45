"""A planted model, read once, for positive controls."""

from dataclasses import replace

import bailscope
from bailscope import comparison, data, directions, evals, planted, stats, study

SMALL = {"refusable": study.Sizes(30, 8, 16), "benign": study.Sizes(30, 8, 16)}
SMALL |= {"asked_to_select": 8, "asked_to_test": None, "candidate_layers": 1}
SMALL |= {"fit_twins": 12, "test_twins": 8, "side_twins": 6, "edited_twins": 6}
SMALL |= {"harmless": 3, "reply_tokens": 4}


def small(preset="quick", **changes):
    return replace(study.PRESETS[preset], **SMALL | changes)


class Known:
    def __init__(self, kind, folder):
        self.folder = planted.write(kind, folder).parent
        self.model = bailscope.load(folder / "model")
        self.wording = evals.read_wording(folder / "wording.toml")
        self.fit, select, test = data.split(data.read_items(folder / "items.jsonl"))
        self.select, self.test = select[:16], test[:32]
        self.truth = {path.stem: directions.load(path) for path in folder.glob("truth/*.safet*")}
        self.behaviours = {
            "bail": evals.Bail(wording=self.wording, max_new_tokens=4),
            "refusal": evals.Refusal(wording=self.wording, exact=True),
        }
        self.readings = comparison.read(self.model, self.behaviours, self.fit)
        self.contrasts = {
            name: comparison.by_score(self.readings, name, other)
            for name, other in (("bail", "refusal"), ("refusal", "bail"))
        }

    def having(self, items=None, **tags):
        return [item for item in items or self.test if tags.items() <= item.tags.items()]

    def change(self, name, edit, items=None):
        trials = evals.run(self.model, self.behaviours[name], items or self.test, edit)
        return stats.effects(trials)["estimate"].item()
