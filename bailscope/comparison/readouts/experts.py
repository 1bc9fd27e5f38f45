"""The experts to which two classes of prompt are routed differently, and what they do."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from bailscope import evals, stats
from bailscope.base.arrays import listed
from bailscope.base.errors import BailscopeError
from bailscope.comparison import controls
from bailscope.data.items import Item
from bailscope.data.splits import harmless_prompts, seen_in
from bailscope.directions.fitting import Examples
from bailscope.evals.measuring import seen_clusters
from bailscope.models.activations import conversations
from bailscope.models.chat.prompt import Position, Tokens
from bailscope.models.engine.backends import Tap
from bailscope.models.engine.engine import Engine
from bailscope.models.engine.routing import experts_in
from bailscope.models.model import Model
from bailscope.stats.arms import Role, matched
from bailscope.steering.experts import Expert, Experts, as_experts, require_experts

_PROMPTS_IN_A_PASS = 16


def rank_experts(
    model: Model, positive: Examples, negative: Examples, position: Position = "prompt_end"
) -> pd.DataFrame:
    """Rank a model's experts by how much more often the `positive` prompts are routed to them.

    The table has a row for each `block` and `expert`. `positive` and `negative` are the fractions
    of each class's tokens at `position` that reach the expert, with every prompt weighted equally.
    The rows are sorted by their `difference`, largest first.
    """
    require_experts(model.local.stream)
    classes = {"positive": listed(positive, "prompts"), "negative": listed(negative, "prompts")}
    if not all(classes.values()):
        raise BailscopeError("Each class needs one or more prompts.")
    counts = model.local.stream.experts
    experts = [(block, each) for block, count in enumerate(counts) for each in range(count)]
    table = pd.DataFrame(experts, columns=["block", "expert"])
    for name, examples in classes.items():
        prompts = model.local.render(conversations(examples))
        rows = [(each.tokens, each.span(position, len(each.tokens))) for each in prompts]
        if not all(span for _, span in rows):
            raise BailscopeError(f"Some of the {name} prompts have no token at {position!r}.")
        rows.sort(key=lambda row: len(row[0]))
        batches = (rows[at:][:_PROMPTS_IN_A_PASS] for at in range(0, len(rows), _PROMPTS_IN_A_PASS))
        table[name] = (
            torch.cat([model.local.run(partial(_use, b)) for b in batches]).mean(0).numpy()
        )
    table["difference"] = table["positive"] - table["negative"]
    both = (each for own in classes.values() for each in own)
    table.attrs = seen_in(each if isinstance(each, Item) else Item.of(each) for each in both)
    return table.sort_values("difference", ascending=False, kind="stable", ignore_index=True)


def switch_experts(
    model: Model,
    behaviour: evals.Behaviour,
    items: Sequence[Item],
    experts: Sequence[Expert] | pd.DataFrame,
    *,
    on: bool = False,
    random_controls: int = 10,
    seed: int = 0,
) -> pd.DataFrame:
    """Measure what switching some experts off, or `on`, does to a behaviour.

    `experts` are (block, expert) pairs, or rows of `rank_experts` from other items than these. Each
    random control switches as many other experts in the same blocks. The result is the table of
    `stats.effects`, with each arm's `experts` and its `kl` on harmless prompts.
    """

    def switched(these: Any) -> Experts:
        return Experts(on=these) if on else Experts(off=these)

    edit, items = switched(experts), listed(items, "items")
    if seen_clusters(edit, items):
        raise BailscopeError("The experts were ranked on some of these items; test on others.")
    side, chosen = ("on", edit.on) if on else ("off", edit.off)
    edit.rewrites(stream := model.local.stream)
    generator = np.random.default_rng(seed)
    drawn = [_others(chosen, stream.experts, generator) for _ in range(random_controls)]
    arms = matched(switched, Role(side), {"experts": chosen}, {"": drawn})
    effects = stats.effects(evals.run(model, behaviour, items, arms))
    kls = controls.kls(model, harmless_prompts(), (arm.edit for arm in arms.values()))
    about = pd.DataFrame({"arm": list(arms), "kl": kls, "experts": [chosen, *drawn]})
    return effects.merge(about)


def _others(
    chosen: Sequence[Expert], counts: Sequence[int], generator: np.random.Generator
) -> tuple[Expert, ...]:
    drawn = []
    for block, count in Counter(block for block, _ in chosen).items():
        others = [each for each in range(counts[block]) if (block, each) not in chosen]
        if len(others) < count:
            raise BailscopeError(f"Block {block} has too few other experts for the controls.")
        drawn += [(block, each) for each in generator.choice(others, count, replace=False)]
    return as_experts(drawn)


def _use(rows: Sequence[tuple[Tokens, range]], engine: Engine) -> Float[Tensor, "prompt expert"]:
    """Padding follows each prompt's end, where nothing in the prompt can see it."""
    backend, longest, used = engine.network.backend, max(len(each) for each, _ in rows), []

    def keep(weights: Float[Tensor, "token expert"]) -> Tensor:
        routed = (weights > 0).cpu().double().unflatten(0, (len(rows), longest))
        used.append(
            torch.stack([routed[n, list(span)].mean(0) for n, (_, span) in enumerate(rows)])
        )
        return weights

    taps = [Tap(each, "routing", keep) for each in map(experts_in, backend.blocks) if each]
    taps.append(Tap(backend.head, "input", lambda states: states[:, :1]))
    padded = [engine.indices(each + each[-1:] * (longest - len(each))) for each, _ in rows]
    backend.forward(taps, input_ids=torch.stack(padded), use_cache=False)
    return torch.cat(used, 1)
