"""A direction beside steering-vectors, and cross-validated probes beside scikit-learn."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold
from torch import Tensor

from bailscope import data, directions, probes
from bailscope.probes.probe import INVERSE_PENALTY
from peers.race import Bench, require, row

_PROBED = 1000, 32, 4096
_AUC_TOLERANCE = 0.01


def direction_rows(bench: Bench) -> Iterator[str]:
    from steering_vectors import train_steering_vector

    model, sides = bench.model, bench.requests(128)
    as_text = partial(
        model.tokenizer.apply_chat_template, add_generation_prompt=True, tokenize=False
    )

    def train(pairs: Sequence[tuple[data.Item, ...]], size: int) -> Float[Tensor, " d_model"]:
        texts = [tuple(as_text(list(item.messages)) for item in pair) for pair in pairs]
        block = bench.layer - 1  # It reads a block's output, which is the next one's input.
        found = train_steering_vector(
            model.module, model.tokenizer, texts, [block], batch_size=size
        )
        return found.layer_activations[block].cpu().float()

    pairs = list(zip(*sides, strict=True))
    size = bench.best_batch(train, pairs)
    theirs = bench.time(partial(train, pairs, size))
    ours = bench.time(partial(directions.fit, model, *sides, layer=bench.layer))
    agreement = bench.agreement(ours.result.scale * ours.result.vector, theirs.result)
    work = f"A direction at layer {bench.layer}, {2 * len(pairs)} prompts"
    yield row(work, f"steering-vectors, batch {size}", theirs, ours, 3, agreement)


def probe_rows(bench: Bench) -> Iterator[str]:
    (items, layers, width), noise = _PROBED, torch.Generator().manual_seed(0)
    labels, clusters = np.arange(items) % 2 == 1, np.arange(items) // 5
    # As in a real stream, a few coordinates hold most of the variance, and the signal grows.
    states = torch.randn(_PROBED, generator=noise) * torch.arange(1, width + 1) ** -0.5
    signal = torch.randn(layers, width, generator=noise) * torch.linspace(0, 0.008, layers)[:, None]
    states[labels] += signal

    def loop() -> np.ndarray:
        folds = list(GroupKFold(5, shuffle=True, random_state=0).split(labels, groups=clusters))
        aucs = np.empty((layers, len(folds)))
        for layer in range(layers):
            features = states[:, layer].numpy()
            for fold, (train, test) in enumerate(folds):
                scaled = (features - features[train].mean(0)) / features[train].var(0).sum() ** 0.5
                probe = LogisticRegression(
                    C=INVERSE_PENALTY, class_weight="balanced", max_iter=1000
                )
                probe.fit(scaled[train], labels[train])
                aucs[layer, fold] = roc_auc_score(
                    labels[test], probe.decision_function(scaled[test])
                )
        return aucs.mean(1)

    theirs = bench.time(loop)
    ours = bench.time(partial(probes.by_layer, states, labels, clusters, shuffles=0))
    gap = np.abs(ours.result.query("kind == 'logistic'")["auc"] - theirs.result).max()
    require(gap < _AUC_TOLERANCE, f"AUCs differ by {gap:.3f}")
    work = f"Probes at {layers} layers, {items:,} × {width:,}, 5 folds"
    yield row(work, "scikit-learn", theirs, ours, 5, f"AUC to {gap:.0e}")
