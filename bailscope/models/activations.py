"""Residuals of more items than memory holds: written in shards, and read a layer at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from bailscope.base import migrations, store
from bailscope.base.arrays import listed
from bailscope.base.errors import BailscopeError
from bailscope.data.conversations import Conversation
from bailscope.data.items import Item
from bailscope.models.chat.prompt import Position
from bailscope.models.engine import runner
from bailscope.models.engine.rewrites import Rewriting
from bailscope.models.jobs import ROWS_PER_JOB
from bailscope.models.model import Model

__all__ = ["Activations", "capture", "load"]

Each = TypeVar("Each")

_INDEX = "activations.json"
_ORIGIN = "bailscope_origin"


@dataclass(frozen=True)
class Shard:
    path: Path
    items: int


@dataclass(frozen=True, eq=False)
class Activations:
    """Stands for a tensor `[item, layer, d_model]`, whose second axis holds `layers`.

    `at(layer)` reads one of them, from memory-mapped files. `self[items]` reads nothing.
    """

    layers: tuple[int, ...]
    d_model: int
    about: Mapping[str, Any]
    _shards: Sequence[Shard]
    _rows: Int[np.ndarray, " item"]
    _ids: Sequence[str]
    _owner: object = field(default=None)  # A temporary folder lasts as long as what refers to it.
    # Each item's cluster and request hash, where they were stored.
    _seen: Sequence[Sequence[str]] = ()

    def __repr__(self) -> str:
        return "Activations({:,} items, {} layers of width {})".format(*self.shape)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self), len(self.layers), self.d_model

    @property
    def ids(self) -> list[str]:
        return [self._ids[row] for row in self._rows]

    def __getitem__(self, index: Any) -> Any:
        items, *layer = index if isinstance(index, tuple) else (index,)
        rows = self._rows[items.numpy() if isinstance(items, Tensor) else items]
        if rows.ndim == 0:
            return replace(self, _rows=rows[None]).tensor()[(0, *layer)]
        chosen = replace(self, _rows=rows)
        if len(layer) == 1 and isinstance(layer[0], int | np.integer):
            return chosen.at(self.layers[layer[0]])
        return chosen.tensor()[(slice(None), *layer)] if layer else chosen

    def tensor(self) -> Float[Tensor, "item layer d_model"]:
        """All of it in memory."""
        return torch.stack([self.at(layer) for layer in self.layers], 1)

    def mean(self) -> Float[Tensor, "layer d_model"]:
        """Over the items, summed in float64 a shard at a time."""
        if not len(self):
            raise BailscopeError("There are no items to take the mean of.")
        total = torch.zeros(self.shape[1:], dtype=torch.float64)
        for shard, _, own in self._by_shard():
            for index, layer in enumerate(self.layers):
                total[index] += _read(shard, layer)[own].sum(0, dtype=torch.float64)
        return total / len(self)

    def at(self, layer: int) -> Float[Tensor, "item d_model"]:
        """By the layer's number in the model, which is its index only if all were captured."""
        if layer not in self.layers:
            raise BailscopeError(f"Layer {layer} was not captured, only {list(self.layers)}.")
        states = torch.empty(len(self), self.d_model)
        for shard, places, own in self._by_shard():
            states[places] = _read(shard, layer)[own]
        known = {"model": self.about.get("fingerprint"), "position": self.about.get("position")}
        origin = {name: value for name, value in known.items() if value is not None}
        for index, name in enumerate(("clusters", "requests") if self._seen else ()):
            origin[name] = tuple(sorted({self._seen[row][index] for row in self._rows}))
        setattr(states, _ORIGIN, (layer, origin))
        return states

    def _by_shard(self) -> list[tuple[Shard, np.ndarray, np.ndarray]]:
        """Each shard that has any of the items, their places here, and their rows there."""
        starts = np.cumsum([0, *(shard.items for shard in self._shards)])
        owners = np.searchsorted(starts, self._rows, side="right") - 1
        places = {owner: np.flatnonzero(owners == owner) for owner in np.unique(owners)}
        return [(self._shards[i], at, self._rows[at] - starts[i]) for i, at in places.items()]


def capture(
    model: Model,
    items: Sequence[Item | Conversation],
    folder: store.PathLike,
    edit: Rewriting | None = None,
    *,
    position: Position = "prompt_end",
    layers: Sequence[int] | None = None,
) -> Activations:
    """`model.residuals`, streamed into a folder. The same call resumes after a kill.

    Plain conversations get their row numbers as ids.
    """
    if not (items := listed(items, "one or more items or conversations")):
        raise BailscopeError("Give a list of one or more items or conversations.")
    root, chosen = Path(folder), model.local.stream.layers(layers)
    about = {
        "model": model.name,
        "fingerprint": model.fingerprint,
        "position": position,
        "edit": edit and edit.hash,
    }
    settings = store.digest(model.local.runner.run(runner.identity), about, chosen)

    def name_of(batch: Sequence[Item | Conversation]) -> str:
        prompts = [(each.tokens, each.length) for each in model.local.render(conversations(batch))]
        return f"{store.digest(settings, prompts)}.safetensors"

    def fill(name: str) -> None:
        try:
            store.read_sealed(root / name)
        except BailscopeError:  # It is missing or damaged.
            asked = conversations(planned[name])
            states = model.residuals(asked, edit, position=position, layers=chosen)
            write_shard(root / name, states, chosen)

    named = [(name_of(batch), batch) for batch in batches(items)]
    planned = dict(named)
    index = {
        "about": about,
        "layers": chosen,
        "d_model": model.d_model,
        "shards": [[name, len(batch)] for name, batch in named],
        "ids": [each.id if isinstance(each, Item) else str(row) for row, each in enumerate(items)],
    }
    known = (each if isinstance(each, Item) else Item.of(each) for each in items)
    index["seen"] = [[each.cluster, each.request_hash] for each in known]
    with store.locked(root):
        if (root / _INDEX).exists() and index | store.read_json(root / _INDEX) != index:
            raise BailscopeError(f"{root} holds other activations; use another folder.")
        list(model.host.map(fill, planned))
        store.write_json(root / _INDEX, index)
    return load(root)


def load(folder: store.PathLike) -> Activations:
    index = migrations.activations(store.read_json(Path(folder, _INDEX)))
    shards = [Shard(Path(folder, name), items) for name, items in index["shards"]]
    stored = from_shards(shards, index["ids"], index["layers"], index["d_model"], index["about"])
    return replace(stored, _seen=index["seen"])


def origin_of(residuals: Tensor, layer: int | None) -> dict[str, Any]:
    """Where a layer of stored activations came from, as the fields of a direction."""
    own_layer, origin = getattr(residuals, _ORIGIN, (layer, dict[str, Any]()))
    if layer not in (None, own_layer):
        raise BailscopeError(f"These residuals are of layer {own_layer}, and not of {layer}.")
    return {"layer": own_layer, **origin} if layer is None and origin else origin


def from_shards(
    shards: Sequence[Shard],
    ids: Sequence[str],
    layers: Sequence[int],
    d_model: int,
    about: Mapping[str, Any],
    owner: object = None,
) -> Activations:
    return Activations(tuple(layers), d_model, about, shards, np.arange(len(ids)), ids, owner)


def write_shard(
    path: Path, states: Float[Tensor, "item layer d_model"], layers: Sequence[int]
) -> Shard:
    """A tensor for each layer, so that reading one touches none of the others' pages."""
    store.write_sealed(path, {str(each): states[:, i].numpy() for i, each in enumerate(layers)})
    return Shard(path, len(states))


def batches(things: Sequence[Each], size: int = ROWS_PER_JOB) -> list[Sequence[Each]]:
    return [things[start : start + size] for start in range(0, len(things), size)]


def conversations(items: Sequence[Item | Conversation]) -> list[Conversation]:
    return [each.messages if isinstance(each, Item) else each for each in items]


def _read(shard: Shard, layer: int) -> Float[Tensor, "item d_model"]:
    return torch.from_numpy(store.read_sealed(shard.path, str(layer))[str(layer)])
