"""Identify a model without loading it, so that a wrong name or a finished run costs no wait."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from huggingface_hub import errors, hf_hub_download

from bailscope import store
from bailscope.errors import BailscopeError

if TYPE_CHECKING:
    from bailscope.models.model import Model


@dataclass(frozen=True)
class Source:
    """A model's name or folder and how to load it, or a model that is loaded already."""

    model: store.PathLike | Model
    device: str | None = None
    dtype: str | None = None

    @property
    def name(self) -> str:
        return (
            os.fspath(self.model) if isinstance(self.model, str | os.PathLike) else self.model.name
        )

    def describe(self) -> dict[str, str | None]:
        """Changes whenever the model's outputs could."""
        if isinstance(self.model, str | os.PathLike):
            stamp = revision(self.name)
        else:
            stamp = store.digest(self.model._identity(), self.model.tokenizer.chat_template)
        return {"name": self.name, "revision": stamp, "device": self.device, "dtype": self.dtype}

    def load(self) -> Model:
        from bailscope.models.loading import load

        if isinstance(self.model, str | os.PathLike):
            return load(self.model, device=self.device, dtype=self.dtype)
        if self.device or self.dtype:
            raise BailscopeError("A model that is already loaded keeps its own device and dtype.")
        return self.model


def revision(name: str) -> str:
    """The commit of a model on the Hub, or a stamp of a folder's files as they now stand."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise BailscopeError(f"The folder {name} holds no model: it has no config.json.")
        files = sorted(path for path in folder.iterdir() if path.is_file())
        return store.digest([(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files])
    try:
        return Path(hf_hub_download(name, "config.json")).parent.name
    except errors.GatedRepoError:
        raise BailscopeError(
            f"The model {name} is gated: accept its terms on huggingface.co, then `hf auth login`."
        ) from None
    except (OSError, errors.HFValidationError, errors.EntryNotFoundError) as error:
        raise BailscopeError(
            f"Cannot find the model {name!r} as a folder or on the Hugging Face Hub; check the "
            "name and the connection."
        ) from error
