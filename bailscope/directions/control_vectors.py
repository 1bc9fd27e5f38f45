"""GGUF control vectors. llama.cpp, repeng and EasySteer all add the tensor `direction.k` to the
output of block k, which is bailscope's layer k + 1."""

import json
import re
from contextlib import closing
from pathlib import Path

import torch

from bailscope.base import extras
from bailscope.base.errors import BailscopeError
from bailscope.directions.tensor_files import ByLayer

_KIND = "controlvector"


def read(path: Path) -> ByLayer:
    extras.require("gguf")
    import gguf

    try:
        file = gguf.GGUFReader(path)
        about = {name: field.contents() for name, field in file.fields.items()}
    except (ValueError, LookupError, OverflowError) as error:
        raise ValueError("it is not a whole GGUF file") from error
    if about.get("general.architecture") != _KIND:
        raise ValueError("it is not a control vector")
    # EasySteer writes vectors for attention heads, which are often as wide, under the same names.
    part = json.loads(about.get(f"{_KIND}.easysteer", "{}")).get("component")
    if part not in (None, "hidden_states") or about.get(f"{_KIND}.method") == "iti":
        raise ValueError(f"it is for {part or 'attention_heads'}, not the residual stream")
    found = {}
    for tensor in file.tensors:
        named = re.fullmatch(r"direction\.(0|[1-9][0-9]*)", tensor.name)
        if not named or tensor.data.ndim != 1 or tensor.data.dtype.kind != "f":
            raise ValueError(f"{tensor.name} is not a block's direction, as a vector of floats")
        found[int(named[1]) + 1] = torch.from_numpy(tensor.data.astype(float))
    return found


def write(vectors: ByLayer, path: Path) -> None:
    if min(vectors) < 2:
        raise BailscopeError(f"llama.cpp cannot add at layer {min(vectors)}: use --layers 2 or up.")
    extras.require("gguf")
    import gguf

    writer = gguf.GGUFWriter(path, _KIND)
    writer.add_string(f"{_KIND}.model_hint", "unknown")  # repeng and EasySteer demand the field.
    writer.add_uint32(f"{_KIND}.layer_count", len(vectors))
    for layer, vector in vectors.items():
        writer.add_tensor(f"direction.{layer - 1}", vector.numpy())
    with closing(writer):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
