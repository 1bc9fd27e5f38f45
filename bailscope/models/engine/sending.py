"""Copy small tensors to a device without waiting for the work that it is doing."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


def sent(values: Any, device: torch.device, dtype: type = np.int64) -> Tensor:
    """A copy from memory that is not pinned would first let a CUDA device run dry."""
    made = torch.from_numpy(np.array(values, dtype))
    if device.type == "cuda" and made.numel():
        return made.pin_memory().to(device, non_blocking=True)
    return made.to(device)
