from .patching import patching_map as patching_map
from .sites import SiteMaps as SiteMaps
from .sites import patch_sites as patch_sites
from .tracing import Paths as Paths
from .tracing import trace as trace
