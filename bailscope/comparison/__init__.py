"""Are two behaviours one mechanism? Each step of the study, to call alone."""

import lazy_loader

# Names load on first use, so that a verdict from saved results never waits for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
