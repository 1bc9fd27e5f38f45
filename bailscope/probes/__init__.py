"""Linear probes on the residual stream, scored on clusters that they never saw."""

from bailscope.probes.probe import Probe, fit, load
from bailscope.probes.validation import by_layer

__all__ = ["Probe", "by_layer", "fit", "load"]
