"""Batched transformers with hooks, as research code has it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

import bailscope

Tokens = list[int]


def prompts(model: bailscope.Model, conversations: Sequence[Any]) -> list[Tokens]:
    chats = [list(each) for each in conversations]
    return model.tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]


def batches(
    model: bailscope.Model, rows: Sequence[Tokens], size: int
) -> Iterator[dict[str, Tensor]]:
    """Padded on the left, so that every row ends at the last position."""
    for start in range(0, len(rows), size):
        own = rows[start : start + size]
        longest = max(map(len, own))
        tokens = torch.tensor([[0] * (longest - len(row)) + row for row in own])
        mask = torch.tensor([[0] * (longest - len(row)) + [1] * len(row) for row in own])
        inputs = {"input_ids": tokens, "attention_mask": mask}
        inputs["position_ids"] = (mask.cumsum(1) - 1).clamp(min=0)
        yield {name: each.to(model.module.device) for name, each in inputs.items()}


def last_logprobs(
    model: bailscope.Model, rows: Sequence[Tokens], size: int, count: int = 1
) -> Float[Tensor, "row token vocab"]:
    outputs = (
        model.module(**inputs, logits_to_keep=count, use_cache=False)
        for inputs in batches(model, rows, size)
    )
    return torch.cat([each.logits.float().log_softmax(-1).cpu() for each in outputs])


def generate(
    model: bailscope.Model, conversations: Sequence[Any], size: int, tokens: int
) -> list[str]:
    replies, stop = [], model.tokenizer.eos_token_id
    for inputs in batches(model, prompts(model, conversations), size):
        del inputs["position_ids"]
        settings = {"do_sample": False, "eos_token_id": stop, "pad_token_id": stop}
        written = model.module.generate(**inputs, max_new_tokens=tokens, **settings)
        new = written[:, inputs["input_ids"].shape[1] :]
        replies += model.tokenizer.batch_decode(new, skip_special_tokens=True)
    return replies


@contextmanager
def ablating(model: bailscope.Model, vector: Float[Tensor, " d_model"]) -> Iterator[None]:
    decoder = model.module.model
    unit = (vector / vector.norm()).to(model.module.device, model.module.dtype)

    def project(_: Any, __: Any, output: Any) -> Any:
        if isinstance(output, tuple):
            return project(_, __, output[0]), *output[1:]
        return output - (output @ unit)[..., None] * unit

    names = "self_attn", "mlp"
    if hasattr(decoder.layers[0], "post_feedforward_layernorm"):  # It would let the direction back.
        names = "post_attention_layernorm", "post_feedforward_layernorm"
    writers = [getattr(block, name) for block in decoder.layers for name in names]
    with ExitStack() as hooks:
        for writer in (decoder.embed_tokens, *writers):
            hooks.enter_context(writer.register_forward_hook(project))
        yield


def adding(model: bailscope.Model, vector: Float[Tensor, " d_model"], layer: int) -> Any:
    push = vector.to(model.module.device, model.module.dtype)
    block = model.module.model.layers[layer]
    return block.register_forward_pre_hook(lambda _, args: (args[0] + push, *args[1:]))
