"""Load and run a Hugging Face sequence classifier."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from bailscope.base.errors import BailscopeError, first_line
from bailscope.models.loading.locating import revision

_TOKENS_PER_BATCH = 4096
# RoBERTa and its kin reserve two of the positions that their configuration counts.
_RESERVED_POSITIONS = 2


class Classifier:
    def __init__(self, name: str, device: str | None = None) -> None:
        self.revision = revision(name)
        source = str(Path(name).expanduser()) if name.startswith("~") else name
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            module, found = AutoModelForSequenceClassification.from_pretrained(
                source, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
            best = torch.accelerator.current_accelerator(check_available=True)
            self._module = module.to(device or best or "cpu")
        except (AssertionError, OSError, RuntimeError, ValueError, SafetensorError) as error:
            raise BailscopeError(
                f"Cannot load the classifier {name}: {first_line(error)}"
            ) from error
        if missing := sorted(found["missing_keys"]):
            raise BailscopeError(f"{name} is not a trained classifier: it lacks {missing[0]}.")
        if set(self._tokenizer.get_vocab()) <= set(self._tokenizer.all_special_tokens):
            raise BailscopeError(f"{name} has no tokenizer files, so it cannot read text.")
        self.labels: dict[int, str] = module.config.id2label
        if len(self.labels) < 2 or module.config.problem_type == "regression":
            raise BailscopeError(f"{name} gives a score, not a choice between labels.")

    @property
    def context_length(self) -> int:
        stated = self._tokenizer.model_max_length
        positions = getattr(self._module.config, "max_position_embeddings", stated)
        return stated if stated <= positions else positions - _RESERVED_POSITIONS

    def has_markers(self, text: str) -> bool:
        return any(token in text for token in self._tokenizer.all_special_tokens)

    def encode(self, text: str, markers: bool) -> list[int]:
        """Without `markers`, text that spells a special token stays text."""
        return self._tokenizer.encode(text, split_special_tokens=not markers, verbose=False)

    def pick(self, sequences: Sequence[list[int]]) -> list[set[str]]:
        """The likeliest label of each, or every likely one if the labels are independent."""
        picked: list[set[str]] = [set() for _ in sequences]
        independent = self._module.config.problem_type == "multi_label_classification"
        for rows in self._batches(sequences):
            tokens = torch.tensor([sequences[row] for row in rows], device=self._module.device)
            with torch.inference_mode():
                logits = self._module(tokens, attention_mask=torch.ones_like(tokens)).logits
            if not logits.isfinite().all():
                raise BailscopeError("The classifier's scores are not finite numbers.")
            for row, scores in zip(rows, logits.cpu(), strict=True):
                indices = (scores > 0).nonzero()[:, 0] if independent else scores.argmax()[None]
                picked[row] = {self.labels[index] for index in indices.tolist()}
        return picked

    def _batches(self, sequences: Sequence[list[int]]) -> list[list[int]]:
        """Rows of equal length need no padding, which each architecture treats in its own way."""
        by_length = defaultdict(list)
        for row, tokens in enumerate(sequences):
            by_length[len(tokens)].append(row)
        # Decoders refuse to take a batch unless they have a padding token.
        can_batch = getattr(self._module.config, "pad_token_id", None) is not None
        batches = []
        for length, rows in by_length.items():
            size = max(1, _TOKENS_PER_BATCH // length) if can_batch else 1
            batches += [rows[start : start + size] for start in range(0, len(rows), size)]
        return batches
