"""Two classes of points."""

import numpy as np
import torch
from hypothesis import strategies as st

from helpers import tiny

seeds = st.integers(0, 10_000)


def cloud(seed, items=24, width=tiny.WIDTH):
    noise = torch.Generator().manual_seed(seed)
    labels = np.arange(items) % 2 == 0
    states = torch.randn(items, width, generator=noise) * torch.linspace(0.2, 2, width) + 3
    states[labels] += torch.randn(width, generator=noise)
    return states.double(), labels


def gap(states, labels):
    return states[labels].mean(0) - states[~labels].mean(0)
