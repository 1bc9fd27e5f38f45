"""Find a model, its server or its template without loading anything."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from huggingface_hub import errors, hf_hub_download

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.data import limits, tables

_CONFIG, _ADAPTER = "config.json", "adapter_config.json"
_WHOLE_WEIGHTS = re.compile(r"(?:pytorch_)?model[-.]")
_PROCESSORS_TEMPLATE = "chat_template.json"


def checked_url(endpoint: str) -> str:
    """It is stored with the results, so it may hold no secret."""
    parts = urlsplit(endpoint)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise BailscopeError("An endpoint is an address such as http://localhost:8000/v1.")
    if parts.username or parts.password or parts.query or parts.fragment:
        raise BailscopeError("Leave any key out of the endpoint's address; set BAILSCOPE_API_KEY.")
    return endpoint.rstrip("/")


def read_template(template: store.PathLike) -> str:
    """Jinja text as it is, or else a file of it."""
    if isinstance(template, str) and ("{{" in template or "{%" in template):
        return template
    with tables.reading(template):
        if not (text := tables.read_text(template, limits.SETTINGS_BYTES)).strip():
            raise ValueError("it is empty")
        if tables.suffix(template) != ".json":
            return text
        content = tables.read_json(template)
        if not isinstance(content, dict) or not isinstance(content.get("chat_template"), str):
            raise ValueError("it has no text under chat_template")
        return content["chat_template"]


def processors_template(place: "Place") -> str | None:
    """A vision-language checkpoint may keep its template only in this file."""
    path = place.file(_PROCESSORS_TEMPLATE)
    return read_template(path) if path else None


@dataclass(frozen=True)
class Place:
    """Where a model's files are. `stamp` changes whenever they do, and only a model on the Hub has
    a `commit`. An adapter's place has that of its `base` model."""

    name: str
    commit: str | None
    stamp: str
    base: "Place | None" = None

    @property
    def weights(self) -> "Place":
        return self.base or self

    def file(self, name: str) -> Path | None:
        path = Path(self.name, name)
        if self.commit is not None:
            with suppress(OSError, errors.EntryNotFoundError):
                path = Path(hf_hub_download(self.name, name, revision=self.commit))
        return path if path.is_file() else None

    def absolute(self) -> "Place":
        name = self.name if self.commit else str(Path(self.name).resolve())
        return replace(self, name=name, base=self.base and self.base.absolute())


def place_of(model: store.PathLike, revision: str | None = None) -> Place:
    name = os.path.expanduser(model)  # noqa: PTH111 - a Path would rewrite a Hub name on Windows.
    if Path(name).is_dir():
        config = _config_in(name, revision)
        files = sorted(path for path in Path(name).iterdir() if path.is_file())
        # A copy can keep a file's size and time of modification, but not its time of change.
        stats = ((each.name, each.stat()) for each in files)
        stamp = store.digest([(n, e.st_size, e.st_mtime_ns, e.st_ctime_ns) for n, e in stats])
        place = Place(name, None, stamp)
    else:
        config = _config_on_the_hub(name, revision)
        place = Place(name, config.parent.name, config.parent.name)
    return _with_base(place, config) if config.name == _ADAPTER else place


def revision(name: str, asked: str | None = None) -> str:
    """The commit of a model on the Hub, or a stamp of a folder's files as they now stand."""
    return place_of(name, asked).stamp


def require_lora(name: str, settings: Mapping[str, Any]) -> None:
    """Other kinds act in PEFT's own forward pass, which the engine goes around."""
    if str(start := settings.get("init_lora_weights")).startswith("pissa_niter"):
        raise BailscopeError(
            f"{name} was begun with {start}, which changes its base model at random at each load. "
            "Save it as a plain LoRA, with PEFT's path_initial_model_for_weight_conversion."
        )
    if settings.get("peft_type") != "LORA" or settings.get("alora_invocation_tokens"):
        raise BailscopeError(
            f"{name} is a PEFT adapter, but not a plain LoRA. If merge_and_unload() can merge it "
            "into its base model, give the model that you save from that."
        )


def _config_in(folder: str, revision: str | None) -> Path:
    found = [path for name in (_CONFIG, _ADAPTER) if (path := Path(folder, name)).is_file()]
    if not found:
        raise BailscopeError(f"The folder {folder} holds no model: it has no {_CONFIG}.")
    if len(found) > 1 and any(_WHOLE_WEIGHTS.match(each.name) for each in Path(folder).iterdir()):
        raise BailscopeError(
            f"The folder {folder} holds both a model and a PEFT adapter, so it is not clear which "
            f"you mean. Move {_CONFIG} or {_ADAPTER} out of it."
        )
    if revision:
        raise BailscopeError(f"{folder} is a folder, so it has no revision {revision!r}.")
    return found[-1]


def _config_on_the_hub(name: str, revision: str | None) -> Path:
    """Trainers often upload the base model's configuration beside an adapter."""
    try:
        with suppress(errors.EntryNotFoundError):
            return Path(hf_hub_download(name, _ADAPTER, revision=revision))
        return Path(hf_hub_download(name, _CONFIG, revision=revision))
    except errors.GatedRepoError:
        raise BailscopeError(
            f"The model {name} is gated: accept its terms at https://huggingface.co/{name}, then "
            "run `hf auth login` or set HF_TOKEN."
        ) from None
    except (OSError, errors.HFValidationError, errors.EntryNotFoundError) as error:
        at = f" at revision {revision!r}" if revision else ""
        raise BailscopeError(
            f"Cannot find the model {name!r}{at} as a folder or on the Hugging Face Hub; check "
            "the name (OWNER/MODEL) and the connection and, for a private model, `hf auth login`."
        ) from error


def _with_base(adapter: Place, config: Path) -> Place:
    settings = tables.read_json(config)
    require_lora(adapter.name, settings if isinstance(settings, dict) else {})
    name = str(settings.get("base_model_name_or_path") or "")
    if not name or Path(name, _ADAPTER).is_file():
        raise BailscopeError(f"The adapter {adapter.name} names no whole model as its base.")
    try:
        base = place_of(name, settings.get("revision"))
    except BailscopeError as error:
        raise BailscopeError(f"The adapter {adapter.name} needs its base model. {error}") from error
    return replace(adapter, stamp=f"{adapter.stamp}+{base.stamp}", base=base)
