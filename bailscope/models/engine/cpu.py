"""Faster matrix products on a CPU."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor
from torch.overrides import TorchFunctionMode

from bailscope.models.engine import narrow

# Below this, intercepting every call costs more than the products gain.
_NARROWEST = 256
# The default BLAS repacks the whole weight at each call, which fewer rows than this cannot repay.
_FEW_ROWS = 320
# It multiplies rows in tiles, and what is left over costs more than a whole tile does.
_ROWS_IN_A_TILE = 8
# Few enough numbers that their memory is reused, and stays in the processor's cache.
_WIDENED_AT_ONCE = 2**22
_WIDEST_WHOLE = 2**14

_rounding = ContextVar("rounding", default=False)


@contextmanager
def rounding(is_on: bool) -> Iterator[None]:
    """Products with matrices that are kept in bfloat16 are taken in it, which is twice as fast.
    The stream, attention and the head stay in float32."""
    token = _rounding.set(is_on)
    try:
        yield
    finally:
        _rounding.reset(token)


def gains_by_rounding(module: torch.nn.Module) -> bool:
    kept = {each.weight.dtype for each in module.modules() if isinstance(each, narrow.Widening)}
    return kept == {torch.bfloat16} and _has_fast_bfloat16()


class Products(TorchFunctionMode):
    """While `only` names some of a pass's tokens, the products of the others are left as zeros."""

    only: Int[Tensor, " read"] | None = None

    def __init__(self, tokens: tuple[int, int]) -> None:
        super().__init__()
        self._tokens, self._rounds = tokens, _rounding.get()
        self._multiply = _onednn if _suits_onednn() else _blas
        self._multiply_part = _onednn if _suits_onednn() else _weight_first

    def if_suited(
        self, width: int, device: torch.device, dtype: torch.dtype
    ) -> AbstractContextManager[Any]:
        suits = device.type == "cpu" and dtype == torch.float32 and width >= _NARROWEST
        return self if suits else nullcontext()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in (torch.nn.functional.linear, narrow.linear) and not kwargs:
            rows, weight = args[:2]
            plain = type(weight) is torch.nn.Parameter and weight.is_contiguous()
            single = rows.dtype == torch.float32 and func is narrow.linear
            single |= rows.dtype == weight.dtype == torch.float32
            if plain and single and rows.ndim > 1 and rows.numel():
                return self._linear(*args)
        return func(*args, **(kwargs or {}))

    def _linear(self, rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if self.only is None or rows.shape[:-1] != self._tokens:
            return self._product(rows, weight, bias)
        result = rows.new_zeros(*self._tokens, len(weight))
        result[:, self.only] = self._product(rows[:, self.only], weight, bias)
        return result

    def _product(self, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        flat, is_blas = rows.flatten(0, -2), self._multiply is _blas
        # The head's result for a few rows is turned round faster in parts that stay in the cache.
        is_head = is_blas and len(flat) < _FEW_ROWS and len(weight) > _WIDEST_WHOLE
        if weight.dtype == rows.dtype and not is_head:
            return self._multiply(rows, weight, bias)
        if self._rounds and weight.dtype == torch.bfloat16:
            result = self._multiply(rows.bfloat16(), weight, None).float()
            return result if bias is None else result.add_(bias)
        result = rows.new_empty(*rows.shape[:-1], len(weight))
        step = min(_WIDEST_WHOLE // 4, max(1, _WIDENED_AT_ONCE // weight.shape[1]))
        for part, made in zip(
            weight.split(step), result.flatten(0, -2).split(step, 1), strict=True
        ):
            if is_blas and len(flat) >= 2 * _FEW_ROWS:  # Turning the result round would cost more.
                torch.mm(flat, part.float().T, out=made)
            else:
                made.copy_(self._multiply_part(flat, part.float(), None))
        return result if bias is None else result.add_(bias)


def _suits_onednn() -> bool:
    """By the processor and not by timing, so that one machine always rounds alike."""
    has_product = hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return has_product and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _has_fast_bfloat16() -> bool:
    return _suits_onednn() and torch.cpu._is_avx512_bf16_supported()


def _onednn(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def _blas(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if rows.shape[:-1].numel() >= _FEW_ROWS:
        return torch.nn.functional.linear(rows, weight, bias)
    return _weight_first(rows, weight, bias).contiguous()


def _weight_first(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    flat = rows.flatten(0, -2)
    count = len(flat)
    if count > _ROWS_IN_A_TILE and (missing := -count % _ROWS_IN_A_TILE):
        flat = torch.nn.functional.pad(flat, (0, 0, 0, missing))
    product = (weight @ flat.T).T[:count].unflatten(0, rows.shape[:-1])
    return product if bias is None else product.add_(bias)
