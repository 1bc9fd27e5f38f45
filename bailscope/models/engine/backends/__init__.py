"""A backend attaches functions to a model's modules and runs one forward pass. Nothing else."""

import sys
from typing import Any

from transformers import PreTrainedModel

from bailscope.base import extras
from bailscope.base.errors import BailscopeError
from bailscope.models.engine.backends.hooks import Backend, Tap

__all__ = ["Backend", "Tap", "library_of", "open_backend"]

_OWN_CLASSES = {
    "transformer_lens": ("transformer_lens.model_bridge", "TransformerBridge"),
    "nnsight": ("nnsight", "Envoy"),
}


def library_of(model: Any) -> str:
    """The backend whose own kind of object this is. A library that is not imported made none."""
    for name, (package, kind) in _OWN_CLASSES.items():
        if sys.modules.get(package) and isinstance(model, getattr(sys.modules[package], kind)):
            return name
    if not isinstance(model, PreTrainedModel):
        raise BailscopeError(
            f"Cannot use a {type(model).__name__}: give a name, a folder, or a model from "
            "transformers, TransformerLens or nnsight."
        )
    return "torch"


def open_backend(model: Any, name: str | None = None) -> Backend:
    """A transformers model can run on any backend, and another library's on its own."""
    own = library_of(model)
    if own != "torch" and name not in (None, own):
        raise BailscopeError(f"A model from {own} runs on that backend, not on {name}.")
    # Importing either library takes seconds, and nnsight patches builtins.
    if "transformer_lens" in (name, own):
        extras.require("transformer_lens")
        from bailscope.models.engine.backends.lens import Lens

        return Lens.around(model) if own == "torch" else Lens(model)
    if "nnsight" in (name, own):
        extras.require("nnsight")
        from bailscope.models.engine.backends.traces import Traces

        return Traces.around(model) if own == "torch" else Traces(model)
    return Backend(model)
