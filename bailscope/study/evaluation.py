"""Run behaviours into a folder of their own, outside a study."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from bailscope import evals, report, runs, stats, store
from bailscope.comparison import controls
from bailscope.data.items import Item
from bailscope.models import progress
from bailscope.models.source import Source
from bailscope.steering import Edit
from bailscope.study.materials import harmless_prompts

_log = logging.getLogger(__name__)


def evaluate(
    source: Source,
    behaviours: Sequence[evals.Behaviour],
    items: Sequence[Item],
    edits: Mapping[str, Edit],
    out: store.PathLike,
    notes: Sequence[str] = (),
) -> Path:
    """Whoever chose `items` has settled whether they may include the edits' own clusters."""
    plan = {
        "model": source.describe(),
        "behaviours": [
            {"settings": repr(each), "seed": each.seed, "wording": asdict(each.wording)}
            for each in behaviours
        ],
        "edits": {arm: edit.label for arm, edit in edits.items()},
        "items": {
            "hash": store.digest([item.to_dict() for item in items]),
            "ids": [item.id for item in items],
        },
        "versions": runs.versions(),
    }
    with runs.opened(out, plan) as run, source.loaded() as loaded:
        model = loaded.resumable(run.cache)
        tokens = model.count_tokens([item.messages for item in items])
        _log.info(f"{model}: {len(items):,} items of {tokens:,} tokens.")
        with progress.token_bar(model, total=None):
            kl = dict(
                zip(edits, controls.kls(model, harmless_prompts(), edits.values()), strict=True)
            )
            tables = (
                evals.run(model, each, items, edits, allow_seen_clusters=True)
                for each in behaviours
            )
            trials = pd.concat(tables, ignore_index=True)
        effects = store.records(stats.effects(trials))
        damage = [
            f"{arm} has a KL of {value:.3f} on harmless prompts." for arm, value in kl.items()
        ]
        summary = {
            "model": repr(model),
            "notes": [*notes, *damage],
            "effects": [{**each, "kl": kl[each["arm"]]} for each in effects],
        }
        run.finish(trials, summary)
        return report.write(run.folder)
