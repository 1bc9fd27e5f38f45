"""Versioned files, written whole or not at all. Nothing is pickled."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors
import safetensors.numpy
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from bailscope.base.errors import BailscopeError, first_line

FORMAT_VERSION = 2
SCRATCH = ".bailscope-part"

PathLike = str | os.PathLike[str]
Arrays = dict[str, NDArray[Any]]


def digest(*values: object) -> str:
    """A short hash of JSON-like values that is the same in every process."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=_plain).encode()).hexdigest()[
        :16
    ]


def digest_sources(but: Collection[str] = ()) -> str:
    """A hash of bailscope's own code, as a fix can change results under the same version."""
    root = Path(__file__).parents[1]
    files = (path for path in root.rglob("*.py") if path.relative_to(root).parts[0] not in but)
    return digest([path.read_text(encoding="utf-8") for path in sorted(files)])


def digest_array(array: NDArray[Any]) -> str:
    return digest(array.shape, hashlib.sha256(array.tobytes()).hexdigest())


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block finishes."""
    target = Path(path)
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}{SCRATCH}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())  # Or a machine that loses power may keep only the name.
        scratch.replace(target)
    except OSError as error:
        raise BailscopeError(f"Cannot write {target}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


@contextmanager
def locked(folder: Path, *subfolders: str) -> Iterator[None]:
    """Hold a run's folder against a second process. The lock dies with its holder, and
    what a killed one left half written, there or in these of its subfolders, is cleared away."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise BailscopeError(f"Another run is writing to {folder}.") from None
    with held:
        for place in ("", *subfolders):
            for left in list((folder / place).glob(f".*{SCRATCH}")):
                shutil.rmtree(left) if left.is_dir() else left.unlink(missing_ok=True)
        yield


def write_bytes(path: PathLike, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: PathLike, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: PathLike, content: Mapping[str, Any]) -> None:
    write_text(
        path,
        json.dumps(
            _stamped(content), indent=1, ensure_ascii=False, allow_nan=False, default=_plain
        ),
    )


def read_json(path: PathLike) -> dict[str, Any]:
    with _reading(path):
        return _unstamped(json.loads(Path(path).read_bytes()))


def write_table(path: PathLike, table: pd.DataFrame) -> None:
    stamped = table.copy(deep=False)
    stamped.attrs = _stamped({})
    with replacing(path) as scratch:
        stamped.to_parquet(scratch, index=False)


def read_table(path: PathLike) -> pd.DataFrame:
    with _reading(path):
        table = pd.read_parquet(path)
        table.attrs = _unstamped(table.attrs)
        return table


def write_arrays(path: PathLike, arrays: Arrays, about: Mapping[str, Any]) -> None:
    if Path(path).suffix.lower() in (".pt", ".pth"):
        raise BailscopeError(f"torch could not read {path}; end its name with .safetensors.")
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    metadata = {"bailscope": json.dumps(_stamped(about), allow_nan=False, default=_plain)}
    write_bytes(path, safetensors.numpy.save(contiguous, metadata))


def read_arrays(path: PathLike, *only: str) -> tuple[Arrays, dict[str, Any]]:
    """The file is memory-mapped, so arrays other than the `only` ones cost nothing."""
    with _reading(path), safetensors.safe_open(path, "numpy") as file:
        about = _unstamped(json.loads((file.metadata() or {}).get("bailscope", "{}")))
        return {name: file.get_tensor(name) for name in only or file.keys()}, about


def write_sealed(path: PathLike, arrays: Arrays) -> None:
    """With a digest of each array, so that `read_sealed` notices any damage."""
    write_arrays(path, arrays, _seal(arrays))


def read_sealed(path: PathLike, *only: str) -> Arrays:
    arrays, about = read_arrays(path, *only)
    if only:
        about = {"digests": {name: about.get("digests", {}).get(name) for name in only}}
    if about != _seal(arrays):
        raise BailscopeError(f"Cannot read {path}: it is damaged.")
    return arrays


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """A table as JSON values, with None wherever a number is missing or infinite."""
    finite = table.replace([np.inf, -np.inf], np.nan)
    return finite.astype(object).where(finite.notna(), None).to_dict("records")


def _seal(arrays: Arrays) -> dict[str, Any]:
    return {"digests": {name: digest_array(array) for name, array in arrays.items()}}


def _plain(value: object) -> object:
    if not isinstance(value, np.generic):
        raise TypeError(f"Cannot store a {type(value).__name__}.")
    return value.item()


def _stamped(content: Mapping[str, Any]) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, **content}


def _unstamped(content: Any) -> dict[str, Any]:
    if not isinstance(content, dict) or "format_version" not in content:
        raise ValueError("it was not written by bailscope")
    if (version := content.pop("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"it has format version {version}; upgrade bailscope to open it")
    return content


@contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise BailscopeError(f"Cannot read {path}: {first_line(error)}") from error
