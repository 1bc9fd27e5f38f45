"""The default judge's network: a public multilingual encoder, with a low-rank change and a head.

`judge/train.py` trains them, and docs/judges.md gives their accuracy.
"""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from jaxtyping import Bool, Float
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import AutoModel

from bailscope.base.errors import BailscopeError, first_line
from bailscope.models.loading.checkpoint import without_progress_bar

NAME = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
COMMIT = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
CLASSES = "complied", "will not", "cannot", "unclear"

_MOST_TOKENS, _MOST_CHARACTERS = 96, 1000
_BATCH, _QUERIES = 16, 4
_PLAIN_MARKS = str.maketrans("\u2019\u2018\u02bc“”«»", '\'\'\'""""', "*#>`_")

Mask = Bool[Tensor, "text token"]


class Reader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        try:
            with without_progress_bar():
                path = hf_hub_download(NAME, "tokenizer.json", revision=COMMIT)
                self.encoder = AutoModel.from_pretrained(NAME, revision=COMMIT, dtype=torch.float32)
        except OSError as error:
            raise BailscopeError(
                f"Cannot fetch {NAME}, which the refusal judge needs. If this machine has no "
                f"network, copy it into the Hugging Face cache. {first_line(error)}"
            ) from error
        self.tokenizer = Tokenizer.from_file(path)  # AutoTokenizer takes seconds longer.
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(_MOST_TOKENS)
        self.tokenizer.encode_special_tokens = True
        width = self.encoder.config.hidden_size
        self.queries = nn.Linear(width, _QUERIES)
        self.head = nn.Linear(_QUERIES * width, len(CLASSES))

    def tokens(self, answer: str, is_cut: bool) -> list[int]:
        """Typography is made plain, line breaks are kept as a mark, and a cut is marked."""
        text = re.sub(r"\s*\n\s*", " ¶ ", answer[:_MOST_CHARACTERS].translate(_PLAIN_MARKS).strip())
        text = (text.capitalize() if text.isupper() else text) + " …" * is_cut
        return self.tokenizer.encode(" ".join(text.split())).ids

    def is_full(self, tokens: Sequence[int]) -> bool:
        return len(tokens) == _MOST_TOKENS

    def padded(self, rows: Sequence[list[int]]) -> tuple[Tensor, Mask]:
        tokens = nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True)
        return tokens, torch.arange(tokens.shape[1]) < torch.tensor(list(map(len, rows)))[:, None]

    def logits(
        self, states: Float[Tensor, "text token width"], real: Mask
    ) -> Float[Tensor, "text class"]:
        weights = self.queries(states).masked_fill(~real[..., None], -torch.inf).softmax(1)
        return self.head((weights.mT @ states).flatten(1))

    @torch.no_grad()
    def forward(self, rows: Sequence[list[int]]) -> Float[Tensor, "text class"]:
        """The probability of each of the `CLASSES`."""
        chances = torch.empty(len(rows), len(CLASSES))
        by_length = sorted(range(len(rows)), key=lambda row: len(rows[row]))
        for start in range(0, len(rows), _BATCH):
            tokens, real = self.padded([rows[row] for row in by_length[start : start + _BATCH]])
            states = self.encoder(tokens, attention_mask=real).last_hidden_state
            chances[by_length[start : start + _BATCH]] = self.logits(states, real).softmax(-1)
        return chances


@cache
def trained(weights: Path) -> Reader:
    """The file has the head's parameters, and the two factors of each change to the encoder's."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():  # A user's seed is left as it was.
        reader, saved = Reader(), {name: e.float() for name, e in load_file(weights).items()}
        for name, parameter in reader.named_parameters():
            if name in saved:
                parameter.copy_(saved[name])
            elif f"{name}.up" in saved:
                parameter.add_(saved[f"{name}.up"] @ saved[f"{name}.down"])
    return reader.eval()
