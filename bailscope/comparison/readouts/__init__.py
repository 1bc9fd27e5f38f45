"""Ways to read a model: along a conversation, in heads, MLPs and experts, and as tokens."""

from bailscope.comparison.readouts.experts import rank_experts, switch_experts
from bailscope.comparison.readouts.heads import ablate_heads, writers
from bailscope.comparison.readouts.latent_guard import LatentGuard
from bailscope.comparison.readouts.tokens import promoted_tokens
from bailscope.comparison.readouts.tracing import cliffs, trace
from bailscope.comparison.readouts.viewing import TokenView, token_view

__all__ = [
    "LatentGuard",
    "TokenView",
    "ablate_heads",
    "cliffs",
    "promoted_tokens",
    "rank_experts",
    "switch_experts",
    "token_view",
    "trace",
    "writers",
]
