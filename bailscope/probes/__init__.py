"""Linear probes on the residual stream, scored on clusters that they never saw."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
