"""Edits to the residual stream: immutable values that chain with `>>`."""

from bailscope.steering.ablate import Ablate
from bailscope.steering.add import Add
from bailscope.steering.clamp import Clamp
from bailscope.steering.edit import Chain, Edit
from bailscope.steering.handover import applied, to_nnsight, to_transformer_lens
from bailscope.steering.hold import Hold

__all__ = [
    "Ablate",
    "Add",
    "Chain",
    "Clamp",
    "Edit",
    "Hold",
    "applied",
    "to_nnsight",
    "to_transformer_lens",
]
