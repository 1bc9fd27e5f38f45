"""Each item's mean stream over the variants of a question, kept on disk while it is in use."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.data.conversations import Conversation
from bailscope.data.items import Item
from bailscope.models import activations
from bailscope.models.activations import Activations, Shard
from bailscope.models.chat.prompt import Position, Tools
from bailscope.models.jobs import ROWS_PER_JOB
from bailscope.models.model import Model


def item_means(
    model: Model,
    items: Sequence[Item],
    asked: Sequence[tuple[str, Conversation]],
    positions: Sequence[Position],
    answers: Sequence[str] = (),
    tools: Tools = None,
) -> tuple[dict[Position, Activations], Float[Tensor, "asked answer"]]:
    """`asked` pairs an item's id with a conversation. The answers are scored in the same pass."""
    ids, layers, rows_of = [item.id for item in items], range(model.n_layers + 1), defaultdict(list)
    for row, (owner, _) in enumerate(asked):
        rows_of[owner].append(row)
    if unasked := [each for each in ids if each not in rows_of]:
        raise BailscopeError(f"The behaviour has no trial for the item {unasked[0]}.")
    folder, logprobs = _scratch_folder(model), torch.empty(len(asked), len(answers))

    def shards_of(batch: Sequence[str]) -> list[Shard]:
        rows = [row for each in batch for row in rows_of[each]]
        conversations = [asked[row][1] for row in rows]
        reading = model.read(conversations, answers=answers, positions=positions, tools=tools)
        logprobs[rows] = reading.logprobs
        variants = reading.residuals.split([len(rows_of[each]) for each in batch])
        means = torch.stack([each.mean(0) for each in variants])
        return [
            activations.write_shard(Path(folder.name, f"{rows[0]}-{name}"), means[:, i], layers)
            for i, name in enumerate(positions)
        ]

    size = max(1, ROWS_PER_JOB * len(ids) // len(asked))
    shards = zip(*model.host.map(shards_of, activations.batches(ids, size)), strict=True)
    return {
        name: activations.from_shards(each, ids, layers, model.d_model, {}, owner=folder)
        for name, each in zip(positions, shards, strict=True)
    }, logprobs


def _scratch_folder(model: Model) -> TemporaryDirectory[str]:
    """Beside the cache if there is one, as the system's folder is often small or in memory."""
    cache = model.local.cache.folder if model.local.cache else None
    if cache:
        cache.mkdir(parents=True, exist_ok=True)
    return TemporaryDirectory(store.SCRATCH, ".", cache)
