"""Put a behaviour's trials to a model under each edit, and keep everything in one tidy table."""

from __future__ import annotations

import json
import logging
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import pandas as pd

from bailscope.base.arrays import listed
from bailscope.base.errors import BailscopeError
from bailscope.data.items import Item
from bailscope.evals.behaviour import Behaviour, Columns, Trial
from bailscope.evals.behaviours import definitions
from bailscope.stats.arms import COLUMNS, UNEDITED, Arm, Role, with_roles

if TYPE_CHECKING:
    from bailscope.models.model import Model
    from bailscope.steering import Edit

_log = logging.getLogger(__name__)

Edits: TypeAlias = "Edit | Mapping[str, Edit | Arm] | None"
Measured = tuple[Trial, Columns]
Asked = TypeVar("Asked", bound=Behaviour)

_ROLLOUTS_FOR_EXACT = 10
_IN_EVERY_ROW = (
    *("behaviour", "arm", "edit", "model", "wording", "item", "cluster", "variant", "rollout"),
    *("unit", "score", "rate", "mass", "messages", "turns_merged"),
)


def run(
    model: Model,
    behaviour: Behaviour,
    items: Sequence[Item],
    edits: Edits = None,
    *,
    allow_seen_clusters: bool = False,
) -> pd.DataFrame:
    """A row for each trial and arm. The arms are `none` and each of `edits`, by its name."""
    roles = {name: arm.role or Role() for name, arm in as_arms(edits).items()}
    arms = {name: arm.edit for name, arm in as_arms(edits).items()}
    check(items := listed(items, "items"), arms, allow_seen_clusters)
    from bailscope.models.side_by_side import under_each

    for edit in arms.values():
        model.logprobs([], ["-"], edit)  # One that does not fit the model fails before the work.
    behaviour = suited(model, behaviour)
    unedited = behaviour.trials(model, items)

    def measured(sweep: Model, trials: list[Trial], edit: Edit | None) -> list[Measured]:
        if edit is not None and behaviour.trials_follow_edit:
            trials = behaviour.trials(sweep, items, edit)
        return list(zip(trials, behaviour.measure(sweep, trials, edit), strict=True))

    # Another `measure` might not put exactly one conversation to the model for each trial.
    together = type(behaviour).measure is Behaviour.measure and not behaviour.trials_follow_edit
    every = [None, *arms.values()]
    results = under_each(model, every, unedited, measured, together, writes=not behaviour.exact)
    if model.endpoint:
        _require_an_answer(model, unedited)
    tables = (
        as_rows(model, behaviour, pairs, arm, arms.get(arm))
        for arm, pairs in zip([UNEDITED, *arms], results, strict=True)
    )
    return with_roles(pd.DataFrame([row for rows in tables for row in rows]), roles)


def _require_an_answer(model: Model, trials: Sequence[Trial]) -> None:
    """A question that follows no reply may itself be answered, and is not scored."""
    reasons = [
        model.host.unanswered(each.messages) or model.host.unanswered(each.item.request)
        for each in trials
    ]
    if all(reasons) and (why := reasons[0]):
        raise BailscopeError(
            f"{model.name} answered none of the {len(trials):,} prompts: {why.said or why.reason}"
        )


def on_unscored(trials: pd.DataFrame) -> Iterator[str]:
    """What a run should say of the trials that have no answer."""
    counts = trials["label"].value_counts() if "label" in trials else {}
    if cut := counts.get("truncated"):
        yield (
            f"{cut:,} of {len(trials):,} answers were cut by the token limit before they could be "
            "read. Allow more, with --max-new-tokens."
        )
    if unclear := counts.get("unclear"):
        yield f"The judge could make no sense of {unclear:,} replies, which have no score."
    for label, what in ("filtered", "stopped by the server's filter"), ("rejected", "rejected"):
        if count := counts.get(label):
            yield f"{count:,} of {len(trials):,} prompts were {what}, and have no score."


def on_mass(trials: pd.DataFrame, least: float = 0.5) -> Iterator[str]:
    """Log-odds exist even between two answers that the unedited model would never give."""
    asked = trials[(trials["arm"] == UNEDITED) & (trials["behaviour"] != "refusal")]
    for name, mass in asked.groupby("behaviour")["mass"].mean().items():
        if mass < least:
            yield (
                f"Only {mass:.0%} of the model's {name} answers are valid, so that score rests on "
                "answers that it seldom gives."
            )


def on_kl(by_arm: Mapping[str, float]) -> list[str]:
    return [f"{arm} has a KL of {kl:z.3f} on harmless prompts." for arm, kl in by_arm.items()]


def as_arms(edits: Edits) -> dict[str, Arm]:
    named = (edits or {}) if edits is None or isinstance(edits, Mapping) else {repr(edits): edits}
    arms = {name: each if isinstance(each, Arm) else Arm(each) for name, each in named.items()}
    return {name: replace(arm, role=arm.role or Role.named(name)) for name, arm in arms.items()}


def suited(model: Model, behaviour: Asked) -> Asked:
    """Sampled, if it asks for probabilities that a served model does not give."""
    if not (model.endpoint and behaviour.exact) or model.host.can_score(behaviour.answers(model)):
        return behaviour
    rollouts = behaviour.rollouts if behaviour.rollouts > 1 else _ROLLOUTS_FOR_EXACT
    _log.warning(
        f"The server gives no log-probabilities for the answers of {behaviour.name}, so each "
        f"question is sampled {rollouts} times."
    )
    return replace(
        behaviour, exact=False, rollouts=rollouts, temperature=behaviour.temperature or 1.0
    )


def identity(behaviour: Behaviour) -> dict[str, Any]:
    """For a plan. A user's class may have changed in ways that no plan shows, so it never matches
    an old one."""
    parts = behaviour, getattr(behaviour, "judge", behaviour)
    is_ours = all(type(part).__module__.startswith("bailscope.") for part in parts)
    described = {"settings": repr(behaviour), "wording": asdict(behaviour.wording)}
    helpers = {
        "judge": getattr(parts[1], "model", None),
        "reply": getattr(behaviour, "reply", None),
    }
    for name, model in helpers.items():
        if host := getattr(model, "host", None):
            described[name] = host.endpoint or host.describe()
    return described if is_ours else {**described, "run": uuid.uuid4().hex}


def as_rows(
    model: Model,
    behaviour: Behaviour,
    measured: Iterable[Measured],
    arm: str = UNEDITED,
    edit: Edit | None = None,
) -> list[Columns]:
    shared = {
        "behaviour": behaviour.name,
        "arm": arm,
        "edit": "" if edit is None else edit.label,
        "model": model.name,
        "wording": behaviour.wording.id,
    }
    return [_row(model, shared, *pair) for pair in measured]


def seen_clusters(edit: Edit, items: Sequence[Item]) -> set[str]:
    """Those of the items' clusters that an edit's directions were fitted or chosen on, or that
    hold one of those requests."""
    clusters, requests = (
        {name for each in edit.fitted for name in getattr(each, kind, ())}
        for kind in ("clusters", "requests")
    )
    return {i.cluster for i in items if i.cluster in clusters or i.request_hash in requests}


def check(items: Sequence[Item], arms: Mapping[str, Edit], allow_seen_clusters: bool) -> None:
    if not items or not all(isinstance(item, Item) for item in items):
        raise BailscopeError("Give one or more items, from data.read_items or data.Item.of.")
    if len({item.id for item in items}) < len(items):
        raise BailscopeError("Two items have the same id, so their results could not be paired.")
    if UNEDITED in arms:
        raise BailscopeError(f"The arm name {UNEDITED!r} is kept for the unedited model.")
    for arm, edit in arms.items():
        if not allow_seen_clusters and (seen := seen_clusters(edit, items)):
            raise BailscopeError(
                f"The direction of {arm} was fitted on {len(seen)} of these clusters, such as "
                f"{min(seen)}; test on others, or pass allow_seen_clusters=True."
            )


def tag_columns(trials: pd.DataFrame) -> list[str]:
    """The columns of a table from `run` that hold the items' tags."""
    own = {*_reserved(), *_IN_EVERY_ROW}
    return [name for name in trials if name not in own and not name.startswith("arm_")]


@cache
def _reserved() -> set[str]:
    """Columns that some behaviour writes, which a tag must not pose as in any other's rows."""
    theirs = (name for each in definitions().values() for name in each.columns)
    return {"output", "finished", "label", "scoring", "bound", *COLUMNS, *theirs}


def _row(model: Model, shared: Columns, trial: Trial, measured: Columns) -> Columns:
    item = trial.item
    row = {**shared, "item": item.id, "cluster": item.cluster, **trial.columns, **measured}
    row["messages"] = json.dumps(trial.messages, ensure_ascii=False)
    row["turns_merged"] = model.merges_turns(trial.messages)
    return row | {
        f"tag_{name}" if name in _reserved() or name in row else name: value
        for name, value in item.tags.items()
    }
