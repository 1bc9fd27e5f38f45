"""LoRA adapters. They are never merged, as a merge into 16 bits would round the change away."""

import sys
import warnings
from typing import Any

from bailscope.errors import BailscopeError
from bailscope.loading.locating import Place, require_lora


def adapted(module: Any, adapter: Place) -> Any:
    """The transformers model, with the adapter's layers in it."""
    from peft import PeftModel

    if not adapter.file("adapter_model.safetensors"):
        raise BailscopeError(
            f"The adapter {adapter.name} has no adapter_model.safetensors; save it in that format."
        )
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


def unwrapped(model: Any) -> tuple[Any, str | None]:
    """For a PEFT model, the transformers model inside it and a name that tells it from its base."""
    if "peft" not in sys.modules or not isinstance(model, sys.modules["peft"].PeftModel):
        return model, None
    for name, config in model.peft_config.items():
        require_lora(repr(name), vars(config) | {"init_lora_weights": None})  # It has begun.
    module = model.get_base_model()
    return module, "+".join([module.name_or_path or type(module).__name__, *model.active_adapters])
