from .patching import patching_map as patching_map
from .tracing import Paths as Paths
from .tracing import trace as trace
