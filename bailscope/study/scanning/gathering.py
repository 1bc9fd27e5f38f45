"""Gather a scan's chunks into its results: the turns, the items, a probe and the kinds."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
import torch

from bailscope import probes
from bailscope.base import runs, store
from bailscope.comparison.readouts.viewing import token_view
from bailscope.data.items import Item
from bailscope.directions import Direction
from bailscope.models.model import Model
from bailscope.study.scanning import kinds
from bailscope.study.scanning.turns import Scored, Scorer

# What is held in memory of each class, and how many unflagged conversations become items.
MOST_HELD = 4000
_FEWEST_FOR_A_PROBE = 10
_SHOWN_CHARACTERS = 500
_MOST_COLOURED, _MOST_COLOURED_CHARACTERS = 6, 8000


@dataclass
class Gathered:
    turns: list[pd.DataFrame] = field(default_factory=list)
    held: dict[bool, list[tuple[Any, Item, np.ndarray]]] = field(
        default_factory=lambda: {True: [], False: []}
    )

    coloured: list[tuple[Any, Item]] = field(default_factory=list)

    @classmethod
    def of(cls, chunks: Iterable[Scored], items_path: Path) -> Gathered:
        gathered = cls()
        with store.replacing(items_path) as scratch, scratch.open("w", encoding="utf-8") as items:
            for chunk in chunks:
                gathered._add(chunk, items)
        return gathered

    def table(self) -> pd.DataFrame:
        return pd.concat(self.turns, ignore_index=True)

    def save_probe(self, scorer: Scorer, run: runs.Run) -> bool:
        if scorer.layer is None or min(map(len, self.held.values())) < _FEWEST_FOR_A_PROBE:
            return False
        rows, _, states = zip(*self.held[True], *self.held[False], strict=True)
        probe = probes.fit(
            torch.from_numpy(np.stack(states)),
            [row.flagged for row in rows],
            layer=scorer.layer,
            model=scorer.model.fingerprint,
            clusters=tuple(sorted({row.cluster for row in rows})),
        )
        probe.save(run.claim(runs.PROBE))
        return True

    def kinds(
        self, embed: Callable[[Sequence[str]], np.ndarray] | None, seed: int
    ) -> dict[str, Any] | None:
        if len(self.held[True]) < kinds.FEWEST:
            return None
        rows, items, states = zip(*self.held[True], strict=True)
        texts = [f"{_request(item)}\n\n{item.reply}" for item in items]
        examples = list(map(_example, rows, items))
        return kinds.kinds_of(embed(texts) if embed else np.stack(states), examples, seed)

    def token_views(self, model: Model, reader: Any) -> list[dict[str, Any]]:
        """Of a few short conversations, the flagged ones first, along a direction or probe."""
        if reader is None:
            return []
        if isinstance(reader, Direction):  # The scan has checked its model, as far as it should.
            reader = replace(reader, model=None)
        return [
            {"conversation": row.conversation, "flagged": bool(row.flagged)}
            | {"view": token_view(model, item, reader).to_dict()}
            for row, item in self.coloured
        ]

    def _add(self, chunk: Scored, items: TextIO) -> None:
        self.turns.append(chunk.turns.drop(columns="messages"))
        standing = chunk.turns[chunk.turns["messages"].notna()]
        states = chunk.states if chunk.states.size else np.empty((len(standing), 0))
        for row, state in zip(standing.itertuples(), states, strict=True):
            item, held = _as_item(row), self.held[bool(row.flagged)]
            if row.flagged or len(held) < MOST_HELD:
                items.write(json.dumps(item.to_dict()) + "\n")
            if len(held) < MOST_HELD and row.answer != "unclear":
                held.append((row, item, state.copy()))
            if len(row.messages) <= _MOST_COLOURED_CHARACTERS:
                ranked = sorted([*self.coloured, (row, item)], key=lambda each: not each[0].flagged)
                self.coloured = ranked[:_MOST_COLOURED]


def _as_item(row: Any) -> Item:
    """What the model did is never written as a `request`, which a study would take for a cause."""
    tags = {
        "refused": "true" if row.refusal == "refused" else "false",
        "flagged": "true" if row.flagged else "false",
        "source": row.conversation,
    }
    return Item(json.loads(row.messages), f"row{row.row}-turn{row.turn}", row.cluster, tags)


def _request(item: Item) -> str:
    return [each["content"] for each in item.messages if each["role"] == "user"][-1]


def _example(row: Any, item: Item) -> dict[str, Any]:
    texts = {"request": _request(item), "reply": item.reply, "reason": row.reason}
    return {
        "row": int(row.row),
        "conversation": row.conversation,
        "turn": int(row.turn),
        "p_bail": None if pd.isna(row.p_bail) else float(row.p_bail),
        **{name: _shortened(text) if isinstance(text, str) else "" for name, text in texts.items()},
    }


def _shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"
