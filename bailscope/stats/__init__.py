"""Statistics that respect clusters. Nothing here needs a model, or torch."""

from bailscope.stats.effects import effects
from bailscope.stats.means import Estimate, cluster_mean

__all__ = ["Estimate", "cluster_mean", "effects"]
