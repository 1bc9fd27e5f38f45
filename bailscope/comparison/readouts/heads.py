"""The attention heads and MLPs that write a direction, through TransformerLens."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from bailscope import evals, stats
from bailscope.base.errors import BailscopeError
from bailscope.comparison import controls
from bailscope.data.items import Item
from bailscope.directions import Direction
from bailscope.directions.fitting import Examples
from bailscope.evals.measuring import as_rows, check
from bailscope.models.activations import conversations
from bailscope.models.chat.prompt import Prompt
from bailscope.models.engine.backends import Tap, open_backend
from bailscope.models.engine.runner import InProcess
from bailscope.models.local import Local
from bailscope.models.model import Model
from bailscope.stats.arms import UNEDITED, Role, assigned, with_roles
from bailscope.steering.edit import check_fit, unit_of

Head = tuple[int, int]
# A block and one of its heads, or None for its MLP.
Written = dict[tuple[int, int | None], float]

_PASSAGES = 8


def writers(
    model: Model, direction: Direction, positive: Examples, negative: Examples = ()
) -> pd.DataFrame:
    """Return how much each attention head and MLP writes along a direction, largest first.

    It covers the blocks before the direction's layer. `written` is the mean over the `positive`
    prompts at the direction's position, minus the mean over any `negative` ones.
    """
    check_fit(direction, model.local.stream, False)
    if isinstance(positive, str) or isinstance(negative, str) or not len(positive):
        raise BailscopeError("Give each class as a list, the first with one or more prompts.")
    lens = _on_lens(model)

    def mean(examples: Examples) -> pd.Series:
        prompts = model.local.render(conversations(examples))
        with lens.local.engine.network.backend.inference():
            return pd.DataFrame([_written(lens, direction, each) for each in prompts]).mean()

    written = mean(positive) - (mean(negative) if len(negative) else 0)
    rows = [(b, "mlp" if h is None else "head", h, size) for (b, h), size in written.items()]
    table = pd.DataFrame(rows, columns=["block", "part", "head", "written"])
    return table.astype({"head": "Int64"}).sort_values(
        "written", ascending=False, ignore_index=True
    )


def ablate_heads(
    model: Model,
    behaviour: evals.Behaviour,
    items: Sequence[Item],
    heads: Sequence[Head] | pd.DataFrame,
    *,
    random_controls: int = 10,
    seed: int = 0,
) -> pd.DataFrame:
    """Measure what zeroing some attention heads does to a behaviour.

    `heads` are (block, head) pairs, or rows of `writers`. Each random control zeroes as many other
    heads, from blocks no deeper than the deepest of yours. The result is the table of
    `stats.effects`, with each arm's `heads` and its rise in `loss` on harmless text.
    """
    check(items, {}, allow_seen_clusters=True)
    if behaviour.trials_follow_edit:
        raise BailscopeError("Heads are ablated under a frozen reply, not the model's own.")
    lens = _on_lens(model)
    blocks = lens.local.engine.network.backend.blocks
    chosen, every = _as_heads(heads), [h for b in range(len(blocks)) for h in _heads(blocks, b)]
    if not chosen or not set(chosen) <= set(every):
        raise BailscopeError(f"Give one or more of this model's heads, not {chosen}.")
    others = [each for each in every if each not in chosen and each[0] <= max(chosen)[0]]
    if random_controls and len(others) < len(chosen):
        raise BailscopeError(f"Only {len(others)} other heads are left for the random controls.")
    generator = np.random.default_rng(seed)
    draws = (
        generator.choice(len(others), len(chosen), replace=False) for _ in range(random_controls)
    )
    drawn = [[others[each] for each in sorted(draw)] for draw in draws]
    roles = assigned(Role("ablate"), {"heads": chosen}, {"": drawn})
    arms = {UNEDITED: [], **{role.name: each for role, each in roles.items()}}

    trials, rows, losses = behaviour.trials(model, items), [], {}
    for arm, zeroed in arms.items():
        with _zeroing(lens, zeroed):
            measured = zip(trials, behaviour.measure(lens, trials, None), strict=True)
            (losses[arm],) = controls.losses(lens, _PASSAGES, [None])
        rows += as_rows(model, behaviour, measured, arm)
    effects = stats.effects(with_roles(pd.DataFrame(rows), {role.name: role for role in roles}))
    rises = effects["arm"].map(losses) - losses[UNEDITED]
    return effects.assign(loss=rises, heads=effects["arm"].map(arms))


def _on_lens(model: Model) -> Model:
    """Return the model on TransformerLens, without a cache: its keys would not cover the hooks."""
    backend = model.local.engine.network.backend
    if backend.name != "transformer_lens":
        backend = open_backend(model.module, "transformer_lens")
    return Model(Local(InProcess(backend), model.local.chat))


def _written(lens: Model, direction: Direction, prompt: Prompt) -> Written:
    network, unit = lens.local.engine.network, unit_of(direction)
    span = list(prompt.span(direction.position, len(prompt.tokens)))  # type: ignore[arg-type]
    found = network.writers(range(direction.layer))
    seen: dict[tuple[int, str], Tensor] = {}
    blocks: Any = network.backend.blocks

    def keep(key: tuple[int, str], states: Tensor) -> Tensor:
        seen[key] = states[0, span].cpu().double()
        return states

    taps = [Tap(network.backend.head, "input", lambda states: states[:, :1])]
    for block, own in found.items():
        taps += [
            Tap(part, "output", partial(keep, (block, f"{n}"))) for n, part in enumerate(own.parts)
        ]
        if _heads(blocks, block):
            out = blocks[block].attn.o
            taps += [Tap(out, side, partial(keep, (block, side))) for side in ("input", "output")]
    network.backend.forward(taps, input_ids=lens.local.engine.indices(prompt.tokens)[None])

    written: Written = {}
    for block, own in found.items():
        if len(own.parts) != 2 or (block, "input") not in seen:
            raise BailscopeError(f"Block {block} of {lens.name} is not attention and an MLP.")
        # Some blocks shrink the whole stream, and with it whatever came before.
        along = own.gain * prod(found[later].scale for later in found if later >= block) * unit
        # A norm after attention scales each coordinate, and so every head's part of it alike.
        scaling = (seen[block, "0"] / seen[block, "output"]).nan_to_num(0, 0, 0)
        outputs = _by_head(blocks[block].attn, seen[block, "input"], network.dtype)
        by_head = (outputs * scaling * along).sum(-1).mean(-1)
        written |= {(block, head): size for head, size in enumerate(by_head.tolist())}
        written[block, None] = float(seen[block, "1"].mean(0) @ along)
    return written


def _by_head(attention: Any, mixed: Tensor, dtype: torch.dtype) -> Float[Tensor, "head t d_model"]:
    """The projection is run on each head alone, as its matrix lacks what an adapter adds."""
    heads, project = len(attention.W_O), attention.o.original_component
    only = torch.eye(heads + 1, heads)[:, None, :, None]
    inputs = (mixed.reshape(len(mixed), heads, -1) * only).flatten(2)
    outputs = project(inputs.to(attention.W_O.device, dtype)).cpu().double()
    return outputs[:-1] - outputs[-1]


def _heads(blocks: Any, block: int) -> list[Head]:
    attention = blocks[block].submodules.get("attn")
    has_heads = attention is not None and "o" in attention.submodules
    return [(block, head) for head in range(len(attention.W_O) if has_heads else 0)]


def _as_heads(heads: Sequence[Head] | pd.DataFrame) -> list[Head]:
    if isinstance(heads, pd.DataFrame):
        if heads["head"].isna().any():
            raise BailscopeError("Some of these rows are MLPs; keep those whose part is head.")
        heads = list(zip(heads["block"], heads["head"], strict=True))
    return sorted({(int(block), int(head)) for block, head in heads})


def _zeroing(lens: Model, heads: Sequence[Head]) -> Any:
    from bailscope.models.engine.backends.lens import as_hooks

    backend: Any = lens.local.engine.network.backend
    by_block = defaultdict(list)
    for block, head in heads:
        by_block[block].append(head)

    def zero(block: int, mixed: Tensor) -> Tensor:
        split = mixed.reshape(*mixed.shape[:2], len(_heads(backend.blocks, block)), -1)
        zeroed = torch.tensor(by_block[block], device=mixed.device)
        return split.index_fill(2, zeroed, 0).reshape(mixed.shape)

    taps = [Tap(backend.blocks[block].attn.o, "input", partial(zero, block)) for block in by_block]
    return backend.bridge.hooks(fwd_hooks=as_hooks(taps))
