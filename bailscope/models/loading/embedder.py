"""Sentence embeddings: the mean of an encoder's last states."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from safetensors import SafetensorError
from transformers import AutoModel, AutoTokenizer

from bailscope.base.errors import BailscopeError, first_line
from bailscope.models.loading.checkpoint import without_progress_bar
from bailscope.models.loading.locating import revision

_MOST_TOKENS = 512
_BATCH = 16


class Embedder:
    def __init__(self, name: str) -> None:
        self.revision = revision(name)
        source = str(Path(name).expanduser()) if name.startswith("~") else name
        device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
        try:
            with without_progress_bar():
                self._tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
                module = AutoModel.from_pretrained(
                    source, dtype=torch.float32, trust_remote_code=False
                )
            self._module = module.to(device)
            self(["a", "a b"])
        except (OSError, RuntimeError, ValueError, SafetensorError) as error:
            raise BailscopeError(f"Cannot embed with {name}: {first_line(error)}") from error

    def __call__(self, texts: Sequence[str]) -> Float[np.ndarray, "text width"]:
        """Of the start of each text, as far as the encoder reads."""
        longest, means = min(_MOST_TOKENS, self._tokenizer.model_max_length), []
        for start in range(0, len(texts), _BATCH):
            batch = list(texts[start : start + _BATCH])
            inputs = self._tokenizer(
                batch, padding=True, truncation=True, max_length=longest, return_tensors="pt"
            ).to(self._module.device)
            with torch.inference_mode():
                states, real = self._module(**inputs)[0], inputs["attention_mask"][..., None]
            means.append(((states * real).sum(1) / real.sum(1)).cpu().numpy())
        return np.concatenate(means)
