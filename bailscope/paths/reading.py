"""The direction that a behaviour reads, among those along which the items differ.

A difference in means also holds whatever merely goes with a behaviour in these items. A bare
gradient is free of that, but points mostly where the stream hardly varies. So the gradient is
projected on the stream's covariances with the items' tags, and with what those leave of the scores.
"""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

# An axis fades out below this fraction of the largest one's variance,
_LITTLE_VARIANCE = 0.05
# but a tag's is kept if the folds agree on more than this fraction of its own.
_LITTLE_AGREEMENT = 0.3
_TINY = 1e-30


def direction_read(
    gradient: Float[Tensor, "*each axis"],
    covariances: Float[Tensor, "*each fold target axis"],
    tags: int,
) -> Float[Tensor, "*each axis"]:
    """The targets are uncorrelated and of unit length, and the first `tags` of them are tags.
    Each fold has its part of their covariances with the stream."""
    by_tags, variance, agreed = _axes(covariances[..., :tags, :])
    left = covariances[..., tags:, :]
    by_scores, _, others = _axes(left - left @ (by_tags.mT @ by_tags)[..., None, :, :])
    largest = torch.cat([variance, others], -1).amax(-1, keepdim=True) + _TINY
    is_real = _above(agreed / (variance + _TINY), _LITTLE_AGREEMENT)
    kept = torch.maximum(is_real, _above(variance / largest, _LITTLE_VARIANCE))
    kept = torch.cat([kept, _above(others / largest, _LITTLE_VARIANCE)], -1)
    axes = torch.cat([by_tags, by_scores], -2)
    along = kept[..., None] * (axes @ gradient[..., None])
    return normalize((along * axes).sum(-2), dim=-1, eps=_TINY)


def _axes(covariances: Float[Tensor, "*each fold target axis"]) -> tuple[Tensor, Tensor, Tensor]:
    """The principal axes, the variance along each, and the part of that on which different folds
    agree. Noise alone gives a long vector in a wide stream, but another one in each fold."""
    mixes, spread, axes = torch.linalg.svd(covariances.sum(-3), full_matrices=False)
    within_folds = (mixes.mT[..., None, :, :] @ covariances).square().sum((-3, -1))
    return axes, spread.square(), (spread.square() - within_folds).clamp(min=0)


def _above(values: Tensor, limit: float) -> Tensor:
    """From 0 to 1. It is smooth, so that a refit never jumps."""
    return 1 - 1 / (1 + (values / limit) ** 8)
