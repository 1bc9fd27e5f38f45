"""Load a chat model onto the best device at hand."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from safetensors import SafetensorError, safe_open
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

from bailscope.errors import BailscopeError, first_line
from bailscope.models.model import Model
from bailscope.models.source import revision

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def load(
    model: Any,
    tokenizer: Any = None,
    *,
    backend: str = "torch",
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
) -> Model:
    """Open a chat model by its Hub name or folder, or wrap a loaded transformers model.

    The default device is CUDA, else MPS, else the CPU. The default dtype is float32 on a CPU
    and the checkpoint's on a GPU. A model that is already loaded is never moved or cast.
    """
    if backend != "torch":
        raise BailscopeError(f"No backend {backend!r}: the only one is 'torch'.")
    if isinstance(dtype, str):
        if dtype not in _DTYPES:
            raise BailscopeError(f"No dtype {dtype!r}: use one of {', '.join(_DTYPES)}.")
        dtype = _DTYPES[dtype]
    if isinstance(model, str | os.PathLike):
        return _from_checkpoint(os.fspath(model), tokenizer, _choose_device(device), dtype)
    if tokenizer is None:
        raise BailscopeError("A model that is already loaded needs its tokenizer= as well.")
    elsewhere = device is not None and torch.device(device).type != model.device.type
    if elsewhere or dtype not in (None, model.dtype):
        raise BailscopeError(
            f"The model is loaded as {model.dtype} on {model.device}; move it with .to() first."
        )
    _require_template(tokenizer)
    return Model(model, tokenizer)


def _from_checkpoint(
    name: str, tokenizer: Any, device: torch.device, dtype: torch.dtype | None
) -> Model:
    revision(name)
    source = str(Path(name).expanduser()) if name.startswith("~") else name
    try:
        tokenizer = tokenizer or AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        _require_template(tokenizer)
        with _unmapped_reads(), without_progress_bar():
            module, found = AutoModelForCausalLM.from_pretrained(
                source,
                dtype=dtype or (torch.float32 if device.type == "cpu" else "auto"),
                trust_remote_code=False,
                output_loading_info=True,
            )
    except BailscopeError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        raise BailscopeError(f"Cannot load the model {name}: {first_line(error)}") from error
    if missing := sorted(found["missing_keys"]):
        raise BailscopeError(f"{name} lacks {len(missing)} weights, such as {missing[0]}.")
    return Model(module.to(device), tokenizer)


def _unmapped_reads() -> AbstractContextManager[Any]:
    """A mapped checkpoint stays resident beside its float32 copy, half as much memory again.
    transformers can read it piecemeal instead, but has no option to ask for that."""

    def open_unmapped(*args: Any, **options: Any) -> Any:
        return safe_open(*args, **{**options, "backend": "pread"})

    return mock.patch("transformers.modeling_utils.safe_open", open_unmapped)


@contextmanager
def without_progress_bar() -> Iterator[None]:
    """In a log file the bar over the weights would be a hundred lines."""
    hidden = logging.is_progress_bar_enabled() and not sys.stderr.isatty()
    if hidden:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        if hidden:
            logging.enable_progress_bar()


def _choose_device(device: str | torch.device | None) -> torch.device:
    if device is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, RuntimeError) as error:
        raise BailscopeError(f"Cannot use the device {device}: {first_line(error)}") from error


def _require_template(tokenizer: Any) -> None:
    if not tokenizer.chat_template:
        raise BailscopeError(
            f"{tokenizer.name_or_path or 'The tokenizer'} has no chat template; "
            "use a chat (instruct) model."
        )
