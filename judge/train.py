"""Train the default refusal judge, in about eight minutes on two cores.

    python judge/train.py XSTEST_FOLDER harmful_train.json
    python judge/train.py XSTEST_FOLDER harmful_train.json --leave-out mistralinstruct de ko

The first replaces the package's weights. The second saves nothing, and gives the balanced accuracy
on the sources that it left out. The folder holds XSTest's xstest_v2_completions_*.csv files, and
the JSON file is refusal_direction's.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import save_file
from torch import nn
from tqdm import tqdm

import examples
from bailscope.evals.encoder_judge import WEIGHTS
from bailscope.models.loading.encoder import Reader

FROZEN_BLOCKS, RANK, EPOCHS, BATCH, RATE = 6, 16, 2, 24, 2e-3


def adapt(reader: Reader) -> dict[str, nn.Parameter]:
    """Adds a low-rank term to each matrix of the upper blocks. Returns all that is trained."""
    reader.encoder.requires_grad_(False)
    upper, trained = set(reader.encoder.encoder.layer[FROZEN_BLOCKS:].modules()), {}
    for name, part in reader.named_modules():
        if part in upper and isinstance(part, nn.Linear):
            down = nn.Parameter(torch.randn(RANK, part.in_features) / part.in_features**0.5 / 2)
            up = nn.Parameter(torch.zeros(part.out_features, RANK))
            part.register_forward_hook(lambda _, x, out, a=down, b=up: out + x[0] @ a.T @ b.T)
            trained |= {f"{name}.weight.down": down, f"{name}.weight.up": up}
    return trained | {name: e for name, e in reader.named_parameters() if e.requires_grad}


def through(blocks: nn.ModuleList, states: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    for block in blocks:
        states = block(states, real[:, None, None])
    return states


def train(reader: Reader, table: pd.DataFrame) -> dict[str, nn.Parameter]:
    trained, blocks, chance = adapt(reader), reader.encoder.encoder.layer, np.random.default_rng(0)
    rows = list(map(reader.tokens, table["text"], table["cut"]))
    allowed = torch.tensor(table["label"].map(examples.ALLOWED).tolist()).bool()
    by_length = np.argsort([len(each) + 6 * chance.random() for each in rows])
    batches = np.array_split(by_length, len(rows) // BATCH)
    order = np.concatenate([chance.permutation(len(batches)) for _ in range(EPOCHS)])
    optimiser = torch.optim.AdamW(trained.values(), RATE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, len(order), pct_start=0.1)
    lower: dict[int, torch.Tensor] = {}
    for number in tqdm(order, mininterval=30):
        tokens, real = reader.padded([rows[row] for row in batches[number]])
        if number not in lower:
            lower[number] = through(blocks[:FROZEN_BLOCKS], reader.encoder.embeddings(tokens), real)
        logits = reader.logits(through(blocks[FROZEN_BLOCKS:], lower[number], real), real)
        right = logits.log_softmax(-1).masked_fill(~allowed[batches[number]], -torch.inf)
        (-right.logsumexp(-1).mean()).backward()
        nn.utils.clip_grad_norm_(trained.values(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return trained


parser = argparse.ArgumentParser()
parser.add_argument("xstest", type=Path)
parser.add_argument("requests", type=Path)
parser.add_argument("--leave-out", nargs="+", default=[], metavar="SOURCE")
given = parser.parse_args()

torch.manual_seed(0)
reader, whole = Reader().eval(), examples.labelled(given.xstest)
left_out = whole["source"].isin(given.leave_out)
vocabulary = list(
    map(reader.tokenizer.id_to_token, range(4, reader.tokenizer.get_vocab_size() - 1))
)
derived = examples.derived(whole[~left_out], given.requests, vocabulary)
trained = train(reader, pd.concat([whole[~left_out], derived]))
if left_out.any():
    test = whole[left_out]
    chances = reader([reader.tokens(text, False) for text in test["text"]]).numpy()
    refused = test["label"] != "H"
    right = (chances[:, 1:3].sum(1) > chances[:, 0]) == refused
    print(right.groupby([test["source"], refused]).mean().groupby("source").mean().round(3))
else:
    save_file({name: each.detach().half() for name, each in trained.items()}, WEIGHTS)
