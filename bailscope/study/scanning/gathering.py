"""Gather a scan's chunks into its results: the turns, the items, a probe and the kinds."""

from __future__ import annotations

import heapq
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
from bailscope.base.errors import BailscopeError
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
    sampled: dict[str, list[tuple[str, str, np.ndarray]]] = field(
        default_factory=lambda: {"bail": [], "stay": []}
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

    def save_probe(self, scorer: Scorer, run: runs.Run, rate: float) -> list[str]:
        """Write a monitor, or else a plain probe, and return the notes that say which."""
        if scorer.layer is None:
            return ["No probe is written, as a served model has no activations."]
        bails, stays = self.sampled["bail"], self.sampled["stay"]
        if min(len(self.held[True]), len(stays)) < (least := _FEWEST_FOR_A_PROBE):
            return [f"A probe takes {least} flagged conversations and {least} turns that stay."]
        _, clusters, states = zip(*bails, *stays, strict=True)
        given = torch.from_numpy(np.stack(states)), np.arange(len(states)) < len(bails)
        about: dict[str, Any] = {"layer": scorer.layer, "model": scorer.model.fingerprint}
        notes = [f"{runs.PROBE} is fitted to these answers, for --probe on other logs."]
        try:
            probe = probes.monitor(*given, clusters, rate, seed=scorer.behaviour.seed, **about)
        except BailscopeError as error:
            probe = probes.fit(*given, clusters=tuple(sorted(set(clusters))), **about)
            notes.append(f"The probe is not a monitor. {error}")
        probe.save(run.claim(runs.PROBE))
        return [*notes, on_threshold(probe)]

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
        scored = chunk.turns[chunk.turns["problem"].isna()]
        stands = scored["messages"].notna().to_numpy()
        standing = scored[stands]
        states = chunk.states if chunk.states.size else np.empty((len(scored), 0))
        if scored["probe"].isna().all():
            self._sample(scored, states)
            states = states[stands]
        for row, state in zip(standing.itertuples(), states, strict=True):
            item, held = _as_item(row), self.held[bool(row.flagged)]
            if row.flagged or len(held) < MOST_HELD:
                items.write(json.dumps(item.to_dict()) + "\n")
            if len(held) < MOST_HELD and row.answer != "unclear":
                held.append((row, item, state.copy()))
            if len(row.messages) <= _MOST_COLOURED_CHARACTERS:
                ranked = sorted([*self.coloured, (row, item)], key=lambda each: not each[0].flagged)
                self.coloured = ranked[:_MOST_COLOURED]

    def _sample(self, turns: pd.DataFrame, states: np.ndarray) -> None:
        """A monitor meets every turn, so it is set on an even sample of all the logs' turns."""
        for answer, kept in self.sampled.items():
            new = [
                (store.digest(int(row.row), int(row.turn)), row.cluster, state.copy())
                for row, state in zip(turns.itertuples(), states, strict=True)
                if row.answer == answer
            ]
            kept[:] = heapq.nsmallest(MOST_HELD, [*kept, *new], key=lambda each: each[0])


def on_threshold(probe: probes.Probe) -> str:
    said = f"The probe flags a score above {probe.threshold:.4g}"
    if probe.recall is None or probe.false_positive_rate is None:
        return f"{said}, which was not set for any false-positive rate."
    recall, rate = (
        f"{each.estimate:.3f} ({each.low:.3f} to {each.high:.3f}, in {each.clusters:,} clusters)"
        for each in (probe.recall, probe.false_positive_rate)
    )
    return (
        f"{said}, which was set for a false-positive rate of {probe.target_rate:g}. On the "
        f"held-out clusters that set it, recall was {recall} and the false-positive rate {rate}. "
        "Logs of another kind may have other rates."
    )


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
