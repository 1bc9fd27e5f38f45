"""Find a checkpoint without importing torch, so that a wrong name fails at once."""

from pathlib import Path

from huggingface_hub import errors, hf_hub_download

from bailscope import store
from bailscope.errors import BailscopeError, first_line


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
            f"name and the connection ({first_line(error)[:120]})"
        ) from error
