"""The weights of a logistic probe."""

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope import probes
from bailscope.directions.classes import Classes


def probe(classes: Classes) -> Float[Tensor, " d_model"]:
    states = torch.cat([classes.positive, classes.negative])
    return probes.fit(states, (torch.arange(len(states)) < len(classes.positive)).numpy()).weights


METHOD = probe
