from .tracing import Paths as Paths
from .tracing import trace as trace
