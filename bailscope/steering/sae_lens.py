"""Read one feature from a folder in the format of SAELens, from version 6 or before it."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from bailscope.base import store
from bailscope.base.errors import first_line
from bailscope.data import tables

_ARCHITECTURES = ("standard", "jumprelu", "gated", "topk")
_UNNORMALISED = (None, False, "none")
# SAELens folds such a scale into the weights as it loads them, and then calls them unnormalised.
_SCALED = (True, "expected_average_only_in")
_BLOCK_INPUT = re.compile(r"blocks\.(\d+)\.hook_(?:resid_pre|in)")
_BLOCK_OUTPUT = re.compile(r"blocks\.(\d+)\.hook_(?:resid_post|out)|[\w.]*\b(?:layers|h)\.(\d+)")


class Feature(NamedTuple):
    """`encoder` is weights and biases. Their first column gives the feature's size, and the next
    whether it is on. With `top_k`, all the other features follow instead."""

    decoder: Tensor
    encoder: tuple[Tensor, Tensor]
    top_k: int
    layer: int


def read_feature(folder: store.PathLike, feature: int, layer: int | None) -> Feature:
    root = Path(folder).expanduser()
    config = tables.read_json(root / "cfg.json")
    with tables.reading(root):
        try:
            config = {**(config.get("metadata") or {}), **config}
            kind, top_k = _architecture(config)
            with safe_open(root / "sae_weights.safetensors", "pt") as file:
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            scale = _input_scale(root, config)
            decoder, weights, biases = _feature(config, kind, tensors, feature)
            decoder, weights = decoder / scale, weights * scale
        except SafetensorError as error:
            raise ValueError(first_line(error)) from error
        except (AttributeError, KeyError) as error:
            raise ValueError(f"it is not laid out as SAELens saves ({error})") from error
        own_layer = _layer(config) if layer is None else layer
    return Feature(decoder, (weights, biases), top_k, own_layer)


def _input_scale(root: Path, config: dict[str, Any]) -> float:
    if (normalised := config.get("normalize_activations")) in _UNNORMALISED:
        return 1.0
    if normalised not in _SCALED:
        raise ValueError(f"it normalises its input by {normalised}, which is not supported")
    path = root / "activation_scaler.json"
    if not (scale := tables.read_json(path).get("scaling_factor") if path.exists() else None):
        raise ValueError(
            f"it scales its input, and has no {path.name} to say by how much; load it with "
            "SAELens and save it again, which folds the scale into its weights"
        )
    return float(scale)


def _architecture(config: dict[str, Any]) -> tuple[str, int]:
    kind = config.get("architecture", "standard")
    activation = config.get("activation_fn_str", config.get("activation_fn", "relu"))
    if kind == "topk" or activation == "topk":
        return "topk", config.get("k") or config["activation_fn_kwargs"]["k"]
    if kind not in _ARCHITECTURES or activation != "relu":
        raise ValueError(f"it is {kind} with {activation}, not one of {', '.join(_ARCHITECTURES)}")
    return kind, 0


def _feature(
    config: dict[str, Any], kind: str, tensors: dict[str, Tensor], feature: int
) -> tuple[Tensor, Tensor, Tensor]:
    if config.get("finetuning_scaling_factor"):
        raise ValueError("it has a fine-tuning scaling factor, which is not supported")
    count = len(tensors["W_dec"])
    if not 0 <= feature < count:
        raise ValueError(f"it has features 0 to {count - 1}, not {feature}")
    rest = [each for each in range(count) if each != feature] if kind == "topk" else [feature]
    columns = [feature, *rest]
    decoder, weights = tensors["W_dec"][feature].float(), tensors["W_enc"][:, columns].float()
    if kind == "gated":
        weights[:, 0] *= tensors["r_mag"][feature].float().exp()
        biases = torch.stack([tensors["b_mag"][feature], tensors["b_gate"][feature]]).float()
    else:
        biases = tensors["b_enc"][columns].float()
    if kind == "jumprelu":
        biases[1] -= tensors["threshold"][feature]
    if config.get("apply_b_dec_to_input", True):
        biases -= tensors["b_dec"].float() @ weights
    if kind == "topk" and config.get("rescale_acts_by_decoder_norm"):
        lengths = tensors["W_dec"].float().norm(dim=1)[columns]
        decoder, weights, biases = decoder / lengths[0], weights * lengths, biases * lengths
    if (config.get("model_from_pretrained_kwargs") or {}).get("center_writing_weights"):
        weights = weights - weights.mean(0)  # It was trained on a stream of mean zero.
    return decoder, weights, biases


def _layer(config: dict[str, Any]) -> int:
    hook = str(config.get("hook_name", config.get("hook_point")))
    if found := _BLOCK_INPUT.fullmatch(hook):
        return int(found[1])
    if found := _BLOCK_OUTPUT.fullmatch(hook):
        return int(found[1] or found[2]) + 1
    raise ValueError(f"it reads {hook}, which is not the stream between two blocks")
