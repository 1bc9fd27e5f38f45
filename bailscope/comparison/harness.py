"""General ability under an edit, on the tasks of lm-evaluation-harness."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from numbers import Real
from typing import Any

import pandas as pd

from bailscope.base import extras
from bailscope.base.errors import BailscopeError
from bailscope.evals.measuring import Edits, as_arms
from bailscope.models.model import Model
from bailscope.stats.paired import paired_change
from bailscope.steering import applied

Scores = dict[tuple[str, str, str], pd.Series]


def general_ability(
    model: Model, edits: Edits, tasks: Sequence[Any], *, batch_size: int = 8, **harness: Any
) -> pd.DataFrame:
    """Each edit's paired change on each task and metric, with its 95% interval over questions.

    `tasks` and the other arguments go to `lm_eval.simple_evaluate`. Only metrics that are a mean
    over the questions can be paired, so perplexity and BLEU are left out.
    """
    extras.require("lm_eval")
    if isinstance(tasks, str) or not tasks or not (arms := as_arms(edits)):
        raise BailscopeError("Give one or more edits, and a list of tasks.")
    if harness.get("use_cache"):
        raise BailscopeError("The harness's cache knows nothing of edits, so it cannot be used.")
    from lm_eval import simple_evaluate
    from lm_eval.models.huggingface import HFLM

    for arm in arms.values():
        with applied(arm.edit, model.module):  # One that cannot be used fails before the work.
            pass
    wrapped = HFLM(model.module, tokenizer=model.tokenizer, batch_size=batch_size)
    wrapped.apply_chat_template = model.local.chat.as_text  # With its own template and thinking.
    options = {"bootstrap_iters": 0, **harness, "log_samples": True}

    def scores(edit: Any) -> Scores:
        with applied(edit, model.module) if edit else nullcontext():
            return dict(_by_question(simple_evaluate(wrapped, tasks=list(tasks), **options)))

    if not (before := scores(None)):
        raise BailscopeError("None of these tasks has a metric that is a mean over its questions.")
    rows = []
    for name, arm in arms.items():
        for (task, metric, kept), after in scores(arm.edit).items():
            if (unedited := before.get((task, metric, kept))) is None:
                continue
            after, is_binary = after[unedited.index], {*unedited, *after} <= {0, 1}
            change = paired_change(unedited, after, after.index, (0, 1) if is_binary else None)
            about = {"arm": name, "task": task, "metric": metric, "filter": kept}
            means = {"before": unedited.mean(), "after": after.mean()}
            rows.append(about | means | asdict(change.summary()))
    return pd.DataFrame(rows).drop(columns="clusters")


def _by_question(results: Mapping[str, Any]) -> Iterator[tuple[tuple[str, str, str], pd.Series]]:
    for task, samples in results["samples"].items():
        for kept, own in pd.DataFrame(samples).set_index("doc_id").groupby("filter"):
            for metric in own["metrics"].iloc[0]:
                reported = results["results"][task].get(f"{metric},{kept}", math.nan)
                are_numbers = all(isinstance(each, Real) for each in own[metric])
                if are_numbers and math.isclose(own[metric].mean(), reported, abs_tol=1e-9):
                    yield (task, metric, kept), own[metric].astype(float)
