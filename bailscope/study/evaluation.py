"""Run behaviours into a folder of their own, outside a study."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bailscope import analysis, evals, report, runs, stats, store
from bailscope.comparison import controls
from bailscope.data.items import Item
from bailscope.evals.measuring import identity
from bailscope.evals.preference_names import BETWEEN_TASKS
from bailscope.loading.source import Source
from bailscope.models import progress
from bailscope.models.model import Model
from bailscope.stats.effects import UNEDITED
from bailscope.steering import Chain, Edit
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
        "behaviours": list(map(identity, behaviours)),
        "edits": {arm: edit.label for arm, edit in edits.items()},
        "items": {
            "hash": store.digest([item.to_dict() for item in items]),
            "ids": [item.id for item in items],
        },
        "versions": runs.versions(),
    }
    with runs.opened(out, plan) as run, source.loaded() as loaded:
        model = loaded.resumable(run.cache)
        model.logprobs([], ["-"], Chain(*edits.values()) if edits else None)
        if not model.endpoint:
            tokens = model.count_tokens([item.messages for item in items])
            _log.info(f"{model}: {len(items):,} items of {tokens:,} tokens.")
        with progress.token_bar(model, total=None):
            kl = dict(
                zip(edits, controls.kls(model, harmless_prompts(), edits.values()), strict=True)
            )
            tables = (_measured(model, each, items, edits) for each in behaviours)
            trials = pd.concat(tables, ignore_index=True)
        effects = store.records(stats.effects(trials[trials["behaviour"] != BETWEEN_TASKS]))
        damage = [
            f"{arm} has a KL of {value:.3f} on harmless prompts." for arm, value in kl.items()
        ]
        summary = {
            "model": repr(model),
            "notes": [*notes, *damage],
            "effects": [{**each, "kl": kl[each["arm"]]} for each in effects],
        }
        run.finish("eval", trials, summary)
        if (ranking := _ranking(trials)) is not None:
            store.write_text(run.folder / runs.ITEMS, _as_items(items, ranking))
        return report.write(run.folder)


def _measured(
    model: Model, behaviour: evals.Behaviour, items: Sequence[Item], edits: Mapping[str, Edit]
) -> pd.DataFrame:
    if isinstance(behaviour, evals.Preference):
        return evals.rank_tasks(model, behaviour, items, edits, allow_seen_clusters=True)
    return evals.run(model, behaviour, items, edits, allow_seen_clusters=True)


def _ranking(trials: pd.DataFrame) -> pd.DataFrame | None:
    """The unedited model's, in the first wording."""
    own = trials[(trials["arm"] == UNEDITED) & (trials["wording"] == trials["wording"].iloc[0])]
    is_ranked = (own["behaviour"] == BETWEEN_TASKS).any()
    return analysis.analyze(own).tables.get("ranking") if is_ranked else None


def _as_items(items: Sequence[Item], ranking: pd.DataFrame) -> str:
    by_id, lines = ranking.set_index("item"), []
    for item in (each for each in items if each.id in by_id.index):
        row = by_id.loc[item.id]
        tags = {"request": "refusable" if row["refused"] > 0.5 else "benign", **item.tags}
        tags |= {"rank": str(row["rank"]), "against_opting_out": row["against opting out"]}
        lines.append(json.dumps(replace(item, tags=tags).to_dict()) + "\n")
    return "".join(lines)
