"""The first principal component of pair-centred residuals, as in conditional steering."""

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.directions.classes import Classes


def pca(classes: Classes) -> Float[Tensor, " d_model"]:
    """The classes are paired in order, and the smaller is gone through again as needed."""
    positive, negative = classes.positive, classes.negative
    pairs = torch.arange(max(len(positive), len(negative)))
    # A centred pair is plus and minus half its difference, so the differences have the same axes.
    differences = positive[pairs % len(positive)] - negative[pairs % len(negative)]
    return torch.linalg.svd(differences, full_matrices=False).Vh[0]


METHOD = pca
