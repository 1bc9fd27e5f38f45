"""A LoRA fine-tune of a planted model, whose change is known."""

import peft
import torch
from transformers import AutoModelForCausalLM


def without_bail(known, folder):
    """The last block no longer reads bail's direction. Refusal is left as it was."""
    module = AutoModelForCausalLM.from_pretrained(known.folder / "model")
    config = peft.LoraConfig(r=1, lora_alpha=1, target_modules=["layers.4.mlp.up_proj"])
    wrapped, unit = peft.get_peft_model(module, config), known.truth["bail"].vector
    layer = module.model.layers[4].mlp.up_proj
    with torch.no_grad():
        layer.lora_A["default"].weight[:] = unit
        layer.lora_B["default"].weight[:, 0] = -layer.base_layer.weight @ unit
    wrapped.save_pretrained(folder)
    return folder
