"""Find a model, its server or its template without loading anything."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from huggingface_hub import errors, hf_hub_download

from bailscope import store
from bailscope.data import limits, tables
from bailscope.errors import BailscopeError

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


def processors_template(name: str, commit: str | None) -> str | None:
    """A vision-language checkpoint may keep its template only in this file."""
    path = Path(name, _PROCESSORS_TEMPLATE)
    if commit is not None:
        with suppress(OSError, errors.EntryNotFoundError):
            path = Path(hf_hub_download(name, _PROCESSORS_TEMPLATE, revision=commit))
    return read_template(path) if path.is_file() else None


def revision(name: str, asked: str | None = None) -> str:
    """The commit of a model on the Hub, or a stamp of a folder's files as they now stand."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        if (folder / "adapter_config.json").is_file():
            raise BailscopeError(
                f"The folder {name} holds a PEFT adapter. Merge it into its base model with "
                "merge_and_unload(), and give the model that you save from that."
            )
        if not (folder / "config.json").is_file():
            raise BailscopeError(f"The folder {name} holds no model: it has no config.json.")
        if asked:
            raise BailscopeError(f"{name} is a folder, so it has no revision {asked!r}.")
        files = sorted(path for path in folder.iterdir() if path.is_file())
        return store.digest([(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files])
    try:
        return Path(hf_hub_download(name, "config.json", revision=asked)).parent.name
    except errors.GatedRepoError:
        raise BailscopeError(
            f"The model {name} is gated: accept its terms at https://huggingface.co/{name}, then "
            "run `hf auth login` or set HF_TOKEN."
        ) from None
    except (OSError, errors.HFValidationError, errors.EntryNotFoundError) as error:
        at = f" at revision {asked!r}" if asked else ""
        raise BailscopeError(
            f"Cannot find the model {name!r}{at} as a folder or on the Hugging Face Hub; check "
            "the name (OWNER/MODEL) and the connection and, for a private model, `hf auth login`. "
            "A PEFT adapter must first be merged into its base model."
        ) from error
