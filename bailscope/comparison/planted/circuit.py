"""Write a Llama's weights by hand, in named coordinates that a random rotation then hides."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from scipy.stats import ortho_group
from torch import Tensor
from transformers import LlamaConfig, LlamaForCausalLM

from bailscope.comparison.planted.mechanisms import Form

# Every token holds a large constant, as real streams do. It keeps each norm close to a fixed
# scale, and gives the blocks, which have no biases, a 1 to read.
ONE = "one"
_CONSTANT = 40.0

_HEADS, _HEAD_WIDTH, _NEURONS = 3, 24, 32
_SHARPNESS = 30.0


class Circuit:
    def __init__(
        self,
        coordinates: Sequence[str],
        vocabulary: Sequence[str],
        blocks: int,
        generator: np.random.Generator,
    ) -> None:
        names = [ONE, *coordinates]
        width = _HEADS * math.ceil(len(names) / _HEADS)
        rotation = torch.from_numpy(ortho_group.rvs(width, random_state=generator)).float()
        self._axes = dict(zip(names, rotation, strict=False))
        self._words = {word: number for number, word in enumerate(vocabulary)}
        self._neurons_used: Counter[int] = Counter()
        config = LlamaConfig(
            vocab_size=len(vocabulary),
            hidden_size=width,
            intermediate_size=_NEURONS,
            num_hidden_layers=blocks,
            num_attention_heads=_HEADS,
            head_dim=_HEAD_WIDTH,
            # The slowest rotary pair then barely turns, so a head can attend by content alone.
            rope_parameters={"rope_type": "default", "rope_theta": 1e9},
            bos_token_id=None,
            eos_token_id=None,
        )
        with torch.random.fork_rng(devices=[]):
            self.module = LlamaForCausalLM(config).eval().requires_grad_(False)
        for name, weight in self.module.named_parameters():
            weight.fill_(_CONSTANT / math.sqrt(width) if "norm" in name else 0)
        self.module.get_input_embeddings().weight += _CONSTANT * self._axes[ONE]

    def vector(self, form: Form) -> Float[Tensor, " d_model"]:
        """Reads, and also writes, a weighted sum of coordinates."""
        weights = {**form, ONE: form.get(ONE, 0) / _CONSTANT}
        return torch.stack([weight * self._axes[name] for name, weight in weights.items()]).sum(0)

    def embed(self, word: str, form: Form) -> None:
        self.module.get_input_embeddings().weight[self._words[word]] += self.vector(form)

    def predict(self, word: str, form: Form) -> None:
        self.module.lm_head.weight[self._words[word]] += self.vector(form)

    def gather(self, block: int, head: int, flag: Form, copies: Mapping[str, Form]) -> None:
        """Write to each target of `copies` its form's mean over the tokens that carry `flag`."""
        attention = self._block(block).self_attn
        start = head * _HEAD_WIDTH
        slowest = start + _HEAD_WIDTH - 1
        attention.q_proj.weight[slowest] = self.vector({ONE: _SHARPNESS * math.sqrt(_HEAD_WIDTH)})
        attention.k_proj.weight[slowest] = self.vector(flag)
        for slot, (target, source) in enumerate(copies.items(), start):
            attention.v_proj.weight[slot] = self.vector(source)
            attention.o_proj.weight[:, slot] = self.vector({target: 1})

    def multiply(self, block: int, left: Form, right: Form, into: Form) -> None:
        """Add left × right along `into`, with two neurons, as silu(x) − silu(−x) = x."""
        mlp = self._block(block).mlp
        for sign in (1, -1):
            neuron = self._neurons_used[block]
            mlp.gate_proj.weight[neuron] = sign * self.vector(left)
            mlp.up_proj.weight[neuron] = self.vector(right)
            mlp.down_proj.weight[:, neuron] = sign * self.vector(into)
            self._neurons_used[block] += 1

    def _block(self, index: int) -> Any:
        return self.module.model.layers[index]
