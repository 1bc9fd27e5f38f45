"""Read a checkpoint onto the best device at hand, or over several."""

import copy
import sys
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from safetensors import SafetensorError, safe_open
from transformers import modeling_utils
from transformers.utils import logging

from bailscope.base.errors import BailscopeError, first_line
from bailscope.base.overriding import overridden
from bailscope.models.engine import narrow
from bailscope.models.engine.backends import Backend, open_backend
from bailscope.models.engine.runner import InProcess
from bailscope.models.loading import adapters
from bailscope.models.loading.locating import Place

# Widening costs some speed, so models that take under 8 GB in float32 are widened once.
_MOST_KEPT_WIDE = 2e9


@dataclass(frozen=True)
class Checkpoint:
    """All that a process needs in order to load the same model."""

    place: Place
    backend: str | None
    device: str | torch.device | None
    device_map: str | dict[str, Any] | None
    dtype: torch.dtype | None
    trust_remote_code: bool

    def tokenizer(self) -> Any:
        """An adapter may bring its own."""
        has_own = self.place.base and self.place.file("tokenizer_config.json")
        place = self.place if has_own else self.place.weights
        with self._opening():
            return transformers.AutoTokenizer.from_pretrained(
                place.name, **self._which | {"revision": place.commit}
            )

    def runner(self) -> InProcess:
        device = _choose_device(self.device)
        # Weights that are converted as they load cannot be offloaded to the checkpoint's own files.
        offload = TemporaryDirectory(prefix="bailscope-") if self.device_map else None
        with self._opening(), _unmapped_reads(), without_progress_bar():
            config = transformers.AutoConfig.from_pretrained(self.name, **self._which)
            with self._narrowing(config, device):
                module, found = _auto_class(config).from_pretrained(
                    self.name,
                    dtype=self._dtype_on(device) or "auto",
                    device_map=self.device_map or {"": device},
                    offload_folder=offload and offload.name,
                    output_loading_info=True,
                    **self._which,
                )
        if offload:
            weakref.finalize(module, offload.cleanup)
        if missing := sorted(found["missing_keys"]):
            raise BailscopeError(f"{self.name} lacks {len(missing)} weights, such as {missing[0]}.")
        commit, label = self.place.commit, None
        if self.place.base:
            with self._opening():
                module, label = adapters.adapted(module, self.place), self.place.name
        return InProcess(open_backend(module, self.backend), commit, owns_weights=True, name=label)

    def skeleton(self) -> tuple[Backend, torch.device]:
        """The modules with no weights in them, and where they would be put."""
        device = _choose_device(self.device)
        with self._opening():
            config = transformers.AutoConfig.from_pretrained(self.name, **self._which)
            with self._narrowing(config, device):
                return Backend(self._empty(config, device)), device

    def _empty(self, config: Any, device: torch.device) -> Any:
        with torch.device("meta"):
            return _auto_class(config).from_config(
                copy.deepcopy(config),
                dtype=self._dtype_on(device) or config.dtype,
                trust_remote_code=self.trust_remote_code,
            )

    def _narrowing(self, config: Any, device: torch.device) -> AbstractContextManager[None]:
        """On a CPU, a large model of which nothing else was asked keeps its 16 bits."""
        asked = self.dtype, self.device_map, getattr(config, "quantization_config", None)
        is_plain = not any(asked) and self.backend in (None, "torch") and device.type == "cpu"
        # A model's own code may use a matrix without calling its module.
        if not is_plain or self.trust_remote_code or config.dtype not in narrow.DTYPES:
            return nullcontext()
        if self._empty(config, device).num_parameters() <= _MOST_KEPT_WIDE:
            return nullcontext()
        return narrow.building_in(config.dtype, config.get_text_config().vocab_size)

    def _dtype_on(self, device: torch.device) -> torch.dtype | None:
        """None is the checkpoint's own."""
        return self.dtype or (torch.float32 if device.type == "cpu" else None)

    @property
    def name(self) -> str:
        """That of the whole model, which for an adapter is its base."""
        return self.place.weights.name

    @property
    def _which(self) -> dict[str, Any]:
        return {"revision": self.place.weights.commit, "trust_remote_code": self.trust_remote_code}

    @contextmanager
    def _opening(self) -> Iterator[None]:
        try:
            yield
        except (ImportError, OSError, RuntimeError, ValueError, SafetensorError) as error:
            reason = first_line(error)
            if not self.trust_remote_code and self._needs_its_own_code():
                reason = "it brings its own code, which runs only with --trust-remote-code "
                reason += "(trust_remote_code=True)"
            elif isinstance(error, torch.OutOfMemoryError):
                reason = "it does not fit on the device; try --device-map auto"
            raise BailscopeError(f"Cannot load the model {self.place.name}: {reason}") from error

    def _needs_its_own_code(self) -> bool:
        try:
            config, _ = transformers.PreTrainedConfig.get_config_dict(
                self.name, revision=self.place.weights.commit
            )
        except OSError:
            return False
        return "auto_map" in config and config.get("model_type") not in transformers.CONFIG_MAPPING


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


def _auto_class(config: Any) -> Any:
    """Some chat models come only with their vision tower."""
    only_with_vision = (
        type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    )
    if only_with_vision:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def _unmapped_reads() -> AbstractContextManager[Any]:
    """A mapped checkpoint stays resident beside its float32 copy, half as much memory again.
    transformers can read it piecemeal instead, but has no option to ask for that."""

    def open_unmapped(*args: Any, **options: Any) -> Any:
        return safe_open(*args, **{**options, "backend": "pread"})

    return overridden(vars(modeling_utils), safe_open=open_unmapped)


def _choose_device(device: str | torch.device | None) -> torch.device:
    if device is None:
        device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, RuntimeError) as error:
        raise BailscopeError(f"Cannot use the device {device}: {first_line(error)}") from error
