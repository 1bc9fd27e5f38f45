"""Models with random weights, for timing where nothing can be downloaded."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    LlamaConfig,
    PreTrainedConfig,
    PreTrainedTokenizerFast,
)

import bailscope
from bailscope import data

# Blocks, width, MLP width, heads, key-value heads and vocabulary.
SIZES = {
    "toy": (3, 32, 64, 2, 1, 8192),
    "thin": (24, 256, 256, 4, 1, 8192),
    "1b": (16, 2048, 8192, 32, 8, 128256),
    "8b": (32, 4096, 14336, 32, 8, 128256),
    "70b": (80, 8192, 28672, 64, 8, 128256),
}
_SMALL = {"num_hidden_layers": 12, "hidden_size": 768, "intermediate_size": 2048, "head_dim": 64}
_SMALL |= {"num_attention_heads": 12, "num_key_value_heads": 4, "vocab_size": 32768}
_LINEAR = {"linear_key_head_dim": 64, "linear_value_head_dim": 64}
_LINEAR |= {"linear_num_key_heads": 12, "linear_num_value_heads": 12}
# The window is short enough that every prompt is past it.
UNSHARED = {
    "hybrid": ("qwen3_5_text", _SMALL | _LINEAR),
    "windowed": ("gemma3_text", _SMALL | {"sliding_window": 16, "tie_word_embeddings": False}),
}
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def config_of(size: str) -> PreTrainedConfig:
    if size in UNSHARED:
        family, settings = UNSHARED[size]
        return AutoConfig.for_model(family, **settings)
    blocks, width, mlp, heads, shared_heads, vocabulary = SIZES[size]
    return LlamaConfig(
        num_hidden_layers=blocks,
        hidden_size=width,
        intermediate_size=mlp,
        num_attention_heads=heads,
        num_key_value_heads=shared_heads,
        vocab_size=vocabulary,
    )


def random_model(size: str, dtype: torch.dtype = torch.float32) -> bailscope.Model:
    torch.manual_seed(0)
    with torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu"):
        module = AutoModelForCausalLM.from_config(config_of(size), dtype=dtype).eval()
    tokenizer = _tokenizer()
    module.lm_head.weight.data[len(tokenizer) :] = 0  # So that it writes only what can be read.
    module.generation_config.eos_token_id = tokenizer.eos_token_id
    return bailscope.load(module, tokenizer)


def _tokenizer() -> PreTrainedTokenizerFast:
    """Trained on the built-in items, so that a prompt has about as many tokens as it should."""
    items = [*data.builtin_conversations(), *data.builtin_transcripts()]
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=8192,
        special_tokens=["<|start|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [turn["content"] for item in items for turn in item.messages]
    core.train_from_iterator([*texts, "user assistant", "user", "assistant"], trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|end|>", pad_token="<|end|>", chat_template=TEMPLATE
    )
