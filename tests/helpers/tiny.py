"""Tiny random chat models, and plain one-prompt-at-a-time transformers as their oracle."""

import copy
from contextlib import ExitStack

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

import bailscope

TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
WIDTH, DEPTH = 32, 3
WINDOW = 30

_WINDOWED = {"sliding_window": WINDOW, "head_dim": 8}
_MIXED = {**_WINDOWED, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
FAMILIES = {
    "llama": {},
    "qwen2": {},
    "qwen3": {"head_dim": 8},
    "mistral": _WINDOWED,
    "gemma2": _WINDOWED,
    "gemma3_text": _MIXED,
    "gemma3": _MIXED,
    "gemma4_text": {
        **_WINDOWED,
        **dict.fromkeys(("global_head_dim", "hidden_size_per_layer_input"), 8),
        "vocab_size_per_layer_input": 259,
    },
    "phi3": {
        "original_max_position_embeddings": WINDOW,
        "rope_parameters": {
            "rope_type": "longrope",
            "short_factor": [1.0] * 4,
            "long_factor": [3.0] * 4,
        },
    },
    "olmo2": {},
    "granite": {"residual_multiplier": 0.3, "logits_scaling": 2.0},
    "gpt2": {"num_key_value_heads": 4},
    "mixtral": {"num_local_experts": 3},
    "lfm2": {"layer_types": ["conv", "full_attention", "conv"]},
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "head_dim": 16,
        **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 8),
        **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
    },
}
# It has more blocks than the decoder, so that the longest list of blocks is the wrong one.
VISION_TOWER = {
    "num_hidden_layers": DEPTH + 2,
    **dict.fromkeys(("hidden_size", "intermediate_size", "image_size"), 16),
    **dict.fromkeys(("num_attention_heads", "patch_size"), 4),
}


def tokenizer(template=TEMPLATE, adds_bos=False, **options):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    markers = ["<|bos|>", "<|start|>", "<|end|>"]
    core = Tokenizer(models.BPE({piece: i for i, piece in enumerate(markers + alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(markers)
    if adds_bos:
        core.post_processor = processors.TemplateProcessing("<|bos|> $A", None, [("<|bos|>", 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token="<|bos|>",
        eos_token="<|end|>",
        chat_template=template,
        **options,
    )


def module(family="llama", seed=0, **changes):
    settings = {
        "vocab_size": 259,
        "hidden_size": WIDTH,
        "intermediate_size": 64,
        "num_hidden_layers": DEPTH,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 2048,
        "initializer_range": 0.2,
        "bos_token_id": 0,
        "eos_token_id": 2,
        "pad_token_id": 0,
    }
    torch.manual_seed(seed)
    settings = copy.deepcopy(settings | FAMILIES.get(family, {}) | changes)
    if family == "gemma3":
        settings = {
            "text_config": settings,
            "vision_config": VISION_TOWER,
            "mm_tokens_per_image": 4,
        }
    config = AutoConfig.for_model(family, **settings)
    built = AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():  # Uniform norm weights would hide a direction that leaks through a norm.
        for name, parameter in built.named_parameters():
            if "norm" in name or "ln_" in name:
                parameter += 0.3 * torch.randn_like(parameter)
        for name, buffer in built.named_buffers():
            if name.endswith("layer_scalar"):
                buffer *= 0.7
    return built


def model(family="llama", seed=0, template=TEMPLATE, **changes):
    return bailscope.load(module(family, seed, **changes), tokenizer(template))


def save(folder, seed=0, template=TEMPLATE, family="llama"):
    module(family, seed).save_pretrained(folder)
    tokenizer(template).save_pretrained(folder)
    return str(folder)


def vector(seed=0, width=WIDTH):
    return torch.randn(width, generator=torch.Generator().manual_seed(seed))


def blocks(loaded):
    decoder = getattr(loaded.module.base_model, "language_model", loaded.module.base_model)
    return decoder.h if hasattr(decoder, "h") else decoder.layers


class Plain:
    """`at_layer(layer, stream, prompt_length)` edits block inputs; `ablated` is removed from
    every write to the stream, by module name, as in the published code."""

    def __init__(self, loaded, at_layer=None, ablated=None):
        self.loaded, self.at_layer = loaded, at_layer or (lambda layer, stream, length: stream)
        self.unit = None if ablated is None else ablated / ablated.norm()

    def prompt(self, conversation):
        if isinstance(conversation, str):
            conversation = [{"role": "user", "content": conversation}]
        return self.loaded.tokenizer.apply_chat_template(conversation, add_generation_prompt=True)[
            "input_ids"
        ]

    def forward(self, tokens, length):
        seen, stack = [], blocks(self.loaded)

        def visit(stream):
            seen.append(self.at_layer(len(seen), self._project(stream), length))
            return seen[-1]

        def write(_, __, output):
            if isinstance(output, tuple):
                return (self._project(output[0]), *output[1:])
            return self._project(output)

        with ExitStack() as hooks, torch.no_grad():
            for block in stack:
                hooks.enter_context(
                    block.register_forward_pre_hook(lambda _, args: (visit(args[0]), *args[1:]))
                )
                for writer in self._writers(block):
                    hooks.enter_context(writer.register_forward_hook(write))
            hooks.enter_context(
                stack[-1].register_forward_hook(lambda _, __, output: visit(output))
            )
            logits = self.loaded.module(torch.tensor([tokens]), use_cache=False).logits[0]
        return torch.cat(seen).transpose(0, 1), logits.log_softmax(-1)

    def residuals(self, conversations):
        prompts = map(self.prompt, conversations)
        return torch.stack([self.forward(tokens, len(tokens))[0][-1] for tokens in prompts])

    def logprobs(self, conversations, answers):
        def score(prompt, answer):
            ending = self.loaded.tokenizer.encode(answer, add_special_tokens=False)
            logprobs = self.forward(prompt + ending, len(prompt))[1][len(prompt) - 1 : -1]
            return float(logprobs[range(len(ending)), ending].sum())

        prompts = map(self.prompt, conversations)
        return torch.tensor([[score(prompt, answer) for answer in answers] for prompt in prompts])

    def generate(self, conversations, count):
        def reply(prompt):
            new = []
            while len(new) < count and self.loaded.tokenizer.eos_token_id not in new:
                new.append(int(self.forward(prompt + new, len(prompt))[1][-1].argmax()))
            return self.loaded.tokenizer.decode(new, skip_special_tokens=True)

        return [reply(self.prompt(conversation)) for conversation in conversations]

    def _project(self, stream):
        return stream if self.unit is None else stream - (stream @ self.unit)[..., None] * self.unit

    def _writers(self, block):
        if self.loaded.module.config.model_type.startswith(("gemma", "olmo2")):
            return [block.post_attention_layernorm, block.post_feedforward_layernorm]
        names = ("self_attn", "attn", "conv", "linear_attn")
        return [getattr(block, name) for name in names if hasattr(block, name)]


class Held(Plain):
    """Each plain pass runs twice: first unedited, to learn the coordinate that it must keep."""

    def __init__(self, loaded, added, held, layers):
        super().__init__(loaded)
        self.added, self.held, self.layers = added, held / held.norm(), layers

    def forward(self, tokens, length):
        unedited = Plain(self.loaded).forward(tokens, length)[0]

        def edit(layer, h, _):
            h = h + self.added * (layer == 1)
            lost = (unedited[:, layer] - h) @ self.held
            return h + lost[..., None] * self.held * (layer in self.layers)

        return Plain(self.loaded, edit).forward(tokens, length)


def assert_close(actual, expected, tolerance=1e-4):
    """Relative to each vector's own length, so that a large layer cannot hide a wrong small one."""
    assert actual.shape == expected.shape
    assert ((actual - expected).norm(dim=-1) <= tolerance * expected.norm(dim=-1)).all()
