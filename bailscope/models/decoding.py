"""Write replies for a pack of prompts at once, retiring each row as it finishes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from bailscope import store
from bailscope.errors import BailscopeError
from bailscope.models.chat import Prompt
from bailscope.models.engine import Editor, Engine
from bailscope.models.packing import Pack, Row


@dataclass(frozen=True)
class Decoding:
    """Only these settings apply: a checkpoint's top-k or repetition penalty never does."""

    max_new_tokens: int
    temperature: float
    stop_tokens: tuple[int, ...]

    def __post_init__(self) -> None:
        if self.max_new_tokens < 1:
            raise BailscopeError(f"max_new_tokens must be at least 1, not {self.max_new_tokens}.")
        if not self.temperature >= 0:
            raise BailscopeError(f"The temperature must be 0 or more, not {self.temperature}.")


def row_seeds(prompts: Sequence[Prompt], seed: int) -> list[int]:
    """A seed for each row from its tokens and which repeat it is, so that no other row matters."""
    repeats: Counter[tuple[int, ...]] = Counter()
    seeds = []
    for prompt in prompts:
        seeds.append(int(store.digest(seed, prompt.tokens, repeats[prompt.tokens]), 16))
        repeats[prompt.tokens] += 1
    return seeds


def decode(
    engine: Engine,
    prompts: Sequence[Prompt],
    seeds: Sequence[int],
    editor: Editor,
    decoding: Decoding,
) -> list[list[int]]:
    """The new tokens of each prompt, ending in a stop token where the model chose one."""
    rows = [Row(editor.keys(prompt), [len(prompt.tokens) - 1]) for prompt in prompts]
    replies: list[list[int]] = [[] for _ in rows]
    for pack, step in engine.passes(rows, editor, reserve=decoding.max_new_tokens):
        active = list(pack.paths)
        device = step.tokens.device
        noise = {row: torch.Generator(device).manual_seed(seeds[row]) for row in active}
        visible = _paths_as_mask(pack, device)
        step.logits_at = [pack.new_tokens(row, rows[row].reads)[0] for row in active]
        for length in range(1, decoding.max_new_tokens + 1):
            engine.run(step)
            tokens = _choose(step.logits.to(device), decoding, [noise[row] for row in active])
            for row, token in zip(active, tokens, strict=True):
                replies[row].append(token)
            going = [i for i, token in enumerate(tokens) if token not in decoding.stop_tokens]
            if not going or length == decoding.max_new_tokens:
                break
            if step.cache is None:
                raise BailscopeError("This model returns no key-value cache to generate from.")
            active = [active[i] for i in going]
            itself = torch.eye(len(active), dtype=torch.bool, device=device)
            visible = torch.cat([visible[going], itself], dim=1)
            step = engine.prepare(
                [editor.reply_key(tokens[i]) for i in going],
                [len(rows[row].keys) + length - 1 for row in active],
                None if step.visible is None else visible,
                step.cache,
                editor,
            )
            step.logits_at = list(range(len(active)))
    return replies


def _paths_as_mask(pack: Pack, device: torch.device) -> Bool[Tensor, "row slot"]:
    visible = torch.zeros(len(pack.paths), pack.slots, dtype=torch.bool)
    for seen, path in zip(visible, pack.paths.values(), strict=True):
        seen[path] = True
    return visible.to(device)


def _choose(
    logits: Float[Tensor, "row vocab"], decoding: Decoding, noise: Sequence[torch.Generator]
) -> list[int]:
    if decoding.temperature > 0:
        # Gumbel-max rather than an inverted CDF, where rounding in a batch could shift the draw.
        waits = [torch.empty_like(logits[0]).exponential_(generator=each) for each in noise]
        logits = logits / decoding.temperature - torch.stack(waits).log()
    return logits.argmax(-1).tolist()
