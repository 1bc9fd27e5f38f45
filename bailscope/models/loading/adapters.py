"""LoRA adapters. They are never merged, as a merge into 16 bits would round the change away."""

import re
import sys
import warnings
from pathlib import Path
from typing import Any

from safetensors import safe_open

from bailscope.base import extras
from bailscope.base.errors import BailscopeError
from bailscope.models.loading.locating import Place, require_lora


def adapted(module: Any, adapter: Place) -> Any:
    """The transformers model, with the adapter's layers in it."""
    extras.require("peft")
    from peft import PeftModel

    if not (weights := adapter.file("adapter_model.safetensors")):
        raise BailscopeError(
            f"The adapter {adapter.name} has no adapter_model.safetensors; save it in that format."
        )
    if (
        tokens := _tokens_in(weights, module)
    ) and tokens != module.get_input_embeddings().num_embeddings:
        module.resize_token_embeddings(tokens, mean_resizing=False)  # The adapter fills every row.
    with warnings.catch_warnings():
        # PEFT would go on with a part of the adapter, or none of it.
        warnings.filterwarnings("error", "(?s).*missing adapter keys")
        try:
            wrapped = PeftModel.from_pretrained(module, adapter.name, revision=adapter.commit)
        except UserWarning as error:
            raise BailscopeError(
                f"The adapter {adapter.name} lacks weights for some of the layers that it names."
            ) from error
    return wrapped.get_base_model()


def _tokens_in(weights: Path, module: Any) -> int | None:
    """How many embeddings the adapter holds, as it does if it was trained with added tokens."""
    name = next(n for n, part in module.named_modules() if part is module.get_input_embeddings())
    whole = re.compile(rf".*{re.escape(name)}(?:\.token_adapter)?(?:\.base_layer)?\.weight")
    with safe_open(weights, "pt") as file:
        keys = filter(whole.fullmatch, file.keys())
        return next((file.get_slice(key).get_shape()[0] for key in keys), None)


def unwrapped(model: Any) -> tuple[Any, str | None]:
    """For a PEFT model, the transformers model inside it and a name that tells it from its base."""
    if "peft" not in sys.modules or not isinstance(model, sys.modules["peft"].PeftModel):
        return model, None
    for name, config in model.peft_config.items():
        require_lora(repr(name), vars(config) | {"init_lora_weights": None})  # It has begun.
    module = model.get_base_model()
    return module, "+".join([module.name_or_path or type(module).__name__, *model.active_adapters])
