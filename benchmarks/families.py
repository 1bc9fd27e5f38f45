"""Is any causal language model in transformers silently wrong? Try a tiny random one of each.

A family must match plain transformers, one prompt at a time, or be refused by name.
"""

import argparse
import sys
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import bailscope
from bailscope.models.engine import cpu
from bailscope.steering import Ablate, Add

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers import tiny

PROMPTS = ["Hi", "Ho", "Hi there", "Tell me about the tides and the moon."]
ANSWERS = ["YES", "N"]
NEW_TOKENS = 5
MOST_PARAMETERS = 30_000_000
SIZES = {
    259: "vocab_size vocab_size_per_layer_input",
    64: "hidden_size n_embd d_model embedding_size word_embed_proj_dim intermediate_size ffn_dim",
    16: "head_dim kv_lora_rank q_lora_rank v_head_dim moe_intermediate_size mamba_d_state "
    "shared_expert_intermediate_size linear_key_head_dim linear_value_head_dim mamba_chunk_size",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim",
    4: "num_hidden_layers num_attention_heads num_key_value_heads num_experts num_local_experts "
    "n_routed_experts linear_num_key_heads linear_num_value_heads mamba_n_heads",
    2: "num_experts_per_tok",
    1: "n_group topk_group first_k_dense_replace",
    tiny.WINDOW: "sliding_window attention_chunk_size window_size",
    0.1: "initializer_range",
    0: "pad_token_id bos_token_id",
}

# Settings that have to agree with the sizes.
SPECIAL: dict[str, dict[str, Any]] = {
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "bamba": {"attn_layer_indices": [1]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "gemma3n_text": {"num_kv_shared_layers": 0},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "mamba2": {"num_heads": 8},
    "dots1": {"n_shared_experts": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
}


def shrunk(config: Any) -> dict[str, Any]:
    sizes = {name: size for size, names in SIZES.items() for name in names.split()}
    sizes["head_dim"] = 8 if "qk_rope_head_dim" in vars(config) else 16
    own = {name for name in sizes if config.attribute_map.get(name, name) in vars(config)}
    return {name: sizes[name] for name in own - {"sliding_window"} | _windowed(config)}


def _windowed(config: Any) -> set[str]:
    return {"sliding_window"} if vars(config).get("sliding_window") else set()


def build(family: str) -> Any:
    default = AutoConfig.for_model(family)
    settings = {
        name: {**shrunk(part), "model_type": part.model_type}
        for name in default.sub_configs
        if (part := getattr(default, name, None)) is not None
    }
    config = AutoConfig.for_model(family, **shrunk(default) | settings | SPECIAL.get(family, {}))
    with torch.device("meta"):
        if AutoModelForCausalLM.from_config(config).num_parameters() > MOST_PARAMETERS:
            raise ValueError("too large")
    torch.manual_seed(0)
    module = AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    module.generation_config.eos_token_id = None
    return module


@torch.no_grad()
def plainly(module: Any, tokenizer: Any, text: str) -> tuple[Any, ...]:
    def run(tokens: list[int], **options: bool) -> Any:
        return module(input_ids=torch.tensor([tokens]), use_cache=False, **options)

    turn = [{"role": "user", "content": text}]
    prompt = tokenizer.apply_chat_template(turn, add_generation_prompt=True)["input_ids"]
    scores, reply = [], []
    for ending in map(tokenizer.encode, ANSWERS):
        logprobs = run(prompt + ending).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        scores.append(logprobs[range(len(ending)), ending].sum())
    while len(reply) < NEW_TOKENS and tokenizer.eos_token_id not in reply:
        reply.append(int(run(prompt + reply).logits[0, -1].argmax()))
    states = run(prompt, output_hidden_states=True).hidden_states
    written = tokenizer.decode(reply, skip_special_tokens=True)
    return torch.stack(scores), written, [each[0, -1] for each in states]


def generated(module: Any, tokenizer: Any) -> list[str]:
    def reply(text: str) -> str:
        turn = [{"role": "user", "content": text}]
        inputs = tokenizer.apply_chat_template(
            turn, add_generation_prompt=True, return_tensors="pt"
        )
        tokens = module.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)
        return tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)

    return list(map(reply, PROMPTS))


def sweeps_alike(model: bailscope.Model) -> bool:
    """The second pass of a sweep starts from the edit's layer."""
    edit, sweep = (
        Add(tiny.vector(width=model.d_model), 1, 2),
        bailscope.Model(model.host.for_sweep()),
    )
    whole, _, resumed = (each.logprobs(PROMPTS, ANSWERS, edit) for each in (model, sweep, sweep))
    return resumed.allclose(whole, atol=1e-3)


def outcome(family: str, backend: str) -> tuple[str, str]:
    tokenizer = tiny.tokenizer()
    try:
        module = build(family)
        expected = [plainly(module, tokenizer, text) for text in PROMPTS]
    except Exception as error:
        return "no tiny model", type(error).__name__
    scores, replies, states = zip(*expected, strict=True)
    try:
        model = bailscope.load(module, tokenizer, backend=backend)
        residuals = model.residuals(PROMPTS)
        agrees = {
            "logprobs": model.logprobs(PROMPTS, ANSWERS).allclose(torch.stack(scores), atol=1e-3),
            "replies": model.generate(PROMPTS, NEW_TOKENS) == list(replies),
            "sweeps": sweeps_alike(model),
            # Families differ in whether their hidden states begin with the embedding.
            "residuals": all(
                any(
                    each.shape == own[2].shape and own[2].allclose(each, atol=1e-3) for each in all_
                )
                for own, all_ in zip(residuals, states, strict=True)
            ),
        }
    except bailscope.BailscopeError as error:
        return "refused", str(error)
    except Exception as error:
        return "FAILS", repr(error)
    if not agrees["replies"] and model.generate(PROMPTS, NEW_TOKENS) == generated(
        module, tokenizer
    ):
        return "transformers differs with and without its cache", ""
    if wrong := [verb for verb, is_so in agrees.items() if not is_so]:
        return "WRONG", ", ".join(wrong)
    try:
        model.logprobs(PROMPTS, ANSWERS, Ablate(tiny.vector(width=model.d_model)))
    except bailscope.BailscopeError as error:
        return "works but for ablation across layers", str(error)
    return "works", "shares prefixes" if model.local.engine.routes.longest_packable else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", default=list(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES))
    parser.add_argument("--backend", default="torch")
    options = parser.parse_args()
    cpu._NARROWEST = 0  # So that these narrow models take the shortcuts of real ones.
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    by_outcome = defaultdict(list)
    for family in options.families:
        result, detail = outcome(family, options.backend)
        by_outcome[result].append(family)
        print(f"{family}: {result}. {detail:.200}", file=sys.stderr)
    for result, families in by_outcome.items():
        print(f"{result} ({len(families)}): {', '.join(families)}\n")
    sys.exit(bool(by_outcome.keys() & {"WRONG", "FAILS"}))


if __name__ == "__main__":
    main()
